"""`Column`, `Row` and `Tombstone`: the immutable values that a family takes and returns."""

from collections.abc import ItemsView, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from colonnade.store.codec import StoredRow
from colonnade.store.errors import ColumnNotFoundError


@dataclass(frozen=True, slots=True)
class Column:
    """A named value. Written without a timestamp, it always lands; read back, it always has one."""

    name: str
    value: Any
    timestamp: float | None = None


@dataclass(frozen=True, slots=True)
class Tombstone:
    """The mark of a deleted cell. It refuses writes whose timestamp is `deleted_at` or earlier."""

    row_key: str
    column_name: str
    deleted_at: float


class Row(Mapping[str, Any]):
    """A row's live cells, as a mapping of name to value in name order."""

    __slots__ = ("_key", "_stored", "_values")

    def __init__(self, key: str, values: dict[str, Any], stored: StoredRow) -> None:
        self._key = key
        self._values = values
        self._stored = stored

    @property
    def key(self) -> str:
        return self._key

    @property
    def columns(self) -> Mapping[str, Column]:
        """The same cells, each with its timestamp."""
        return MappingProxyType({name: self.column(name) for name in self})

    def column(self, name: str) -> Column:
        return Column(name, self[name], self._stored.timestamp_of(name))

    def only(self, names: frozenset[str]) -> "Row":
        """This row, cut down to those of `names` that it has."""
        return Row(
            self._key, {name: self._values[name] for name in names & self._values.keys()}, self._stored
        )

    def get(self, name: str, default: Any = None) -> Any:
        return self._values.get(name, default)

    def items(self) -> ItemsView[str, Any]:
        return dict(sorted(self._values.items())).items()

    def __getitem__(self, name: str) -> Any:
        try:
            return self._values[name]
        except KeyError:
            raise ColumnNotFoundError.among(self, self._key, str(name)) from None

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._values))

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __repr__(self) -> str:
        return f"Row({self._key!r}, {dict(self)!r})"
