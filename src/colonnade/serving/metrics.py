"""Prometheus metrics. Each worker counts in a shared folder, so any of them answers for all."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from colonnade.features import Answer

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"

_LATENCIES_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)


class Metrics:
    """One app's counters. Labels come from the definitions and never from a request, so they stay few."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.latency = cache(
            Histogram(
                "colonnade_request_seconds",
                "Time from a request's arrival to its answer.",
                ["operation", "status"],
                buckets=_LATENCIES_S,
                registry=self._registry,
            ).labels
        )
        self._reads = cache(
            self._counter("reads", "Keys read: found, missing, expired or deleted.", "table", "status").labels
        )
        self.writes = cache(self._counter("writes", "Rows written, updated or deleted.", "table").labels)
        self.rejections = cache(
            self._counter("rejections", "Values that a contract refused.", "source", "field", "type").labels
        )
        self.coercions = cache(
            self._counter("coercions", "Values accepted in another type.", "source", "field").labels
        )
        self.log_entries = cache(
            self._counter("log_entries", "Answers logged, unsampled or dropped.", "outcome").labels
        )

    def count_reads(self, table: str, answers: Sequence[Answer]) -> None:
        statuses = [answer.status for answer in answers]
        for status in set(statuses):
            self._reads(table, status).inc(statuses.count(status))

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"colonnade_{name}", meaning, labels, registry=self._registry)

    def exposition(self, gauges: Iterable[Metric]) -> bytes:
        """Every worker's counts, and then `gauges`, in Prometheus' text format."""
        shared = SHARED_FOLDER_VARIABLE in os.environ
        counts = MultiProcessCollector(None) if shared else self._registry  # type: ignore[no-untyped-call]
        return generate_latest(_Collected([*counts.collect(), *gauges]))


class _Collected(list[Metric]):
    """Metrics that are collected already, in the form that `generate_latest` takes."""

    def collect(self) -> Iterator[Metric]:
        return iter(self)
