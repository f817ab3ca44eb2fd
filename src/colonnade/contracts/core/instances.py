"""What an instance knows of how it was made, so that no value goes unchecked and none is checked twice."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from colonnade.contracts.fields import FieldSpec, ValueType


class Origin(set[str]):
    """Takes the place of an instance's set of given fields, which pydantic copies and pickles with it.

    An instance without one holds only checked values, though a list in it may have been changed since.
    """

    #: The instance's values before any update. Lists and nested models are copies.
    values: Mapping[str, Any]
    #: What `model_copy` or `model_construct` was given, which no check has seen.
    unchecked: Mapping[str, Any]
    #: Whether `values` have passed the contract.
    passed: bool


def set_origin(
    instance: BaseModel, values: Mapping[str, Any], unchecked: Mapping[str, Any], *, passed: bool
) -> None:
    origin = Origin(instance.__pydantic_fields_set__)
    origin.values, origin.unchecked, origin.passed = _copies(values), _copies(unchecked), passed
    object.__setattr__(instance, "__pydantic_fields_set__", origin)


def mark_checked(instance: BaseModel, *, watched: bool) -> None:
    """Record that every value has passed. A `watched` instance keeps a copy, to notice a change in place."""
    if watched:
        set_origin(instance, vars(instance), {}, passed=True)
    elif isinstance(names := instance.__pydantic_fields_set__, Origin):
        object.__setattr__(instance, "__pydantic_fields_set__", set(names))


def mark_updated(copy: BaseModel, original: BaseModel, update: Mapping[str, Any]) -> None:
    origin = original.__pydantic_fields_set__
    if isinstance(origin, Origin):
        set_origin(copy, origin.values, {**origin.unchecked, **update}, passed=origin.passed)
    else:
        set_origin(copy, vars(original), update, passed=True)


def changeable(model: type[BaseModel], fields: Iterable[FieldSpec]) -> tuple[str, ...]:
    """The fields whose values can be changed in place."""
    frozen = model.model_config.get("frozen")
    return tuple(spec.name for spec in fields if not spec.computed and (not frozen or _is_mutable(spec.type)))


def is_watched(model: type[BaseModel], fields: Iterable[FieldSpec], *, has_model_validators: bool) -> bool:
    """Whether its instances can change in place, and cannot simply be checked again."""
    has_validators = has_model_validators or any(spec.type.has_validators for spec in fields)
    return has_validators and bool(changeable(model, fields))


def _is_mutable(value_type: ValueType) -> bool:
    if value_type.item:
        return value_type.cls is not tuple or _is_mutable(value_type.item)
    if value_type.kind != "struct":
        return False
    return value_type.cls is None or bool(changeable(value_type.cls, value_type.fields))


def is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (TypeError, ValueError):
        # Such as pandas' NA or an array, which no checked value holds.
        return False


def _copies(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _copy_of(value) for name, value in values.items()}


def _copy_of(value: Any) -> Any:
    if type(value) in (list, tuple):
        is_nested = value and isinstance(
            next((v for v in value if v is not None), None), list | tuple | BaseModel
        )
        return type(value)(map(_copy_of, value) if is_nested else value)
    if isinstance(value, BaseModel):
        copy = value.__copy__()
        vars(copy).update(_copies(vars(value)))
        return copy
    return value
