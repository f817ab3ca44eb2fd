"""Reads a join's labels, and turns each into one question per table: a key, a time and perhaps a commit."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

import polars as pl

from colonnade.contracts import Contract, Description, FieldSpec, ValueType
from colonnade.contracts.building import subset
from colonnade.contracts.frames import CheckedBatch, accepted_batches, check_batches, dtype_of, frame_of
from colonnade.contracts.frames.dtypes import in_python_range
from colonnade.errors import UsageError
from colonnade.features.columns import KEY, key_of
from colonnade.features.feature_set import FeatureSet, Joinable, views_of
from colonnade.features.keys import has_rules
from colonnade.features.label_contracts import label_contract, shared_timezone
from colonnade.features.problems import Problem, future_problem
from colonnade.features.receipts import TIME_PATTERN, commit_pattern
from colonnade.features.stored import Clock
from colonnade.features.table import View
from colonnade.features.timeline import AT, SEEN
from colonnade.features.times import from_seconds, given_us
from colonnade.paths import FilePath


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
        self.contract = label_contract(self._views, request)
        self._request = request
        self._at, self._receipts = at, receipts
        self._last_commits = last_commits
        self._clock = clock
        self._timezone = shared_timezone(self._views, request)
        self._questions: list[pl.DataFrame] = []

    def read(
        self, labels: Any, rejects: FilePath | None
    ) -> Iterator[tuple[CheckedBatch, list[pl.DataFrame]]]:
        """Each batch of labels, with its questions to each table."""
        if self._request and self.contract is not self._request and _are_instances(labels, self._request):
            labels = frame_of(self._request, labels)
        times = [self._at] if isinstance(self._at, str) else []
        named = [
            *times,
            *filter(None, [self._receipts]),
            *(column for view in self._views for column in view.key),
        ]
        keep = [column for column in dict.fromkeys(named) if column not in self.contract.describe()]
        for batch in accepted_batches(
            self.contract,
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
        questions = []
        for view in self._views:
            keys, seen = self._keys(labels, view, problems), self._seen(receipts, view, problems)
            questions.append(pl.DataFrame({KEY: keys, AT: at_us, SEEN: seen}))
        usable = pl.repeat(True, labels.height, eager=True)
        for problem in problems:
            if problem.bad.any():
                batch = problem.among(usable).refused_in(batch)
                usable &= ~problem.bad
        self._questions = questions if usable.all() else [frame.filter(usable) for frame in questions]
        return batch

    def _receipt_texts(self, labels: pl.DataFrame) -> pl.Series:
        if self._receipts is None:
            return pl.Series(dtype=pl.String).clear(labels.height)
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
            return pl.Series(dtype=pl.Int64).clear(len(receipts))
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
            if self._request is None:
                problems.append(Problem(values.is_null(), values, "missing", "A label's key is required"))
            if values.dtype != dtype_of(kept) or (has_rules(kept) and field not in view.validated):
                values, refused = _judged(values, subset(view.table.contract, [field]))
                problems += refused
            parts.append(values.alias(field))
        return pl.DataFrame(parts).select(key_of(view.table.shape, view.table.key)).to_series()


def _are_instances(labels: Any, request: type[Contract]) -> bool:
    return isinstance(labels, list) and bool(labels) and all(isinstance(label, request) for label in labels)


def _instants_us(values: pl.Series, timezone: str | None) -> tuple[pl.Series, list[Problem]]:
    """Dates, instants, or either as ISO text. What cannot be read is null."""
    if _needs_no_zone(values, timezone):
        return values.dt.epoch("us"), _beyond_the_calendar(values)
    if values.dtype in (pl.Categorical, pl.Enum):
        values = values.cast(pl.String)
    days = pl.Series(dtype=pl.Date).clear(len(values))
    if values.dtype == pl.String:
        days = values.str.to_date("%Y-%m-%d", strict=False).set(
            values.str.len_bytes() != len("2024-01-31"), None
        )
        values = values.set(days.is_not_null(), None)
    contract = Description("labels", (FieldSpec("at", ValueType("datetime", timezone=timezone)),)).build()
    instants, problems = _judged(values, contract)
    return instants.dt.epoch("us").fill_null(days.dt.epoch("us")), problems


def _beyond_the_calendar(times: pl.Series) -> list[Problem]:
    """Times in the wrong unit, which as microseconds could overflow into plausible ones."""
    if getattr(times.dtype, "time_unit", None) == "ns":
        return []
    fits = pl.select(in_python_range(pl.lit(times), times.dtype)).to_series().fill_null(True)
    message = "The time should be in the years 1 to 9999; check its unit"
    return [Problem(~fits, times.to_physical(), "time_out_of_range", message)]


def _needs_no_zone(values: pl.Series, timezone: str | None) -> bool:
    if not isinstance(values.dtype, pl.Datetime):
        return values.dtype == pl.Date
    # pandas has no type for dates, and holds them as midnights with no zone.
    return bool(values.dtype.time_zone or (timezone is None and (values.dt.truncate("1d") == values).all()))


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
