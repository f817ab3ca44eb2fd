"""What a field can say in `Annotated`, beyond what pydantic knows."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import GetCoreSchemaHandler

from colonnade.contracts.fields import EPOCH_SECONDS
from colonnade.errors import UsageError

MARKERS = "colonnade_markers"


class Marker:
    """Leaves itself in the schema's metadata, where the contract finds it."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler | None = None) -> Any:
        if handler is None:
            # pydantic was given the class, and so has called this without an instance.
            raise UsageError('a marker needs its brackets, as in Unique(), Unit("%") or Format("%d/%m/%Y")')
        schema = handler(source)
        metadata = schema.get("metadata", {})
        return {**schema, "metadata": {**metadata, MARKERS: (*metadata.get(MARKERS, ()), self)}}


@dataclass(frozen=True)
class Unit(Marker):
    """Text may carry this unit, and no other, before or after its number. The number is not scaled."""

    symbol: str

    def __post_init__(self) -> None:
        symbol: object = self.symbol
        if not isinstance(symbol, str) or not re.fullmatch(r"[^\d\s.,+-](.*\S)?", symbol):
            raise UsageError(f'Unit({symbol!r}): give the unit alone, as in Unit("%") or Unit("months")')


@dataclass(frozen=True)
class Format(Marker):
    """How to read a date or a time, in the codes of `strptime`. `"%s"` is seconds since 1970."""

    pattern: str

    def __post_init__(self) -> None:
        if self.pattern != EPOCH_SECONDS and not self._is_readable():
            raise UsageError(
                f'Format({self.pattern!r}): use the codes of strptime, as in Format("%d/%m/%Y"), or "%s" '
                "alone for seconds since 1970. For a zone use %z: a name (%Z) does not fix an offset"
            )

    def _is_readable(self) -> bool:
        try:
            example = datetime(2024, 1, 15, tzinfo=UTC).strftime(self.pattern)
            # A year is added because Python warns of a day without one.
            padding = ("", "") if self.has_year else ("2024 ", "%Y ")
            datetime.strptime(padding[0] + example, padding[1] + self.pattern)
        except (TypeError, ValueError, re.error):
            return False
        return "%" in self.pattern and "%Z" not in self.pattern

    @property
    def has_year(self) -> bool:
        return bool(re.search("%[YyGcxs]", self.pattern))


@dataclass(frozen=True)
class Unique(Marker):
    """No two valid rows of one frame or file share this field's value. Missing values do not count."""


@dataclass(frozen=True)
class References(Marker):
    """In a frame, a file or an ingest, some row of `contract` has this field's value in its `field`."""

    contract: Any
    field: str

    def __post_init__(self) -> None:
        if not (isinstance(self.contract, type) and hasattr(self.contract, "__compiled__")):
            raise UsageError(
                f'References({self.contract!r}, ...): give a contract\'s class, as in References(Hotel, "id")'
            )


@dataclass(frozen=True)
class Id(Marker):
    """The field identifies: it is checked, joined on and logged, but no model or skew report reads it."""


@dataclass(frozen=True)
class Zone(Marker):
    """One field's `timezone=`, for a contract that is built from the fields of several."""

    name: str


@dataclass(frozen=True)
class Narrow(Marker):
    """The number's column is Polars' type of this name. A float is rounded to it, and an int must fit."""

    name: str


Float32 = Annotated[float, Narrow("Float32")]
Int8 = Annotated[int, Narrow("Int8")]
Int16 = Annotated[int, Narrow("Int16")]
Int32 = Annotated[int, Narrow("Int32")]
UInt8 = Annotated[int, Narrow("UInt8")]
UInt16 = Annotated[int, Narrow("UInt16")]
UInt32 = Annotated[int, Narrow("UInt32")]
