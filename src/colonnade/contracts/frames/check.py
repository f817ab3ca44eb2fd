"""The ways to check data: as a stream of batches, or whole."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.contract import Contract
from colonnade.contracts.errors import ContractError
from colonnade.contracts.frames.batch import CheckedBatch, all_but
from colonnade.contracts.frames.by_column import check_columns
from colonnade.contracts.frames.by_row import check_records, records_of
from colonnade.contracts.frames.header import CHECKED_BY, Header
from colonnade.contracts.frames.kinds import is_pandas, like, valid_like_pandas
from colonnade.contracts.frames.problems import ErrorRow, errors_frame
from colonnade.contracts.frames.rejects import Rejects
from colonnade.contracts.frames.second_pass import (
    is_marked_checked,
    refuse_second_pass,
    remember_changed,
    validated_fields,
    without_validators,
)
from colonnade.contracts.frames.sources import batches_of, is_path
from colonnade.contracts.frames.uniqueness import Uniqueness
from colonnade.contracts.summary import report
from colonnade.errors import UsageError
from colonnade.paths import FilePath

BATCH_ROWS = 1_000_000
_ALL_ROWS = 2**62


@dataclass(frozen=True, repr=False)
class CheckedFrame:
    """What `Contract.check_frame` gives. `valid` and `rejected` are of the kind of frame that went in."""

    contract: str
    valid: Any
    #: The bad rows as they came.
    rejected: Any
    #: `row` (from 0), `field`, `type`, `value` and `message`; for a file, also `line` and `file`.
    errors: pl.DataFrame

    @property
    def passed(self) -> bool:
        """Whether every row is valid."""
        return self.errors.is_empty()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.passed:
            return f"every row passed {self.contract}"
        return report(self.contract, self.errors)


def check_frame(contract: type[Contract], data: Any, *, ignore_extra: bool) -> CheckedFrame:
    batches = check_batches(
        contract, _collected(data), ignore_extra=ignore_extra, batch_rows=_ALL_ROWS, hands_out=True
    )
    if is_pandas(data):
        [batch] = batches
        bad_rows = data.take(batch.rejected_rows.to_numpy())
        return CheckedFrame(contract.__name__, _in_pandas(contract, data, batch), bad_rows, batch.errors)
    # A batch holds the text that it was read from, so none is kept.
    valid, rejected, errors = [], [], []
    for batch in batches:
        valid.append(batch.valid)
        errors.append(batch.errors)
        if batch.rejected_count:
            rejected.append(batch.rejected)
    bad_rows = like(data, _joined(rejected or [batch.rejected]))
    return CheckedFrame(contract.__name__, like(data, _joined(valid)), bad_rows, _joined(errors))


def validate_frame(contract: type[Contract], data: Any, *, ignore_extra: bool) -> Any:
    batches = accepted_batches(
        contract, _collected(data), ignore_extra=ignore_extra, batch_rows=_ALL_ROWS, hands_out=True
    )
    if is_pandas(data):
        [batch] = batches
        return _in_pandas(contract, data, batch)
    return like(data, _joined([batch.valid for batch in batches]))


def _collected(data: Any) -> Any:
    return data.collect() if isinstance(data, pl.LazyFrame) else data


def _in_pandas(contract: type[Contract], data: Any, batch: CheckedBatch) -> Any:
    return valid_like_pandas(data, batch.valid_column, batch.kept, contract.describe())


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    if len(frames) == 1:
        return frames[0]
    alike = all(frame.schema == frames[0].schema for frame in frames)
    return pl.concat(frames, how="vertical" if alike else "diagonal_relaxed")


def accepted_batches(
    contract: type[Contract],
    data: Any,
    *,
    rejects: FilePath | None = None,
    **options: Any,
) -> Iterator[CheckedBatch]:
    """`check_batches`, with bad rows set aside in the file `rejects`, or else raised once all are known."""
    batches = check_batches(contract, data, **options)
    if rejects is not None:
        with Rejects(rejects, inputs=[data]) as aside:
            for batch in batches:
                aside.add(batch)
                yield batch
        return
    for batch in batches:
        if batch.rejected_count:
            raise ContractError(
                contract.__name__, _joined([batch.errors, *(later.errors for later in batches)])
            )
        yield batch


def check_batches(
    contract: type[Contract],
    data: Any,
    *,
    ignore_extra: bool = False,
    keep: Collection[str] = (),
    times: Collection[str] = (),
    others: bool = False,
    rule: Callable[[CheckedBatch], CheckedBatch] | None = None,
    unique: bool = True,
    hands_out: bool = False,
    batch_rows: int = BATCH_ROWS,
) -> Iterator[CheckedBatch]:
    """Check any data as a stream of at least one batch. A missing or unknown column raises `ContractError`.

    `keep` names further columns that must be there, and `times` those of them that hold times. They are in
    each batch's `others`, as is every column outside the contract if `others` is set.

    The checks go in order, each on the rows that are left: fields, model validators, the caller's `rule`,
    and last `Unique`, unless `unique` is off. `hands_out` says that the user gets the valid rows, and so
    may pass them in again; `others` implies it.
    """
    if not (isinstance(contract, type) and issubclass(contract, Contract)):
        raise UsageError(f"{contract!r} is not a contract; declare it as class Name(colonnade.Contract)")
    description = contract.describe()
    ignore_extra = ignore_extra or contract.model_config.get("extra") == "ignore"
    header = Header(description, ignore_extra, tuple(dict.fromkeys([*keep, *times])))
    for name in header.keep:
        if name.startswith("^") and name.endswith("$"):
            raise UsageError(f'Polars would read the column name "{name}" as a pattern; rename the column')
    hides_values = contract.model_config.get("hide_input_in_errors", False)
    unique_fields = [spec for spec in description.fields if spec.unique and unique]
    uniqueness = Uniqueness(unique_fields)
    if is_path(data):
        from colonnade.contracts.files import Wanted, read_batches

        columns = Wanted(description.fields, keep, times, others, description.reshapes_records)
        inputs = read_batches(data, columns)
    else:
        inputs = batches_of(data, batch_rows)
    if is_pandas(data):
        _require_no_field_in_index(header, data)
    for number, given in enumerate(inputs):
        judge = without_validators(contract) if is_marked_checked(contract, given) else contract
        wanted = header if judge is contract else replace(header, description=judge.describe())
        if number == 0 or isinstance(given.data, pl.DataFrame):
            _require_columns(wanted, given)
        batch = CheckedBatch(*_verdicts(judge, wanted, given), given, wanted, others, hides_values)
        if judge is contract:
            refuse_second_pass(contract, given, batch)
        if rule:
            batch = rule(batch)
        if unique_fields:
            batch = uniqueness.apply(batch)
        if hands_out or others:
            remember_changed(contract, given, batch)
        yield batch


def marking(contract: type[Contract]) -> Callable[[pl.DataFrame], pl.DataFrame]:
    """Prepares each batch's valid rows for one file. They get `_checked_by` if a second pass would differ."""
    needed: bool | None = None

    def mark(valid: pl.DataFrame) -> pl.DataFrame:
        nonlocal needed
        # The first rows fix the file's columns.
        if needed is None:
            needed = bool(validated_fields(contract)) and (valid.is_empty() or _would_change(contract, valid))
        return valid.with_columns(pl.lit(contract.__name__).alias(CHECKED_BY)) if needed else valid

    return mark


def _would_change(contract: type[Contract], valid: pl.DataFrame) -> bool:
    try:
        again, _, kept = _verdicts(contract, Header(contract.describe(), True, ()), Batch(valid))
    except Exception:  # noqa: BLE001 - a validator of raw values may fail in any way on its own result
        return True
    return kept is not None or not all(again[name].equals(valid[name]) for name in validated_fields(contract))


def _require_no_field_in_index(header: Header, data: Any) -> None:
    """The index is never read, so a field there would be reported missing, or silently get its default."""
    levels = [name for name in data.index.names if isinstance(name, str)]
    if not levels:
        return
    in_columns = header.matched(list(map(str, data.columns)))
    stranded = [column for name, column in header.matched(levels).items() if name not in in_columns]
    if stranded:
        message = "Missing column; it is in the index, so call reset_index() first"
        errors = errors_frame([ErrorRow(None, column, "missing", None, message) for column in stranded])
        raise ContractError(header.description.name, errors)


def _require_columns(header: Header, given: Batch) -> None:
    """Records lack a column if none has the key, and have one if all do. Short of that, rows are at fault."""
    in_every_row: set[str] | None = None
    if isinstance(given.data, list):
        if not given.data or any(type(record) is not dict for record in given.data):
            return
        in_every_row = set(min(given.data, key=len))
        for record in given.data:
            in_every_row &= record.keys()
    if problems := [*header.missing(given.names), *header.unknown(given.names, among=in_every_row)]:
        errors = errors_frame(problems)
        if given.file:
            errors = errors.with_columns(line=pl.lit(None, pl.Int64), file=pl.lit(given.file))
        raise ContractError(header.description.name, errors)


def _verdicts(
    contract: type[Contract], header: Header, given: Batch
) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series | None]:
    """The typed rows, the errors, and which rows are valid."""
    data, description = given.data, header.description
    records: Iterable[Any] = data
    if isinstance(data, pl.DataFrame):
        matched = header.matched(given.names)
        needs_factory = any(spec.default_factory for spec in description.fields if spec.name not in matched)
        if not description.needs_whole_rows and not needs_factory:
            typed, errors = check_columns(contract, data, matched)
            return typed, errors, all_but(errors["row"], len(data))
        names = given.names if description.reshapes_records else list(dict.fromkeys(matched.values()))
        names = names + [name for name in header.computed if name in given.names and name not in names]
        records = records_of(data, names)
    valid, errors = check_records(contract, records, header)
    return valid, errors, all_but(errors["row"], len(data))
