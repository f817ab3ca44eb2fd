"""Whether each table has anything to serve, for the home page and for whoever starts the server."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from colonnade.features import FeatureStore, Table, TableInfo
from colonnade.features.times import show_span


@dataclass(frozen=True)
class TableState:
    """`info` is `None` until the table is first written."""

    table: Table[Any]
    info: TableInfo | None
    now: datetime

    @property
    def state(self) -> str:
        if self.info is None or self.info.newest_event is None or not self.info.rows:
            return "empty"
        ttl = self.table.ttl
        return "expired" if ttl is not None and self.now - self.info.newest_event >= ttl else "serving"

    def ago(self, moment: datetime) -> str:
        for unit in (timedelta(days=1), timedelta(hours=1), timedelta(minutes=1)):
            if whole := max(self.now - moment, timedelta(0)) // unit:
                return f"{show_span(whole * unit)} ago"
        return "just now"


def table_states(store: FeatureStore, tables: Sequence[Table[Any]]) -> list[TableState]:
    infos, now = {info.name: info for info in store.tables()}, datetime.fromtimestamp(store.clock(), UTC)
    return [TableState(table, infos.get(table.name), now) for table in tables]
