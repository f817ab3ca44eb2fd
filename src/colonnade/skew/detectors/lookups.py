"""Looked-up fields, whose rows are a cluster sample: every request for a key gets one table row's values.

An hour's 5,000 requests over ten states hold ten draws of a state's figures, and are judged as ten. So
do windows over those states, though no two requests may see the same sum. A derived feature is as clustered
as the fields that it reads.
"""

from dataclasses import dataclass
from graphlib import TopologicalSorter

from colonnade.contracts import Description
from colonnade.skew.detectors.significance import DesignEffect, Significance
from colonnade.skew.profile.profiles import LookupProfile, Profile, Rate

# A key's rows drift together, as a day's temperatures do, so the key is the cluster. Once a window has this
# share of as many table rows to a key as training had, it spans that drift, and each table row is one.
_LONG_WINDOW = 0.75
# Where lookups found nothing more often than this in training, that is one more value that a key can have.
_RARE_FAILURES = 0.1


@dataclass(frozen=True)
class LookedUp:
    """The table that a field comes from. It is `failing` if clearly more lookups find nothing in it."""

    table: str
    design: DesignEffect
    failing: bool


def looked_up_fields(
    description: Description, before: Profile, now: Profile, test: Significance
) -> dict[str, LookedUp]:
    fields: dict[str, LookedUp] = {}
    windows = {each.name for each in description.definitions if each.kind == "window"}
    for lookup in description.lookups:
        for first in lookup.fields[:1]:
            old, new = (side.lookups.get(first, LookupProfile(rows=side.rows)) for side in (before, now))
            was, became = Rate(old.failed, old.rows), Rate(new.failed, new.rows)
            failing = was.share < min(became.share, _RARE_FAILURES) and test.moved(was, became)
            design = _design_of_windows(old, new) if first in windows else _design(old, new)
            fields |= dict.fromkeys(lookup.fields, LookedUp(lookup.table, design, failing))
    reads = {each.name: each.reads for each in description.definitions}
    for name in TopologicalSorter(reads).static_order():
        if sources := [fields[read] for read in reads.get(name, ()) if read in fields]:
            fields[name] = _together(sources)
    return fields


def _together(sources: list[LookedUp]) -> LookedUp:
    named = max(sources, key=lambda source: (source.failing, source.design.now))
    designs = [source.design for source in sources]
    worst = DesignEffect(
        training=max(design.training for design in designs),
        now=max(design.now for design in designs),
        table_rows=max(design.table_rows for design in designs),
    )
    return LookedUp(named.table, worst, named.failing)


def _design_of_windows(before: LookupProfile, now: LookupProfile) -> DesignEffect:
    """One key's windows overlap, so its values differ without being new draws. The key is the cluster."""
    training, current = (1 + side.same_key * max(side.rows - 1, 0) for side in (before, now))
    return DesignEffect(training=training, now=current, table_rows=current)


def _design(before: LookupProfile, now: LookupProfile) -> DesignEffect:
    training = 1 + (1 - before.steadiness) * before.same_row * before.rows
    if not now.same_row:
        return DesignEffect(training=training)
    table_rows_per_cluster = 1 if before.steadiness >= _LONG_WINDOW * now.steadiness else 1 / now.steadiness
    # The finite population correction: a table that never changed shows again the rows that training drew.
    weight = table_rows_per_cluster * max(1 - before.steadiness * before.same_row / now.same_row, 0)
    return DesignEffect(training=training, now=1 + weight * now.same_row * (now.rows - 1), table_rows=weight)
