"""A request's fields and the tables that are looked up for it: one contract for training and serving."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from colonnade.contracts import Contract, Description, Lookup, validators_of
from colonnade.errors import UsageError, did_you_mean
from colonnade.features.declarations.assembly import Assembly
from colonnade.features.declarations.table import (
    FeatureSource,
    View,
    checked_contract,
    checked_name,
    without_caches,
)


class FeatureSet:
    """The fields of `request`, followed by those of each table, whose keys the request holds."""

    def __init__(self, name: str, *, request: type[Contract], tables: Sequence[FeatureSource]) -> None:
        self.name = checked_name(name, "feature set")
        self.request = checked_contract(request, f'feature set "{name}"')
        self.views = tuple(map(self._keyed_by_request, views_of(tables)))
        self.tables = tuple(dict.fromkeys(view.table for view in self.views))
        self.assembly = Assembly.of(self.views)
        refuse_clashes(self.views, request.describe().names, owner=request.__name__)

    def __repr__(self) -> str:
        tables = ", ".join(view.name for view in self.views)
        return f"FeatureSet({self.name!r}, request={self.request.__name__}, tables=[{tables}])"

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self)

    @cached_property
    def contract(self) -> type[Contract]:
        """What `join` and `lookup` give, and so what `fit` and `score` take.

        Every value has passed its validators by then, so none runs again. A table's fields are nullable
        but required, so that a request that skipped its lookup is refused.
        """
        fields = list(self.request.describe().without_validators().fields)
        for view in self.views:
            fields += view.description.fields
        lookups = tuple(Lookup(view.name, view.key, view.features) for view in self.views)
        contract = Description(self.name, tuple(fields), feature_set=self.name, lookups=lookups).build()
        contract.__sources__ = (
            ("", self.request),
            *((f"{each.name}.", each.contract) for each in self.tables),
        )
        return contract

    def _keyed_by_request(self, view: View) -> View:
        self._check_key(view)
        # Running a shared validator again, such as one that hashes an id, would miss every key.
        validated = frozenset(
            part.field
            for part in view.key_parts
            if set() < validators_of(part.contract, part.field) <= validators_of(self.request, part.column)
        )
        return replace(view, validated=validated)

    def _check_key(self, view: View) -> None:
        request = self.request.describe()
        for part in view.key_parts:
            column, wanted = part.column, part.spec
            if column not in request:
                raise UsageError(
                    f'feature set "{self.name}": {request.name} has no field "{column}", the key of table '
                    f'"{view.name}"; add it, or name the field that holds it with '
                    f'{view.source.name}.renamed({part.field}="..."){did_you_mean(column, request.names)}'
                )
            if request[column].kind != wanted.kind:
                raise UsageError(
                    f'feature set "{self.name}": "{column}" is {request[column].type} in {request.name}, and '
                    f'{wanted.type} in the key of table "{view.name}"; give both one type'
                )


Joinable = FeatureSet | FeatureSource | Sequence[FeatureSource]


def views_of(joinable: Joinable) -> tuple[View, ...]:
    if isinstance(joinable, FeatureSet):
        return joinable.views
    if isinstance(joinable, Sequence) and not isinstance(joinable, str):
        return tuple(map(View.of, joinable))
    return (View.of(joinable),)


def refuse_clashes(views: Sequence[View], taken: Sequence[str], *, owner: str, status: bool = False) -> None:
    """Each column of a joined row must have one source."""
    owners = dict.fromkeys(taken, owner)
    for place, view in enumerate(views):
        prefix_fix = f'{view.source.name}.prefixed("{view.source.name}_")'
        if any(view.name == earlier.name for earlier in views[:place]):
            raise UsageError(f'table "{view.name}" is used twice; tell the two apart with {prefix_fix}')
        if clashes := {field: name for field, name in view.columns.items() if name in owners}:
            names = ", ".join(f'"{name}"' for name in clashes.values())
            others = " and ".join(dict.fromkeys(owners[name] for name in clashes.values()))
            renames = ", ".join(f'{field}="{view.name}_{field}"' for field in clashes)
            raise UsageError(
                f"{names} {'comes' if len(clashes) == 1 else 'come'} from both {others} and table "
                f'"{view.name}"; use {view.source.name}.renamed({renames}) or {prefix_fix}'
            )
        owners |= dict.fromkeys(view.columns.values(), f'table "{view.name}"')
    for view in views if status else ():
        if view.status_column in owners:
            raise UsageError(
                f'the status column "{view.status_column}" is already in {owners[view.status_column]}; '
                f'rename that column, or use {view.source.name}.prefixed("my_")'
            )
