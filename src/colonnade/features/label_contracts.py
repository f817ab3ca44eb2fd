"""What types the columns of a join's labels, before any table judges them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import create_model

from colonnade.contracts import Contract, Description, FieldSpec
from colonnade.contracts.fields import BOUNDS, LENGTHS
from colonnade.features.table import View

_VERDICT_RULES = {*BOUNDS, *LENGTHS, "pattern", "multiple_of"}


def label_contract(views: Sequence[View], request: type[Contract] | None) -> type[Contract]:
    return _keys_contract(views) if request is None else _request_contract(request, views)


def _request_contract(request: type[Contract], views: Sequence[View]) -> type[Contract]:
    """What types a request's fields in the labels.

    A join gives a row per label, so it lets a missing or out-of-bounds value through, for `fit` to refuse
    or set aside. A value that a validator reads is another matter: that runs once, and so decides here.
    """
    description = request.describe()
    if description.model_validators or any(spec.computed or spec.reads_row for spec in description.fields):
        return request
    keys = {column for view in views for column in view.key}
    if not description.has_validators:
        fields = (spec if spec.name in keys else _lenient(spec) for spec in description.fields)
        return replace(description, fields=tuple(fields)).build()
    plain = [spec for spec in description.fields if spec.name not in keys and not spec.has_validators]
    lenient = Description(description.name, tuple(map(_lenient, plain))).build()
    overrides: dict[str, Any] = {name: (info.annotation, info) for name, info in lenient.model_fields.items()}
    return create_model(description.name, __base__=request, **overrides)


def _lenient(spec: FieldSpec) -> FieldSpec:
    rules = {name: rule for name, rule in spec.type.rules.items() if name not in _VERDICT_RULES}
    return replace(spec, type=replace(spec.type, nullable=True, rules=rules))


def _keys_contract(views: Sequence[View]) -> type[Contract]:
    """Types the key columns, so that a file's `007` stays text. Each table then judges them itself."""
    fields: dict[str, FieldSpec] = {}
    for view in views:
        for field, column in zip(view.table.key, view.key, strict=True):
            spec = view.table.shape.description[field]
            # A validator may take a key in another type than it gives.
            if spec.kind == "str" or not spec.type.validators:
                typed = replace(
                    spec.type, rules={}, validators=(), choices=None if spec.type.validators else spec.choices
                )
                typed = typed if typed.choices else replace(typed, cls=None)
                fields.setdefault(
                    column, FieldSpec(column, typed, sources=spec.sources if column == field else ())
                )
    return Description("the join", tuple(fields.values())).build()


def shared_timezone(views: Sequence[View], request: type[Contract] | None) -> str | None:
    """The zone that the contracts declare for times that have none, if they agree."""
    contracts = [view.table.contract for view in views] + ([request] if request else [])
    zones = {contract.__timezone__ for contract in contracts} - {None}
    return zones.pop() if len(zones) == 1 else None
