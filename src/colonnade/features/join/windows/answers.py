"""Answers questions about groups from their versions, under the rules that a table's past has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from colonnade.contracts.frames import dtype_of
from colonnade.features.declarations.definition import AggregateDefinition, Window
from colonnade.features.declarations.derived import END
from colonnade.features.declarations.schema import FOUND, MISSING, Expiry
from colonnade.features.join.protocol import STATUS, Replayed
from colonnade.features.join.windows.functions import computed
from colonnade.features.join.windows.matching import Matcher, Points, Sight
from colonnade.features.join.windows.versions import TIME, backfilled, newest, placed, since, until
from colonnade.features.read.periods import COMMITTED_EARLIEST, RECONSTRUCTED, Mask, Periods, Questions
from colonnade.features.read.reverts import NEVER
from colonnade.features.read.timeline import expiries, ttl_error
from colonnade.features.storage.columns import COMMITTED, EVENT, KEY, Ints, picked

_GROUP = "_group"


class Outlook(NamedTuple):
    """How some questions see the versions."""

    since_axis: str
    until_axis: str
    expiry: Expiry | None
    backfilled: frozenset[str] = frozenset()


class GroupAnswers:
    """All the versions in some groups, in the order of their keys. `whole_from` is as in `Shuffled`."""

    def __init__(
        self,
        definition: AggregateDefinition,
        versions: pl.DataFrame,
        periods: Periods,
        whole_from: Mapping[str, int],
    ) -> None:
        self._definition = definition
        self._versions = versions
        self._periods = periods
        self._schema = periods.schema
        self._whole_from = whole_from
        self._late = frozenset(field for field in definition.fields if newest(field) in versions)

    def answer(self, questions: pl.DataFrame) -> Replayed:
        asked = self._periods.of_frame(questions)
        if asked.reconstructed.any() and (error := ttl_error(self._schema)):
            raise error
        return self.judge(questions, asked)

    def judge(self, questions: pl.DataFrame, asked: Questions) -> Replayed:
        """Each question has its group in `KEY`, and its `END`."""
        periods, windows, has_key = self._periods, self._definition.windows, questions[KEY].is_not_null()
        is_keyed = has_key.to_numpy()
        lost = np.zeros_like(is_keyed)
        for axis, chosen, limits in asked.on_axes():
            if axis in self._whole_from:
                lost |= chosen & is_keyed & (limits < self._whole_from[axis])
        periods.refuse_dropped(asked.at_us, lost)
        if (unsure := periods.unsure(asked) & is_keyed).any():
            periods.refuse_doubtful(asked.at_us[self._in_doubt(questions, asked, unsure)])
        parts = [
            part
            for outlook, chosen, limits in self.outlooks(asked)
            for part in self._compute(windows, questions, chosen & is_keyed, outlook, limits, asked.at_us)
        ]
        rows = self._in_order(windows, parts, questions.height)
        disputed = periods.in_pauses(asked, lambda: self._versions[since(COMMITTED)]) & is_keyed
        if disputed.any():
            hindsight = Outlook(RECONSTRUCTED, RECONSTRUCTED, self._schema.expiry)
            disputed &= _differ(rows, self._frame(windows, questions, disputed, hindsight, asked.at_us))
        statuses = pl.Series(STATUS, np.where(is_keyed, np.uint8(FOUND), np.uint8(MISSING)))
        return Replayed(rows.with_columns(statuses), asked.reconstructed, disputed)

    def outlooks(self, asked: Questions) -> Iterator[tuple[Outlook, Mask, Ints]]:
        """Each outlook, with the questions that have it and their limits on its axis."""
        own = self._schema.expiry
        for axis, chosen, limits in asked.on_axes():
            if axis == RECONSTRUCTED:
                yield Outlook(axis, axis, own), chosen, limits
                continue
            alike: dict[Outlook, Mask] = {}
            for declaration, served in asked.served:
                lacked = self._late.difference(declaration.fields)
                outlook = Outlook(axis, axis, declaration.expiry, lacked)
                alike[outlook] = alike.get(outlook, False) | (chosen & served)
            yield from ((outlook, served, limits) for outlook, served in alike.items() if served.any())

    def versions_in(self, outlook: Outlook) -> pl.DataFrame:
        return placed(backfilled(self._versions, outlook.backfilled), self._definition, self._schema)

    def _compute(
        self,
        windows: Sequence[Window],
        questions: pl.DataFrame,
        chosen: Mask,
        outlook: Outlook,
        limits: Ints,
        at_us: Ints,
    ) -> Iterator[tuple[Ints, pl.DataFrame]]:
        """The places of some of the chosen questions, with their answers, until all have come."""
        if not len(places := np.flatnonzero(chosen)):
            return
        keys, ends_us = questions[KEY].gather(places), questions[END].to_numpy()[places]
        versions = self.versions_in(outlook)
        groups, own_groups, asked_groups = _numbered(versions[KEY], keys)
        sights = [Sight(limits[places], *bounds(versions, outlook))]
        if outlook.expiry:
            sights.append(Sight(at_us[places], None, expiries(versions[EVENT].to_numpy(), outlook.expiry)))
        matcher = Matcher(
            Points(own_groups, versions[TIME].to_numpy()),
            groups=groups,
            windows={window.within_us for window in windows},
        )
        for part, matches in matcher.match(Points(asked_groups, ends_us), sights):
            yield places[part], computed(windows, self._schema.description, versions, matches, ends_us[part])

    def _frame(
        self, windows: Sequence[Window], questions: pl.DataFrame, chosen: Mask, outlook: Outlook, at_us: Ints
    ) -> pl.DataFrame:
        parts = list(self._compute(windows, questions, chosen, outlook, at_us, at_us))
        return self._in_order(windows, parts, questions.height)

    def _in_order(
        self, windows: Sequence[Window], parts: Sequence[tuple[Ints, pl.DataFrame]], size: int
    ) -> pl.DataFrame:
        """A row for each question. It is null for one that is in no part."""
        dtypes = {window.name: dtype_of(window.result_type(self._schema.description)) for window in windows}
        frames, picks, start = [], np.full(size, -1), 0
        for places, frame in parts:
            picks[places] = np.arange(start, start := start + len(places))
            frames.append(frame)
        if start < size or not frames:
            frames.append(pl.DataFrame(schema=dtypes).clear(1))
            picks[picks < 0] = start
        return picked(pl.concat(frames), picks)

    def _in_doubt(self, questions: pl.DataFrame, asked: Questions, unsure: Mask) -> Mask:
        """An answer stands only if the same versions count wherever in their bounds the commits fell."""
        windows, at_us = self._definition.windows, asked.at_us
        counts = [replace(window, function="count") for window in windows]
        doubtful = np.zeros_like(unsure)
        for outlook, chosen, _limits in self.outlooks(asked):
            axes = [(COMMITTED_EARLIEST, COMMITTED), (COMMITTED, COMMITTED_EARLIEST), outlook[:2]]
            chosen = chosen & unsure
            perhaps, *others = (
                self._frame(counts, questions, chosen, Outlook(*each, *outlook[2:]), at_us) for each in axes
            )
            for other in others:
                doubtful |= _differ(perhaps, other)
        if self._late and (changing := unsure & self._periods.while_declaring(at_us)).any():
            outlook = Outlook(COMMITTED, COMMITTED, self._schema.expiry)
            before, after = (
                self._frame(windows, questions, changing, outlook._replace(backfilled=fields), at_us)
                for fields in (self._late, frozenset[str]())
            )
            doubtful |= _differ(before, after)
        return doubtful


def bounds(versions: pl.DataFrame, outlook: Outlook) -> tuple[Ints, Ints | None]:
    """From when, and until when, each version won."""
    beaten = versions.get_column(until(outlook.until_axis), default=None)
    ends = None if beaten is None else beaten.fill_null(NEVER).to_numpy()
    return versions[since(outlook.since_axis)].to_numpy(), ends


def _numbered(own: pl.Series, asked: pl.Series) -> tuple[int, Ints, Ints]:
    """How many groups there are, and the number of each version's and of each question's.

    Versions that no question is about may share a number.
    """
    if asked.dtype.is_integer() and not own.has_nulls():
        both = own.cast(pl.Int64).to_numpy(), asked.cast(pl.Int64).to_numpy()
        least = min(int(each.min(initial=NEVER)) for each in both)
        if (groups := max(int(each.max(initial=least)) for each in both) - least + 1) <= len(own):
            return groups, both[0] - least, both[1] - least
    known = asked.unique().to_frame().with_row_index(_GROUP)
    own_groups, asked_groups = (
        each.to_frame().join(known, on=KEY, how="left", maintain_order="left")[_GROUP].cast(pl.Int64)
        for each in (own, asked)
    )
    return known.height + 1, own_groups.fill_null(known.height).to_numpy(), asked_groups.to_numpy()


def _differ(these: pl.DataFrame, those: pl.DataFrame) -> Mask:
    differences = (column.ne_missing(those[column.name]) for column in these)
    return pl.select(pl.any_horizontal(differences)).to_series().to_numpy()
