"""A profile: what a data set looked like, in counts. It fits in a model file, and holds no row."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import msgspec

from colonnade.contracts.frames import Way
from colonnade.errors import PersistenceError
from colonnade.skew.profile.histogram import Histogram

VERSION = 2

# How a field is judged. The histogram holds a number itself, a time's days since 1970, a vector's magnitude,
# or the length of a text or list. An identifier's or a nested value's is empty.
Role = Literal["number", "time", "category", "text", "list", "vector", "identifier", "nested"]
Count = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True)
class Rate:
    """A count out of a total."""

    count: float
    total: float

    @property
    def share(self) -> float:
        return self.count / self.total if self.total else 0.0


@dataclass(frozen=True, kw_only=True)
class FieldProfile:
    """The counts of one field: how it arrived, and the values that it held."""

    role: Role
    present: Count
    nulls: Count
    # These four are counted before validation, so they include rows that were then refused.
    arrived: Count
    defaults: Count
    as_numbers: Count
    as_text: Count
    histogram: Histogram
    # A category's counts, commonest first. They add up to less than `present` if there were too many values.
    labels: dict[str, Annotated[int, msgspec.Meta(ge=1)]] = field(default_factory=dict)
    # In a training profile, the counts of rare values, each under its digest.
    rare: dict[str, Annotated[int, msgspec.Meta(ge=1)]] = field(default_factory=dict)
    # For a finding's examples: real values, sorted, and the first rows that came as text, null and so on.
    # A training profile has neither.
    sample: tuple[float, ...] = ()
    first_rows: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.present + self.nulls

    def rate(self, way: Way) -> Rate:
        """How often the field arrived in this way."""
        typed = self.as_text + self.as_numbers
        match way:
            case "text":
                return Rate(self.as_text, typed)
            case "number":
                return Rate(self.as_numbers, typed)
            case "null":
                return Rate(self.nulls, self.rows)
        return Rate(self.defaults, self.arrived)

    def naming(self, values: Iterable[str]) -> "FieldProfile":
        """With the rare values among the labels: by name if they are among `values`, else by number."""
        names = {digest_of(value): value for value in values} if self.rare else {}
        rare = {
            names.get(digest, f"(rare value {number})"): count
            for number, (digest, count) in enumerate(self.rare.items(), 1)
        }
        return replace(self, labels=self.labels | rare, rare={})


def rare_below(rows: int) -> int:
    """A value on fewer rows than this could point to a person, so a model file never spells it out."""
    return max(2, min(5, rows // 100))


def digest_of(value: str) -> str:
    """Long enough to tell a field's values apart, and short enough that countless other texts share it."""
    return hashlib.sha256(value.encode()).hexdigest()[:8]


@dataclass(frozen=True, kw_only=True)
class LookupProfile:
    """How the valid rows share one table's keys and rows. A lookup has `failed` if it gave only nulls."""

    rows: Count
    failed: Count = 0
    # Each is a number of rows, above 1, and how many keys, or rows of the table, are shared by just so many.
    key_crowds: tuple[tuple[Count, Count], ...] = ()
    row_crowds: tuple[tuple[Count, Count], ...] = ()

    @property
    def same_row(self) -> float:
        """The chance that two rows hold the same row of the table."""
        return _pairs(self.row_crowds) / max(self.rows * (self.rows - 1), 1)

    @property
    def same_key(self) -> float:
        """The chance that two rows have the same key."""
        return _pairs(self.key_crowds) / max(self.rows * (self.rows - 1), 1)

    @property
    def steadiness(self) -> float:
        """The chance that two rows with one key hold the same row of the table."""
        return _pairs(self.row_crowds) / max(_pairs(self.key_crowds), _pairs(self.row_crowds), 1)


def _pairs(crowds: tuple[tuple[int, int], ...]) -> int:
    """How many ordered pairs of rows share a key, or a row of the table."""
    return sum(size * (size - 1) * count for size, count in crowds)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The counts of a whole data set, by field and by looked-up table."""

    rows: Count
    rejected_rows: Count
    fields: dict[str, FieldProfile]
    # By the first field that each gives.
    lookups: dict[str, LookupProfile] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        plain = msgspec.json.encode(self, enc_hook=Histogram.to_json)
        return {"version": VERSION, **msgspec.json.decode(plain)}

    @classmethod
    def from_json(cls, value: Any) -> "Profile":
        version = value.get("version") if isinstance(value, dict) else None
        if version not in (1, VERSION):
            raise PersistenceError(
                f"the training profile has version {version!r}, and this Colonnade reads up to {VERSION}; "
                "upgrade Colonnade, or train the model again"
            )
        try:
            return msgspec.convert(value, cls, dec_hook=lambda _type, plain: Histogram.from_json(plain))
        except (msgspec.ValidationError, KeyError, OverflowError) as error:
            raise PersistenceError(f"the training profile is damaged: {error}") from error
