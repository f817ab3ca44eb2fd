"""How a server is doing: its traffic, tables and models, and what is wrong with them.

The home page and the metrics both show this. None of it takes longer as the log grows.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, NamedTuple

from colonnade.features import TableInfo
from colonnade.features.served.counts import Count
from colonnade.features.served.predictions import Version
from colonnade.features.times import show_span
from colonnade.phrases import counted
from colonnade.serving.backend import Backend
from colonnade.serving.quality_report import QualityReport, last_quality
from colonnade.serving.traffic import NothingLoggedError, logged_rows
from colonnade.theme import percent

if TYPE_CHECKING:
    from colonnade.model import Model
    from colonnade.skew import SkewReport

SKEW_ROWS = 5_000
SKEW_BYTES = 2 << 20
SKEW_KEPT_S = 60
DAY_S = 86_400
_NOTABLE_REFUSALS, _GRAVE_REFUSALS, _MANY_REFUSALS = 0.01, 0.1, 20
_MOSTLY = 0.9


class Problem(NamedTuple):
    """Something that a person should look at. `text` follows on from `subject`."""

    tone: Literal["bad", "warn"]
    kind: str
    section: Literal["traffic", "tables", "models"]
    subject: str
    text: str


class Traffic:
    """Requests by endpoint and outcome, counted in `steps` periods of equal length. The last holds now."""

    def __init__(self, backend: Backend, *, steps: int, step_s: int) -> None:
        self.step = timedelta(seconds=step_s)
        start_s = (backend.store.clock() // step_s - steps + 1) * step_s
        self.times = [utc_time(start_s + step_s * column) for column in range(steps)]
        self.columns = [Counter[str]() for _ in self.times]
        self.endpoints = defaultdict[str, list[Counter[str]]](lambda: [Counter() for _ in self.times])
        counts = backend.store.served.counts
        for time_s, (endpoint, name, outcome), count in counts("requests", since_s=start_s):
            column = min(int(time_s - start_s) // step_s, steps - 1)
            self.columns[column][outcome] += count
            self.endpoints[_titled(endpoint, name)][column][outcome] += count
        self.total = sum(self.columns, Counter[str]())
        self.totals = {title: sum(columns, Counter[str]()) for title, columns in self.endpoints.items()}
        #: By endpoint, field and type of error.
        self.refusals = Counter[tuple[str, str, str]]()
        for _, (endpoint, name, field, kind), count in counts("refusals", since_s=start_s):
            self.refusals[_titled(endpoint, name), field, kind] += count

    def problems(self) -> Iterator[Problem]:
        for title, total in self.totals.items():
            of = f"of {counted(total.total(), 'request')} in the last hour"
            if total["failed"]:
                text = f"failed {total['failed']:,} {of}; the server's standard error says why"
                yield Problem("bad", "failures", "traffic", title, text)
            if (share := total["refused"] / total.total()) >= _NOTABLE_REFUSALS:
                fields = [field for (at, field, _), _ in self.refusals.most_common() if at == title and field]
                text = f"refused {total['refused']:,} {of}" + (f", most for {fields[0]}" if fields else "")
                is_grave = share >= _GRAVE_REFUSALS and total["refused"] >= _MANY_REFUSALS
                yield Problem("bad" if is_grave else "warn", "refusals", "traffic", title, text)


@dataclass(frozen=True)
class ModelHealth:
    """What serves under one name. `skew` needs a recent request, and `quality` a run of the command."""

    name: str
    live: Model
    shadow: Model | None
    versions: list[Version]
    skew: SkewReport | None
    quality: QualityReport | None
    #: The predictions that could not be logged in the last hour, by reason.
    lost: Counter[str]

    @property
    def roles(self) -> list[tuple[str, str, Version | None]]:
        """The live version, any shadow, and the earlier ones, newest first, each with its record."""
        served = {(each.version, each.shadow): each for each in reversed(self.versions)}
        roles = {(self.live.version, False): "live"} | (
            {(self.shadow.version, True): "shadow"} if self.shadow else {}
        )
        roles |= {key: "was shadow" if key[1] else "was live" for key in served if key not in roles}
        return [(key[0], role, served.get(key)) for key, role in roles.items()]

    def problems(self) -> Iterator[Problem]:
        if self.skew and self.skew.failed:
            findings = self.skew.findings
            is_grave = not findings or any(each.is_grave for each in findings)
            worst = findings[0].message if findings else self.skew.headline
            text = f"gets requests that differ from training. {worst}"
            yield Problem("bad" if is_grave else "warn", "skew", "models", self.name, text)
        # The report may be of a version that has been replaced since.
        if self.quality and (falls := [it for it in self.quality.falls if it.model == self.live.version]):
            yield Problem("bad", "quality", "models", self.name, f"has got worse. {falls[-1]}")
        if self.lost:
            text = f"lost {counted(self.lost.total(), 'prediction')} in the last hour: {', '.join(self.lost)}"
            yield Problem("warn", "lost", "models", self.name, text)


@dataclass(frozen=True)
class Health:
    """The facts at one moment. `tables` has every stored table, and `problems` the worst first."""

    now: datetime
    hour: Traffic
    tables: Mapping[str, TableInfo]
    models: list[ModelHealth]
    problems: list[Problem]


class Monitor:
    """Reads a server's health. A skew report is kept for a while, so that asking often costs little."""

    def __init__(self, backend: Backend, models: Mapping[str, Model]) -> None:
        self.backend = backend
        self.models = models
        self._skew: dict[str, tuple[float, SkewReport | None]] = {}
        self._lock = threading.Lock()

    def health(self) -> Health:
        backend, store = self.backend, self.backend.store
        now, hour = utc_time(store.clock()), Traffic(backend, steps=60, step_s=60)
        tables, versions = {info.name: info for info in store.tables()}, store.served.predictions.versions()
        lost = store.served.counts("lost", since_s=hour.times[0].timestamp())
        models = [
            ModelHealth(
                name,
                model,
                backend.shadows.get(name),
                [each for each in versions if each.name == name],
                self._skew_of(name, model),
                last_quality(store, name),
                _by_reason(each for each in lost if each.labels[0] == name),
            )
            for name, model in self.models.items()
        ]
        problems = [*self._own_problems(now), *hour.problems()]
        for table in backend.tables:
            problems += _table_problems(table.name, tables.get(table.name), now)
        problems += [each for model in models for each in model.problems()]
        return Health(now, hour, tables, models, sorted(problems, key=lambda each: each.tone != "bad"))

    def _own_problems(self, now: datetime) -> Iterator[Problem]:
        if failure := self.backend.reload_failure:
            text = f"failed {ago(utc_time(failure[0]), now)}, so the old files serve on: {failure[1]}"
            yield Problem("bad", "reload", "models", "A reload", text)
        if cause := self.backend.recorder.failure:
            yield Problem("bad", "log", "traffic", "The serving log", f"is not being written: {cause}")

    def _skew_of(self, name: str, model: Model) -> SkewReport | None:
        store = self.backend.store
        with self._lock:
            if name not in self._skew or store.clock() >= self._skew[name][0]:
                try:
                    report = model.skew(
                        logged_rows(
                            store,
                            model,
                            name=name,
                            since_s=store.clock() - DAY_S,
                            limit=SKEW_ROWS,
                            max_stored_bytes=SKEW_BYTES,
                        )
                    )
                except NothingLoggedError:
                    report = None
                is_large = report is not None and report.rows >= SKEW_ROWS / 10
                self._skew[name] = store.clock() + SKEW_KEPT_S / (1 if is_large else 10), report
            return self._skew[name][1]


def _table_problems(name: str, info: TableInfo | None, now: datetime) -> Iterator[Problem]:
    def problem(tone: Literal["bad", "warn"], kind: str, text: str) -> Problem:
        return Problem(tone, kind, "tables", name, text)

    if info is None or not info.rows:
        yield problem("warn", "empty", "has no rows; ingest or sync some")
    elif not info.live:
        yield problem("bad", "expired", "has no live rows: all are past its TTL, so its features are null")
    elif info.expired >= _MOSTLY * info.rows and not info.aggregates:  # Events are meant to expire.
        yield problem("warn", "expired", f"has {percent(info.expired / info.rows)} of its rows past its TTL")
    if info and info.stale and info.max_lag:
        fed = f"was last fed {ago(info.last_fed, now)}" if info.last_fed else "has never been fed"
        yield problem("bad", "stale", f"{fed}, and its max_lag is {show_span(info.max_lag)}")
    if info and (sync := info.sync) and sync.error:
        yield problem("bad", "sync", f"failed to sync {ago(sync.last_attempt, now)}: {sync.error}")


def ago(moment: datetime, now: datetime) -> str:
    for unit in (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)):
        if whole := max(now - moment, timedelta(0)) // unit:
            return f"{show_span(whole * unit)} ago"
    return "just now"


def _by_reason(counts: Iterable[Count]) -> Counter[str]:
    return sum((Counter({each.labels[-1]: each.count}) for each in counts), Counter[str]())


def utc_time(time_s: float) -> datetime:
    return datetime.fromtimestamp(time_s, UTC)


def _titled(endpoint: str, name: str) -> str:
    return endpoint if not name or f"/{name}/" in endpoint else f"{endpoint} ({name})"
