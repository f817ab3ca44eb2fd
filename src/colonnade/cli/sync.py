"""`colonnade sync`: bring in what is new at each table's source, once or on a schedule."""

from __future__ import annotations

import json
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from colonnade.cli.options import definitions_option, ignore_extra_option, max_rejected_option, store_option
from colonnade.cli.stores import open_store
from colonnade.errors import ColonnadeError, DataError, PersistenceError, SourceError, UsageError
from colonnade.spans import read_span

if TYPE_CHECKING:
    from colonnade.features import FeatureStore, SyncReport, Table

#: Syncs one table, and gives the error if it failed.
Job = Callable[[], Exception | None]

LONGEST_PAUSE_S = 60


@click.command(short_help="Bring in what is new at each table's source.")
@click.argument("names", metavar="[TABLE]...", nargs=-1)
@click.option("--every", metavar="SPAN", help="Keep going: sync this often, such as 5m, and follow topics.")
@click.option("--full", is_flag=True, help="Forget how far each source was read, and read it all.")
@click.option("--as-of", metavar="TIME", help="The time of rows that have none. [default: now]")
@click.option(
    "--max-deleted", metavar="SHARE", type=float, help="The share of keys that a snapshot may delete."
)
@click.option(
    "--rejects", metavar="FOLDER", help="Set bad rows aside in FOLDER. [default for topics: rejects]"
)
@max_rejected_option
@ignore_extra_option
@store_option
@definitions_option
@click.option("--json", "as_json", is_flag=True, help="Print each result as a line of JSON.")
def sync(
    names: tuple[str, ...],
    every: str | None,
    store: str | None,
    definitions: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Read each TABLE's source from where the last sync stopped. By default, every table that has one.

    A source that fails does not stop the others, and with --every it is tried again after growing pauses.
    Stopping it, even by a kill, loses and repeats nothing.
    """
    from colonnade.cli.definitions import load
    from colonnade.features.sync import source_of

    declared = load(definitions)
    tables = list(map(declared.table, names)) or [table for table in declared.tables if table.source]
    if not list(map(source_of, tables)):
        raise UsageError(f"no table in {declared.path} has a source; give one with Table(..., source=)")
    if not (span := read_span(every or "1s")):
        raise UsageError(f'--every is "{every}"; give a span such as 30s, 5m or 1h')
    if every and (options["full"] or options["as_of"]):
        raise UsageError("--full and --as-of are for one sync; run that first, and then --every")
    with open_store(store) as features:
        syncer = _Syncer(features, options, as_json=as_json, every_s=span.total_seconds() if every else None)
        if every:
            syncer.keep_going(tables, every_s=span.total_seconds())
        elif errors := [error for table in tables if (error := syncer.attempt(table))]:
            raise click.exceptions.Exit(1 if all(isinstance(each, DataError) for each in errors) else 2)


class _Syncer:
    """Syncs tables, and prints how each sync went."""

    def __init__(
        self, store: FeatureStore, options: dict[str, Any], *, as_json: bool, every_s: float | None
    ) -> None:
        self._store, self._options, self._as_json, self._every_s = store, options, as_json, every_s
        self._stop = threading.Event()

    def keep_going(self, tables: Sequence[Table[Any]], *, every_s: float) -> None:
        """Each topic has a thread. The other sources take turns in this one, which a signal can unwind."""
        from colonnade.sources import Kafka

        run = partial(run_on_schedule, every_s=every_s, wait=self._stop.wait)
        topics = [table for table in tables if isinstance(table.source, Kafka)]
        with ThreadPoolExecutor(len(topics) or 1) as threads:
            try:
                followers = [
                    threads.submit(run, [partial(self.attempt, table, follow=True)]) for table in topics
                ]
                for follower in followers:
                    follower.add_done_callback(lambda _: self._stop.set())
                run([partial(self.attempt, table) for table in tables if table not in topics])
            finally:
                self._stop.set()
        for follower in followers:
            follower.result()

    def attempt(self, table: Table[Any], *, follow: bool = False) -> Exception | None:
        try:
            if follow:
                self._follow(table)
            else:
                options = self._options.copy()
                if table.event_time:
                    del options["as_of"]
                self._show(report := self._store.sync(table, **options))
                if report.all_rejected:
                    return DataError(str(report))
        except BrokenPipeError:
            raise
        except Exception as error:  # noqa: BLE001 - one table's validator must not stop the other tables
            text = str(error) if isinstance(error, ColonnadeError) else traceback.format_exc(-1).rstrip()
            self._print(f"{table.name}: {text}", {"table": table.name, "error": text}, is_error=True)
            return error
        return None

    def _follow(self, table: Table[Any]) -> None:
        """A topic commits many times a second, so its reports are summed, and shown once a period."""
        options = {name: self._options[name] for name in ("ignore_extra", "rejects")}
        total, due_s = None, 0.0
        with closing(self._store.follow(table, **options)) as reports:
            try:
                for report in reports:
                    total = report if total is None else total + report
                    if self._stop.is_set():
                        return
                    if report.rejected or time.monotonic() >= due_s:
                        self._show(total)
                        total, due_s = None, time.monotonic() + (self._every_s or 0)
            finally:
                if total:
                    self._show(total)

    def _show(self, report: SyncReport) -> None:
        self._print(str(report), report.to_json())

    def _print(self, text: str, data: dict[str, Any], *, is_error: bool = False) -> None:
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        if self._as_json:
            click.echo(json.dumps({"time": now, **data}))
        else:
            click.echo(f"{now} {text}" if self._every_s else text, err=is_error)


def run_on_schedule(
    jobs: Sequence[Job],
    *,
    every_s: float,
    wait: Callable[[float | None], bool],
    now: Callable[[], float] = time.monotonic,
) -> None:
    """Run each job once a period, until `wait` says to stop.

    A source that is down is tried after 1, 2, 4... seconds. Bad data will not mend itself so soon.
    """
    longest_s = max(every_s, LONGEST_PAUSE_S)
    due_s, pause_s = dict.fromkeys(jobs, now()), dict.fromkeys(jobs, 1.0)
    while not wait(max(0, min(due_s.values()) - now()) if jobs else None):
        job, started_s = min(jobs, key=due_s.__getitem__), now()
        error = job()
        # A topic's job ends only in an error, so one that lasted had recovered.
        if error is None or now() - started_s > longest_s:
            pause_s[job] = 1
        if error is None:
            due_s[job] = max(started_s + every_s, now())
        else:
            due_s[job] = now() + (
                pause_s[job] if isinstance(error, SourceError | PersistenceError) else longest_s
            )
            pause_s[job] = min(2 * pause_s[job], longest_s)
