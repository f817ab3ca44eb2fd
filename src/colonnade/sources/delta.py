"""`Delta`: a Delta Lake table, through deltalake."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from colonnade.errors import UsageError
from colonnade.objects import RETRIES, cause_of
from colonnade.paths import FilePath
from colonnade.sources.base import Extract, Position, Secrets, gathered, library
from colonnade.store.engines.url import is_url, redacted

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, eq=False, repr=False)
class Delta:
    """A Delta Lake table as its log has it, in a folder or an object store. It is data, and a source."""

    path: FilePath
    _: KW_ONLY
    #: deltalake's `storage_options`, for what the environment does not say.
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise UsageError(f"path={self.path!r} cannot be used; give the table's folder or its URL")

    def __repr__(self) -> str:
        path = os.fspath(self.path).partition("?")[0]
        return f'Delta("{redacted(path) if ":" in path.partition("://")[2] else path}")'

    def __iter__(self) -> Iterator[pl.DataFrame]:
        secrets = Secrets()
        return self._frames(self._open(secrets), secrets)

    def since(self, position: Position) -> Extract | None:
        """The whole table, unless its version is the one that was last read."""
        secrets = Secrets()
        table = self._open(secrets)
        # A table that is dropped and written anew counts its versions from 0 again.
        version = [str(table.metadata().id), table.version()]
        if version == position:
            return None
        return Extract(self._frames(table, secrets), lambda: version, is_whole=True)

    def _open(self, secrets: Secrets) -> Any:
        deltalake = library("deltalake", needed_by="Delta", extra="delta")
        path = secrets.filled(os.fspath(self.path))
        options = {"max_retries": str(RETRIES), **secrets.filled_options(self.options)}
        with secrets.reading(self, cause_of):
            return deltalake.DeltaTable(
                path if is_url(path) else Path(path).expanduser(), storage_options=options
            )

    def _frames(self, table: Any, secrets: Secrets) -> Iterator[pl.DataFrame]:
        import polars as pl

        with secrets.reading(self, cause_of):
            reader = table.scan()
            empty = pl.DataFrame(reader.schema.empty_table())
            for batches in gathered(reader):
                yield pl.concat([empty, *map(pl.DataFrame, batches)], rechunk=True)
