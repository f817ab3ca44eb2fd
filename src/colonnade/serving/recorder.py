"""Writing the serving log in the background, so that no request waits for the disk."""

import atexit
import logging
import random
import threading
from collections.abc import Mapping, Sequence

from colonnade.errors import ColonnadeError
from colonnade.features import FeatureStore
from colonnade.features.serving_log import Exchange, ExchangeBatch, Kind
from colonnade.serving.metrics import Metrics
from colonnade.settings import Settings

FLUSH_EVERY_S = 0.25
FORGET_EVERY_S = 60.0
BUFFER_BYTES = 32 << 20
_NO_ALIASES: Mapping[str, str] = {}

logger = logging.getLogger("colonnade.serving")


class Recorder:
    """A bounded buffer, and the thread that empties it. What does not fit is counted and dropped."""

    def __init__(self, store: FeatureStore, settings: Settings, metrics: Metrics) -> None:
        self._store = store
        self._settings = settings
        self._metrics = metrics
        self._sample_rate = settings.log_sample_rate
        self._buffer = ExchangeBatch()
        self._dropped = 0
        self._last_failure = ""
        self._forgot_s = float("-inf")
        self._buffer_lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def record(
        self,
        kind: Kind,
        source: str,
        request: bytes,
        answer: bytes,
        *,
        keys: dict[str, list[str]],
        receipts: Sequence[str],
        aliases: Mapping[str, str] = _NO_ALIASES,
    ) -> None:
        if random.random() >= self._sample_rate:
            self._metrics.log_entries("unsampled").inc()
            return
        now_s = self._store.clock()
        exchange = Exchange(now_s, kind, source, keys, list(set(receipts)), request, answer, aliases)
        with self._buffer_lock:
            if fits := self._buffer.size_bytes + len(request) + len(answer) <= BUFFER_BYTES:
                self._buffer.add(exchange)
        if not fits:
            self._drop(1)
        if self._thread is None:
            self.start()  # A mounted app is told of no start-up.

    def start(self) -> None:
        with self._buffer_lock:
            if self._thread is None:
                self._stopping.clear()
                self._thread = threading.Thread(target=self._run, name="colonnade-log", daemon=True)
                self._thread.start()
                atexit.register(self.stop)  # A mounted app is told of no shutdown either.

    def stop(self) -> None:
        """End the thread, and write what is left."""
        atexit.unregister(self.stop)
        self._stopping.set()
        if self._thread is not None:
            self._thread.join()
            self._thread = None
        self.flush()

    def flush(self) -> None:
        """Write what is buffered, and apply the log's size cap and retention."""
        with self._flush_lock:
            with self._buffer_lock:
                batch, dropped = self._buffer, self._dropped
                self._buffer, self._dropped = ExchangeBatch(), 0
            try:
                if batch or dropped:
                    self._append(batch, dropped)
                self._apply_retention()
            except ColonnadeError as error:
                if str(error) != self._last_failure:
                    logger.warning("the serving log is not being written: %s", error)
                self._last_failure = str(error)
            else:
                self._last_failure = ""

    def _run(self) -> None:
        while not self._stopping.wait(FLUSH_EVERY_S):
            self.flush()

    def _append(self, batch: ExchangeBatch, dropped: int) -> None:
        try:
            logged = self._store.served.append(
                batch, max_bytes=self._settings.log_max_mb << 20, dropped=dropped
            )
        except ColonnadeError:
            self._drop(len(batch), counted_before=dropped)
            raise
        self._metrics.log_entries("logged").inc(logged)
        self._metrics.log_entries("dropped").inc(len(batch) - logged)

    def _drop(self, count: int, *, counted_before: int = 0) -> None:
        self._metrics.log_entries("dropped").inc(count)
        with self._buffer_lock:
            self._dropped += count + counted_before

    def _apply_retention(self) -> None:
        if (now_s := self._store.clock()) - self._forgot_s >= FORGET_EVERY_S:
            self._store.served.forget(before_s=now_s - self._settings.log_retention.total_seconds())
            self._forgot_s = now_s
