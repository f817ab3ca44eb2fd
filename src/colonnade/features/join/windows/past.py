"""One group's features at a time, with the events that counted and those that did not."""

import numpy as np
import polars as pl

from colonnade.errors import UsageError
from colonnade.features.declarations.aggregate import Aggregate
from colonnade.features.declarations.derived import END
from colonnade.features.declarations.keys import key_part_columns
from colonnade.features.join.protocol import STATUS
from colonnade.features.join.windows.answers import GroupAnswers, Outlook, bounds
from colonnade.features.join.windows.functions import counted_by
from colonnade.features.join.windows.versions import TIME, ShuffleTask, since, whole_from
from colonnade.features.read.explanation import AggregateExplanation, ExplainedEvent
from colonnade.features.read.past import Viewpoint, past_row
from colonnade.features.read.periods import RECONSTRUCTED, Reach
from colonnade.features.read.timeline import expiries
from colonnade.features.storage.columns import COMMIT, COMMITTED, EVENT, KEY
from colonnade.features.storage.history import History, KeySelection
from colonnade.features.times import EARLIEST_US, LATEST_US, to_datetime

# Explaining a hot group must not turn a million events into Python objects.
EVENTS_EACH_OUTCOME = 10

_OUTCOME = "_outcome"
_COUNTED_IN = "_counted_in"


def explain_group(
    aggregate: Aggregate, key_text: str, view: Viewpoint
) -> tuple[AggregateExplanation, UsageError | None]:
    """The explanation, and what a join would refuse it with. Call it inside the snapshot."""
    stored, state = view.stored, view.periods.state
    kinds = [stored.schema.description[field].kind for field in aggregate.by]
    group = pl.DataFrame({KEY: [int(key_text) if kinds == ["int"] else key_text], END: [view.at_us]})
    answers = _answers(aggregate, group[KEY][0], view)
    asked = view.periods.of_one(view.at_us, view.seen)
    rows, reconstructed, disputed = answers.judge(group, asked)
    by = group.select(map(pl.Expr.alias, key_part_columns(pl.col(KEY), kinds), aggregate.by))
    cells = by.hstack(rows.drop(STATUS)).row(0, named=True)
    ((outlook, _chosen, limits),) = answers.outlooks(asked)
    versions = answers.versions_in(outlook).filter(pl.col(KEY) == group[KEY][0])
    reverted = view.reverted(reconstructed=bool(reconstructed[0]))
    events = _judged(aggregate, versions, outlook, reverted, limit=int(limits[0]), at_us=view.at_us)
    if stored.reverts:
        events = _each_once(events, aggregate)
    refusal = view.refusal(reconstructed=bool(reconstructed[0]), disputed=disputed)
    explanation = AggregateExplanation(
        aggregate=aggregate.name,
        table=stored.name,
        key=key_text,
        as_of=to_datetime(view.at_us),
        row=past_row(aggregate.contract, cells),
        values=cells,
        reconstructed=bool(reconstructed[0]),
        hindsight=bool(view.periods.hindsight),
        first_commit_at=to_datetime(state.first_us),
        outcomes=dict(events[_OUTCOME].value_counts().sort(_OUTCOME).iter_rows()),
        events=_latest(aggregate, events, RECONSTRUCTED if reconstructed[0] else COMMITTED),
        caution=None if refusal is None else str(refusal),
    )
    return explanation, refusal


def _answers(aggregate: Aggregate, group: int | str, view: Viewpoint) -> GroupAnswers:
    """Any key may be in the group, so all history is read, a range at a time."""
    stored, periods, parts, limits = view.stored, view.periods, [], []
    reach = Reach(has_receipts=True, first_us=EARLIEST_US, last_us=LATEST_US, first_end_us=view.at_us)
    for keys in History(stored, stored.log_under(periods.state)).ranges():
        task = ShuffleTask(
            name=aggregate.name,
            definition=aggregate.definition,
            keys=keys,
            groups=(KeySelection(only=[group]),),
            reach=reach,
            vantage=periods.vantage,
        )
        versions, its_limits = task.read(stored, also=[*stored.schema.key, COMMIT])
        parts += task.deal(versions, stored)
        limits.append(its_limits)
    return GroupAnswers(aggregate.definition, pl.concat(parts, how="diagonal"), periods, whole_from(limits))


def _judged(
    aggregate: Aggregate,
    versions: pl.DataFrame,
    outlook: Outlook,
    reverted: list[int],
    *,
    limit: int,
    at_us: int,
) -> pl.DataFrame:
    """The versions whose time is in some window, each with its outcome and the features that it is in."""
    time_us, table = pl.col(TIME), aggregate.table.description
    starts, stops = bounds(versions, outlook)
    none = np.zeros(versions.height, dtype=bool)
    expired = expiries(versions[EVENT].to_numpy(), outlook.expiry) <= at_us if outlook.expiry else none
    is_within, names = [], []
    for window in aggregate.definition.windows:
        start_us = at_us - window.within_us if window.within_us else EARLIEST_US
        is_within.append(time_us.is_between(start_us, at_us, closed="left"))
        names.append(pl.when(is_within[-1] & counted_by(window, table)).then(True).alias(window.name))
    outcome = (
        pl.when(pl.col(COMMIT).is_in(reverted))
        .then(pl.lit("reverted"))
        .when(pl.Series(starts > limit))
        .then(pl.lit("late"))
        .when(pl.Series(none if stops is None else stops <= limit))
        .then(pl.lit("replaced"))
        .when(pl.Series(expired))
        .then(pl.lit("expired"))
        .when(pl.coalesce(names).is_null())
        .then(pl.lit("unmatched"))
        .otherwise(pl.lit("counted"))
    )
    judged = versions.with_columns(outcome.alias(_OUTCOME), pl.struct(names).alias(_COUNTED_IN))
    return judged.filter(pl.any_horizontal(is_within))


def _each_once(events: pl.DataFrame, aggregate: Aggregate) -> pl.DataFrame:
    """A row has a version on each side of a revert of its key. The one that was in force speaks for it."""
    order = pl.col(_OUTCOME).replace_strict({"late": 2, "replaced": 1}, default=0)
    row = dict.fromkeys([*aggregate.table.key, COMMIT, TIME])
    return events.filter(pl.int_range(pl.len()).over(*row) == order.arg_min().over(*row))


def _latest(aggregate: Aggregate, events: pl.DataFrame, axis: str) -> tuple[ExplainedEvent, ...]:
    """The latest few events of each outcome, latest first."""
    events = events.sort(TIME, maintain_order=True).reverse()
    shown = events.filter(pl.int_range(pl.len()).over(_OUTCOME) < EVENTS_EACH_OUTCOME)
    fields = dict.fromkeys([*aggregate.table.key, *aggregate.definition.fields])
    return tuple(
        ExplainedEvent(
            commit=row[COMMIT],
            time=to_datetime(row[TIME]),
            available_at=to_datetime(min(row[since(axis)], LATEST_US)),
            values={field: row[field] for field in fields},
            outcome=row[_OUTCOME],
            features=tuple(
                name for name, is_in in row[_COUNTED_IN].items() if is_in and row[_OUTCOME] == "counted"
            ),
        )
        for row in shown.iter_rows(named=True)
    )
