"""Puts each logged prediction beside its outcome, to judge a model by or to train the next one on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from pydantic import ValidationError

from colonnade.contracts import Contract, Description, FieldSpec, ValueType, field_checker
from colonnade.contracts.frames import dtype_of
from colonnade.contracts.marks import CHECKED_BY
from colonnade.errors import DataError, UsageError, did_you_mean
from colonnade.features import FeatureSet, FeatureStore, Table, View
from colonnade.features.join.spill import SpillStore
from colonnade.features.read.receipts import table_pattern
from colonnade.features.storage.catalog import Catalog
from colonnade.features.storage.columns import DELETED, KEY, key_of, last_of, memory_bytes
from colonnade.features.storage.history import History
from colonnade.features.times import Moment, to_datetime
from colonnade.progress import progress
from colonnade.serving.predictions import prediction_frames
from colonnade.spans import read_span

OUTCOME = "_outcome"
#: Unless `after` says when outcomes are due, a period is complete once this share of them is known.
COMPLETE = 0.95
ROWS_AT_ONCE = 500_000
ROOM_BYTES = 32 * 2**20

_PART = "_part"


class Groups:
    """Named sets of rows, to be taken by their values in the columns `by`. Add all before taking any.

    Rows wait in memory while they fit, and are then split together, so that the files are few.
    """

    def __init__(self, folder: Path, by: Sequence[str]) -> None:
        self._spill, self._numbers, self._by = SpillStore(folder, 0), count(), by
        self._waiting: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._waiting_bytes = 0
        self._pieces: dict[tuple[Any, ...], list[str]] = defaultdict(list)

    def add(self, name: str, frame: pl.DataFrame) -> None:
        self._waiting[name].append(frame)
        self._waiting_bytes += memory_bytes(frame)
        if self._waiting_bytes >= ROOM_BYTES:
            self._split()

    def take(self, name: str, *values: Any) -> pl.DataFrame | None:
        if self._waiting:
            self._spill.room_bytes = 2 * ROOM_BYTES
            self._split()
        pieces = self._pieces.pop((name, *values), ())
        return pl.concat(map(self._spill.take, pieces), rechunk=True) if pieces else None

    def _split(self) -> None:
        while self._waiting:
            name, frames = self._waiting.popitem()
            rows = pl.concat(frames, how="diagonal")
            for values, own in rows.partition_by(self._by, as_dict=True, include_key=False).items():
                self._pieces[name, *values].append(piece := str(next(self._numbers)))
                self._spill.put(piece, own)
        self._waiting_bytes = 0


@contextmanager
def gathering(*by: str) -> Iterator[Groups]:
    with TemporaryDirectory(prefix="colonnade-") as folder:
        yield Groups(Path(folder), by)


class Outcomes:
    """A table's field `target`, as the outcome of each prediction whose request holds a row's key.

    An outcome is due `after` its prediction, and counts only from then, since bad news tends to come first.
    If none has come by then it is `default`.
    """

    def __init__(
        self, table: Table[Any] | View, *, target: str, default: Any, after: timedelta | str | None
    ) -> None:
        self._view = view = View.of(table)
        if view.source is not view.table:
            raise UsageError(f"{view.title} cannot hold outcomes; name a table")
        if target not in view.table.features:
            hint = did_you_mean(target, view.table.features)
            raise UsageError(f'{view.title} has no field "{target}" to take outcomes from{hint}')
        self.title, self.target = view.title, target
        self.after = read_span(after) if isinstance(after, str) else after
        if after is not None and not (isinstance(self.after, timedelta) and self.after >= timedelta(0)):
            raise UsageError(f'after is {after!r}; give a timedelta, or text such as "12h" or "60d"')
        if default is not None and after is None:
            raise UsageError(
                'default says what silence means; say after how long, as in after="60d" or --after 60d'
            )
        kind = view.table.description[target].kind
        if kind not in ("bool", "int", "float", "decimal", "str"):
            raise UsageError(f'the outcome "{target}" is {kind}; name a field of numbers, text or bools')
        # Without its rules, since a table of chargebacks may allow only True.
        self._type = ValueType("float" if kind == "decimal" else kind)
        check = field_checker(Description("default", (FieldSpec("value", self._type),)).build(), "value")
        try:
            self._default = default if default is None else check(getattr(default, "value", default))
        except ValidationError:
            raise UsageError(f'default is {default!r}, and "{target}" is {self._type}; give one') from None
        #: How many predictions were left out as repeats of an earlier one, and how many found a row.
        self.repeats = self.found = 0

    def beside(
        self,
        store: FeatureStore,
        name: str,
        *,
        columns: Collection[str],
        each_version: bool,
        since: Moment | timedelta | None,
        until: Moment | timedelta | None,
        without: Collection[str] = (),
    ) -> Iterator[pl.DataFrame]:
        """The first prediction for each key, with `KEY`, `_at`, `_model`, `columns` and its outcome or null.

        With `each_version`, every version has its own first, shadows too. The versions in `without` have
        none. The frames come in no order, and all of a key's rows are in one.
        """
        now = datetime.fromtimestamp(store.clock(), UTC)
        period = {"since": moment_of(since, now), "until": moment_of(until, now)}
        wanted = {"_at", "_model", *columns}
        logged = sum(each.predictions for each in store.served.predictions.versions(name))
        parts = 1 + logged // ROWS_AT_ONCE
        is_due = pl.lit(True) if self.after is None else now - pl.col("_at") >= self.after
        default = pl.lit(self._default, dtype_of(self._type))
        outcome = pl.when(is_due & pl.col(KEY).is_not_null()).then(pl.col(OUTCOME).fill_null(default))
        with gathering(_PART) as groups, progress("matching outcomes") as advance:

            def spread(side: str, frame: pl.DataFrame) -> None:
                groups.add(side, frame.with_columns((pl.col(KEY).hash() % parts).alias(_PART)))
                advance(frame.height)

            asked = wanted.union(self._view.key)
            for frame in prediction_frames(
                store, name, shadows=each_version, columns=asked, without=without, **period
            ):
                spread(
                    "predictions",
                    frame.select(self._key_in(frame, name), *sorted(wanted & set(frame.columns))),
                )
            for frame in self._rows(store):
                spread("outcomes", frame)
            for part in range(parts):
                if (logged_rows := groups.take("predictions", part)) is None:
                    continue
                rows = _firsts(logged_rows, [KEY, "_model"] if each_version else [KEY])
                if (known := groups.take("outcomes", part)) is None:
                    known = rows.select(KEY, default.alias(OUTCOME)).clear()
                rows = rows.join(known, on=KEY, how="left")
                self.repeats += logged_rows.height - rows.height
                self.found += rows[OUTCOME].count()
                yield rows.with_columns(outcome.alias(OUTCOME))

    def _key_in(self, frame: pl.DataFrame, name: str) -> pl.Expr:
        view = self._view
        for part in view.key_parts:
            if part.column not in frame.columns:
                raise UsageError(
                    f'the requests to "{name}" have no "{part.column}", the key of {view.title}; add it '
                    f'with Id(), or say which field holds it: {view.source.name}.renamed({part.field}="...")'
                )
            if frame.schema[part.column].to_python() is not dtype_of(part.spec.type).to_python():
                raise UsageError(
                    f'"{part.column}" is {frame.schema[part.column]} in the requests to "{name}", and '
                    f"{part.spec.type} in the key of {view.title}; give both one type"
                )
        return key_of(view.table.schema, view.key)

    def _rows(self, store: FeatureStore) -> Iterator[pl.DataFrame]:
        """Each key's latest outcome. What happened stays true, so it counts even after a TTL."""
        outcome = pl.col(self.target).cast(dtype_of(self._type)).alias(OUTCOME)
        outcome = outcome.fill_nan(None) if self._type.kind == "float" else outcome
        with store.engine.snapshot():
            stored, state = Catalog(store.engine).for_reading(self._view.table)
            history = History(stored, stored.log_under(state), standing=True)
            for keys in history.ranges():
                changes = history.read(keys, features=[self.target])
                yield changes.filter(last_of(KEY) & ~pl.col(DELETED)).select(KEY, outcome)


def _firsts(rows: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """The earliest of the rows that agree on `by`, and all with no key. Hashes find the few that may."""
    hashes = rows.select(by).hash_rows()
    in_order = hashes.sort()
    shared = in_order.filter(in_order == in_order.shift())
    if shared.is_empty():
        return rows
    alike = rows.select("_at", *by).with_row_index().filter(hashes.is_in(shared.implode())).drop_nulls(KEY)
    repeats = alike.sort("_at", maintain_order=True).filter(~pl.struct(by).is_first_distinct())["index"]
    return rows.filter(pl.repeat(True, rows.height, eager=True).scatter(repeats, False))


def moment_of(given: Moment | timedelta | None, now: datetime) -> Any:
    """A span, such as "7d", is that long ago."""
    span = read_span(given) if isinstance(given, str) else given
    return now - min(span, now - to_datetime(0)) if isinstance(span, timedelta) else given


def training_set(
    store: FeatureStore,
    features: FeatureSet | type[Contract],
    outcomes: Table[Any] | View,
    *,
    target: str,
    name: str | None = None,
    default: Any = None,
    after: timedelta | str | None = None,
    since: Moment | timedelta | None = None,
    until: Moment | timedelta | None = None,
) -> pl.DataFrame:
    """Each logged request whose outcome is known, oldest first, with its features as served and `target`.

    `name` is that of the predictions, by default the feature set's. The other options are `quality`'s.
    Without `after`, days that still wait for outcomes are left out.
    """
    request = features.request if isinstance(features, FeatureSet) else features
    if name is None:
        name = features.name if isinstance(features, FeatureSet) else features.__name__
        if (served := {each.name for each in store.served.predictions.versions()}) and name not in served:
            raise UsageError(
                f'nothing was served as "{name}"; give the name that was, with name= or --name'
                f"{did_you_mean(name, sorted(served))}"
            )
    if target in request.describe():
        raise UsageError(f'the target "{target}" is also a field of {request.__name__}; name another')
    known = Outcomes(outcomes, target=target, default=default, after=after)
    columns = ["_receipt", CHECKED_BY, *request.describe().names]
    frames = known.beside(store, name, columns=columns, each_version=False, since=since, until=until)
    parts, days = [], Counter[tuple[date, bool]]()
    for frame in frames:
        parts.append(frame.drop_nulls(OUTCOME))
        counts = frame.group_by(pl.col("_at").dt.date(), pl.col(OUTCOME).is_not_null()).len()
        days.update({(day, is_known): number for day, is_known, number in counts.rows()})
    if not any(map(len, parts)):
        raise DataError(
            f'no prediction of "{name}" has an outcome in {known.title} yet; ingest some, or check since, '
            "until and after"
        )
    rows = pl.concat(parts).sort("_at", "_receipt", maintain_order=True)
    if known.after is None:
        complete = [
            day for day, _ in days if days[day, True] >= COMPLETE * (days[day, True] + days[day, False])
        ]
        every, rows = rows.height, rows.filter(pl.col("_at").dt.date().is_in(complete))
        if 2 * rows.height < every:
            raise DataError(
                f'most outcomes of "{name}" are from days with under {COMPLETE:.0%} of theirs known, and the '
                'first to come are seldom typical; say when they are due, as in after="30d" or --after 30d'
            )
    first = ["_at", "_model", *(column for column in columns if column in rows.columns)]
    rows = rows.select(*first, pl.col(OUTCOME).alias(target))
    if not isinstance(features, FeatureSet):
        return rows
    # A receipt cannot replay a table that was added since. Such a row is joined at its time instead.
    seen = [
        pl.col("_receipt").str.contains(table_pattern(f"(?:{view.name}|{view.table.name})"))
        for view in features.views
    ]
    rows = rows.with_columns(pl.when(pl.all_horizontal(True, *seen)).then("_receipt"))
    joined: pl.DataFrame = store.join(rows, features, at="_at", receipts="_receipt")
    return joined
