"""Keeps rows that have passed a contract's validators from being changed by them again.

Values do not show whether they have been through `v / 100`. The column `_checked_by` says so. Without it,
data is recognised by the hashes of what this process has handed out, and refused if it would change.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.contract import Contract
from colonnade.contracts.core.compiled import prepared
from colonnade.contracts.frames.by_column import check_columns
from colonnade.contracts.frames.checked_batch import CheckedBatch, marks_in
from colonnade.contracts.frames.field_checks import check_fields
from colonnade.contracts.frames.matching import ColumnMatcher
from colonnade.contracts.frames.sources import columns_of
from colonnade.contracts.frames.uniqueness import SeenValues
from colonnade.contracts.marks import CHECKED_BY, has_digest, mark_of, name_in, outdated
from colonnade.errors import UsageError

_MOST_REMEMBERED = 20_000_000
#: Fewer values of one column can match by chance, so then whole rows must match.
_TELLING_VALUES = 3
_SAMPLE_ROWS = 200
#: This many distinct rows in a run, each an earlier result and none an earlier input, are no coincidence.
_TELLING_RUN = 32
# Hashes are kept by field, and under these two names for whole rows that went out and that came in.
_WHOLE_ROW = ""
_WHOLE_INPUT = " "

_handed_out: WeakKeyDictionary[type[Contract], dict[str, SeenValues]] = WeakKeyDictionary()
_lock = Lock()


def without_validators(contract: type[Contract]) -> type[Contract]:
    """The contract for rows that have passed it."""
    return prepared(contract, "without validators", lambda: contract.describe().without_validators().build())


def is_marked_checked(contract: type[Contract], incoming: Batch) -> bool:
    """Whether the rows say that this contract's validators have run on them."""
    marks = _marks(incoming)
    own = {mark for mark in marks if name_in(mark) == contract.__name__}
    if not own or contract.__feature_set__:
        return False
    if any(map(has_digest, own)) and (other := outdated(own, mark_of(contract))):
        raise UsageError(
            f"the rows were checked by other code of {contract.__name__}: their {CHECKED_BY} is "
            f'"{other[0]}", not "{mark_of(contract)}"; check or join the raw rows again'
        )
    if not _validated_fields(contract):
        return False
    if own != marks:
        raise UsageError(
            f'only some rows have "{contract.__name__}" in {CHECKED_BY}; pass those apart from the others'
        )
    return True


def marking(contract: type[Contract]) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Prepares each batch's valid rows for one file. They get `_checked_by` if a second pass would differ."""
    needed: bool | None = None

    def mark(valid: pl.DataFrame) -> pl.DataFrame:
        nonlocal needed
        # The first rows fix the file's columns.
        if needed is None:
            needed = bool(_validated_fields(contract)) and (
                valid.is_empty() or _would_change(contract, valid)
            )
        return valid.with_columns(pl.lit(mark_of(contract)).alias(CHECKED_BY)) if needed else valid

    return mark


def marked_if_handed_out(contract: type[Contract], data: Any) -> Any:
    """The data, with `_checked_by` added if this process has handed out all its values as valid."""
    names = _validated_fields(contract)
    if not (names and isinstance(data, pl.DataFrame)) or CHECKED_BY in data:
        return data
    if pl.Object in data.dtypes or not _has_every_field(contract, data.to_dict()):
        return data
    if not all(_all_handed_out(contract, name, data[name].hash()) for name in names):
        return data
    # Code that sees whole rows has passed only the rows that it saw.
    if contract.describe().sees_rows and not _rows_handed_out(contract, data):
        return data
    return data.with_columns(pl.lit(contract.__name__).alias(CHECKED_BY))


def _would_change(contract: type[Contract], valid: pl.DataFrame) -> bool:
    try:
        again = check_fields(contract, ColumnMatcher(contract.describe(), ignore_extra=True), Batch(valid))
    except Exception:  # noqa: BLE001 - a validator of raw values may fail in any way on its own result
        return True
    return not all(again.valid[name].equals(valid[name]) for name in _validated_fields(contract))


def remember(contract: type[Contract], valid: pl.DataFrame) -> None:
    """Note rows that leave Colonnade with their validators applied."""
    if not (names := _validated_fields(contract)) or valid.is_empty():
        return
    _note(contract, {name: valid[name].hash() for name in names} | {_WHOLE_ROW: _row_hashes(contract, valid)})


def _note(contract: type[Contract], hashes: dict[str, pl.Series]) -> None:
    with _lock:
        memory = _handed_out.setdefault(contract, defaultdict(SeenValues))
        for name, values in hashes.items():
            memory[name].add(values.unique())
            if len(memory[name]) > _MOST_REMEMBERED:
                memory[name].drop_oldest()


def remember_changed(contract: type[Contract], batch: CheckedBatch) -> None:
    """`remember`, unless the validators left every value as it came."""
    if not (names := _validated_fields(contract)):
        return
    raw = batch.raw
    is_unchanged = (
        isinstance(raw, pl.DataFrame)
        and CHECKED_BY not in raw
        and all(name in raw and raw[name].equals(batch.valid[name], check_dtypes=True) for name in names)
    )
    if not is_unchanged:
        remember(contract, batch.valid)
        if CHECKED_BY in batch.input.names:
            return
        if _has_every_field(contract, given := _as_typed(contract, batch.input)):
            _note(contract, {_WHOLE_INPUT: _row_hashes(contract, pl.DataFrame(given))})


def refuse_second_pass(contract: type[Contract], batch: CheckedBatch) -> None:
    """Raise if the rows seem to have been checked before, and this check has changed or refused some."""
    incoming = batch.input
    names = [name for name in _validated_fields(contract) if name in incoming.names]
    if not names or not len(incoming.data):
        return
    if marks := _marks(incoming):
        # Another contract has checked them, and may share these validators.
        suspects = names if marks != {""} else []
    elif _memories(contract):
        _refuse_mixture(contract, batch, names)
        sample = _as_typed(contract, Batch(incoming.data[:_SAMPLE_ROWS]))
        suspects = [
            name for name in names if name in sample and _all_handed_out(contract, name, sample[name].hash())
        ]
    else:
        return
    given = _as_typed(contract, incoming) if suspects else {}
    for name in filter(given.__contains__, suspects):
        changed = _changed(given[name], batch, name) if marks else _harmed(contract, given, batch, name)
        if len(changed):
            raise _two_ways(contract, name, changed[0])


def _two_ways(contract: type[Contract], name: str, example: object) -> UsageError:
    return UsageError(
        f"the data reads two ways: {name} holds values that have been checked before, and the "
        f"validators of {contract.__name__} would change or refuse them, such as {example!r}. "
        f"Pass the rows as they first came, or give them a column {CHECKED_BY}: "
        f'"{contract.__name__}" if its validators have run on them, and "" if they have not'
    )


def _refuse_mixture(contract: type[Contract], batch: CheckedBatch, names: list[str]) -> None:
    """Raise if the data holds a run of rows that were handed out, and this check changes them."""
    data = batch.input.data
    sample = _as_typed(contract, Batch(data[:: len(data) // _SAMPLE_ROWS + 1]))
    if not _has_every_field(contract, sample) or not _results(contract, sample).count():
        return
    if not _has_every_field(contract, given := _as_typed(contract, batch.input)):
        return
    results = _results(contract, given).to_frame("hash")
    runs = pl.col("hash").n_unique().over(pl.col("hash").is_null().rle_id())
    is_telling = results.select(runs >= _TELLING_RUN).to_series()
    for name in names:
        if len(changed := _changed(given[name], batch, name, among=is_telling)):
            raise _two_ways(contract, name, changed[0])


def _results(contract: type[Contract], given: dict[str, pl.Series]) -> pl.Series:
    """The hash of each row that was handed out and never came in. Other rows have a null."""
    hashes = _row_hashes(contract, pl.DataFrame(given))
    came_in = _remembered(contract, _WHOLE_INPUT, hashes)
    return hashes.set(came_in | ~_remembered(contract, _WHOLE_ROW, hashes), None)


def _has_every_field(contract: type[Contract], given: dict[str, pl.Series]) -> bool:
    return all(spec.name in given for spec in contract.describe().input_fields)


def _changed(
    given: pl.Series, batch: CheckedBatch, name: str, *, among: pl.Series | None = None
) -> pl.Series:
    """The given values that came out as others."""
    kept = given if batch.kept is None else given.filter(batch.kept)
    differs = kept.ne_missing(batch.valid[name])
    if among is not None:
        differs &= among if batch.kept is None else among.filter(batch.kept)
    return kept.filter(differs)


def _harmed(
    contract: type[Contract], given: dict[str, pl.Series], batch: CheckedBatch, name: str
) -> pl.Series:
    """The values of a column that was handed out which the validators have now changed or refused."""
    values = given[name]
    if not _all_handed_out(contract, name, values.hash()):
        return values.clear()
    changed = _changed(values, batch, name)
    if _has_every_field(contract, given) and _rows_handed_out(contract, pl.DataFrame(given)):
        is_stale = (batch.errors["type"] == "computed").any()
        return changed if is_stale else pl.concat([changed, values.gather(batch.refused_for(name))])
    # Other columns have been edited, for which code that sees the row may be right to refuse it.
    if not contract.describe().needs_whole_rows:
        changed = pl.concat([changed, values.gather(batch.refused_for(name))])
    return changed if changed.hash().n_unique() >= _TELLING_VALUES else values.clear()


def _validated_fields(contract: type[Contract]) -> list[str]:
    """The fields whose values the user's code may change."""
    description = contract.describe()
    return [
        spec.name
        for spec in description.input_fields
        if description.model_validators or spec.type.has_validators
    ]


def _marks(incoming: Batch) -> set[str]:
    return set(marks_in(incoming).unique()) if CHECKED_BY in incoming.names else set()


def _as_typed(contract: type[Contract], incoming: Batch) -> dict[str, pl.Series]:
    """The columns that could be the contract's own result, read with no validator."""
    if isinstance(incoming.data, list) and any(type(record) is not dict for record in incoming.data):
        return {}
    plain = without_validators(contract)
    names = [spec.name for spec in contract.describe().fields if spec.name in incoming.names]
    frame = incoming.data if isinstance(incoming.data, pl.DataFrame) else columns_of(incoming.data, names)
    typed, errors = check_columns(plain, frame, {name: name for name in names})
    unreadable = {field.partition(".")[0] for field in errors["field"].unique()}
    return {name: typed[name] for name in names if name not in unreadable}


def _row_hashes(contract: type[Contract], rows: pl.DataFrame) -> pl.Series:
    names = [spec.name for spec in contract.describe().input_fields]
    return pl.DataFrame([rows[name].hash() for name in names]).hash_rows()


def _memories(contract: type[Contract]) -> Iterable[dict[str, SeenValues]]:
    """A class shares its validators with its bases and its subclasses."""
    with _lock:
        return [
            memory
            for other, memory in _handed_out.items()
            if issubclass(other, contract) or issubclass(contract, other)
        ]


def _rows_handed_out(contract: type[Contract], rows: pl.DataFrame) -> bool:
    return _all_handed_out(contract, _WHOLE_ROW, _row_hashes(contract, rows))


def _all_handed_out(contract: type[Contract], name: str, hashes: pl.Series) -> bool:
    return _remembered(contract, name, hashes).all()


def _remembered(contract: type[Contract], name: str, hashes: pl.Series) -> pl.Series:
    memories, held = _memories(contract), pl.repeat(False, len(hashes), eager=True)
    with _lock:
        for memory in memories:
            held |= memory[name].holds(hashes)
    return held
