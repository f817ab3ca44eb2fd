"""Gaps: long pauses in a table's commits, which rows that came long after their time have since filled.

Either stale rows were served meanwhile, or nobody was serving. Only the user knows which.
"""

import numpy as np
import polars as pl

from colonnade.features.errors import AmbiguousPastError
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.periods import GAP_US
from colonnade.features.read.timeline import reconstructed_availability
from colonnade.features.storage.columns import COMMIT, COMMITTED, EVENT, KEY, Ints
from colonnade.features.storage.history import History
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import show_time
from colonnade.phrases import counted

MAX_DISPUTED_SHARE = 0.05


def gap_error(
    stored: StoredTable, state: TableState, disputed_us: Ints, *, labels: int, upto: int, now_us: int
) -> AmbiguousPastError | None:
    """The refusal, if too many of the times that `Verdicts.disputed` marks do lie in gaps.

    Call it inside a snapshot.
    """
    if len(disputed_us) <= MAX_DISPUTED_SHARE * labels:
        return None
    times = CommitTimes.read(stored, state, now_us=now_us)
    # Pause n is the one that commit n ends.
    pauses = np.searchsorted(times.latest_us, disputed_us, side="right")
    pauses = pauses[np.isin(pauses, _gaps(stored, state, times, upto))]
    if len(pauses) <= MAX_DISPUTED_SHARE * labels:
        return None
    worst = np.bincount(pauses).argmax()
    start, end = (show_time(int(time_us)) for time_us in times.latest_us[worst - 1 : worst + 1])
    asked = "this time" if labels == 1 else f"{len(pauses):,} of {counted(labels, 'label')}"
    return AmbiguousPastError(
        f'table "{stored.name}" had no commit from {start} to {end}, and the rows for that time came later. '
        f"The answer for {asked} can be read two ways:\n"
        "  hindsight=False (--no-hindsight): it was in use, so give the stale or missing rows it served\n"
        "  hindsight=True (--hindsight): nobody was serving, so give the rows as if they had come on time\n"
        "Choose one, or join by receipts. If its rows always come this late, declare the table's delay."
    )


def _gaps(stored: StoredTable, state: TableState, times: CommitTimes, upto: int) -> Ints:
    """The long pauses between commits in which a late row was due, or at whose end one came."""
    schema, history = stored.schema, History(stored, stored.log_under(state), standing=True)
    is_new = pl.col(COMMIT) == pl.col(COMMIT).min().over(KEY, EVENT)
    filled = np.zeros(len(times.commits) + 1, dtype=bool)
    for keys in history.ranges():
        changes = history.read(keys, features=[schema.available_at] if schema.available_at else [])
        new = changes.drop(COMMITTED).filter(pl.col(COMMIT) <= upto).filter(is_new)
        due_us, came = reconstructed_availability(new, schema), times.places(new[COMMIT].to_numpy())
        late = times.latest_us[came] - due_us > GAP_US
        filled[came[late]] = True
        filled[np.searchsorted(times.latest_us, due_us[late], side="right")] = True
    long = np.flatnonzero(np.diff(times.latest_us) > GAP_US) + 1
    return long[filled[long]]
