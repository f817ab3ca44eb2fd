"""The point-in-time join: reads labels, has each range of keys answered, and delivers the rows in order."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import polars as pl

from colonnade.contracts import Description
from colonnade.contracts.files import writing
from colonnade.contracts.frames import is_pandas, like
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.declarations.feature_set import Joinable, views_of
from colonnade.features.declarations.table import View, refuse_clashes
from colonnade.features.join.labels import LabelReader
from colonnade.features.join.plan import Plan
from colonnade.features.join.spill import SpillStore
from colonnade.features.join.tasks import Assembling
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.gaps import gap_error
from colonnade.features.reports import JoinCounts, JoinReport
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.columns import Ints
from colonnade.features.storage.history import History
from colonnade.features.storage.stored import Clock, StoredTable
from colonnade.features.times import from_seconds
from colonnade.paths import FilePath
from colonnade.progress import progress
from colonnade.store.engines.url import without_password

SHELF_BYTES = 384 * 2**20
RANGES_FOR_WORKERS = 8

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    at: str | date | None
    receipts: str | None
    upto: int | None
    hindsight: bool | None
    status: bool
    out: FilePath | None
    rejects: FilePath | None
    executor: Executor | None

    def __post_init__(self) -> None:
        if self.at is None and self.receipts is None:
            raise UsageError('a join needs the time of each label; name its column with at="..."')
        if not isinstance(self.at, str | date | None) or not isinstance(self.receipts, str | None):
            raise UsageError("at= and receipts= take the name of a column of the labels")
        if not isinstance(self.out, str | os.PathLike | None):
            raise UsageError(f"out is {self.out!r}; give the path of a file, such as train.parquet")
        if self.hindsight not in (None, True, False):
            raise UsageError(f"hindsight is {self.hindsight!r}; give True or False, or leave it out")
        if self.hindsight and self.receipts is not None:
            raise UsageError("receipts replay what was served, and hindsight what was not; choose one")
        if self.upto is not None and (isinstance(self.upto, bool) or not hasattr(self.upto, "__index__")):
            raise UsageError(f"upto is {self.upto!r}; give a commit number, as a write or a join reports it")

    @property
    def path(self) -> Path | None:
        """Where the output goes, unless that is a frame or standard output."""
        return None if self.out in (None, "-") else Path(self.out).expanduser()

    @property
    def folder(self) -> Path | None:
        """An output with no extension is a folder of Parquet parts."""
        return self.path if self.path and not self.path.suffix else None


class Join:
    """`location` is where a worker finds the store, and is `None` if that is in memory."""

    def __init__(
        self,
        catalog: Catalog,
        joinable: Joinable,
        options: JoinOptions,
        *,
        location: str | None,
        clock: Clock,
    ) -> None:
        self._catalog = catalog
        self._joinable = joinable
        self._views = views_of(joinable)
        self._options = options
        self._location = location
        self._clock = clock
        self._stored: dict[View, StoredTable] = {}
        self._times: dict[View, CommitTimes | None] = {}
        self._rows: list[pl.Series] = []
        self._labels = self._rejected = 0
        if options.executor:
            _check_executor(options.executor, location)

    def run(self, labels: Any) -> Any:
        options = self._options
        with ExitStack() as cleanup:
            shelf = self._shelf(cleanup)
            add = None
            if options.out is not None and options.folder is None:
                add = cleanup.enter_context(
                    writing(options.out, inputs=[labels, options.rejects, self._location])
                )
            plan, reader, upto = self._prepare(shelf)
            self._read(labels, reader, plan)
            counts = self._answer(plan, shelf, upto)
            chunks = plan.assembling(status=options.status)
            if options.out is None:
                frame = pl.concat([chunk.run(shelf) for chunk in chunks], how="diagonal_relaxed")
                return _as_given(labels, frame, pl.concat(self._rows), typed=reader.contract.describe())
            if add is None:
                self._write_folder(chunks, shelf)
            else:
                for frame in _shown("writing", (chunk.run(shelf) for chunk in chunks), len(chunks)):
                    add(frame)
        return JoinReport(rows=self._labels, rejected=self._rejected, commit=upto, tables=counts)

    def _shelf(self, cleanup: ExitStack) -> SpillStore:
        """Working files go beside the output, where there is room for the like and workers can reach."""
        options = self._options
        beside = options.path and options.path.resolve().parent
        if options.folder and options.folder.exists():
            raise UsageError(f"{options.folder} exists; name a new folder, or a file such as train.parquet")
        try:
            folder = cleanup.enter_context(
                TemporaryDirectory(prefix=".join-", dir=beside, ignore_cleanup_errors=True)
            )
        except OSError as error:
            raise PersistenceError(
                f"cannot write in {beside or 'the temporary folder'}: {error.strerror}"
            ) from error
        return SpillStore(Path(folder), room_bytes=0 if options.executor else SHELF_BYTES)

    def _prepare(self, shelf: SpillStore) -> tuple[Plan, LabelReader, int]:
        """Fixes the state of the store that the whole join sees."""
        options, engine = self._options, self._catalog.engine
        with engine.snapshot():
            tables = [self._catalog.for_reading(view.table) for view in self._views]
            histories = [History(stored, stored.log_under(state)) for stored, state in tables]
            plan = Plan(
                self._views, histories, shelf, least_ranges=RANGES_FOR_WORKERS if options.executor else 1
            )
            last, now_us = engine.last_commit(), from_seconds(self._clock())
            for view, (stored, state) in zip(self._views, tables, strict=True):
                self._stored[view] = stored
                is_timed = options.at is not None and not options.hindsight
                self._times[view] = CommitTimes.in_doubt(stored, state, now_us=now_us) if is_timed else None
        upto = self._upto(
            last.number if last else 0, {stored.name: state.first_commit for stored, state in tables}
        )
        reader = LabelReader(
            self._joinable,
            at=options.at,
            receipts=options.receipts,
            tables={stored.name: (stored, state) for stored, state in tables},
            clock=self._clock,
        )
        return plan, reader, upto

    def _read(self, labels: Any, reader: LabelReader, plan: Plan) -> None:
        options = self._options
        with progress("reading labels") as advance:
            for batch, questions in reader.read(labels, options.rejects):
                frame = batch.beside_others()
                refuse_clashes(self._views, frame.columns, owner="the labels", status=options.status)
                plan.add(frame, questions)
                self._labels += frame.height
                self._rejected += batch.rejected_count
                if options.out is None:
                    self._rows.append(batch.rows)
                advance(batch.size)
        plan.end_chunk(is_last=True)

    def _upto(self, last_commit: int, first_commits: dict[str, int]) -> int:
        upto = last_commit if self._options.upto is None else int(self._options.upto)
        if upto > last_commit:
            raise UsageError(
                f"upto is {upto}, and the store's last commit is {last_commit}; give one that exists"
            )
        for name, first_commit in first_commits.items():
            if upto < first_commit:
                raise UsageError(
                    f'upto is {upto}, and table "{name}" began at commit {first_commit}; give a later one'
                )
        return upto

    def _answer(self, plan: Plan, shelf: SpillStore, upto: int) -> dict[str, JoinCounts]:
        tasks = list(plan.answering(upto=upto, hindsight=self._options.hindsight, times=self._times))
        if self._options.executor and self._location:
            # A scheduler sees every task, so workers elsewhere use their own password.
            is_local = isinstance(self._options.executor, ThreadPoolExecutor | ProcessPoolExecutor)
            location = self._location if is_local else without_password(self._location)
            calls = [
                partial(task.run_at, location, view.table.schema.to_json(), self._stored[view].id, shelf)
                for view, task in tasks
            ]
        else:
            calls = [partial(task.run, self._stored[view], shelf) for view, task in tasks]
        results = list(zip(tasks, self._run_all("joining", calls), strict=True))
        counts = {}
        for view in self._views:
            answered = [each for (asked, _task), each in results if asked is view]
            self._refuse_gaps(view, np.concatenate([each.disputed_us for each in answered]), upto)
            counts[view.name] = JoinCounts(**sum((each.counts for each in answered), Counter[str]()))
        return counts

    def _refuse_gaps(self, view: View, disputed_us: Ints, upto: int) -> None:
        if not len(disputed_us):
            return
        stored, now_us = self._stored[view], from_seconds(self._clock())
        with stored.engine.snapshot():
            error = gap_error(
                stored, stored.state(), disputed_us, labels=self._labels, upto=upto, now_us=now_us
            )
        if error:
            raise error

    def _write_folder(self, chunks: Sequence[Assembling], shelf: SpillStore) -> None:
        draft = shelf.folder / "parts"
        draft.mkdir()
        self._run_all("writing", [partial(chunk.write_into, draft, shelf) for chunk in chunks])
        try:
            draft.rename(self._options.folder)  # type: ignore[arg-type]
        except OSError as error:
            raise PersistenceError(f"cannot write {self._options.out}: {error.strerror}") from error

    def _run_all(self, doing: str, calls: Sequence[Callable[[], T]]) -> list[T]:
        if (executor := self._options.executor) is None:
            return list(_shown(doing, (call() for call in calls), len(calls)))
        futures = [executor.submit(call) for call in calls]
        try:
            return list(_shown(doing, (future.result() for future in futures), len(futures)))
        finally:
            for future in futures:
                future.cancel()


def _as_given(labels: Any, frame: pl.DataFrame, rows: pl.Series, *, typed: Description) -> Any:
    """The joined rows as the labels' kind of frame. Columns that no contract typed are the labels' own."""
    joined = like(labels, frame, rows=rows)
    if not is_pandas(labels):
        return joined
    # Polars has no match for some of pandas' dtypes, nor for names that are not text.
    names = {str(name): name for name in labels.columns if str(name) in frame and name not in typed}
    for text, name in names.items():
        joined[text] = labels[name].take(rows.to_numpy()).set_axis(joined.index)
    return joined.rename(columns=names)


def _shown(doing: str, results: Iterator[T], total: int) -> Iterator[T]:
    with progress(doing, total=total, unit="parts") as advance:
        for result in results:
            yield result
            advance(1)


def _check_executor(executor: Executor, location: str | None) -> None:
    if not callable(getattr(executor, "submit", None)):
        raise UsageError(f"executor is {executor!r}; give a concurrent.futures.Executor")
    if location is None and not isinstance(executor, ThreadPoolExecutor):
        raise UsageError("other processes cannot read a store in memory; give the store a file or a URL")
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise UsageError(
            "Polars can hang in a forked process; create the executor with "
            'mp_context=multiprocessing.get_context("spawn")'
        )
