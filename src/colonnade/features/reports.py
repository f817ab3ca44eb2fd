"""What the store's calls report. Each prints as a sentence or two, and converts to JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from colonnade.features.times import show_span
from colonnade.phrases import aligned, counted

ALL_REJECTED = "every new row was rejected"


class Report:
    """The result of a call, which can be printed or sent as JSON."""

    def to_json(self) -> dict[str, Any]:
        """Plain JSON values, with times and durations in ISO 8601."""
        return self._json(self)

    @staticmethod
    def _json(value: object) -> dict[str, Any]:
        return msgspec.to_builtins(value)  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class Written(Report):
    """What a put, an update or a delete committed."""

    table: str
    commit: int | None
    """`None` if there was nothing to write."""
    rows: int
    late: int
    """Changes that lost to one already stored. They are in history, and are not served."""
    unchanged: int = 0
    """Rows that were stored already, and so added nothing."""

    def __str__(self) -> str:
        late = (
            f"; {self.late:,} came late, after a newer event, and changed nothing served" if self.late else ""
        )
        same = f"; {self.unchanged:,} stored already" if self.unchanged else ""
        return f"{self.table}: {counted(self.rows, 'change')} written{_in_commit(self.commit)}{late}{same}"


@dataclass(frozen=True, kw_only=True)
class IngestReport(Report):
    """What an ingest committed, and what it set aside."""

    table: str
    commit: int | None
    """`None` if there was nothing to write."""
    written: int
    rejected: int
    late: int = 0
    """Rows that lost to a change already stored."""
    duplicated: int = 0
    """Rows that a later row of the batch has the key and event time of."""
    rewritten: int = 0
    """Stored rows whose key and event time came again with other values."""
    unchanged: int = 0
    """Rows that were stored already, and so added nothing."""
    deleted: int = 0
    """Keys that a snapshot lacked."""

    @property
    def rows(self) -> int:
        return self.written + self.unchanged + self.rejected

    def __str__(self) -> str:
        lines = [
            f"{self.table}: {counted(self.written, 'row')} written{_in_commit(self.commit)} "
            f"({self.duplicated:,} duplicated), {self.rejected:,} rejected"
        ]
        if self.late:
            lines.append(f"{counted(self.late, 'row')} added to history, behind the key's current row")
        if self.rewritten:
            lines.append(f"{counted(self.rewritten, 'stored row')} rewritten with other values")
        if self.unchanged:
            lines.append(f"{counted(self.unchanged, 'row')} stored already, and not written again")
        if self.deleted:
            lines.append(f"{counted(self.deleted, 'key')} deleted, which the snapshot lacks")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"rows": self.rows}


@dataclass(frozen=True, kw_only=True)
class SyncReport(Report):
    """What a sync brought in. Those of one table add up."""

    table: str
    commit: int | None = None
    """The last commit that it made, if it made one."""
    written: int = 0
    unchanged: int = 0
    """Rows that were read, and were stored already."""
    deleted: int = 0
    rejected: int = 0
    rejects: tuple[str, ...] = ()
    """The files that hold the rejected rows."""

    @property
    def all_rejected(self) -> bool:
        """Whether rows came and none was valid, which counts as a failed sync."""
        return bool(self.rejected) and not (self.written or self.unchanged)

    def __add__(self, later: "SyncReport") -> "SyncReport":
        summed = ("written", "unchanged", "deleted", "rejected", "rejects")
        sums = {name: getattr(self, name) + getattr(later, name) for name in summed}
        return replace(self, commit=later.commit or self.commit, **sums)

    def __str__(self) -> str:
        deleted = f" and {counted(self.deleted, 'key')} deleted" if self.deleted else ""
        news = f"{counted(self.written, 'row')} written{deleted} in commit {self.commit}"
        aside = f"; {self.rejected:,} set aside in {', '.join(self.rejects)}" if self.rejected else ""
        no_news = ALL_REJECTED if self.all_rejected else "nothing new"
        return f"{self.table}: {news if self.written or self.deleted else no_news}{aside}"


@dataclass(frozen=True, kw_only=True)
class JoinCounts:
    """How many labels got each status from one table, and how many were reconstructed."""

    found: int = 0
    missing: int = 0
    expired: int = 0
    deleted: int = 0
    reconstructed: int = 0


@dataclass(frozen=True, kw_only=True)
class JoinReport(Report):
    """What a join wrote to `out`."""

    rows: int
    rejected: int
    commit: int
    """Pass it as `upto` to build the same rows again."""
    tables: Mapping[str, JoinCounts]

    def __str__(self) -> str:
        rejected = f", {self.rejected:,} rejected" if self.rejected else ""
        counts = [(name, *(f"{n:,}" for n in vars(found).values())) for name, found in self.tables.items()]
        table = aligned([("table", *vars(JoinCounts())), *counts])
        return f"{counted(self.rows, 'row')} joined as of commit {self.commit}{rejected}\n{table}"


@dataclass(frozen=True, kw_only=True)
class Erased(Report):
    """What an erase removed."""

    table: str
    commit: int | None
    """`None` if no key was given."""
    changes: int
    logged_requests: int = 0
    """How many went from the serving log. A batch is one."""
    remains: tuple[str, ...] = ()
    """Where a server may still have the key's bytes, out of reach of any query, and what clears them."""

    def __str__(self) -> str:
        erased = f"{self.table}: {counted(self.changes, 'change')} erased{_in_commit(self.commit)}"
        if self.logged_requests:
            erased += f", with {counted(self.logged_requests, 'request')} from the serving log"
        return "\n".join([erased, *self.remains])


@dataclass(frozen=True, kw_only=True)
class Applied(Report):
    """The plan of an `apply`: how each table's declaration changes, and what happens to each aggregate."""

    changed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    new: tuple[str, ...] = ()
    """Tables that the store lacks."""
    built: tuple[str, ...] = ()
    awaiting: tuple[str, ...] = ()
    """Their tables have never been written. The store keeps them from the first write on."""
    unchanged: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    """They do not fit their tables' new declarations."""
    undeclared: tuple[str, ...] = ()
    """They were not among the declarations, and are still kept, since old code may read them."""
    warnings: tuple[str, ...] = ()
    """What code with a table's previous declaration can no longer do."""
    dry_run: bool = False

    def __str__(self) -> str:
        be = "would be " * self.dry_run
        lines = [
            *("\n  ".join([f"{name}: {be}changed", *changes]) for name, changes in self.changed.items()),
            *(f"{name}: not in the store; its first write will create it" for name in self.new),
            *(f"{name}: {be}built" for name in self.built),
            *(f"{name}: will be kept from its table's first write" for name in self.awaiting),
            *(f"{name}: already built" for name in self.unchanged),
            *(f"{name}: {be}dropped, since it does not fit its table's change" for name in self.dropped),
            *(f"{name}: not declared here, and kept until you drop it" for name in self.undeclared),
            *(f"Warning: {warning}" for warning in self.warnings),
        ]
        return "\n".join(lines) or "There is nothing to change"


@dataclass(frozen=True, kw_only=True)
class Dropped(Report):
    """What a `drop` removed: a table, an aggregate, or the name that a table had before its rename."""

    name: str
    kind: Literal["table", "aggregate", "name"]
    rows: int = 0
    changes: int = 0
    aggregates: tuple[str, ...] = ()
    logged_requests: int = 0
    remains: tuple[str, ...] = ()
    """As in `Erased`."""
    dry_run: bool = False

    def __str__(self) -> str:
        line = f"{self.kind} {self.name}: {'would be ' * self.dry_run}dropped"
        if self.kind == "table":
            line += f", with {counted(self.rows, 'row')} and {counted(self.changes, 'change')} of history"
        lines = [line, *(f"  and the aggregate {name}" for name in self.aggregates)]
        if self.logged_requests:
            lines.append(f"  and {counted(self.logged_requests, 'request')} from the serving log")
        return "\n".join([*lines, *self.remains])


@dataclass(frozen=True, kw_only=True)
class Renamed(Report):
    """What a `rename` did."""

    old: str
    new: str

    def __str__(self) -> str:
        return f'{self.old}: renamed; declare it as "{self.new}" from now on'


@dataclass(frozen=True, kw_only=True)
class Reverted(Report):
    """What a `revert` took back, and what became of the keys."""

    table: str
    reverted: int
    commit: int | None
    """The revert's own, or `None` for a dry run."""
    changes: int
    restored: int
    """Keys that are back at the row, or the delete, that the commit had beaten."""
    removed: int
    """Keys that have no other change, and so are missing again."""
    superseded: int
    """Keys that are served as before, since a stronger change stays."""

    def __str__(self) -> str:
        return (
            f"{self.table}: {counted(self.changes, 'change')} of commit {self.reverted} "
            f"{'would be ' * (self.commit is None)}reverted{_in_commit(self.commit)}; keys: "
            f"{self.restored:,} restored, {self.removed:,} removed, "
            f"{self.superseded:,} left at a stronger change"
        )


@dataclass(frozen=True, kw_only=True)
class AggregateInfo:
    """An aggregate that a table's writers keep. The store knows it by its definition, and not its name."""

    id: str
    by: tuple[str, ...]
    features: Mapping[str, str]
    """Each feature's definition, in words."""


@dataclass(frozen=True, kw_only=True)
class SyncInfo:
    """How the syncs of a table's source have gone. `error` is that of the last attempt, if it failed."""

    last_attempt: datetime
    last_success: datetime | None
    error: str | None


@dataclass(frozen=True, kw_only=True)
class TableInfo(Report):
    """The size and freshness of a table. One whose syncs have brought no row yet has only `sync`."""

    name: str
    rows: int = 0
    """Keys whose newest change is a row, expired or not."""
    live: int = 0
    expired: int = 0
    """Exact up to 10,000 rows, and past that to 1% of them."""
    changes: int = 0
    history_bytes: int = 0
    newest_event: datetime | None = None
    """Of any row. A delete does not count."""
    last_write: datetime | None = None
    last_fed: datetime | None = None
    """When a write last gave a key a new current row or, in a table with no event time, confirmed one."""
    max_lag: timedelta | None = None
    stale: bool = False
    """Whether it was last fed over `max_lag` ago."""
    commit: int = 0
    ttl: timedelta | None = None
    retention: timedelta | None = None
    aggregates: tuple[AggregateInfo, ...] = ()
    sync: SyncInfo | None = None

    def __str__(self) -> str:
        return tabulate([self])


@dataclass(frozen=True, kw_only=True)
class Compaction(Report):
    """What a compaction dropped, and the size of history before and after."""

    tables: int
    dropped_changes: int
    dropped_keys: int
    history_bytes_before: int
    history_bytes: int

    def __str__(self) -> str:
        return (
            f"{counted(self.tables, 'table')} compacted: history was {_size(self.history_bytes_before)}, "
            f"now {_size(self.history_bytes)}; retention dropped {counted(self.dropped_changes, 'change')}"
        )


@dataclass(frozen=True, kw_only=True)
class Verification(Report):
    """How much a verification checked. It raises if it finds damage."""

    tables: int
    keys: int
    changes: int
    aggregates: int = 0

    def __str__(self) -> str:
        aggregates = f", and with {counted(self.aggregates, 'aggregate')}" if self.aggregates else ""
        return (
            f"The store is sound: in {counted(self.tables, 'table')}, the current rows of "
            f"{counted(self.keys, 'key')} agree with {counted(self.changes, 'change')} of history{aggregates}"
        )


def tabulate(tables: Sequence[TableInfo]) -> str:
    header = (
        "table",
        "live",
        "expired",
        "newest event",
        "last write",
        "changes",
        "history",
        "ttl",
        "retention",
    )
    rows = [
        (
            info.name,
            f"{info.live:,}",
            f"{info.expired:,}",
            _shown(info.newest_event),
            _shown(info.last_write),
            f"{info.changes:,}",
            _size(info.history_bytes),
            *(show_span(span) if span else "-" for span in (info.ttl, info.retention)),
        )
        for info in tables
    ]
    aggregates = [
        f"{info.name} keeps an aggregate by {', '.join(each.by)}: {', '.join(each.features)} ({each.id})"
        for info in tables
        for each in info.aggregates
    ]
    return "\n".join([aligned([header, *rows]), *aggregates, *filter(None, map(_feed, tables))])


def _feed(info: TableInfo) -> str:
    lines = []
    if info.stale and info.max_lag:
        fed = f"was last fed at {_shown(info.last_fed)}" if info.last_fed else "has never been fed"
        lines.append(f"{info.name} is stale: it {fed}, and its max_lag is {show_span(info.max_lag)}")
    if info.sync and info.sync.error:
        error = info.sync.error.replace("\n", "\n  ")
        lines.append(f"{info.name} failed to sync at {_shown(info.sync.last_attempt)}: {error}")
    if info.sync and info.sync.last_success:
        lines.append(f"{info.name} last synced at {_shown(info.sync.last_success)}")
    return "\n".join(lines)


def _shown(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}" if moment else "-"


def _in_commit(commit: int | None) -> str:
    return "" if commit is None else f" in commit {commit}"


def _size(size_bytes: int) -> str:
    for unit, unit_bytes in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size_bytes >= unit_bytes:
            return f"{size_bytes / unit_bytes:.1f} {unit}"
    return f"{size_bytes} B"
