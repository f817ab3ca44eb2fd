"""Reads a join's labels, and turns each into one question per table: a key, a time and perhaps a commit."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import polars as pl

from colonnade.contracts import Contract, Description, FieldSpec, ValueType
from colonnade.contracts.building import subset
from colonnade.contracts.fields import BOUNDS, LENGTHS
from colonnade.contracts.frames import CheckedBatch, accepted_batches, check_batches, dtype_of
from colonnade.errors import UsageError
from colonnade.features.columns import KEY, key_of
from colonnade.features.feature_set import FeatureSet, Joinable, views_of
from colonnade.features.receipts import TIME_PATTERN, commit_pattern
from colonnade.features.stored import Clock
from colonnade.features.table import View
from colonnade.features.timeline import AT, SEEN
from colonnade.features.times import MAX_AHEAD_US, ahead_of, from_seconds, given_us

_VERDICT_RULES = {*BOUNDS, *LENGTHS, "pattern", "multiple_of"}


@dataclass(frozen=True)
class Problem:
    """Why some labels cannot be used. `bad` is aligned with `values`."""

    bad: pl.Series
    values: pl.Series
    type: str
    message: str


class LabelReader:
    def __init__(
        self,
        joinable: Joinable,
        *,
        at: str | date | None,
        receipts: str | None,
        last_commits: Mapping[str, int],
        clock: Clock,
    ) -> None:
        self._views = views_of(joinable)
        request = joinable.request if isinstance(joinable, FeatureSet) else None
        self._contract = (
            _keys_contract(self._views) if request is None else _request_contract(request, self._views)
        )
        self._nullable_keys = request is not None
        self._at, self._receipts = at, receipts
        self._last_commits = last_commits
        self._clock = clock
        self._timezone = _shared_timezone(self._views, request)
        self._questions: list[pl.DataFrame] = []

    def read(
        self, labels: Any, rejects: str | os.PathLike[str] | None
    ) -> Iterator[tuple[CheckedBatch, list[pl.DataFrame]]]:
        """Each batch of labels, with its questions to each table."""
        times = [self._at] if isinstance(self._at, str) else []
        named = [
            *times,
            *filter(None, [self._receipts]),
            *(column for view in self._views for column in view.key),
        ]
        keep = [column for column in dict.fromkeys(named) if column not in self._contract.describe()]
        for batch in accepted_batches(
            self._contract,
            labels,
            ignore_extra=True,
            others=True,
            keep=keep,
            times=[column for column in times if column in keep],
            rejects=rejects,
            rule=self._ask,
        ):
            yield batch, self._questions

    def _ask(self, batch: CheckedBatch) -> CheckedBatch:
        """Refuses the labels that make no question, and keeps the questions of the rest."""
        labels = pl.DataFrame([*batch.valid, *batch.others])
        problems: list[Problem] = []
        receipts = self._receipt_texts(labels)
        at_us = self._times(labels, receipts, problems)
        questions = [
            pl.DataFrame(
                {
                    KEY: self._keys(labels, view, problems),
                    AT: at_us,
                    SEEN: self._seen(receipts, view, problems),
                }
            )
            for view in self._views
        ]
        usable = pl.repeat(True, labels.height, eager=True)
        for problem in problems:
            if (bad := problem.bad.filter(usable)).any():
                values = problem.values.filter(usable)
                batch = batch.refuse(
                    bad, field=values.name, type=problem.type, message=problem.message, values=values
                )
                usable &= ~problem.bad
        self._questions = questions if usable.all() else [frame.filter(usable) for frame in questions]
        return batch

    def _receipt_texts(self, labels: pl.DataFrame) -> pl.Series:
        if self._receipts is None:
            return pl.Series("", [], pl.String).extend_constant(None, labels.height)
        if labels[self._receipts].dtype.is_nested():
            raise UsageError(
                f'receipts="{self._receipts}" holds {labels[self._receipts].dtype}; name a column of text'
            )
        return labels[self._receipts].cast(pl.String)

    def _times(self, labels: pl.DataFrame, receipts: pl.Series, problems: list[Problem]) -> pl.Series:
        """A label's time is its receipt's, and with no receipt the one in `at`."""
        now_us = from_seconds(self._clock())
        if self._at is None:
            problems.append(
                Problem(receipts.is_null(), receipts, "missing", "A receipt is required without at=")
            )
            at_us = receipts.cast(pl.Int64, strict=False)
        elif isinstance(self._at, str):
            values = labels[self._at]
            at_us, unreadable = _instants_us(values, self._timezone)
            found = [*unreadable, Problem(values.is_null(), values, "missing", "A label's time is required")]
            found.append(future_problem(at_us, values, now_us))
            problems += [replace(problem, bad=problem.bad & receipts.is_null()) for problem in found]
        else:
            fixed_us = given_us(self._at, argument="at", timezone=self._timezone, now_us=now_us)
            at_us = pl.repeat(fixed_us, labels.height, dtype=pl.Int64, eager=True)
        if self._receipts is None:
            return at_us
        read_us = receipts.str.extract(TIME_PATTERN).cast(pl.Int64)
        message = "Input should be a receipt, as a lookup returned it"
        problems.append(Problem(receipts.is_not_null() & read_us.is_null(), receipts, "receipt", message))
        return read_us.fill_null(at_us)

    def _seen(self, receipts: pl.Series, view: View, problems: list[Problem]) -> pl.Series:
        if self._receipts is None:
            return pl.Series("", [], pl.Int64).extend_constant(None, len(receipts))
        seen = receipts.str.extract(commit_pattern(view.table.name))
        if view.name != view.table.name:
            seen = receipts.str.extract(commit_pattern(view.name)).fill_null(seen)
        seen = seen.cast(pl.Int64, strict=False)
        unknown = receipts.is_not_null() & (seen > self._last_commits[view.table.name]).fill_null(True)
        message = f'The receipt should come from a read of table "{view.table.name}" in this store'
        problems.append(Problem(unknown, receipts, "receipt_table", message))
        return seen

    def _keys(self, labels: pl.DataFrame, view: View, problems: list[Problem]) -> pl.Series:
        """The keys, once the table's own contract has passed them."""
        parts = []
        for field, column in zip(view.table.key, view.key, strict=True):
            values, kept = labels[column], view.table.shape.description[field].type
            if not self._nullable_keys:
                problems.append(Problem(values.is_null(), values, "missing", "A label's key is required"))
            if values.dtype != dtype_of(kept) or kept.rules or kept.validators or kept.choices or kept.unit:
                values, refused = _judged(values, subset(view.table.contract, [field]))
                problems += refused
            parts.append(values.alias(field))
        return pl.DataFrame(parts).select(key_of(view.table.shape, view.table.key)).to_series()


def future_problem(times_us: pl.Series, values: pl.Series, now_us: int) -> Problem:
    ahead = (times_us > now_us + MAX_AHEAD_US).fill_null(False)
    return Problem(ahead, values, "time_in_future", f"The time {ahead_of(now_us)}")


def _request_contract(request: type[Contract], views: Sequence[View]) -> type[Contract]:
    """What types a request's fields in the labels.

    A join gives a row per label, so it lets a missing or out-of-bounds value through, for `fit` to refuse
    or set aside. Validators are another matter: they run once, and so must give their verdict here.
    """
    description = request.describe()
    if description.has_validators:
        return request
    keys = {column for view in views for column in view.key}
    fields = [replace(spec, unique=False) for spec in description.fields]
    return replace(
        description, fields=tuple(spec if spec.name in keys else _lenient(spec) for spec in fields)
    ).build()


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
    return Description("labels", tuple(fields.values())).build()


def _shared_timezone(views: Sequence[View], request: type[Contract] | None) -> str | None:
    """The zone that the contracts declare for times that have none, if they agree."""
    contracts = [view.table.contract for view in views] + ([request] if request else [])
    zones = {contract.__timezone__ for contract in contracts} - {None}
    return zones.pop() if len(zones) == 1 else None


def _instants_us(values: pl.Series, timezone: str | None) -> tuple[pl.Series, list[Problem]]:
    """Dates, instants, or either as ISO text. What cannot be read is null."""
    if values.dtype == pl.Date:
        return values.dt.epoch("us"), []
    # pandas has no type for dates, and holds them as midnights with no zone.
    if isinstance(values.dtype, pl.Datetime) and (
        values.dtype.time_zone or (timezone is None and (values.dt.truncate("1d") == values).all())
    ):
        return values.dt.epoch("us"), []
    days = pl.Series(values.name, [], pl.Date).extend_constant(None, len(values))
    if values.dtype == pl.String:
        days = values.str.to_date("%Y-%m-%d", strict=False).set(
            values.str.len_bytes() != len("2024-01-31"), None
        )
        values = values.set(days.is_not_null(), None)
    contract = Description("labels", (FieldSpec("at", ValueType("datetime", timezone=timezone)),)).build()
    instants, problems = _judged(values, contract)
    return instants.dt.epoch("us").fill_null(days.dt.epoch("us")), problems


def _judged(values: pl.Series, contract: type[Contract]) -> tuple[pl.Series, list[Problem]]:
    """The values as a contract of one field gives them, null where they were null or are refused."""
    (spec,) = contract.describe().fields
    batches = list(check_batches(contract, values.drop_nulls().to_frame(spec.name)))
    places = values.is_not_null().arg_true()
    rows = pl.concat([batch.rows for batch in batches])
    valid = pl.concat([batch.valid.to_series() for batch in batches])
    if len(valid) == len(values):
        return valid, []
    nothing = pl.repeat(False, len(values), eager=True)
    errors = pl.concat([batch.errors for batch in batches]).group_by("type", maintain_order=True)
    problems = [
        Problem(nothing.clone().scatter(places.gather(refused), True), values, kind, message)
        for kind, refused, message in errors.agg("row", pl.first("message")).iter_rows()
    ]
    sources = pl.repeat(None, len(values), dtype=pl.Int64, eager=True)
    return valid.gather(sources.scatter(places.gather(rows), pl.int_range(len(rows), eager=True))), problems
