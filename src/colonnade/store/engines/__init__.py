"""The databases that a store can live in, and how a location chooses one."""

import os
from contextlib import AbstractContextManager, nullcontext

from colonnade.errors import UsageError
from colonnade.paths import FilePath
from colonnade.store.engines.base import Commit, Engine, LogEntry, Page
from colonnade.store.engines.url import is_url, is_valkey, scheme_of

__all__ = [
    "Commit",
    "Engine",
    "Location",
    "LogEntry",
    "Page",
    "best_snapshot",
    "best_transaction",
    "open_engine",
]

Location = FilePath | None


def open_engine(location: Location, *, create: bool = True) -> Engine:
    """The engine for a file's path, a server's URL, or `None` for memory.

    With `create=False`, a store that does not exist raises `StoreNotFoundError`.
    """
    if not isinstance(location, str | os.PathLike | None):
        raise UsageError(f"a location is a path or a URL, not {type(location).__name__}")
    if not isinstance(location, str) or not is_url(location):
        from colonnade.store.engines.sqlite import SQLiteEngine

        return SQLiteEngine(location, create=create)
    scheme = scheme_of(location)
    if scheme in ("postgresql", "postgres"):
        from colonnade.store.engines.postgres import PostgresEngine

        return PostgresEngine(location, create=create)
    if is_valkey(location):
        from colonnade.store.engines.valkey import ValkeyEngine

        return ValkeyEngine(location, create=create)
    raise UsageError(f"no engine for {scheme}:// locations; give a file's path, postgresql:// or valkey://")


def best_snapshot(engine: Engine) -> AbstractContextManager[None]:
    """A snapshot if the engine has them, for reads that are still of use without one."""
    return engine.snapshot() if engine.transactional else nullcontext()


def best_transaction(engine: Engine) -> AbstractContextManager[None]:
    """A transaction if the engine has them, for writes that are still right row by row without one."""
    return engine.transaction() if engine.transactional else nullcontext()
