"""Keeps rows that have passed a contract's validators from being changed by them again.

Values do not show whether they have been through `v / 100`. The column `_checked_by` says so. Without it,
data is recognised by the hashes of what this process has handed out, and refused if it would change.
"""

from collections import defaultdict
from collections.abc import Iterable
from threading import Lock
from weakref import WeakKeyDictionary

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.contract import Contract
from colonnade.contracts.frames.batch import CheckedBatch
from colonnade.contracts.frames.by_column import check_columns
from colonnade.contracts.frames.header import CHECKED_BY
from colonnade.contracts.frames.sources import columns_of
from colonnade.contracts.frames.uniqueness import SeenValues
from colonnade.errors import UsageError

MOST_REMEMBERED = 20_000_000
#: Fewer values of one column can match by chance, so then whole rows must match.
_TELLING_VALUES = 3
_SAMPLE_ROWS = 200
_WHOLE_ROW = ""

_handed_out: WeakKeyDictionary[type[Contract], dict[str, SeenValues]] = WeakKeyDictionary()
_lock = Lock()


def without_validators(contract: type[Contract]) -> type[Contract]:
    """The contract for rows that have passed it."""
    if (built := contract.__prepared__.get("without validators")) is None:
        built = contract.__prepared__["without validators"] = contract.describe().without_validators().build()
    return built


def is_marked_checked(contract: type[Contract], incoming: Batch) -> bool:
    """Whether the rows say that this contract's validators have run on them."""
    if not validated_fields(contract) or contract.__name__ not in (marks := _marks(incoming)):
        return False
    if len(marks) > 1:
        raise UsageError(
            f'only some rows have "{contract.__name__}" in {CHECKED_BY}; pass those apart from the others'
        )
    return True


def remember(contract: type[Contract], valid: pl.DataFrame) -> None:
    """Note rows that leave Colonnade with their validators applied."""
    if not (names := validated_fields(contract)) or valid.is_empty():
        return
    hashes = {name: valid[name].hash() for name in names} | {_WHOLE_ROW: _row_hashes(contract, valid)}
    with _lock:
        memory = _handed_out.setdefault(contract, defaultdict(SeenValues))
        for name, values in hashes.items():
            memory[name].add(values.unique())
            if len(memory[name]) > MOST_REMEMBERED:
                memory[name].drop_oldest()


def remember_changed(contract: type[Contract], incoming: Batch, batch: CheckedBatch) -> None:
    """`remember`, unless the validators left every value as it came."""
    data = incoming.data
    for name in validated_fields(contract):
        given = data.get_column(name, default=None) if isinstance(data, pl.DataFrame) else None
        if given is not None and batch.kept is not None:
            given = given.filter(batch.kept)
        if (
            given is None
            or CHECKED_BY in incoming.names
            or not given.equals(batch.valid[name], check_dtypes=True)
        ):
            return remember(contract, batch.valid)
    return None


def refuse_second_pass(contract: type[Contract], incoming: Batch, batch: CheckedBatch) -> None:
    """Raise if the rows seem to have been checked before, and `batch` has changed or refused some."""
    names = [name for name in validated_fields(contract) if name in incoming.names]
    if not names or not len(incoming.data):
        return
    if marks := _marks(incoming):
        # Another contract has checked them, and may share these validators.
        suspects = names if marks != {""} else []
    elif _memories(contract):
        sample = _as_typed(contract, Batch(incoming.data[:_SAMPLE_ROWS]))
        suspects = [name for name in names if name in sample and _known(contract, name, sample[name].hash())]
    else:
        return
    given = _as_typed(contract, incoming) if suspects else {}
    for name in filter(given.__contains__, suspects):
        changed = _changed(given[name], batch, name) if marks else _harmed(contract, given, batch, name)
        if len(changed):
            raise UsageError(
                f"the data reads two ways: {name} holds values that have been checked before, and the "
                f"validators of {contract.__name__} would change or refuse them, such as {changed[0]!r}. "
                f"Pass the rows as they first came, or give them a column {CHECKED_BY}: "
                f'"{contract.__name__}" if its validators have run on them, and "" if they have not'
            )


def _changed(given: pl.Series, batch: CheckedBatch, name: str) -> pl.Series:
    """The given values that came out as others."""
    kept = given if batch.kept is None else given.filter(batch.kept)
    return kept.filter(kept.ne_missing(batch.valid[name]))


def _harmed(
    contract: type[Contract], given: dict[str, pl.Series], batch: CheckedBatch, name: str
) -> pl.Series:
    """The values of a column that was handed out which the validators have now changed or refused."""
    values, fields = given[name], contract.describe().fields
    if not _known(contract, name, values.hash()):
        return values.clear()
    changed = _changed(values, batch, name)
    is_whole = all(spec.name in given for spec in fields if not spec.computed)
    if is_whole and _known(contract, _WHOLE_ROW, _row_hashes(contract, pl.DataFrame(given))):
        is_stale = (batch.errors["type"] == "computed").any()
        return changed if is_stale else pl.concat([changed, values.gather(batch.refused_for(name))])
    # Other columns have been edited, for which code that sees the row may be right to refuse it.
    if not contract.describe().needs_whole_rows:
        changed = pl.concat([changed, values.gather(batch.refused_for(name))])
    return changed if changed.hash().n_unique() >= _TELLING_VALUES else values.clear()


def validated_fields(contract: type[Contract]) -> list[str]:
    """The fields whose values the user's code may change."""
    description = contract.describe()
    return [
        spec.name
        for spec in description.fields
        if not spec.computed and (description.model_validators or spec.type.has_validators)
    ]


def _marks(incoming: Batch) -> set[str]:
    if CHECKED_BY not in incoming.names:
        return set()
    return set(columns_of(incoming.data, [CHECKED_BY]).to_series().cast(pl.String).fill_null("").unique())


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
    names = [spec.name for spec in contract.describe().fields if not spec.computed]
    return pl.DataFrame([rows[name].hash() for name in names]).hash_rows()


def _memories(contract: type[Contract]) -> Iterable[dict[str, SeenValues]]:
    """A class shares its validators with its bases and its subclasses."""
    with _lock:
        return [
            memory
            for other, memory in _handed_out.items()
            if issubclass(other, contract) or issubclass(contract, other)
        ]


def _known(contract: type[Contract], name: str, hashes: pl.Series) -> bool:
    memories = _memories(contract)
    with _lock:
        return any(memory[name].holds(hashes).all() for memory in memories)
