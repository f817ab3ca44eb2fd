"""Scoring shadows in the background, so that a slow or broken one never holds up a request."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from colonnade.features.served.predictions import Deployment, Prediction, time_of

BUFFER_ROWS = 50_000
# So few that a shadow never holds the interpreter for long.
BATCH_ROWS = 64
DRAIN_S = 20.0

#: Gives the score of each row, as `Score.as_dict` spells it.
ScoreRows = Callable[[Sequence[Any]], list[dict[str, Any]]]

logger = logging.getLogger("colonnade.serving")


class _Job(NamedTuple):
    """A row for a shadow to score, with the live model's prediction for it."""

    shadow: Deployment
    score: ScoreRows
    row: Any
    live: Prediction


class ShadowQueue:
    """The rows that wait for a shadow. Each ends in a call of `predicted`, or of `lost` with the reason."""

    def __init__(
        self,
        predicted: Callable[[Deployment, Sequence[Prediction], list[float]], None],
        lost: Callable[[Deployment, float, str], None],
    ) -> None:
        self._predicted, self._lost = predicted, lost
        self._waiting: list[_Job] = []
        self._at_work: list[_Job] = []
        self._warned_of: set[Deployment] = set()
        self._lock, self._scoring_lock = threading.Lock(), threading.Lock()

    def add(
        self, shadow: Deployment, score: ScoreRows, rows: Sequence[Any], live: Sequence[Prediction]
    ) -> None:
        jobs = [_Job(shadow, score, row, prediction) for row, prediction in zip(rows, live, strict=True)]
        with self._lock:
            room = BUFFER_ROWS - len(self._waiting)
            self._waiting += jobs[:room]
        self._lose(jobs[room:], "overload")

    def is_half_full(self) -> bool:
        return 2 * len(self._waiting) > BUFFER_ROWS

    def score_waiting(self) -> None:
        with self._scoring_lock:
            for _ in range(0, len(self._waiting), BATCH_ROWS):
                with self._lock:
                    self._at_work = self._waiting[:BATCH_ROWS]
                    del self._waiting[:BATCH_ROWS]
                for shadow in {job.shadow for job in self._at_work}:
                    self._score([job for job in self._at_work if job.shadow is shadow])
                self._at_work = []

    def drain(self) -> None:
        """`score_waiting`, unless a shadow is stuck in another thread."""
        if self._scoring_lock.acquire(timeout=DRAIN_S):
            self._scoring_lock.release()
            self.score_waiting()

    def abandon(self) -> None:
        """Count every row that is still unscored as lost."""
        with self._lock:
            jobs = self._at_work + self._waiting
            self._at_work, self._waiting = [], []
        self._lose(jobs, "overload")

    def _score(self, jobs: Sequence[_Job]) -> None:
        shadow = jobs[0].shadow
        try:
            scores = jobs[0].score([job.row for job in jobs])
        except Exception:
            if len(jobs) > 1:
                for job in jobs:
                    self._score([job])
                return
            if shadow not in self._warned_of:
                self._warned_of.add(shadow)
                logger.exception('the shadow of "%s" failed; later failures are only counted', shadow.name)
            self._lose(jobs, "failed")
        else:
            made = [replace(job.live, score=score) for job, score in zip(jobs, scores, strict=True)]
            self._predicted(shadow, made, [time_of(each.receipt) for each in made])

    def _lose(self, jobs: Sequence[_Job], reason: str) -> None:
        for job in jobs:
            self._lost(job.shadow, time_of(job.live.receipt), reason)
