"""Pydantic's verdict on less than a whole record: one field, or the values that have not had theirs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from pydantic_core import SchemaValidator, ValidationError

from colonnade.contracts.contract import Contract, shortened
from colonnade.contracts.core.instances import Origin, is_same, mark_checked
from colonnade.contracts.core.safe_defaults import type_checker, without_final_step
from colonnade.contracts.core.schemas import Schema, around, layer, validator_of, with_fields
from colonnade.contracts.messages import MANY_KEYS, with_advice
from colonnade.errors import UsageError

C = TypeVar("C", bound=Contract)
_NO_VALIDATORS = ("metadata", "serialization", "default")
_KEPT: ContextVar[Mapping[str, Any]] = ContextVar("kept")


def field_schema(contract: type[Contract], name: str, *, with_default: bool = False) -> Schema:
    """One field's core schema. A validator may ask for its default, unless that needs the row."""
    spec = contract.describe()[name]
    schema: Schema = layer(_schema_of(contract), "model-fields")["fields"][spec.name]["schema"]
    keeps_default = with_default and not schema.get("default_factory_takes_data")
    return schema["schema"] if schema["type"] == "default" and not keeps_default else schema


def judge_of(contract: type[Contract], schema: Schema) -> SchemaValidator:
    """A validator for a schema made of the contract's parts, under the contract's settings."""
    whole = _schema_of(contract)
    if whole["type"] == "definitions" and schema["type"] != "definitions":
        schema = {**whole, "schema": schema}
    return validator_of(schema, layer(whole, "model")["config"])


def value_judge(contract: type[Contract], name: str) -> Callable[[Any], Any]:
    """Checks one value of a field. Its errors are pydantic's own, with no place and no advice."""
    return judge_of(contract, field_schema(contract, name, with_default=True)).validate_python


def validators_of(contract: type[Contract], name: str) -> set[object]:
    """A field's validators: by name, and since two may share a name, also by the function itself."""
    labels = contract.describe()[name].type.validators
    functions = _user_code(field_schema(contract, name))
    names = {label.partition(" ")[2] for label in labels}
    return {*labels, *(function for function in functions if getattr(function, "__name__", None) in names)}


def field_checker(contract: type[Contract], name: str) -> Callable[[Any], Any]:
    """One field's own validation, as for a key. It raises a `ValidationError` located at the field."""
    config = layer(_schema_of(contract), "model")["config"]
    fields = {name: {"type": "typed-dict-field", "schema": field_schema(contract, name, with_default=True)}}
    validate = judge_of(contract, {"type": "typed-dict", "fields": fields, "config": config}).validate_python

    def check(value: Any) -> Any:
        try:
            return validate({name: value})[name]
        except ValidationError as error:
            raise with_advice(error, (), hide_input=config.get("hide_input_in_errors", False)) from None

    return check


def record_judge(contract: type[Contract], *, ignore_extra: bool) -> Callable[[Any], Any]:
    """The contract's own validator. Unknown fields may be ignored, but not those of nested contracts."""
    validate = contract.__pydantic_validator__.validate_python
    if ignore_extra:
        if (judge := contract.__prepared__.get("ignoring extra")) is None:
            schema = with_fields(_schema_of(contract), lambda _name, field: field)
            layer(schema, "model-fields")["extra_behavior"] = "ignore"
            judge = contract.__prepared__["ignoring extra"] = judge_of(contract, schema)
        validate = judge.validate_python

    def judge_record(record: Any) -> Any:
        if type(record) is not dict:
            return contract.model_validate(record) if isinstance(record, contract) else validate(record)
        if len(record) > MANY_KEYS and not ignore_extra:
            record = shortened(contract, record)
        return validate(record)

    return judge_record


def _schema_of(contract: type[Contract]) -> Schema:
    return dict(contract.__pydantic_core_schema__)


def checked_instance(contract: type[C], instance: C) -> C:
    """The instance if all of it has passed the contract, and else one in which the rest has too."""
    if type(instance) is not contract:
        return _from_subclass(contract, checked_instance(type(instance), instance))
    origin, now = instance.__pydantic_fields_set__, vars(instance)
    if not isinstance(origin, Origin):
        # Such a contract has no validators, or it would keep a copy, so a second check changes nothing.
        changes = {name: now[name] for name in contract.__changeable__}
        return _run(contract, _without(_values(contract, now), changes), changes) if changes else instance
    changes = dict(origin.unchecked)
    for name in contract.__changeable__:
        if name in origin.unchecked or (not origin.passed and name in now and name not in origin.values):
            changes[name] = now[name]
        elif name in now and not is_same(now[name], origin.values[name]):
            if origin.passed and contract.describe()[name].type.has_validators:
                raise UsageError(
                    f"{contract.__name__}.{name} was changed in place, so only some of it has passed its "
                    f'validators; give its whole new value with model_copy(update={{"{name}": ...}})'
                )
            changes[name] = now[name]
        elif not contract.__watched__ and origin.passed:
            changes[name] = now[name]
    if not origin.passed:
        return contract.model_validate(changes, by_name=True)
    return _revised(contract, _values(contract, origin.values), changes, {}) if changes else instance


def revise(instance: C, changes: Mapping[str, Any], *, passed: Mapping[str, Any] | None = None) -> C:
    """A checked instance with `changes`, which pass their validators, and with `passed`, which need not.

    Code that sees the whole row runs again. If it would change a kept value a second time, and the
    changes bear on it, there is no right row, and this raises `UsageError`.
    """
    return _revised(type(instance), _values(type(instance), vars(instance)), changes, passed or {})


def _revised(
    contract: type[C], stored: dict[str, Any], changes: Mapping[str, Any], passed: Mapping[str, Any]
) -> C:
    description = contract.describe()
    changed = {spec.name for spec in description.fields if changes.keys() & {spec.name, *spec.columns}}
    kept = _without({**stored, **passed}, changed)
    sees_rows = description.model_validators or any(spec.reads_row for spec in description.fields)
    unstable = _unstable(contract, stored, kept) if sees_rows else []
    if unstable and _bears_on_rows(contract, stored, changed | passed.keys()):
        raise UsageError(
            f"{contract.__name__} has validators that see the whole row, and they cannot run again on the "
            f"checked value of {', '.join(unstable)}; give the whole row as it first came, with the change"
        )
    revised = _run(contract, kept, changes)
    if unstable:
        vars(revised).update(kept)
        mark_checked(revised, watched=contract.__watched__)
    return revised


def _unstable(contract: type[Contract], stored: dict[str, Any], kept: Collection[str]) -> list[str]:
    """The kept fields whose checked values cannot stand in for those that were given."""
    description = contract.describe()
    try:
        again = dict(vars(_run(contract, stored, {})))
        if description.reshapes_records:
            # Such a validator expects the values as they were before their fields' validators.
            names = [name for name in kept if description[name].type.has_validators]
            again |= {name: field_checker(contract, name)(again[name]) for name in names}
    except Exception:  # noqa: BLE001 - a validator of raw values may fail in any way on its own result
        return list(kept)
    return [name for name in kept if not is_same(again[name], stored[name])]


class _Unusable:
    """Stands in for a value, to show whether any code uses it."""

    def _fail(self, *_: object) -> NoReturn:
        raise TypeError

    __bool__ = __eq__ = __hash__ = __repr__ = _fail


def _bears_on_rows(contract: type[Contract], stored: dict[str, Any], names: Collection[str]) -> bool:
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
    description = contract.describe()
    if (judge := contract.__prepared__.get(("revising", final))) is None:
        schema = with_fields(
            _schema_of(contract),
            lambda name, field: field if description[name].reads_row else _unless_kept(name, field),
        )
        schema = schema if final else without_final_step(schema)
        judge = contract.__prepared__["revising", final] = judge_of(contract, schema)
    outer = _KEPT.set(kept)
    try:
        # A validator may change a list in place, and the instance that these values are from shares it.
        given = {name: list(value) if type(value) is list else value for name, value in kept.items()}
        revised: C = judge.validate_python({**given, **changes}, by_name=True)
    except ValidationError as error:
        hide_input = contract.model_config.get("hide_input_in_errors", False)
        raise with_advice(error, description.fields, hide_input=hide_input) from None
    finally:
        _KEPT.reset(outer)
    return revised


def _unless_kept(name: str, schema: Schema) -> Schema:
    def read(value: Any, validate: Callable[[Any], Any]) -> Any:
        kept = _KEPT.get()
        return value if name in kept and is_same(value, kept[name]) else validate(value)

    if schema["type"] == "default":
        return {**schema, "schema": around("wrap", read, schema["schema"])}
    return around("wrap", read, schema)


def _from_subclass(contract: type[C], instance: C) -> C:
    """A subclass may have loosened a field, or replaced a validator."""
    subclass, values = type(instance), _values(contract, vars(instance))
    key = ("differs from", contract)
    if key not in subclass.__prepared__:
        subclass.__prepared__[key] = _differences(contract, subclass)
    redeclared, lacks_row_validators = subclass.__prepared__[key]
    changes = {name: values[name] for name, has_passed in redeclared.items() if not has_passed}
    for name in redeclared.keys() - changes.keys():
        try:
            type_checker(contract.describe()[name].type)(values[name])
        except ValidationError:
            changes[name] = values[name]
    if lacks_row_validators:
        return _run(contract, _without(values, changes), changes)
    return _revised(contract, values, changes, {}) if changes else instance


def _differences(contract: type[Contract], subclass: type[Contract]) -> tuple[dict[str, bool], bool]:
    """The fields that differ, each with whether its validators have run; and whether a row's have not."""
    redeclared = {}
    for spec in contract.describe().fields:
        if spec.computed:
            continue
        own, other = (set(_user_code(field_schema(cls, spec.name))) for cls in (contract, subclass))
        other_type = subclass.describe()[spec.name].type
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


def _mixed_up(contract: type[Contract], subclass: type[Contract], what: str) -> UsageError:
    return UsageError(
        f"a {subclass.__name__} has passed only part of {contract.__name__}, and {what} cannot run again; "
        f"make a {contract.__name__} from the values as they first came"
    )


def _user_code(schema: Any) -> Iterator[object]:
    """The validators anywhere in a core schema, but for the safe defaults."""
    if isinstance(schema, list):
        for part in schema:
            yield from _user_code(part)
    elif isinstance(schema, dict):
        function = schema.get("function")
        if callable(function) and not _is_safe_default(function):
            yield getattr(function, "__func__", function)
        yield from _user_code([part for key, part in schema.items() if key not in _NO_VALIDATORS])


def _is_safe_default(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    is_judge = isinstance(getattr(function, "__self__", None), SchemaValidator)
    return is_judge or function is tuple or module.startswith("colonnade.contracts.")


def _values(contract: type[Contract], held: Mapping[str, Any]) -> dict[str, Any]:
    return {name: held[name] for name in contract.__pydantic_fields__}


def _without(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
