"""Looked-up fields, whose rows are a cluster sample: every request for a key gets one table row's values.

An hour's 5,000 requests over ten states hold ten draws of a state's figures, and are judged as ten.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from colonnade.contracts import Lookup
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
    lookups: Iterable[Lookup], before: Profile, now: Profile, test: Significance
) -> dict[str, LookedUp]:
    fields: dict[str, LookedUp] = {}
    for lookup in lookups:
        for first in lookup.fields[:1]:
            old, new = (side.lookups.get(first, LookupProfile(rows=side.rows)) for side in (before, now))
            was, became = Rate(old.failed, old.rows), Rate(new.failed, new.rows)
            failing = was.share < min(became.share, _RARE_FAILURES) and test.moved(was, became)
            fields |= dict.fromkeys(lookup.fields, LookedUp(lookup.table, _design(old, new), failing))
    return fields


def _design(before: LookupProfile, now: LookupProfile) -> DesignEffect:
    training = 1 + (1 - before.steadiness) * before.same_row * before.rows
    if not now.same_row:
        return DesignEffect(training=training)
    table_rows_per_cluster = 1 if before.steadiness >= _LONG_WINDOW * now.steadiness else 1 / now.steadiness
    # The finite population correction: a table that never changed shows again the rows that training drew.
    weight = table_rows_per_cluster * max(1 - before.steadiness * before.same_row / now.same_row, 0)
    return DesignEffect(training=training, now=1 + weight * now.same_row * (now.rows - 1), table_rows=weight)
