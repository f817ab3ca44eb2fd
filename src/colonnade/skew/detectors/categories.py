"""Skew in a category: values that training never saw, then a change in the mix of the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import pi

import numpy as np

from colonnade.errors import nearest
from colonnade.skew.detectors.finding import MAX_EXAMPLES, FieldComparison, Finding, quoted
from colonnade.skew.detectors.significance import MIN_MOVED_SHARE, MIN_STRAY_SHARE, Significance
from colonnade.skew.profile.profiles import Rate
from colonnade.theme import percent

_NAMED_IN_MESSAGE = 3
# Rare values come and go, so one that takes another's place does so by coincidence.
_MIN_RENAMED_SHARE = 0.01


@dataclass(frozen=True)
class Labels:
    """Counts by value, commonest first. `total` also covers values that were too many to list."""

    counts: dict[str, int]
    total: int

    def rate(self, label: str) -> Rate:
        return Rate(self.counts.get(label, 0), self.total)

    @cached_property
    def by_folded(self) -> dict[str, str]:
        """The commonest spelling of each value, case and spacing aside."""
        return {_folded(label): label for label in reversed(self.counts)}


def changed_categories(field: FieldComparison) -> Iterator[Finding]:
    """New values of a category, then a changed mix of the rest."""
    if not field.has_values("category"):
        return
    name, test = field.spec.name, field.test
    before, now = (Labels(side.labels, side.present) for side in (field.before, field.now))
    compared = list(before.counts)
    if finding := new_values(name, before, now, test.by_rows):
        yield finding
        # A known value loses rows to its new spelling. That is the same cause, and no second finding.
        respelled = set(_resemblances(before, now, test.by_rows).values())
        compared = [label for label in compared if label not in respelled]
    if finding := _changed_mix(name, compared, before, now, test):
        yield finding


def new_values(
    name: str, before: Labels, now: Labels, test: Significance, *, quote: bool = True
) -> Finding | None:
    unseen = Rate(now.total - sum(now.counts.get(label, 0) for label in before.counts), now.total)
    if not unseen.count or not _is_news(before, now, unseen, test):
        return None
    show = partial(quoted, beside=before.counts | now.counts) if quote else str
    resembled = _resemblances(before, now, test) if quote else {}
    new = [label for label in now.counts if label not in before.counts]
    examples = [
        f"{show(label)} ({percent(now.rate(label).share)}"
        + (f", like {show(resembled[label])})" if label in resembled else ")")
        for label in new[:MAX_EXAMPLES]
    ]
    if len(new) == 1:
        cause = f"are {show(new[0])}, which training never saw"
        cause += f": a new name for {show(resembled[new[0]])}?" if resembled else ""
    else:
        more = ", and more" if len(new) > _NAMED_IN_MESSAGE else ""
        cause = f"were never seen in training: {', '.join(examples[:_NAMED_IN_MESSAGE])}{more}"
    message = f"{name}: {percent(unseen.share)} of values {cause}"
    return Finding(
        field=name,
        kind="new_category",
        message=message,
        share=unseen.share,
        examples=tuple(examples),
        marked=tuple(new[:_NAMED_IN_MESSAGE]),
    )


def _is_news(before: Labels, now: Labels, unseen: Rate, test: Significance) -> bool:
    """Whether there are more new values than training's own rare ones would lead one to expect."""
    # Good and Turing: a sample misses about as much as it saw only once. Those seen twice add a margin.
    expected = Rate(sum(count <= 2 for count in before.counts.values()), before.total)
    if test.rose(expected, unseen, by=MIN_STRAY_SHARE):
        return True
    each = test.among(len(before.counts))
    for label, count in now.counts.items():
        if label in before.counts:
            continue
        if each.rose(before.rate(label), now.rate(label), by=MIN_STRAY_SHARE):
            return True
        # A rare value's new spelling is rare too, so it is weighed against that value's rows alone.
        if (twin := before.by_folded.get(_folded(label))) is not None:
            respelled = Rate(count, count + now.counts.get(twin, 0))
            if test.rose(Rate(0, before.counts[twin]), respelled, by=MIN_MOVED_SHARE):
                return True
    return False


def _folded(label: str) -> str:
    return re.sub(r"[\s_-]+", "", label).casefold()


def _resemblances(before: Labels, now: Labels, test: Significance) -> dict[str, str]:
    """For each new value, the known one that it is spelled like, or whose place it has taken."""
    new = [label for label in now.counts if label not in before.counts]
    found = {label: twin for label in new if (twin := before.by_folded.get(_folded(label))) is not None}
    gone = [
        label
        for label in before.counts
        if label not in now.counts and test.rose(now.rate(label), before.rate(label), by=_MIN_RENAMED_SHARE)
    ]
    for label in [label for label in new[:MAX_EXAMPLES] if label not in found]:
        free = [old for old in gone if old not in found.values()]
        same_share = (old for old in free if not test.moved(before.rate(old), now.rate(label)))
        if (twin := nearest(label, before.counts) or next(same_share, None)) is not None:
            found[label] = twin
    return found


def _changed_mix(
    name: str, labels: list[str], before: Labels, now: Labels, test: Significance
) -> Finding | None:
    old, new = (np.array([side.counts.get(label, 0) for label in labels]) for side in (before, now))
    old_total, new_total = int(old.sum()), int(new.sum())
    if not old_total or not new_total:
        return None
    gaps = np.abs(new / new_total - old / old_total)
    moved = float(gaps.sum()) / 2
    # Two samples of one source differ by this much on average, and the more so the more values there are.
    pooled = (old + new) / (old_total + new_total)
    usual = float(np.sqrt(2 / pi * pooled * (1 - pooled) * test.variance(old_total, new_total)).sum()) / 2
    each = test.among(len(labels))
    largest = np.argsort(-gaps, kind="stable")
    changed = [at for at in largest if each.moved(Rate(old[at], old_total), Rate(new[at], new_total))]
    if not changed and moved - usual < max(MIN_MOVED_SHARE, test.noise(old_total, new_total)):
        return None
    named = [labels[at] for at in (changed or list(largest))[:MAX_EXAMPLES]]
    changes = [
        f"{quoted(label, labels)} went from {percent(before.rate(label).share)} "
        f"to {percent(now.rate(label).share)}"
        for label in named
    ]
    message = f"{name}: {percent(moved)} of the mix has moved: {changes[0]}"
    return Finding(
        field=name,
        kind="distribution",
        message=message,
        share=moved,
        examples=tuple(changes),
        marked=tuple(named[:_NAMED_IN_MESSAGE]),
    )
