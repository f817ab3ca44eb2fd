"""Reads a join's labels, and turns each into one question per view: a key, a time and perhaps a commit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

import polars as pl

from colonnade.contracts import Contract, Description, FieldSpec, ValueType, subset
from colonnade.contracts.frames import (
    CheckedBatch,
    Rejects,
    accepted_batches,
    check_batches,
    dtype_of,
    in_python_range,
)
from colonnade.contracts.time_text import iso_time
from colonnade.errors import UsageError, nearest
from colonnade.features.declarations.derived import END
from colonnade.features.declarations.feature_set import FeatureSet, Joinable, views_of
from colonnade.features.declarations.keys import has_rules
from colonnade.features.declarations.table import KeyPart, View
from colonnade.features.errors import HistoryDroppedError
from colonnade.features.join.label_contract import label_contract
from colonnade.features.join.protocol import Replayer
from colonnade.features.join.replay import TableReplayer
from colonnade.features.problems import BadRows, future_problem, judged
from colonnade.features.read.periods import AT, READER, SEEN
from colonnade.features.read.receipts import TIME_PATTERN, table_pattern
from colonnade.features.storage.columns import INSTANT, from_locals, time_us
from colonnade.features.storage.stored import Clock, TableState
from colonnade.features.times import MAX_AHEAD_US, from_seconds, given_us, show_time

Zone = str | None

_DAY = r"^([0-9]{4}-[0-9]{2}-[0-9]{2})"
_MIDNIGHT = r"(?:[T ]00:00(?::00(?:\.0+)?)?)?"


class AskedLabels(NamedTuple):
    """A batch of labels, with their questions."""

    batch: CheckedBatch
    questions: dict[int, pl.DataFrame]
    """For each view whose keys the labels hold, by its position."""
    carried: list[pl.Series]
    """The columns that must stay beside the labels, for hops and for derived features."""


class LabelReader:
    """Checks labels and makes their questions. `sources` has each view's table, and its replayer."""

    def __init__(
        self,
        joinable: Joinable,
        sources: Sequence[tuple[TableReplayer, Replayer]],
        *,
        at: str | date | None,
        receipts: str | None,
        clock: Clock,
    ) -> None:
        self._views = views_of(joinable)
        self._feature_set = joinable if isinstance(joinable, FeatureSet) else None
        request = self._feature_set.request if self._feature_set else None
        self.contract = label_contract(joinable)
        self._request = request
        self._at, self._receipts = at, receipts
        self._sources = sources
        self._clock = clock
        self._timezone = _shared_timezone(self._views, request)
        self._questions: dict[int, pl.DataFrame] = {}
        self._carried: list[pl.Series] = []

    def read(self, labels: Any, rejects: Rejects | None) -> Iterator[AskedLabels]:
        if self._request and _are_instances(labels, self._request):
            self.contract = self._request
        times = [self._at] if isinstance(self._at, str) else []
        named = [
            *times,
            *filter(None, [self._receipts]),
            *(part.column for view in self._views for part in view.key_parts if not part.is_hop),
        ]
        keep = [column for column in dict.fromkeys(named) if column not in self.contract.describe()]
        for batch in (check_batches if rejects else accepted_batches)(
            self.contract,
            labels,
            ignore_extra=True,
            others=True,
            keep=keep,
            times=[column for column in times if column in keep],
            rule=self._ask,
            unique=False,
        ):
            if rejects:
                rejects.add(batch)
            yield AskedLabels(batch, self._questions, self._carried)

    def ask_hop(self, place: int, labels: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The labels without what they carried for a view, and its questions, now that they hold its key."""
        view, (_table, replayer) = self._views[place], self._sources[place]
        begun = labels[_carried_for(place)].struct.unnest()
        begun = begun.hstack([self._key(labels, part, []) for part in view.key_parts if part.is_hop])
        return labels.drop(_carried_for(place)), _questions(view, replayer, begun, labels)

    def _ask(self, batch: CheckedBatch) -> CheckedBatch:
        """Refuses the labels that make no question, and keeps the questions of the rest."""
        feature_set = self._feature_set
        if not self.contract.describe().reshapes_records:
            _refuse_absent(batch, at=feature_set.at if feature_set else None)
        labels = pl.DataFrame([*batch.valid, *batch.others])
        problems: list[BadRows] = []
        receipts = self._receipt_texts(labels)
        zones = [self._day_zone(table) for table, _ in self._sources]
        own_zone = feature_set.day_zone if feature_set else None
        reads_now = feature_set is not None and feature_set.assembly.reads_now
        at_us = self._times(labels, receipts, {*zones, *[own_zone] * (reads_now or not zones)}, problems)
        own_us = self._own_times(labels, next(iter(at_us.values())), problems)
        questions, carried = {}, []
        for place, (view, (table, replayer)) in enumerate(zip(self._views, self._sources, strict=True)):
            keys = {
                part.field: self._key(labels, part, problems) for part in view.key_parts if not part.is_hop
            }
            times = {AT: at_us[zones[place]], **self._seen(receipts, view.name, table, problems)}
            problems += self._too_early(table, times, labels)
            if view.source is not view.table:
                times[END] = times[AT] if own_us is None else own_us
            begun = pl.DataFrame(keys | times)
            if view.hops:
                carried.append(begun.to_struct(_carried_for(place)))
            else:
                questions[place] = _questions(view, replayer, begun, labels)
        if reads_now:
            carried.append((at_us[own_zone] if own_us is None else own_us).alias(END))
        usable = pl.repeat(True, labels.height, eager=True)
        for problem in problems:
            if problem.bad.any():
                batch = problem.among(usable).refused_in(batch)
                usable &= ~problem.bad
        if not usable.all():
            questions = {place: frame.filter(usable) for place, frame in questions.items()}
            carried = [column.filter(usable) for column in carried]
        self._questions, self._carried = questions, carried
        return batch

    def _own_times(self, labels: pl.DataFrame, at_us: pl.Series, problems: list[BadRows]) -> pl.Series | None:
        """`FeatureSet.ends_us` for a frame, if its requests have a time of their own."""
        if self._feature_set is None or (at := self._feature_set.at) is None:
            return None
        times_us = labels.select(time_us(at)).to_series()
        if labels[at].dtype == pl.Date:
            times_us = from_locals(times_us, self._feature_set.day_zone)
        # What a read at the label's time would have served must replay, even if the clock has gone back.
        ahead = future_problem(times_us, labels[at], from_seconds(self._clock()))
        problems.append(replace(ahead, bad=ahead.bad & (times_us > at_us + MAX_AHEAD_US).fill_null(False)))
        return times_us

    def _too_early(
        self, table: TableReplayer, times: dict[str, pl.Series], labels: pl.DataFrame
    ) -> list[BadRows]:
        """Labels from before a table with no event time began. Whether a key was missing then is unknown."""
        first_us = table.state.first_event_us
        if table.stored.schema.event_time is not None or first_us is None:
            return []
        early = (times[AT] < min(first_us, table.state.first_us)) & times[SEEN].is_null()
        values = labels[self._at] if isinstance(self._at, str) else times[AT].cast(INSTANT).alias("at")
        message = (
            f'The time is before all of table "{table.stored.name}", which has no event time and begins at '
            f"{show_time(first_us)}; if its rows were true earlier, ingest them again with as_of= (--as-of)"
        )
        return [BadRows(early.fill_null(False), values, "before_table", message)]

    def _receipt_texts(self, labels: pl.DataFrame) -> pl.Series:
        if self._receipts is None:
            return pl.Series(dtype=pl.String).clear(labels.height)
        if labels[self._receipts].dtype.is_nested():
            raise UsageError(
                f'receipts="{self._receipts}" holds {labels[self._receipts].dtype}; name a column of text'
            )
        return labels[self._receipts].cast(pl.String)

    def _day_zone(self, table: TableReplayer) -> Zone:
        """A label's date is a day in its request's zone, and failing that in the table's."""
        return (self._request and self._request.__timezone__) or table.stored.schema.timezone

    def _times(
        self, labels: pl.DataFrame, receipts: pl.Series, zones: set[Zone], problems: list[BadRows]
    ) -> dict[Zone, pl.Series]:
        """A label's time is its receipt's, and with no receipt the one in `at`, with days in each zone."""
        now_us = from_seconds(self._clock())
        if self._at is None:
            problems.append(
                BadRows(receipts.is_null(), receipts, "missing", "A receipt is required without at=")
            )
            at_us = dict.fromkeys(zones, receipts.cast(pl.Int64, strict=False))
        elif isinstance(self._at, str):
            values = labels[self._at]
            instants_us, days_us, found = _instants_and_days(values, self._timezone)
            at_us = {zone: instants_us.fill_null(from_locals(days_us, zone)) for zone in zones}
            found.append(BadRows(values.is_null(), values, "missing", "A label's time is required"))
            found += [future_problem(each, values, now_us) for each in at_us.values()]
            problems += [replace(problem, bad=problem.bad & receipts.is_null()) for problem in found]
        else:
            at_us = {}
            for zone in zones:
                timezone = self._timezone if isinstance(self._at, datetime) else zone
                fixed_us = given_us(self._at, argument="at", timezone=timezone, now_us=now_us)
                at_us[zone] = pl.repeat(fixed_us, labels.height, dtype=pl.Int64, eager=True)
        if self._receipts is None:
            return at_us
        read_us = receipts.str.extract(TIME_PATTERN).cast(pl.Int64)
        message = "Input should be a receipt, as a lookup returned it"
        problems.append(BadRows(receipts.is_not_null() & read_us.is_null(), receipts, "receipt", message))
        return {zone: read_us.fill_null(each) for zone, each in at_us.items()}

    def _seen(
        self, receipts: pl.Series, view: str, table: TableReplayer, problems: list[BadRows]
    ) -> dict[str, pl.Series]:
        """The commit and the reader that each receipt names."""
        if self._receipts is None:
            return {SEEN: pl.Series(dtype=pl.Int64).clear(len(receipts))}
        stored, state = table.stored, table.state
        parts = receipts.str.extract_groups(table_pattern(stored.name))
        for name in (name for name in (*stored.former_names, view) if name != stored.name):
            # Another table may have had either name when the receipt was made. Its term tells.
            other = receipts.str.extract_groups(table_pattern(name))
            known = list(stored.last_commits(state, other.struct["term"].drop_nulls().unique().to_list()))
            is_ours = other.struct["term"].is_in(known).fill_null(other.struct["commit"].is_not_null())
            parts = other.zip_with(is_ours | parts.struct["commit"].is_null(), parts)
        seen, terms = parts.struct["commit"].cast(pl.Int64, strict=False), parts.struct["term"]
        if stored.declarations[0].commit == 0:
            # A receipt of format 1 has no term, and is from before the table had one.
            terms = terms.fill_null(stored.term_of(TableState()))
        last_commits = stored.last_commits(state, terms.drop_nulls().unique().to_list())
        reached = terms.replace_strict(last_commits, default=None, return_dtype=pl.Int64)
        if (reached.is_null() & seen.is_between(1, state.cutoff_commit - 1)).any():
            raise HistoryDroppedError(
                f'table "{stored.name}" cannot replay a receipt from before commit {state.cutoff_commit}: '
                "its retention has dropped that history; leave those receipts out, or use a backup"
            )
        # Commit 0 is before every term: an online copy gives it for a null key.
        is_ours = seen <= reached.fill_null(0)
        readers = parts.struct["reader"].fill_null("0").set(seen.is_null(), None)
        is_declared = readers.str.extract(r"^([0-9]+)").cast(pl.Int64) < len(stored.declarations)
        unknown = receipts.is_not_null() & ~(is_ours & is_declared & (seen <= state.commit)).fill_null(False)
        message = (
            f'The receipt should come from a read of table "{stored.name}" in this store, '
            "at a commit that no restore has lost"
        )
        problems.append(BadRows(unknown, receipts, "receipt_table", message))
        return {SEEN: seen, READER: readers}

    def _key(self, labels: pl.DataFrame, part: KeyPart, problems: list[BadRows]) -> pl.Series:
        """One field of a key, once the table's own contract has passed it. What that refuses is null."""
        values, kept = labels[part.column], part.spec.type
        if self._request is None:
            problems.append(BadRows(values.is_null(), values, "missing", "A label's key is required"))
        if values.dtype != dtype_of(kept) or (has_rules(kept) and not part.is_validated):
            values, refused = judged(values, subset(part.contract, [part.field]))
            problems += refused
        return values.alias(part.field)


def _carried_for(place: int) -> str:
    return f"_questions_to_view_{place}"


def _questions(view: View, replayer: Replayer, begun: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """A view's questions, from `begun`, which has the fields of its key and all else that one holds."""
    asked = replayer.ask(begun[list(view.key_fields)], labels)
    return asked.with_columns(begun.drop(view.key_fields))


def _refuse_absent(batch: CheckedBatch, *, at: str | None) -> None:
    """Refuse to default the request's time, or any field while an unused column may be it, misnamed."""
    for spec in batch.absent:
        if spec.name == at:
            raise UsageError(
                f'the labels have no column "{spec.column}", and its default is not when they were asked; '
                "add the time of each"
            )
    if batch.absent and (unused := batch.unused):
        name = batch.absent[0].column
        likely = nearest(name, unused)
        spare = ", ".join(f'"{column}"' for column in ([likely] if likely else unused[:5]))
        raise UsageError(
            f'the labels have no column "{name}", which would take its default, and nothing reads their '
            f'{spare}; rename the column that holds it, or add "{name}", even if it holds only the default'
        )


def _are_instances(labels: Any, request: type[Contract]) -> bool:
    return isinstance(labels, list) and bool(labels) and all(isinstance(label, request) for label in labels)


def _instants_and_days(values: pl.Series, timezone: Zone) -> tuple[pl.Series, pl.Series, list[BadRows]]:
    """Each time as an instant, or else as a date's midnight in UTC. What cannot be read is neither.

    pandas has no type for dates, so where no zone is declared, a midnight with none counts as one.
    """
    nothing = pl.Series(dtype=pl.Int64).clear(len(values))
    if values.dtype in (pl.Categorical, pl.Enum):
        values = values.cast(pl.String)
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        return values.dt.epoch("us"), nothing, _beyond_the_calendar(values)
    if values.dtype == pl.Date:
        return nothing, values.dt.epoch("us"), _beyond_the_calendar(values)
    days_us, problems = nothing, []
    if values.dtype == pl.String:
        spelled = values.filter(~values.str.contains(_DAY)).unique()
        values = values.replace({text: iso for text in spelled if (iso := iso_time(text))})
        days = values.str.extract(_DAY + _MIDNIGHT * (timezone is None) + "$")
        days_us = days.str.to_date("%Y-%m-%d", strict=False).dt.epoch("us")
    elif isinstance(values.dtype, pl.Datetime) and timezone is None:
        days_us = values.dt.epoch("us").set((values.dt.truncate("1d") != values).fill_null(False), None)
        problems = _beyond_the_calendar(values)
    if days_us.count() == values.count():
        return nothing, days_us, problems
    if days_us.count():
        values = values.zip_with(days_us.is_null(), values.clear(len(values)))
    contract = Description("labels", (FieldSpec("at", ValueType("datetime", timezone=timezone)),)).build()
    instants, unreadable = judged(values, contract)
    return instants.dt.epoch("us"), days_us, problems + unreadable


def _beyond_the_calendar(times: pl.Series) -> list[BadRows]:
    """Times in the wrong unit, which as microseconds could overflow into plausible ones."""
    if getattr(times.dtype, "time_unit", None) == "ns":
        return []
    fits = pl.select(in_python_range(pl.lit(times), times.dtype)).to_series().fill_null(True)
    message = "The time should be in the years 1 to 9999; check its unit"
    return [BadRows(~fits, times.to_physical(), "time_out_of_range", message)]


def _shared_timezone(views: Sequence[View], request: type[Contract] | None) -> str | None:
    """The zone of times that have none: the request's, or else the one that every table declares.

    A table that declares none borrows no neighbour's, which would shift its answers by hours.
    """
    if request and request.__timezone__:
        return request.__timezone__
    zones = {part.contract.__timezone__ for view in views for part in view.key_parts}
    return zones.pop() if len(zones) == 1 else None
