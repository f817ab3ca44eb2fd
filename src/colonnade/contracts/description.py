"""A contract as a plain value, which can be printed, stored, compared and built into a class again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from colonnade.contracts import field_json as stored
from colonnade.contracts.changes import Change, changes_between
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.printing import aligned, rules_in_words
from colonnade.errors import PersistenceError, UsageError, did_you_mean

if TYPE_CHECKING:
    from colonnade.contracts.contract import Contract

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Lookup:
    """Fields that come from one row of a table, and the fields that hold its key."""

    table: str
    key: tuple[str, ...]
    fields: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Description:
    """What `Contract.describe()` gives. Validators appear by name alone."""

    name: str
    fields: tuple[FieldSpec, ...]
    #: Each as when it runs, then its name: "after check_dates".
    model_validators: tuple[str, ...] = ()
    feature_set: str | None = None
    lookups: tuple[Lookup, ...] = ()

    def __getitem__(self, name: str) -> FieldSpec:
        for spec in self.fields:
            if spec.name == name:
                return spec
        raise UsageError(f'{self.name} has no field "{name}"{did_you_mean(name, self.names)}')

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __repr__(self) -> str:
        rows = [(spec.name, str(spec.type), rules_in_words(spec), self.path_of(spec)) for spec in self.fields]
        title = f"{self.name}, of the feature set {self.feature_set}" if self.feature_set else self.name
        validators = [f"model validator: {validator}" for validator in self.model_validators]
        return "\n".join([title, aligned([("field", "type", "rules", "path"), *rows]), *validators])

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.fields)

    @property
    def has_validators(self) -> bool:
        """Whether it needs the user's Python: validators, computed fields or default factories."""
        return bool(self.model_validators) or any(spec.has_validators for spec in self.fields)

    @property
    def reshapes_records(self) -> bool:
        """Whether user code sees a record before its fields are read, and so may add or rename them."""
        return any(not validator.startswith("after") for validator in self.model_validators)

    @cached_property
    def needs_whole_rows(self) -> bool:
        return bool(self.model_validators) or any(spec.needs_whole_row for spec in self.fields)

    def path_of(self, spec: FieldSpec) -> str:
        """How a frame's column is checked: in Polars, or by pydantic for each distinct value or each row."""
        if self.needs_whole_rows:
            return "each row"
        return "vectorised" if spec.type.vectorised else "each value"

    def without_validators(self) -> "Description":
        """This contract for values that have passed it once, so that no validator runs on them again."""
        return replace(
            self, fields=tuple(spec.without_validators() for spec in self.fields), model_validators=()
        )

    def changes_to(self, new: "Description") -> tuple[Change, ...]:
        """What differs in `new`, the class's name aside."""
        return tuple(changes_between(self, new))

    def build(self) -> "type[Contract]":
        """A class with this description, made without any of the user's code."""
        from colonnade.contracts.core.building import build

        return build(self)

    def to_json(self) -> dict[str, Any]:
        lookups = [
            {"table": lookup.table, "key": list(lookup.key), "fields": list(lookup.fields)}
            for lookup in self.lookups
        ]
        return {
            "version": FORMAT_VERSION,
            "name": self.name,
            "fields": [stored.field_to_json(spec) for spec in self.fields],
            "model_validators": list(self.model_validators),
            "feature_set": self.feature_set,
        } | ({"lookups": lookups} if lookups else {})

    @classmethod
    def from_json(cls, value: Any) -> "Description":
        try:
            if value["version"] != FORMAT_VERSION:
                raise PersistenceError(
                    f"a contract's description has format {value['version']!r}, and this Colonnade reads "
                    f"format {FORMAT_VERSION}; upgrade Colonnade"
                )
            fields = tuple(map(stored.field_from_json, value["fields"]))
            lookups = tuple(
                Lookup(str(found["table"]), tuple(map(str, found["key"])), tuple(map(str, found["fields"])))
                for found in value.get("lookups", ())
            )
            validators = tuple(value["model_validators"])
            return cls(str(value["name"]), fields, validators, value["feature_set"], lookups)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise PersistenceError(f"a contract's description is damaged ({error!r})") from error
