"""Checks what is unchecked in an instance, without passing any value through its validators twice.

An instance may have been updated, constructed, changed in place or made by a subclass.
"""

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel
from pydantic_core import SchemaValidator, ValidationError

from colonnade.contracts.core.class_rules import keeping_rules, without_row_rules
from colonnade.contracts.core.compiled import compiled, declaration_of, prepared
from colonnade.contracts.core.instances import Origin, is_same, mark_checked
from colonnade.contracts.core.safe_defaults import type_checker, without_final_step
from colonnade.contracts.core.schemas import Schema, around, layer, with_fields
from colonnade.contracts.core.user_code import validator_functions
from colonnade.contracts.core.validators import advised_error, field_checker, judge_of, schema_of
from colonnade.errors import UsageError

C = TypeVar("C", bound=BaseModel)
_KEPT: ContextVar[Mapping[str, Any]] = ContextVar("kept")


def checked_instance(contract: type[C], instance: C) -> C:
    """The instance itself if all its values have passed the contract, and else a fully checked copy."""
    checked = _with_fields_checked(contract, instance)
    return checked if checked is instance and type(instance) is contract else keeping_rules(contract, checked)


def _with_fields_checked(contract: type[C], instance: C) -> C:
    if type(instance) is not contract:
        return _from_subclass(contract, checked_instance(type(instance), instance))
    origin, now, known = instance.__pydantic_fields_set__, vars(instance), compiled(contract)
    if not isinstance(origin, Origin):
        # Such a contract has no validators, or it would keep a copy, so a second check changes nothing.
        changes = {name: now[name] for name in known.changeable}
        return _run(contract, _without(_values(contract, now), changes), changes) if changes else instance
    changes = dict(origin.unchecked)
    for name in known.changeable:
        if name in origin.unchecked or (not origin.passed and name in now and name not in origin.values):
            changes[name] = now[name]
        elif name in now and not is_same(now[name], origin.values[name]):
            if origin.passed and declaration_of(contract)[name].type.has_validators:
                raise UsageError(
                    f"{contract.__name__}.{name} was changed in place, so only some of it has passed its "
                    f'validators; give its whole new value with model_copy(update={{"{name}": ...}})'
                )
            changes[name] = now[name]
        elif not known.watched and origin.passed:
            changes[name] = now[name]
    if not origin.passed:
        return contract.model_validate(changes, by_name=True)
    return _revised(contract, _values(contract, origin.values), changes, {}) if changes else instance


def revise(instance: C, changes: Mapping[str, Any], *, passed: Mapping[str, Any] | None = None) -> C:
    """A copy of a checked instance with new values: `changes` are validated, and `passed` already were.

    Code that sees the whole row runs again. If it would change a kept value a second time, and the
    changes bear on it, there is no right row, and this raises `UsageError`.
    """
    contract = type(instance)
    return keeping_rules(
        contract, _revised(contract, _values(contract, vars(instance)), changes, passed or {})
    )


def _revised(
    contract: type[C], stored: dict[str, Any], changes: Mapping[str, Any], passed: Mapping[str, Any]
) -> C:
    declaration = declaration_of(contract)
    changed = {spec.name for spec in declaration.fields if changes.keys() & {spec.name, *spec.columns}}
    kept = _without({**stored, **passed}, changed)
    unstable = _unstable(contract, stored, kept) if declaration.sees_rows else []
    if unstable and _bears_on_rows(contract, stored, changed | passed.keys()):
        raise UsageError(
            f"{contract.__name__} has validators that see the whole row, and they cannot run again on the "
            f"checked value of {', '.join(unstable)}; give the whole row as it first came, with the change"
        )
    revised = _run(contract, kept, changes)
    if unstable:
        vars(revised).update(kept)
        mark_checked(revised, watched=compiled(contract).watched)
    return revised


def _unstable(contract: type[BaseModel], stored: dict[str, Any], kept: Collection[str]) -> list[str]:
    """The kept fields whose checked values cannot stand in for those that were given."""
    declaration = declaration_of(contract)
    try:
        again = dict(vars(_run(contract, stored, {})))
        if declaration.reshapes_records:
            # Such a validator expects the values as they were before their fields' validators.
            names = [name for name in kept if declaration[name].type.has_validators]
            again |= {name: field_checker(contract, name)(again[name]) for name in names}
    except Exception:  # noqa: BLE001 - a validator of raw values may fail in any way on its own result
        return list(kept)
    return [name for name in kept if not is_same(again[name], stored[name])]


class _Unusable:
    """Stands in for a value, to show whether any code uses it."""

    def _fail(self, *_: object) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __hash__ = __repr__ = _fail


def _bears_on_rows(contract: type[BaseModel], stored: dict[str, Any], names: Collection[str]) -> bool:
    """Whether the code that sees a whole row reads or sets any of these fields."""
    unusable = {name: _Unusable() for name in names}
    try:
        usual = vars(_run(contract, stored, {}, final=False))
        # A test for None is the one use that a stand-in cannot notice.
        for stand_ins in (unusable, dict.fromkeys(names)):
            probed = vars(_run(contract, stored | stand_ins, {}, final=False))
            if not all(is_same(probed[name], stand_ins.get(name, usual[name])) for name in stored):
                return True
    except Exception:  # noqa: BLE001 - whatever the user's code makes of a stand-in, it has used it
        return True
    return False


def _run(contract: type[C], kept: Mapping[str, Any], changes: Mapping[str, Any], *, final: bool = True) -> C:
    """Validates a record in which the `kept` values skip their fields' validators. No row rule runs."""
    judge = prepared(contract, ("revising", final), lambda: _revising_judge(contract, final=final))
    outer = _KEPT.set(kept)
    try:
        # A validator may change a list in place, and the instance that these values are from shares it.
        given = {
            name: copy(value) if type(value) in (list, dict, set) else value for name, value in kept.items()
        }
        revised: C = judge.validate_python({**given, **changes}, by_name=True)
    except ValidationError as error:
        raise advised_error(contract, error) from None
    finally:
        _KEPT.reset(outer)
    return revised


def _revising_judge(contract: type[BaseModel], *, final: bool) -> SchemaValidator:
    declaration = declaration_of(contract)
    schema = with_fields(
        without_row_rules(schema_of(contract)),
        lambda name, field: field if declaration[name].reads_row else _unless_kept(name, field),
    )
    if getattr(contract, "__keeps_extra__", False) and not declaration.reshapes_records:
        # A change that was dropped would seem to have been made.
        layer(schema, "model-fields")["extra_behavior"] = "forbid"
    return judge_of(contract, schema if final else without_final_step(schema))


def _unless_kept(name: str, schema: Schema) -> Schema:
    def read(value: Any, validate: Callable[[Any], Any]) -> Any:
        kept = _KEPT.get()
        return value if name in kept and is_same(value, kept[name]) else validate(value)

    if schema["type"] == "default":
        return {**schema, "schema": around("wrap", read, schema["schema"])}
    return around("wrap", read, schema)


def _from_subclass(contract: type[C], instance: C) -> C:
    """Checks an instance of a subclass, which may have loosened a field or replaced a validator."""
    subclass, values = type(instance), _values(contract, vars(instance))
    redeclared, lacks_row_validators = prepared(
        subclass, ("differs from", contract), lambda: _differences(contract, subclass)
    )
    changes = {name: values[name] for name, has_passed in redeclared.items() if not has_passed}
    for name in redeclared.keys() - changes.keys():
        try:
            type_checker(declaration_of(contract)[name].type)(values[name])
        except ValidationError:
            changes[name] = values[name]
    if lacks_row_validators:
        return _run(contract, _without(values, changes), changes)
    return _revised(contract, values, changes, {}) if changes else instance


def _differences(contract: type[BaseModel], subclass: type[BaseModel]) -> tuple[dict[str, bool], bool]:
    """The redeclared fields, each with whether its validators have run, and if a model validator is lost."""
    redeclared = {}
    for spec in declaration_of(contract).input_fields:
        own, other = (validator_functions(cls, spec.name) for cls in (contract, subclass))
        other_type = declaration_of(subclass)[spec.name].type
        alike = replace(spec.type, validators=()) == replace(other_type, validators=())
        if own & other and not (alike and own <= other):
            raise _mixed_up(contract, subclass, f"the validators of {spec.name}")
        if own != other or not alike or spec.type.cls is not other_type.cls:
            redeclared[spec.name] = bool(own & other)
    own, other = (
        {
            getattr(found.func, "__func__", found.func)
            for found in cls.__pydantic_decorators__.model_validators.values()
        }
        for cls in (contract, subclass)
    )
    if own & other and own - other:
        raise _mixed_up(contract, subclass, "its model validators")
    return redeclared, bool(own - other)


def _mixed_up(contract: type[BaseModel], subclass: type[BaseModel], what: str) -> UsageError:
    return UsageError(
        f"a {subclass.__name__} has passed only part of {contract.__name__}, and {what} cannot run again; "
        f"make a {contract.__name__} from the values as they first came"
    )


def _values(contract: type[BaseModel], held: Mapping[str, Any]) -> dict[str, Any]:
    return {name: held[name] for name in contract.__pydantic_fields__}


def _without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
