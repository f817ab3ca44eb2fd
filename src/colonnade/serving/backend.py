"""What all the services of one process share: the store, the settings, the metrics and the log."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from colonnade.errors import PersistenceError
from colonnade.features import (
    Aggregate,
    FeatureStore,
    ReadTooLargeError,
    Table,
    TableNotFoundError,
)
from colonnade.features.changing import newest_of_each
from colonnade.features.read.current import Readable
from colonnade.features.serving_log import ExchangeBatch
from colonnade.features.times import from_seconds
from colonnade.serving.metrics import Metrics
from colonnade.serving.recorder import Recorder
from colonnade.settings import Settings

if TYPE_CHECKING:
    from colonnade.model import Model

# With less, a commit may not fit.
MIN_FREE_BYTES = 1 << 20


class Backend:
    """A store as it is served. `sources` is every table and aggregate, whose keys any request may hold.

    `is_server` is false for a `Scorer` on its own, which knows only its own tables and limits no answer.
    `previous` is the backend that this one replaces at a reload, and whose log and metrics carry on.
    """

    def __init__(
        self,
        store: FeatureStore,
        sources: Sequence[Readable],
        settings: Settings,
        *,
        is_server: bool = True,
        previous: Backend | None = None,
    ) -> None:
        self.store = store
        self.sources = sources
        self.tables = [source for source in newest_of_each(sources) if isinstance(source, Table)]
        """One declaration of each, which its own endpoints use. A feature set may read through another."""
        self.aggregates = [source for source in newest_of_each(sources) if isinstance(source, Aggregate)]
        self.settings = settings
        self.is_server = is_server
        self.metrics: Metrics = previous.metrics if previous else Metrics()
        self.recorder: Recorder = previous.recorder if previous else Recorder(store, settings, self.metrics)
        self.max_answer_bytes = settings.max_answer_mb << 20 if is_server else sys.maxsize
        self.shadows: Mapping[str, Model] = {}
        self.reload_failure: tuple[float, str] | None = None
        """When the files last failed to load, and why, until they load again."""
        self.needs_trial_write = True
        """Whether `check_writable` has to try a write: at the start, and after one has failed."""

    def prepare(self) -> None:
        """Create the store, since the log lives in it, check its tables, and build each aggregate."""
        self.store.create()
        self.check_ready()
        self.store.prepare(*(source for source in self.sources if isinstance(source, Aggregate)))

    def now_us(self) -> int:
        return from_seconds(self.store.clock())

    def answer_too_large(self) -> ReadTooLargeError:
        return ReadTooLargeError(
            f"the answer would be over the limit of {self.settings.max_answer_mb} MB; ask for fewer rows "
            "at a time, or raise COLONNADE_MAX_ANSWER_MB"
        )

    def check_ready(self) -> None:
        """Raise unless the store answers, and each table that it holds fits its declaration."""
        with self.store.engine.snapshot():
            self.store.engine.last_commit()
        for table in (source for source in self.sources if isinstance(source, Table)):
            with suppress(TableNotFoundError):
                self.store.read(table, [])

    def check_writable(self) -> None:
        """Raise if a write would fail, unless nobody has the right to send one."""
        if self.settings.token is not None and self.settings.write_token is None:
            return
        self.store.check_writable(*self.tables)
        with suppress(OSError):  # The store is in memory, or on a server.
            if shutil.disk_usage(self.store.engine.path or "").free < MIN_FREE_BYTES:
                raise PersistenceError("the store's disk is full; free some space")
        # Not at each probe, which would then sync, and wait for any long write.
        if self.needs_trial_write or self.recorder.failure:
            self.store.served.append(ExchangeBatch(), max_bytes=sys.maxsize)
            self.needs_trial_write = False
