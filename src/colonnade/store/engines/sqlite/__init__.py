"""The default engine: one SQLite file with page checksums, or the same tables in memory."""

from colonnade.store.engines.sqlite.engine import SQLiteEngine as SQLiteEngine
