"""The contract by which a join reads its labels: a feature set's request, or else the tables' keys."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic import create_model

from colonnade.contracts import BOUNDS, LENGTHS, Contract, Description, FieldSpec
from colonnade.features.declarations.feature_set import FeatureSet, Joinable, views_of
from colonnade.features.declarations.table import View

_VERDICT_RULES = {*BOUNDS, *LENGTHS, "pattern", "multiple_of"}


def label_contract(joinable: Joinable) -> type[Contract]:
    if not isinstance(joinable, FeatureSet):
        return _keys_contract(views_of(joinable))
    keys = (column for view in joinable.views for column in view.key)
    arguments = (name for each in joinable.derived for name in each.reads)
    return _request_contract(joinable.request, {joinable.at, *keys, *arguments})


def _request_contract(request: type[Contract], read: Collection[str | None]) -> type[Contract]:
    """What types a request's fields in the labels.

    A join gives a row per label, so it lets a missing or out-of-bounds value through, for `fit` to refuse
    or set aside. A value that a validator reads is another matter: that runs once, and so decides here.
    So is one that the join itself will `read`.
    """
    description = request.describe()
    if description.model_validators or any(spec.computed or spec.reads_row for spec in description.fields):
        return request
    if not description.has_validators:
        fields = (spec if spec.name in read else _lenient(spec) for spec in description.fields)
        return replace(description, fields=tuple(fields)).build()
    plain = [spec for spec in description.fields if spec.name not in read and not spec.has_validators]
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
        for part in view.key_parts:
            column, field, spec = part.column, part.field, part.spec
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
