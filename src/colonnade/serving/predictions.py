"""The logged predictions of a name, as frames."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from colonnade.contracts import Description
from colonnade.contracts.marks import CHECKED_BY
from colonnade.errors import UsageError, did_you_mean
from colonnade.features import FeatureStore
from colonnade.features.declarations.rows import cell_type
from colonnade.features.served.predictions import Deployment, Prediction
from colonnade.features.served.segments import decode
from colonnade.features.times import Moment, given_us

if TYPE_CHECKING:
    import polars as pl

FRAME_BYTES = 8 << 20
_TYPES: dict[str, Any] = {kind.__name__: kind for kind in (bool, int, float, str)}
_END_US = 2**58


def predictions(
    store: FeatureStore,
    name: str,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    shadows: bool = False,
) -> pl.DataFrame:
    """What was predicted under a name, from `since` to before `until`, oldest first. A date is a day in UTC.

    The columns are `_at`, `_model`, `_shadow`, `_receipt`, the request's fields and the score. With
    `shadows`, a request has a second row for its shadow's score.
    """
    import polars as pl

    frames = prediction_frames(store, name, since=since, until=until, shadows=shadows)
    return pl.concat(frames).sort("_at", "_shadow", maintain_order=True)


def prediction_frames(
    store: FeatureStore,
    name: str,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    shadows: bool = False,
    columns: Collection[str] | None = None,
    without: Collection[str] = (),
) -> Iterator[pl.DataFrame]:
    """`predictions`, in one or more frames of a bounded size and one schema, and only roughly in order.

    They have those of `columns` that exist, and no row of the versions in `without`. It holds a snapshot of
    the store until the last is taken.
    """
    import polars as pl

    if not isinstance(name, str):
        raise UsageError(f"name is a {type(name).__name__}; give the name that the model was served under")
    since_us, until_us = _period_us(since, until)
    with store.engine.snapshot():
        log = store.served.predictions
        if not (deployments := log.deployments(name)):
            names = dict.fromkeys(each.name for each in log.versions())
            hint = did_you_mean(name, names) if names else "; a Scorer or `colonnade serve` logs them"
            raise UsageError(f'the store has no predictions under the name "{name}"{hint}')
        readers = {
            each: _Reader(each, scores, columns)
            for each, scores in deployments.items()
            if (shadows or not each.shadow) and each.version not in without
        }
        # A field that a version's requests lacked is null in its rows.
        empty = pl.concat([reader.frame() for reader in readers.values()], how="diagonal_relaxed")
        if columns is not None:
            empty = empty.select(column for column in empty.columns if column in columns)

        def taken(reader: _Reader) -> pl.DataFrame:
            frame = reader.frame().filter(pl.col("_at").dt.epoch("us").is_between(since_us, until_us, "left"))
            return pl.concat([empty, frame], how="diagonal_relaxed").select(empty.columns)

        for deployment, listed in log.between(readers, since_us / 1e6, until_us / 1e6):
            if readers[deployment].add(listed) >= FRAME_BYTES:
                yield taken(readers[deployment])
        yield from map(taken, readers.values())


def lost_predictions(
    store: FeatureStore,
    name: str,
    *,
    since: Moment | None = None,
    until: Moment | None = None,
    shadows: bool = False,
) -> dict[str, int]:
    """How many of a period's predictions the log lacks, by reason. They are counted by the minute."""
    since_us, until_us = _period_us(since, until)
    lost = Counter[str]()
    for each in store.served.counts("lost", since_s=since_us / 1e6, until_s=until_us / 1e6):
        its_name, _version, role, reason = each.labels
        if its_name == name and (shadows or role == "live"):
            lost[reason] += each.count
    return dict(lost)


def _period_us(since: Moment | None, until: Moment | None) -> tuple[int, int]:
    return (
        -_END_US if since is None else given_us(since, argument="since", timezone=None, now_us=_END_US),
        _END_US if until is None else given_us(until, argument="until", timezone=None, now_us=_END_US),
    )


def _struct(types: dict[str, Any]) -> type:
    """Reads some keys of a map as `_0`, `_1` and so on. Millions of dicts would keep the collector busy."""
    names = {f"_{place}": name for place, name in enumerate(types)}
    return msgspec.defstruct("Cells", zip(names, types.values(), strict=True), rename=names, gc=False)


class _Reader:
    """Collects one deployment's predictions, and makes frames of them."""

    def __init__(
        self, deployment: Deployment, scores: dict[str, str], columns: Collection[str] | None
    ) -> None:
        request = Description.from_json(json.loads(deployment.request))
        self._deployment = deployment
        self._fields = [spec for spec in request.fields if columns is None or spec.name in columns]
        # A score's column gives way to a field of its name.
        named = {"_score_" * (part in request) + part: part for part in scores}
        named = {column: part for column, part in named.items() if columns is None or column in columns}
        self._scores = {column: _TYPES[scores[part]] for column, part in named.items()}
        types = {spec.name: cell_type(spec.type) for spec in self._fields}
        parts = _struct(types), _struct(dict.fromkeys(named.values(), Any))
        row = msgspec.defstruct(
            "Row",
            zip(Prediction.__struct_fields__, (str, msgspec.Raw, *parts), strict=True),
            array_like=True,
            gc=False,
        )
        self._schema = list[row]  # type: ignore[valid-type]
        self._cells: dict[str, list[Any]] = defaultdict(list)
        self._size_bytes = 0

    def add(self, listed: bytes) -> int:
        """Take a segment's list, while it is in the processor's cache, and say how many bytes are held."""
        rows = decode(listed, self._schema)
        self._cells["_receipt"] += [row.receipt for row in rows]
        for columns, parts in (
            ([spec.name for spec in self._fields], [row.request for row in rows]),
            (self._scores, [row.score for row in rows]),
        ):
            for place, column in enumerate(columns):
                self._cells[column] += map(attrgetter(f"_{place}"), parts)
        self._size_bytes += len(listed)
        return self._size_bytes

    def frame(self) -> pl.DataFrame:
        """What was added since the last frame."""
        import polars as pl

        from colonnade.contracts.frames.dtypes import series_of

        cells, of = self._cells, self._deployment
        self._cells, self._size_bytes = defaultdict(list), 0
        receipts = pl.Series("_receipt", cells["_receipt"], pl.String)
        at_us = receipts.str.splitn("/", 2).struct[0].cast(pl.Int64)
        columns = [
            at_us.cast(pl.Datetime("us", UTC)).alias("_at"),
            pl.repeat(of.version, len(receipts), eager=True).alias("_model"),
            pl.repeat(of.shadow, len(receipts), eager=True).alias("_shadow"),
            receipts,
            *(series_of(spec.type, cells[spec.name]).alias(spec.name) for spec in self._fields),
            *(pl.Series(column, cells[column], kind) for column, kind in self._scores.items()),
        ]
        frame = pl.DataFrame(columns)
        return frame.with_columns(pl.lit(of.mark).alias(CHECKED_BY)) if of.mark else frame
