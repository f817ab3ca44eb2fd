"""`Contract`, the class that users subclass, and `Description`, the same contract as a plain value."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypedDict, TypeVar, Unpack, overload

from colonnade.contracts.core.building import build_class, subset_class
from colonnade.contracts.core.cells import cells_of, from_cells
from colonnade.contracts.core.compiled import compiled
from colonnade.contracts.core.model import SafeModel
from colonnade.contracts.field_json import field_from_json, field_to_json
from colonnade.contracts.fields import ContractSpec
from colonnade.contracts.printing import rules_in_words
from colonnade.contracts.rules import Rule, RuleKind
from colonnade.errors import PersistenceError, UsageError
from colonnade.phrases import aligned

if TYPE_CHECKING:
    from os import PathLike

    import polars as pl

    from colonnade.contracts.changes import Change
    from colonnade.contracts.frames import CheckedFrame

    _DataFrame = pl.DataFrame
else:
    _DataFrame = object

FORMAT_VERSION = 2
C_co = TypeVar("C_co", bound="Contract", covariant=True)


class Contract(SafeModel):
    """A frozen pydantic model with safe defaults, which judges a record and each row of a frame alike.

    `class C(Contract, timezone="UTC")` names the zone in which zoneless times are read.
    `unique=[("a", "b")]` lists the keys that no two rows of one frame may share.
    """

    __feature_set__: ClassVar[str | None] = None
    __lookups__: ClassVar[tuple["Lookup", ...]] = ()
    __at__: ClassVar[str | None] = None
    __definitions__: ClassVar[tuple["Definition", ...]] = ()
    #: For a feature set's contract, the `behaviour.Code` of each derived feature.
    __derived__: ClassVar[Mapping[str, Any]] = {}
    #: For a feature set's contract, those whose validators made its values, each with its fields' prefix.
    __sources__: ClassVar[tuple[tuple[str, type["Contract"]], ...]] = ()
    #: For a feature set's contract, the code behind each looked-up field, as `behaviour.code_of` names it.
    __origins__: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    @classmethod
    def describe(cls) -> "Description":
        """Each field's type, rules and path, as a value that can be printed, stored and compared."""
        known = compiled(cls)
        description: Description | None = known.prepared.get(Description)
        if description is None:
            own = known.declaration
            description = known.prepared[Description] = Description(
                own.name,
                own.fields,
                own.model_validators,
                cls.__feature_set__,
                cls.__lookups__,
                cls.__definitions__,
                cls.__at__,
                cls.__rules__,
            )
        return description

    @classmethod
    def check_frame(
        cls, data: Any, *, max_rejected: float | None = None, **options: Unpack["FrameOptions"]
    ) -> "CheckedFrame":
        """Split a frame, a list of records or a file into `.valid`, `.rejected` and `.errors`.

        If more than the share `max_rejected` of the rows is bad, this raises `ContractError`.
        """
        from colonnade.contracts.frames import check_frame

        return check_frame(cls, data, max_rejected=max_rejected, **options)

    @overload
    @classmethod
    def validate_frame(cls, data: "pl.LazyFrame", **options: Unpack["FrameOptions"]) -> "pl.LazyFrame": ...
    @overload
    @classmethod
    def validate_frame(
        cls, data: "pl.DataFrame | list[Any] | str | PathLike[str]", **options: Unpack["FrameOptions"]
    ) -> "Frame[Self]": ...
    @overload
    @classmethod
    def validate_frame(cls, data: Any, **options: Unpack["FrameOptions"]) -> Any: ...
    @classmethod
    def validate_frame(cls, data: Any, **options: Unpack["FrameOptions"]) -> Any:
        """The typed frame, of the kind that went in, or a `ContractError` with every problem."""
        from colonnade.contracts.frames import validate_frame

        return validate_frame(cls, data, **options)


class Frame(Generic[C_co], _DataFrame):
    """An annotation for a Polars frame whose rows have passed a contract. Its value is a `DataFrame`."""


#: For each contract that is referred to, or its name, any data with its rows. None leaves it unchecked.
Referred = Mapping[Any, Any]


class FrameOptions(TypedDict, total=False):
    """The options of `check_frame` and `validate_frame`."""

    #: Drop the columns that the contract lacks.
    ignore_extra: bool
    #: Keep them as they came, after its fields.
    extra: Literal["keep"] | None
    references: Referred | None


@dataclass(frozen=True)
class Lookup:
    """The fields that a feature set reads from one table or aggregate, and the fields that hold the key."""

    table: str
    key: tuple[str, ...]
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Definition:
    """How a feature set computes a field, or finds a hop's key, which is named `TABLE.key`."""

    name: str
    kind: Literal["window", "derived", "hop"]
    #: It differs exactly if the declaration does. A derived feature's code is no part of it.
    identity: str
    words: str
    #: The fields that a derived feature reads.
    reads: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Description(ContractSpec):
    """A contract as a plain value, to print, store, compare or build again. Validators appear by name."""

    feature_set: str | None = None
    lookups: tuple[Lookup, ...] = ()
    definitions: tuple[Definition, ...] = ()
    #: The field that holds a feature set's request's own time.
    at: str | None = None
    rules: tuple[Rule, ...] = ()

    def __repr__(self) -> str:
        rows = [(spec.name, str(spec.type), rules_in_words(spec), self.path_of(spec)) for spec in self.fields]
        title = f"{self.name}, of the feature set {self.feature_set}" if self.feature_set else self.name
        validators = [f"model validator: {validator}" for validator in self.model_validators]
        rules = map(self._rule_in_words, self.rules)
        return "\n".join([title, aligned([("field", "type", "rules", "path"), *rows]), *validators, *rules])

    def _rule_in_words(self, rule: Rule) -> str:
        if rule.kind != "rule" or not rule.code:
            return rule.in_words()
        from colonnade.contracts.frames import accepting

        is_slow = self.needs_whole_rows or accepting(rule, self) is None
        return rule.in_words(" (each row)" if is_slow else " (vectorised)")

    def rules_of(self, kind: RuleKind) -> list[Rule]:
        return [rule for rule in self.rules if rule.kind == kind]

    @property
    def has_validators(self) -> bool:
        """Whether one record needs the user's Python, which a row rule also is."""
        return super().has_validators or bool(self.rules_of("rule"))

    def without_validators(self) -> "Description":
        """This contract for values that have passed it once, so that no validator runs on them again."""
        fields = tuple(spec.without_validators() for spec in self.fields)
        return replace(self, fields=fields, model_validators=(), rules=())

    def changes_to(self, new: "Description") -> "tuple[Change, ...]":
        """What differs in `new`, the class's name aside."""
        from colonnade.contracts.changes import changes_between, other_change, rule_changes

        return (
            *changes_between(self, new),
            *rule_changes(self.rules, new.rules),
            *other_change(None, "feature set", self.feature_set, new.feature_set),
        )

    def redefined_in(self, new: "Description") -> dict[str, str]:
        """What changed, for each feature or key that `new` defines differently. Code is not compared."""
        found = {}
        keys = {field: lookup.key for lookup in self.lookups for field in lookup.fields}
        for lookup in new.lookups:
            for key in {keys.get(field, lookup.key) for field in lookup.fields} - {lookup.key}:
                found[f"{lookup.table}.key"] = f"was {', '.join(key)}, and is now {', '.join(lookup.key)}"
        before, after = ({each.name: each for each in side.definitions} for side in (self, new))
        for name in before | after:
            was, now = before.get(name), after.get(name)
            if (was and was.identity) != (now and now.identity):
                words = (each.words if each else "not computed" for each in (was, now))
                found.setdefault(name, "was {}, and is now {}".format(*words))
        return found

    def build(self) -> "type[Contract]":
        """A class with this description, made without any of the user's code."""
        return _build(self, nested=False)

    def to_json(self) -> dict[str, Any]:
        lookups = [
            {"table": lookup.table, "key": list(lookup.key), "fields": list(lookup.fields)}
            for lookup in self.lookups
        ]
        definitions = [vars(each) | {"reads": list(each.reads)} for each in self.definitions]
        rules = [rule.to_json() for rule in self.rules]
        optional = {"lookups": lookups, "definitions": definitions, "at": self.at, "rules": rules}
        return {
            # A reader of format 1 would drop the rules without a word.
            "version": FORMAT_VERSION if rules else 1,
            "name": self.name,
            "fields": [field_to_json(spec) for spec in self.fields],
            "model_validators": list(self.model_validators),
            "feature_set": self.feature_set,
        } | {name: said for name, said in optional.items() if said}

    @classmethod
    def from_json(cls, value: Any) -> "Description":
        try:
            if value["version"] not in (1, FORMAT_VERSION):
                raise PersistenceError(
                    f"a contract's description has format {value['version']!r}, and this Colonnade reads "
                    f"up to {FORMAT_VERSION}; upgrade Colonnade"
                )
            fields = tuple(map(field_from_json, value["fields"]))
            lookups = tuple(
                Lookup(str(found["table"]), tuple(map(str, found["key"])), tuple(map(str, found["fields"])))
                for found in value.get("lookups", ())
            )
            definitions = tuple(
                Definition(**found | {"reads": tuple(found["reads"])})
                for found in value.get("definitions", ())
            )
            rules = tuple(
                Rule(**found | {"fields": tuple(found["fields"])}) for found in value.get("rules", ())
            )
            validators = tuple(value["model_validators"])
            name, feature_set, at = str(value["name"]), value["feature_set"], value.get("at")
            return cls(name, fields, validators, feature_set, lookups, definitions, at, rules)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise PersistenceError(f"a contract's description is damaged ({error!r})") from error


def subset(contract: type[Contract], names: Iterable[str]) -> type[Contract]:
    """Some of a contract's fields with their own validators, but no model validators, rules or `Unique`."""
    part = subset_class(Contract, contract, names)
    part.__rules__ = ()
    return part


def _build(description: Description, *, nested: bool) -> type[Contract]:
    if description.has_validators:
        raise UsageError(
            f"{description.name} has Python validators, rules, computed fields or default factories, which a "
            "description does not hold; use the class itself"
        )
    return build_class(
        Contract,
        description,
        lambda name, fields: _build(Description(name, fields), nested=True),
        nested=nested,
        __feature_set__=description.feature_set,
        __lookups__=description.lookups,
        __definitions__=description.definitions,
        __at__=description.at,
        __given_rules__=description.rules,
        __reduce__=_reduce,
    )


def _reduce(instance: Contract) -> tuple[Any, ...]:
    """A built class has no name to be imported by, so its instances are pickled with its description."""
    contract = type(instance)
    cells = cells_of(contract)(contract.model_validate(instance))
    return _restore, (json.dumps(contract.describe().to_json()), cells)


def _restore(description: str, cells: dict[str, Any]) -> Contract:
    return from_cells(_built(description))(cells)


@lru_cache(maxsize=64)
def _built(description: str) -> type[Contract]:
    return Description.from_json(json.loads(description)).build()
