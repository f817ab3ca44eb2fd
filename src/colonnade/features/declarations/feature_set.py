"""A request's fields, with what is looked up and derived for it: one contract for training and serving."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError
from itertools import islice, product
from typing import Any

from colonnade.contracts import Contract, Definition, Description, FieldSpec, Lookup, validators_of
from colonnade.errors import UsageError, did_you_mean
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.assembly import Assembly
from colonnade.features.declarations.definition import Window
from colonnade.features.declarations.derived import NOW, Derived
from colonnade.features.declarations.table import (
    FeatureSource,
    KeyPart,
    View,
    checked_contract,
    checked_name,
    without_caches,
)
from colonnade.features.times import MAX_AHEAD_US, not_ahead, to_us


class FeatureSet:
    """The fields of `request`, then those of each table, then a field for each function in `derived`.

    A table's key is a field of the request, a field of another table or a derived feature. `at` names the
    request's own time, at which windows end.
    """

    def __init__(
        self,
        name: str,
        *,
        request: type[Contract],
        tables: Sequence[FeatureSource] = (),
        at: str | None = None,
        derived: Sequence[Callable[..., Any]] = (),
    ) -> None:
        self.name = checked_name(name, "feature set")
        self.request = checked_contract(request, f'feature set "{name}"')
        self.at = at
        views = views_of(tables)
        self.tables = tuple(dict.fromkeys(view.table for view in views))
        contracts = [request, *(table.contract for table in self.tables)]
        hides_input = any(contract.model_config.get("hide_input_in_errors") for contract in contracts)
        functions: Any = derived if isinstance(derived, Sequence) else [derived]
        self.derived = tuple(Derived(function, hides_input=hides_input) for function in functions)
        self._check_at()
        self._check_names(views)
        self.assembly = self._ordered(views)
        self._fields = self._fields_with(views)
        self.views = tuple(self._keyed(view, views) for view in views)

    def __repr__(self) -> str:
        tables = ", ".join(view.name for view in self.views)
        at = f", at={self.at!r}" if self.at else ""
        derived = f", derived=[{', '.join(each.name for each in self.derived)}]" if self.derived else ""
        return f"FeatureSet({self.name!r}, request={self.request.__name__}{at}, tables=[{tables}]{derived})"

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self)

    @cached_property
    def contract(self) -> type[Contract]:
        """What `join` and `lookup` give, and so what `fit` and `score` take.

        Every value has passed its validators by then, so none runs again. A table's fields are nullable
        but required, so that a request that skipped its lookup is refused.
        """
        fields = tuple(self._fields.values())
        lookups = tuple(Lookup(view.name, view.key, view.features) for view in self.views)
        definitions = tuple(self._definitions())
        contract = Description(
            self.name, fields, feature_set=self.name, lookups=lookups, definitions=definitions, at=self.at
        ).build()
        contract.__derived__ = {each.name: each.code_beside(self._fields) for each in self.derived}
        contract.__sources__ = (
            ("", self.request),
            *((f"{each.name}.", each.contract) for each in self.tables),
        )
        contract.__origins__ = {
            column: tuple(f"{view.table.name}.{name}" for name in _read_for(view, field))
            for view in self.views
            for field, column in view.columns.items()
        }
        return contract

    @cached_property
    def day_zone(self) -> str | None:
        """The zone of a request's date: the request's, or else the one that its tables share."""
        zones = {table.schema.timezone for table in self.tables}
        return self.request.__timezone__ or (zones.pop() if len(zones) == 1 else None)

    def former_contracts(self, former_names: Mapping[str, Sequence[str]]) -> Iterator[type[Contract]]:
        """Its contract as it was before any of its tables had its present name."""
        tables = list(dict.fromkeys(table.name for table in self.tables))
        choices = product(*((name, *former_names.get(name, ())) for name in tables))
        functions = [each.function for each in self.derived]
        for names in islice(choices, 1, None):
            views = [view.with_table_named(names[tables.index(view.table.name)]) for view in self.views]
            # Two of its tables may have had one name, but never at the same time.
            with suppress(UsageError):
                yield FeatureSet(
                    self.name, request=self.request, tables=views, at=self.at, derived=functions
                ).contract

    def ends_us(self, requests: Sequence[Mapping[str, Any]], now_us: int) -> list[int]:
        """When the windows of each checked request end: at its own time, or else at the read's."""
        if self.at is None:
            return [now_us] * len(requests)
        ends_us = [to_us(request[self.at], self.day_zone) for request in requests]
        for row, end_us in enumerate(ends_us):
            if end_us > now_us + MAX_AHEAD_US:
                not_ahead(end_us, now_us, place=f"row {row}, {self.at}")
        return ends_us

    def _definitions(self) -> Iterator[Definition]:
        """What a model must find unchanged, besides the types of its fields and what its code does."""
        end = f"the request's {self.at}" if self.at else "the time of the read"
        sources = {
            column: f"{field} of {view.source.name}"
            for view in self.views
            for field, column in view.columns.items()
        }
        for view in self.views:
            if view.hops:
                key = ", ".join(sources.get(column, column) for column in view.key)
                yield Definition(f"{view.name}.key", "hop", key, key)
            if isinstance(view.source, Aggregate):
                whole, key = view.source.definition, ", ".join(view.key)
                by = key if view.key == whole.by else f"{', '.join(whole.by)} = {key}"
                rows = f"in {whole.table} by {by}, with {whole.time} before {end}"
                for field, column in view.columns.items():
                    window = _window_of(view.source, field)
                    alone = replace(whole, windows=(replace(window, name=""),))
                    yield Definition(
                        column, "window", f"{alone.id}/{key}/{self.at or ''}", f"{window} {rows}"
                    )
        for each in self.derived:
            now = f"{NOW}={self.at or ''}" if NOW in each.takes else ""
            words = f"derived, with {end} as {NOW}" if now else "derived"
            yield Definition(each.name, "derived", now or "derived", words, tuple(each.reads))

    def _check_at(self) -> None:
        request, at = self.request.describe(), self.at
        if at is None:
            return
        if at not in request:
            hint = did_you_mean(str(at), request.names)
            raise self._refusal(f'at "{at}" is not a field of {request.name}{hint}')
        if request[at].kind not in ("datetime", "date") or request[at].nullable:
            raise self._refusal(f'at "{at}" is {request[at].type}; make it a datetime or a date, never None')
        zones = {table.schema.timezone for table in self.tables}
        if request[at].kind == "date" and len(zones) > 1 and not self.request.__timezone__:
            raise self._refusal(
                f'at "{at}" is a date, and the tables are in different time zones; say which it is a day in: '
                f'class {request.name}(Contract, timezone="...")'
            )

    def _check_names(self, views: Sequence[View]) -> None:
        """Each key and each parameter names a field of the row, and each field has one source."""
        request = self.request.describe()
        looked_up = [column for view in views for column in view.features]
        known = [*request.names, *looked_up, *(each.name for each in self.derived)]
        for view in views:
            for part in view.key_parts:
                if part.column not in known:
                    raise self._refusal(
                        f'{request.name} has no field "{part.column}", the key of {view.title}; '
                        f"add it, or name the field that holds it with "
                        f'{view.source.name}.renamed({part.field}="..."){did_you_mean(part.column, known)}'
                    )
        refuse_clashes(views, request.names, owner=request.name)
        for each in self.derived:
            if known.count(each.name) > 1:
                raise each.refusal("the row has another field of that name; rename the function")
            if NOW in each.takes and NOW in known and self.at != NOW:
                raise each.refusal(
                    f'parameter "{NOW}" gets the time at which the windows end, and a field has that name '
                    f'too; rename the field or, if it is the request\'s time, say at="{NOW}"'
                )
            for name in each.reads:
                if name not in known:
                    others = [other for other in known if other != each.name]
                    raise each.refusal(
                        f'parameter "{name}" names no field of feature set "{self.name}"'
                        + did_you_mean(name, [*others, NOW])
                    )

    def _ordered(self, views: Sequence[View]) -> Assembly:
        try:
            return Assembly.ordered(views, self.derived)
        except CycleError as error:
            first, *others = (f'"{name}"' for name in reversed(error.args[1]))
        raise self._refusal(
            f"{first} needs {', which needs '.join(others)}; take one of these from the request instead"
        )

    def _fields_with(self, views: Sequence[View]) -> dict[str, FieldSpec]:
        """The fields of a row, in its order."""
        fields = {spec.name: spec for spec in self.request.describe().without_validators().fields}
        if self.at:
            fields[self.at] = replace(fields[self.at], identifies=True)
        for view in views:
            for field, spec in zip(view.columns, view.description.fields, strict=True):
                origin = _origin_of(view, field)
                identifies = origin is not None and view.table.description[origin].identifies
                fields[spec.name] = replace(spec, identifies=identifies)
        order = [*fields, *(each.name for each in self.derived)]
        for step in self.assembly.derived:
            for each in step:
                fields[each.name] = each.field_beside(fields)
        return {name: fields[name] for name in order}

    def _keyed(self, view: View, views: Sequence[View]) -> View:
        """The view, knowing where each part of its key comes from."""
        request = self.request.describe()
        for part in view.key_parts:
            if (given := self._fields[part.column]).kind != part.spec.kind:
                owner = request.name if part.column in request else "the row"
                raise self._refusal(
                    f'"{part.column}" is {given.type} in {owner}, and {part.spec.type} in the key of '
                    f"{view.title}; give both one type"
                )
        return replace(
            view,
            validated=frozenset(part.field for part in view.key_parts if self._is_validated(part, views)),
            hops=frozenset(part.field for part in view.key_parts if part.column not in request),
        )

    def _is_validated(self, part: KeyPart, views: Sequence[View]) -> bool:
        """Whether a key part's validators have run already. Hashing an id twice would miss every key."""
        origins = {name: (self.request, name) for name in self.request.describe().names}
        for view in views:
            for field, column in view.columns.items():
                if origin := _origin_of(view, field):
                    origins[column] = (view.table.contract, origin)
        ran = validators_of(*origins[part.column]) if part.column in origins else set()
        return set() < validators_of(part.contract, part.field) <= ran

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f'feature set "{self.name}": {problem}')


def _origin_of(view: View, feature: str) -> str | None:
    """The field of a view's table whose values one of its source's features repeats, if there is one."""
    if not isinstance(view.source, Aggregate):
        return feature if view.source is view.table else None
    window = _window_of(view.source, feature)
    return window.field if window.function in ("last", "min", "max") else None


def _read_for(view: View, feature: str) -> tuple[str | None, ...]:
    """What in a view's table decides one of its source's features: some fields, and the model validators."""
    read: tuple[str, ...] = (feature,)
    if isinstance(view.source, Aggregate):
        read = replace(view.source.definition, windows=(_window_of(view.source, feature),)).fields
    return (*read, *view.table.key, view.table.event_time, "model_validators")


def _window_of(aggregate: Aggregate, feature: str) -> Window:
    return aggregate.definition.windows[aggregate.features.index(feature)]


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
            raise UsageError(f"{view.title} is used twice; tell the two apart with {prefix_fix}")
        if clashes := {field: name for field, name in view.columns.items() if name in owners}:
            names = ", ".join(f'"{name}"' for name in clashes.values())
            others = " and ".join(dict.fromkeys(owners[name] for name in clashes.values()))
            renames = ", ".join(f'{field}="{view.name}_{field}"' for field in clashes)
            fix = f"use {view.source.name}.renamed({renames}) or {prefix_fix}"
            if others == owner:
                fix = f"drop {names} from {owner} to have the store's, or to have both {fix}"
            verb = "comes" if len(clashes) == 1 else "come"
            raise UsageError(f"{names} {verb} from both {others} and {view.title}; {fix}")
        owners |= dict.fromkeys(view.columns.values(), view.title)
    for view in views if status else ():
        if view.status_column in owners:
            raise UsageError(
                f'the status column "{view.status_column}" is already in {owners[view.status_column]}; '
                f'rename that column, or use {view.source.name}.prefixed("my_")'
            )
