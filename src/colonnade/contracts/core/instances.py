"""The inside of an instance: making one with no validation, and recording which of its values are unchecked.

With that record no value goes unchecked, and none passes its validators twice.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import is_dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from colonnade.contracts.fields import ContractSpec, FieldSpec, ValueType

M = TypeVar("M", bound=BaseModel)


class Origin(set[str]):
    """Which of an instance's values have been checked.

    It takes the place of the set of given fields, because pydantic copies and pickles that with an instance.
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
    """Record that `copy` is `original` with values that no check has seen."""
    origin = original.__pydantic_fields_set__
    if isinstance(origin, Origin):
        set_origin(copy, origin.values, {**origin.unchecked, **update}, passed=origin.passed)
    else:
        set_origin(copy, vars(original), update, passed=True)


def changeable(model: type[BaseModel], fields: Iterable[FieldSpec]) -> tuple[str, ...]:
    """The fields whose values can be changed in place."""
    frozen = model.model_config.get("frozen")
    return tuple(spec.name for spec in fields if not spec.computed and (not frozen or _is_mutable(spec.type)))


def is_watched(model: type[BaseModel], declaration: ContractSpec) -> bool:
    """Whether its instances can change in place, and cannot simply be checked again."""
    fields = declaration.fields
    has_validators = bool(declaration.model_validators) or any(spec.type.has_validators for spec in fields)
    return has_validators and bool(changeable(model, fields))


def _is_mutable(value_type: ValueType) -> bool:
    if value_type.item:
        return value_type.cls not in (tuple, frozenset) or _is_mutable(value_type.item)
    if value_type.form == "tuple":
        return any(_is_mutable(spec.type) for spec in value_type.fields)
    if value_type.kind == "struct" and issubclass(value_type.cls or object, BaseModel):
        return bool(changeable(value_type.cls, value_type.fields))
    return value_type.kind in ("struct", "dict")


def is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or bool(one == other)
    except (TypeError, ValueError):
        # Such as pandas' NA or an array, which no checked value holds.
        return False


def _copies(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _copy_of(value) for name, value in values.items()}


def _copy_of(value: Any) -> Any:
    if type(value) is list:
        first = next((item for item in value if item is not None), None)
        return list(value if _copy_of(first) is first else map(_copy_of, value))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_copy_of, value))
    if isinstance(value, dict | set | deque) or is_dataclass(value):
        return deepcopy(value)
    if isinstance(value, BaseModel):
        copy = value.__copy__()
        vars(copy).update(_copies(vars(value)))
        return copy
    return value


def trusted(model: type[M]) -> Callable[[dict[str, Any]], M]:
    """Makes instances from values that are already valid. It keeps the dict, which must hold every field."""
    new, names, computed = object.__new__, set(model.model_fields), tuple(model.model_computed_fields)
    set_values, set_names, set_extra, set_private = (
        vars(BaseModel)[slot].__set__
        for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    )

    def make(values: dict[str, Any]) -> M:
        instance = new(model)
        set_values(instance, values)
        set_names(instance, names)
        set_extra(instance, None)
        set_private(instance, None)
        return instance

    def make_in_full(values: dict[str, Any]) -> M:
        instance = make({name: value for name, value in values.items() if name not in computed})
        if model.__private_attributes__:
            instance.model_post_init(None)
        return instance

    return make_in_full if computed or model.__private_attributes__ else make
