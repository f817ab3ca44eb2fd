"""A clock that moves only when it is told to."""

from datetime import UTC, datetime, timedelta


class FakeClock:
    """Stands in for `time.time`: pass it as `clock=` to a `Keyspace` or a `FeatureStore`."""

    def __init__(self, start: datetime | float = datetime(2024, 1, 1, tzinfo=UTC)) -> None:
        self._now_s = start.timestamp() if isinstance(start, datetime) else float(start)

    def __call__(self) -> float:
        return self._now_s

    def now(self) -> datetime:
        return datetime.fromtimestamp(self._now_s, UTC)

    def hours_ago(self, hours: float) -> datetime:
        return self.now() - timedelta(hours=hours)

    def advance(
        self, seconds: float | timedelta = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Move the clock. A negative amount steps it back."""
        by_s = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        self._now_s += by_s + 60 * minutes + 3600 * hours + 86400 * days
