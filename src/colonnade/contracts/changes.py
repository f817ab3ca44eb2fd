"""What changed between two versions of a contract, and whether old values can still pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from colonnade.contracts.fields import ContractSpec, FieldSpec, ValueType
from colonnade.contracts.printing import default_in_words, rule_in_words
from colonnade.contracts.rules import Rule

ChangeKind = Literal["added_optional", "added", "removed", "looser", "tighter", "type", "unit", "other"]

_LOWER_LIMITS, _UPPER_LIMITS = ("gt", "ge", "min_length"), ("lt", "le", "max_length", "max_digits")
_PERMISSIONS = ("allow_inf_nan", "coerce_numbers_to_str")
_TRANSFORMS = ("strip_whitespace", "to_lower", "to_upper")


@dataclass(frozen=True)
class Change:
    """One difference. `tighter` means that a value which passed before may now fail."""

    field: str | None
    kind: ChangeKind
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


def changes_between(old: ContractSpec, new: ContractSpec) -> Iterator[Change]:
    yield from _field_changes(old.fields, new.fields, within="")
    yield from other_change(None, "model validators", old.model_validators, new.model_validators)


def rule_changes(old: Sequence[Rule], new: Sequence[Rule]) -> Iterator[Change]:
    """Only a row rule is tighter or looser. The others are rules of one frame, and bind no stored row."""
    before, after = ({str(rule): rule for rule in side} for side in (old, new))
    for words, rule in (before | after).items():
        is_of_rows = rule.kind == "rule"
        if words not in after:
            yield Change(None, "looser" if is_of_rows else "other", f"{words}: removed")
        elif words not in before:
            yield Change(None, "tighter" if is_of_rows else "other", f"{words}: added")
        elif rule.digest and before[words].digest not in ("", rule.digest):
            yield Change(None, "tighter" if is_of_rows else "other", f"{words}: edited")


def _field_changes(old: Sequence[FieldSpec], new: Sequence[FieldSpec], *, within: str) -> Iterator[Change]:
    before, after = {spec.name: spec for spec in old}, {spec.name: spec for spec in new}
    for name, spec in (before | after).items():
        place = within + name
        if name not in after:
            yield Change(place, "removed", f"removed (was {spec.type})")
        elif name not in before:
            optional = not spec.required and spec.default is None and not spec.default_factory
            # A new field inside a nested contract makes its column another type.
            kind: ChangeKind = "type" if within else "added_optional" if optional else "added"
            yield Change(place, kind, f"added ({spec.type}, {default_in_words(spec)})")
        else:
            yield from _type_changes(place, before[name].type, spec.type)
            yield from _declaration_changes(place, before[name], spec)
    kept = [name for name in before if name in after], [name for name in after if name in before]
    if kept[0] != kept[1]:
        yield Change(within[:-1] or None, "type" if within else "other", _was("order of fields", *kept))


def _declaration_changes(place: str, old: FieldSpec, new: FieldSpec) -> Iterator[Change]:
    if (old.required, old.default, old.default_factory) != (new.required, new.default, new.default_factory):
        yield Change(place, "other", f"was {default_in_words(old)}, now {default_in_words(new)}")
    sources = (
        [".".join(map(str, source)) for source in spec.sources or [[spec.name]]] for spec in (old, new)
    )
    yield from other_change(place, "read from", *sources)
    for flag in ("unique", "identifies", "computed", "reads_row"):
        yield from other_change(place, flag.replace("_", " "), getattr(old, flag), getattr(new, flag))


def _type_changes(place: str, old: ValueType, new: ValueType) -> Iterator[Change]:
    is_rescaled = old.kind == "decimal" and old.decimal_places != new.decimal_places
    if (old.kind, old.form) != (new.kind, new.form) or is_rescaled:
        names = [
            f"{kept} with {kept.decimal_places} places" if kept.kind == "decimal" else str(kept)
            for kept in (old, new)
        ]
        yield Change(place, "type", _was("type", *names))
        return
    if old.unit != new.unit:
        yield Change(place, "unit", _was("unit", old.unit, new.unit))
    if old.nullable != new.nullable:
        yield Change(
            place,
            "looser" if new.nullable else "tighter",
            f"{'may now' if new.nullable else 'may no longer'} be None",
        )
    yield from _choice_changes(place, old.choices, new.choices)
    for name in sorted(old.rules.keys() | new.rules.keys()):
        before, after = (side.for_display(side.rules.get(name)) for side in (old, new))
        if before != after:
            words = (None if rule is None else rule_in_words(name, rule) for rule in (before, after))
            yield Change(place, _direction(name, before, after), _was("rule", *words))
    for name in ("strict", "format", "timezone", "validators"):
        yield from other_change(place, name, getattr(old, name), getattr(new, name))
    if old.item and new.item:
        yield from _type_changes(f"{place}[]", old.item, new.item)
    yield from _field_changes(old.fields, new.fields, within=f"{place}.")


def _choice_changes(place: str, old: Sequence[Any] | None, new: Sequence[Any] | None) -> Iterator[Change]:
    if old is None or new is None:
        if old != new:
            yield Change(place, "looser" if new is None else "tighter", _was("choices", old, new))
        return
    if lost := [choice for choice in old if choice not in new]:
        yield Change(place, "tighter", f"no longer allows {', '.join(map(repr, lost))}")
    if gained := [choice for choice in new if choice not in old]:
        yield Change(place, "looser", f"now allows {', '.join(map(repr, gained))}")
    if not lost and not gained:
        yield from other_change(place, "order of choices", old, new)


def _direction(name: str, old: Any, new: Any) -> ChangeKind:
    if name in _TRANSFORMS:
        return "other"
    if name in _PERMISSIONS:
        return "looser" if new else "tighter"
    if old is None or new is None:
        return "looser" if new is None else "tighter"
    wider = (name in _LOWER_LIMITS and new < old) or (name in _UPPER_LIMITS and new > old)
    return "looser" if wider else "tighter"


def other_change(place: str | None, what: str, old: Any, new: Any) -> Iterator[Change]:
    """A change that is neither looser nor tighter, if the two differ."""
    if old != new:
        yield Change(place, "other", _was(what, old, new))


def _was(what: str, old: Any, new: Any) -> str:
    return f"{what} was {_in_words(old)}, now {_in_words(new)}"


def _in_words(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(str, value))})" if value else "none"
    return "none" if value is None else str(value)
