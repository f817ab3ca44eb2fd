"""The point-in-time join: reads labels, has each range of keys answered, and delivers the rows in order."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import polars as pl

from colonnade.contracts.files import write, writing
from colonnade.contracts.frames import CheckedBatch, Rejects, Tally, like, require_rejects
from colonnade.contracts.marks import CHECKED_BY, has_digest, mark_of
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.declarations.assembly import Assembly, Stage
from colonnade.features.declarations.derived import END
from colonnade.features.declarations.feature_set import FeatureSet, Joinable, refuse_clashes, views_of
from colonnade.features.join.deriving import LABEL_ROW, FailedLabels, with_derived
from colonnade.features.join.labels import LabelReader
from colonnade.features.join.plan import JoinPlan
from colonnade.features.join.protocol import Task
from colonnade.features.join.replay import TableReplayer
from colonnade.features.join.spill import SpillStore
from colonnade.features.join.tasks import AssembleTask, run_at
from colonnade.features.read.commits import CommitTimes
from colonnade.features.read.periods import Vantage
from colonnade.features.reports import JoinCounts, JoinReport
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.stored import Clock, StoredTable
from colonnade.features.times import from_seconds
from colonnade.objects import is_object_url, uploading
from colonnade.paths import FilePath
from colonnade.progress import progress
from colonnade.store.engines.url import without_password

SPILL_BYTES = 384 * 2**20
RANGES_FOR_WORKERS = 8
THREADS = 2
"""For aggregates, whose work is NumPy's and so takes one core. Each thread holds a range in memory."""

T = TypeVar("T")
_Labels = tuple[pl.DataFrame, dict[int, pl.DataFrame]]
"""Some labels, and their questions to each view that has been asked, by its position."""


@dataclass(frozen=True, kw_only=True)
class JoinOptions:
    """The options of `FeatureStore.join`, checked."""

    at: str | date | None
    receipts: str | None
    upto: int | None
    hindsight: bool | None
    status: bool
    out: FilePath | None
    rejects: FilePath | None
    executor: Executor | None
    max_rejected: float | None = None

    def __post_init__(self) -> None:
        require_rejects(self.rejects, self.max_rejected)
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
        """Where the output goes, unless that is a frame, standard output or an object store."""
        return None if self.out in (None, "-") or is_object_url(self.out) else Path(self.out).expanduser()

    @property
    def folder(self) -> Path | None:
        """An output with no extension is a folder of Parquet parts."""
        return self.path if self.path and not self.path.suffix else None


class Join:
    """One run of a join. `location` is where a worker finds the store, or `None` if that is in memory."""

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
        self._assembly = joinable.assembly if isinstance(joinable, FeatureSet) else Assembly.of(self._views)
        if options.at is None and isinstance(joinable, FeatureSet):
            options = replace(options, at=joinable.at)
        if options.at is None and options.receipts is None:
            raise UsageError('a join needs the time of each label; name its column with at="..."')
        self._derived = joinable.derived if isinstance(joinable, FeatureSet) else ()
        self._options = options
        self._location = location
        self._clock = clock
        self._tables: list[TableReplayer] = []
        """For each view, the table that it is computed from."""
        self._rows: list[pl.Series] = []
        self._labels = 0
        self._counts: dict[str, JoinCounts] = {}
        if options.executor:
            _check_executor(options.executor, location)

    def run(self, labels: Any) -> Any:
        options = self._options
        with ExitStack() as cleanup:
            if options.out and is_object_url(options.out) and not Path(options.out).suffix:
                parts = cleanup.enter_context(uploading(options.out, new=True))
                options = self._options = replace(options, out=parts)
            spill = self._spill_store(cleanup)
            add = None
            if options.out is not None and options.folder is None:
                add = cleanup.enter_context(
                    writing(options.out, inputs=[labels, options.rejects, self._location])
                )
            plans, reader, upto = self._prepare(spill)
            rejects, self._tally = None, Tally(reader.contract.__name__, options.max_rejected)
            if options.rejects is not None:
                rejects = cleanup.enter_context(Rejects(options.rejects, inputs=[labels]))
            failed = FailedLabels(rejects, spill)
            asked = self._read(labels, reader, rejects, failed)
            chunks = self._answer_stages(asked, reader, plans, spill, failed)
            frames = self._finished(chunks, spill, failed)
            if options.out is None:
                frame = pl.concat(frames, how="diagonal_relaxed")
                untyped = set(frame.columns) - {CHECKED_BY, *reader.contract.describe().names}
                rows = failed.left_out_of(pl.concat(self._rows).to_frame(LABEL_ROW)).to_series()
                return like(labels, frame, rows=rows, unchanged=untyped)
            if add is None:
                self._write_folder(chunks, frames, spill)
            else:
                for frame in _shown("writing", frames, len(chunks)):
                    add(frame)
        counts = {view.name: self._counts[view.name] for view in self._views}
        joined, rejected = self._labels - len(failed), self._tally.rejected
        return JoinReport(rows=joined, rejected=rejected, commit=upto, tables=counts)

    def _spill_store(self, cleanup: ExitStack) -> SpillStore:
        """A store for working files, beside the output, where there should be room and workers can reach."""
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
        return SpillStore(Path(folder), room_bytes=0 if options.executor else SPILL_BYTES)

    def _prepare(self, spill: SpillStore) -> tuple[list[JoinPlan], LabelReader, int]:
        """Fixes the state of the store that the whole join sees."""
        options, engine = self._options, self._catalog.engine
        with engine.snapshot():
            tables = [self._catalog.for_reading(view.table) for view in self._views]
            last, now_us = engine.last_commit(), from_seconds(self._clock())
            upto = self._upto(
                last.number if last else 0, {stored.name: state.first_commit for stored, state in tables}
            )
            is_timed = options.at is not None and not options.hindsight
            for stored, state in tables:
                times = CommitTimes.in_doubt(stored, state, now_us=now_us) if is_timed else None
                self._tables.append(TableReplayer(stored, state, Vantage(upto, options.hindsight, times)))
            replayers = [view.replayer(table) for view, table in zip(self._views, self._tables, strict=True)]
            least_ranges = RANGES_FOR_WORKERS if options.executor else 1
            plans = [
                JoinPlan([replayers[view] for view in stage], spill, stage=number, least_ranges=least_ranges)
                for number, stage in enumerate(self._assembly.stages)
            ]
        reader = LabelReader(
            self._joinable,
            list(zip(self._tables, replayers, strict=True)),
            at=options.at,
            receipts=options.receipts,
            clock=self._clock,
        )
        return plans, reader, upto

    def _read(
        self, labels: Any, reader: LabelReader, rejects: Rejects | None, failed: FailedLabels
    ) -> Iterator[_Labels]:
        options = self._options
        with progress("reading labels") as advance:
            for batch, questions, carried in reader.read(labels, rejects):
                frame = self._marked(batch)
                refuse_clashes(self._views, frame.columns, owner="the labels", status=options.status)
                for each in self._derived:
                    if each.name in frame.columns:
                        raise each.refusal("the labels have a column of that name; drop it, or rename it")
                if self._derived:
                    carried.append(batch.rows.alias(LABEL_ROW))
                    failed.hold(batch)
                yield frame.hstack(carried), questions
                self._labels += frame.height
                self._tally.add(batch)
                if options.out is None:
                    self._rows.append(batch.rows)
                advance(batch.size)
        self._tally.finish()

    def _answer_stages(
        self,
        labels: Iterable[_Labels],
        reader: LabelReader,
        plans: Sequence[JoinPlan],
        spill: SpillStore,
        failed: FailedLabels,
    ) -> list[AssembleTask]:
        """One round for each stage, whose keys come from the rounds before. Gives the last one's chunks."""
        assembly = self._assembly
        for stage, derived, plan in zip(assembly.stages, assembly.derived, plans, strict=False):
            for given, questions in labels:
                frame = with_derived(given, derived, failed)
                for view in stage:
                    if view not in questions:
                        frame, questions[view] = reader.ask_hop(view, frame)
                plan.add(frame, [questions[view] for view in stage])
            plan.end_chunk(is_last=True)
            self._answer(stage, plan, spill)
            statuses = tuple(self._views[view].status_column for view in stage if self._options.status)
            chunks = plan.assemble_tasks(assembly, statuses)
            labels = ((chunk.run(spill), {}) for chunk in chunks)
        return chunks

    def _finished(
        self, chunks: Sequence[AssembleTask], spill: SpillStore, failed: FailedLabels
    ) -> Iterator[pl.DataFrame]:
        """The last features derived, and the columns in the order that was declared, not that of reading."""
        added = [column for view in self._views for column in view.features]
        added += [each.name for each in self._derived]
        added += [view.status_column for view in self._views if self._options.status]
        moved = {*added, END, LABEL_ROW}
        for chunk in chunks:
            frame = failed.left_out_of(with_derived(chunk.run(spill), self._assembly.derived[-1], failed))
            yield frame[[*(column for column in frame.columns if column not in moved), *added]]
        self._tally.rejected += len(failed)
        self._tally.finish()
        failed.set_aside()

    def _marked(self, batch: CheckedBatch) -> pl.DataFrame:
        """The labels, with `_checked_by` if the request's code changes values or they came with it."""
        frame, joinable = batch.beside_others(), self._joinable
        if isinstance(joinable, FeatureSet) and has_digest(mark := mark_of(joinable.contract)):
            return frame.with_columns(pl.lit(mark).alias(CHECKED_BY))
        return frame if (marks := batch.marks()) is None else frame.with_columns(marks)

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

    def _answer(self, stage: Stage, plan: JoinPlan, spill: SpillStore) -> None:
        tasks = {
            view: plan.answer_tasks(place, partial(self._run_first, self._tables[view].stored, spill))
            for place, view in enumerate(stage)
        }
        calls = [self._call(task, self._tables[view].stored, spill) for view in stage for task in tasks[view]]
        computes = any(self._views[view].source is not self._views[view].table for view in stage)
        results = iter(self._run_all("joining", calls, on_threads=computes))
        for view in stage:
            name, table = self._views[view].name, self._tables[view]
            answered = [next(results) for _ in tasks[view]]
            disputed_us = np.concatenate([each.disputed_us for each in answered])
            table.refuse_gaps(disputed_us, labels=self._labels, now_us=from_seconds(self._clock()))
            self._counts[name] = JoinCounts(**sum((each.counts for each in answered), Counter[str]()))

    def _run_first(self, stored: StoredTable, spill: SpillStore, tasks: Sequence[Task]) -> list[Any]:
        calls = [self._call(task, stored, spill) for task in tasks]
        return self._run_all("reading history", calls, on_threads=True)

    def _call(self, task: Task, stored: StoredTable, spill: SpillStore) -> Callable[[], Any]:
        """The task as this process runs it, or as a worker does, which opens the store for itself."""
        if not (self._options.executor and self._location):
            return partial(task.run, stored, spill)
        # A scheduler sees every task, so workers elsewhere use their own password.
        is_local = isinstance(self._options.executor, ThreadPoolExecutor | ProcessPoolExecutor)
        location = self._location if is_local else without_password(self._location)
        return partial(run_at, task, location, stored.schema.to_json(), stored.id, spill)

    def _write_folder(
        self, chunks: Sequence[AssembleTask], frames: Iterator[pl.DataFrame], spill: SpillStore
    ) -> None:
        """Write a Parquet part for each chunk. Workers do so, unless the caller has features to derive."""
        draft = spill.folder / "parts"
        draft.mkdir()
        parts = [draft / f"part-{number:05}.parquet" for number in range(len(chunks))]
        if self._derived or len(self._assembly.stages) > 1:
            for frame, part in zip(_shown("writing", frames, len(chunks)), parts, strict=True):
                write(frame, part)
        else:
            pairs = zip(chunks, parts, strict=True)
            self._run_all("writing", [partial(chunk.write_to, part, spill) for chunk, part in pairs])
        try:
            draft.rename(self._options.folder)  # type: ignore[arg-type]
        except OSError as error:
            raise PersistenceError(f"cannot write {self._options.out}: {error.strerror}") from error

    def _run_all(self, doing: str, calls: Sequence[Callable[[], T]], *, on_threads: bool = False) -> list[T]:
        if self._options.executor is not None:
            return _submit_all(doing, calls, self._options.executor)
        if on_threads and len(calls) > 1:
            with ThreadPoolExecutor(THREADS) as threads:
                return _submit_all(doing, calls, threads)
        return list(_shown(doing, (call() for call in calls), len(calls)))


def _submit_all(doing: str, calls: Sequence[Callable[[], T]], executor: Executor) -> list[T]:
    futures = [executor.submit(call) for call in calls]
    try:
        return list(_shown(doing, (future.result() for future in futures), len(futures)))
    finally:
        for future in futures:
            future.cancel()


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
