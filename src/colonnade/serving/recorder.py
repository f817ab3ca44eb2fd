"""Writing the serving log in the background, so that no request waits for the store."""

import logging
import os
import random
import shutil
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from itertools import groupby
from multiprocessing.util import Finalize
from operator import itemgetter
from typing import Any
from weakref import WeakSet

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import ColonnadeError
from colonnade.features import FeatureStore
from colonnade.features.read.receipts import receipt_text
from colonnade.features.served.counts import Counted, Topic
from colonnade.features.served.erasing import ANY_KEY
from colonnade.features.served.predictions import Deployment, Prediction, PredictionBatch, time_of
from colonnade.features.served.segments import encode
from colonnade.features.serving_log import Exchange, ExchangeBatch
from colonnade.features.times import from_seconds
from colonnade.serving.checking import BadRequestError
from colonnade.serving.metrics import Metrics
from colonnade.serving.shadows import ShadowQueue
from colonnade.settings import Settings

FLUSH_EVERY_S = 0.25
FORGET_EVERY_S = 60.0
FORGET_PREDICTIONS_EVERY_S = 3600.0
BUFFER_BYTES = 32 << 20
PREDICTION_BUFFER_BYTES = 64 << 20
LOGGED_BAD_VALUES = 100
# The request that ends a run waits for all of it, a few microseconds each. A longer run keeps enough objects
# alive to start the garbage collector each time.
LOGGED_TOGETHER = 32
# The log leaves a file's disk this much for SQLite's own log and its checkpoints.
WORKING_BYTES = 16 << 20
# Exchanges take at most this share of the room that they could have on a file's disk.
DISK_SHARE = 0.25
# Predictions leave the disk this much more, or a tenth of it if that is less.
DISK_RESERVE_BYTES = 256 << 20

#: Logs a run of requests, given their answers and their times.
LogRun = Callable[[Sequence[Any], Sequence[Any], list[float]], None]
#: A request that waits for its run: what logs it, the labels that it counts under, itself and its answer.
_Waiting = tuple[LogRun, tuple[str, ...], Any, Any]

logger = logging.getLogger("colonnade.serving")


class Recorder:
    """Bounded buffers, and the threads that empty them. What does not fit is counted and dropped.

    `failure` says why the last write failed, or is empty.
    """

    def __init__(self, store: FeatureStore, settings: Settings, metrics: Metrics) -> None:
        self.is_on = settings.log_sample_rate > 0
        self.failure = ""
        self._store = store
        self._settings = settings
        self._metrics = metrics
        self._sample_rate = settings.log_sample_rate
        self._forgot_s = self._forgot_predictions_s = float("-inf")
        self.reset()
        _RECORDERS.add(self)

    def reset(self) -> None:
        """Begin with no thread and nothing buffered, as a forked process must."""
        self._exchanges = ExchangeBatch()
        self._dropped = 0
        self._predictions: dict[Deployment, PredictionBatch] = {}
        self._prediction_bytes = 0
        self._counts = Counter[Counted]()
        self.shadows = ShadowQueue(self.predicted, self.lost)
        self._waiting = deque[_Waiting]()
        self._lock, self._waiting_lock, self._flush_lock = (threading.Lock() for _ in range(3))
        self._running: tuple[threading.Event, threading.Thread, Finalize] | None = None

    def wants_exchange(self) -> bool:
        """Whether the sample takes the next exchange."""
        if self._sample_rate < 1 and random.random() >= self._sample_rate:
            self._metrics.log_entries("unsampled").inc()
            return False
        return True

    def record(self, *exchanges: Exchange) -> None:
        with self._lock:
            batch = self._exchanges
            for each in exchanges:
                if batch.size_bytes + len(each.request) + len(each.answer) <= BUFFER_BYTES:
                    batch.add(each)
                else:
                    self._dropped += 1
                    self._metrics.log_entries("dropped").inc()

    def log_later(self, waiting: _Waiting) -> None:
        """Log a request and count it, together with the next few.

        A lookup and a model leave the processor's caches cold, so a run costs far less than each alone.
        """
        self._waiting.append(waiting)
        if len(self._waiting) >= LOGGED_TOGETHER:
            self._log_waiting()
        if self._running is None:
            self.start()

    def predicted(self, deployment: Deployment, made: Sequence[Prediction], times_s: list[float]) -> None:
        encoded = list(map(encode, made))
        with self._lock:
            if self._prediction_bytes > PREDICTION_BUFFER_BYTES:
                self._counts.update(deployment.lost(time_s, "overload") for time_s in times_s)
                return
            if (batch := self._predictions.get(deployment)) is None:
                batch = self._predictions[deployment] = PredictionBatch(deployment)
            batch.encoded += encoded
            batch.times_s += times_s
            self._prediction_bytes += sum(map(len, encoded))

    def lost(self, deployment: Deployment, time_s: float, reason: str) -> None:
        with self._lock:
            self._counts[deployment.lost(time_s, reason)] += 1

    def count(self, topic: Topic, labels: tuple[str, ...]) -> None:
        if self.is_on:
            minute = int(self._store.clock() // 60)
            with self._lock:
                self._counts[topic, minute, labels] += 1
            if self._running is None:
                self.start()

    def refused(self, endpoint: str, name: str, error: BadRequestError, *, version: str = "") -> None:
        """Count a refused request's bad values, and log the first `LOGGED_BAD_VALUES` of them."""
        for source, field, kind in error.rejections:
            self._metrics.rejections(source, field, kind).inc()
            self.count("refusals", (endpoint, name or source, field, kind))
        if error.rejections and self.wants_exchange():
            now_s, name = self._store.clock(), name or error.rejections[0][0]
            receipts = [receipt_text(from_seconds(now_s), {})]
            told = as_json(
                {"endpoint": endpoint, "rows": error.rows, "errors": error.values[:LOGGED_BAD_VALUES]}
            )
            self.record(
                Exchange(now_s, "refusal", name, {ANY_KEY: []}, receipts, b"null", told, {}, "", version)
            )

    def is_half_full(self) -> bool:
        return (
            2 * self._prediction_bytes > PREDICTION_BUFFER_BYTES
            or 2 * self._exchanges.size_bytes > BUFFER_BYTES
            or self.shadows.is_half_full()
        )

    def start(self) -> None:
        """Start the threads. The first request does so, since a mounted app is told of no start-up."""
        with self._lock:
            if self._running is None:
                stopping = threading.Event()
                _repeat("colonnade-shadow", self.shadows.score_waiting, stopping)
                writer = _repeat("colonnade-log", self._write, stopping)
                # Unlike `atexit`, this also runs as a process of `multiprocessing` ends.
                self._running = stopping, writer, Finalize(None, self.stop, exitpriority=0)
                self._store.served.writers.add(self.stop)

    def stop(self) -> None:
        """End the threads, and write what is left."""
        with self._lock:
            running, self._running = self._running, None
        if running is None:
            return
        stopping, writer, at_exit = running
        stopping.set()
        at_exit.cancel()
        writer.join()
        self.flush()
        self.shadows.abandon()
        self._write()
        if unwritten := sum(len(batch.encoded) for batch in self._predictions.values()):
            logger.error("%d predictions could not be logged: %s", unwritten, self.failure)
        if not self.failure:
            self._store.served.writers.discard(self.stop)

    def flush(self) -> None:
        """Score what waits for a shadow, unless the shadow is stuck, and write all that is buffered."""
        self._log_waiting()
        self.shadows.drain()
        self._write()

    def _log_waiting(self) -> None:
        with self._waiting_lock:
            waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
            for (log, labels), run in groupby(waiting, itemgetter(0, 1)):
                _, _, requests, answers = zip(*run, strict=True)
                times_s = [time_of(each.receipt) for each in answers]
                try:
                    log(requests, answers, times_s)
                except Exception:  # It must not fail another request, nor end the thread.
                    logger.exception("answers could not be logged")
                    with self._lock:
                        self._dropped += len(answers)
                with self._lock:
                    for minute, count in Counter([time_s // 60 for time_s in times_s]).items():
                        self._counts["requests", int(minute), labels] += count

    def _write(self) -> None:
        """Write what is buffered, and apply the log's size cap and retention."""
        self._log_waiting()
        with self._flush_lock:
            try:
                self._append()
                self._apply_retention()
            except ColonnadeError as error:
                if str(error) != self.failure:
                    logger.warning("the serving log is not being written: %s", error)
                self.failure = str(error)

    def _append(self) -> None:
        if not (self._exchanges or self._dropped or self._predictions or self._counts):
            return
        max_bytes, has_room = self._room()
        with self._lock:
            exchanges, dropped, counts = self._exchanges, self._dropped, self._counts
            predictions, prediction_bytes = list(self._predictions.values()), self._prediction_bytes
            self._exchanges, self._dropped, self._counts = ExchangeBatch(), 0, Counter()
            self._predictions, self._prediction_bytes = {}, 0
        if not has_room:
            counts.update(each.deployment.lost(at, "disk") for each in predictions for at in each.times_s)
            predictions, prediction_bytes = [], 0
        logged = 0
        try:
            logged = self._store.served.append(
                exchanges, max_bytes=max_bytes, dropped=dropped, predictions=predictions, counts=counts
            )
        except ColonnadeError:
            # Exchanges give way. Predictions and counts wait for the next try.
            with self._lock:
                self._dropped += dropped + len(exchanges)
                self._counts.update(counts)
                self._prediction_bytes += prediction_bytes
                for batch in predictions:
                    if later := self._predictions.get(batch.deployment):
                        batch.encoded += later.encoded
                        batch.times_s += later.times_s
                    self._predictions[batch.deployment] = batch
            raise
        finally:
            self._metrics.log_entries("logged").inc(logged)
            self._metrics.log_entries("dropped").inc(len(exchanges) - logged)
        if not has_room:
            raise ColonnadeError(
                "the store's disk is nearly full, so predictions are only counted; free some space"
            )
        self.failure = ""

    def _room(self) -> tuple[int, bool]:
        """How many bytes of exchanges the log may hold, and whether it may take more predictions."""
        most = self._settings.log_max_mb << 20
        try:
            disk = shutil.disk_usage(self._store.engine.path or "")
        except OSError:  # The store is in memory, or on a server.
            return most, True
        free_bytes = disk.free - WORKING_BYTES
        share = DISK_SHARE * max(0, free_bytes + self._store.served.summary().size_bytes)
        return min(most, int(share)), free_bytes > min(DISK_RESERVE_BYTES, disk.total // 10)

    def _apply_retention(self) -> None:
        now_s, served = self._store.clock(), self._store.served
        if now_s - self._forgot_s >= FORGET_EVERY_S:
            served.forget(before_s=now_s - self._settings.log_retention.total_seconds())
            self._forgot_s = now_s
        if now_s - self._forgot_predictions_s >= FORGET_PREDICTIONS_EVERY_S:
            served.forget_predictions()
            self._forgot_predictions_s = now_s


def _repeat(name: str, work: Callable[[], None], stopping: threading.Event) -> threading.Thread:
    def run() -> None:
        while not stopping.wait(FLUSH_EVERY_S):
            work()

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def _reset_after_fork() -> None:
    for recorder in _RECORDERS:
        recorder.reset()


_RECORDERS: WeakSet[Recorder] = WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
