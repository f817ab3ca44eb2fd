"""A server's health as Prometheus gauges."""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from colonnade.features import TableInfo
from colonnade.serving.health import Health, ModelHealth

_Age = Callable[[datetime | None], float | None]


def gauges(health: Health) -> Iterator[Metric]:
    def age_s(moment: datetime | None) -> float | None:
        return (health.now - moment).total_seconds() if moment else None

    yield from _of_tables(health.tables.values(), age_s)
    problems = {(each.kind, each.subject, each.tone): 1 for each in health.problems}
    yield _gauge("problem", "What the home page lists as wrong.", "kind subject level", problems)
    yield from _of_models(health.models, age_s)


def _of_tables(tables: Collection[TableInfo], age_s: _Age) -> Iterator[Metric]:
    of_table: dict[tuple[str, str], Callable[[TableInfo], float | None]] = {
        ("rows", "Keys that hold a row."): lambda info: info.rows,
        ("live_rows", "Rows that are served."): lambda info: info.live,
        ("expired_rows", "Rows past their TTL."): lambda info: info.expired,
        ("event_age_seconds", "Time since the newest event."): lambda info: age_s(info.newest_event),
        ("write_age_seconds", "Time since the last commit."): lambda info: age_s(info.last_write),
        ("lag_seconds", "Time since it was last fed."): lambda info: age_s(info.last_fed),
        ("sync_age_seconds", "Time since a sync last succeeded."): lambda info: age_s(
            info.sync.last_success if info.sync else None
        ),
    }
    for (name, meaning), value_of in of_table.items():
        yield _gauge(f"table_{name}", meaning, "table", {(info.name,): value_of(info) for info in tables})


def _of_models(models: Collection[ModelHealth], age_s: _Age) -> Iterator[Metric]:
    roles = {
        (each.name, version, role): 1
        for each in models
        for version, role, _ in each.roles
        if role in ("live", "shadow")
    }
    yield _gauge("model_info", "The versions that serve.", "model version role", roles)
    skews = {each.name: each.skew for each in models if each.skew}
    yield _gauge(
        "skew_rows",
        "Rows that skew was judged on.",
        "model",
        {(name,): each.rows for name, each in skews.items()},
    )
    shares = {
        (name, each.field, each.kind): each.share for name, skew in skews.items() for each in skew.findings
    }
    yield _gauge(
        "skew_share", "The share of a field's values that a finding concerns.", "model field kind", shares
    )
    qualities = {each.name: each.quality for each in models if each.quality}
    figures = {
        (name, period.model, metric): figure.value
        for name, quality in qualities.items()
        for period in quality.periods
        if period.complete
        for metric, figure in period.figures.items()
    }
    yield _gauge(
        "quality", "A figure of the latest period whose outcomes are in.", "model version metric", figures
    )
    ages_s = {(name,): age_s(quality.at) for name, quality in qualities.items()}
    yield _gauge("quality_age_seconds", "Time since quality was measured.", "model", ages_s)


def _gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float | None]) -> Metric:
    """`values` are by tuple of labels. Those that are `None` are left out."""
    family = GaugeMetricFamily(f"colonnade_{name}", meaning, labels=labels.split())
    for labelled, value in values.items():
        if value is not None:
            family.add_metric(labelled, value)
    return family
