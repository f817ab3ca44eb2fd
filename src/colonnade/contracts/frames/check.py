"""The ways to check data, as a stream of batches or whole, and the order of the checks."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.contract import Contract, Description, Referred
from colonnade.contracts.core.compiled import hides_values
from colonnade.contracts.errors import ContractError
from colonnade.contracts.frames.checked_batch import CheckedBatch
from colonnade.contracts.frames.field_checks import check_fields
from colonnade.contracts.frames.matching import ColumnMatcher
from colonnade.contracts.frames.pandas_arrow import is_pandas, like, valid_like_pandas
from colonnade.contracts.frames.references import by_name, reference_checks
from colonnade.contracts.frames.rejects import Rejects, require_rejects
from colonnade.contracts.frames.row_rules import check_row_rules
from colonnade.contracts.frames.second_pass import (
    is_marked_checked,
    refuse_second_pass,
    remember_changed,
    without_validators,
)
from colonnade.contracts.frames.sources import batches_of, is_path
from colonnade.contracts.frames.uniqueness import Uniqueness
from colonnade.contracts.frames.whole_input import Tally, with_frame_rules
from colonnade.errors import UsageError
from colonnade.paths import FilePath

BATCH_ROWS = 1_000_000
_ALL_ROWS = 2**62

#: Rejects more of a batch's valid rows, by `CheckedBatch.refuse`. It is called on each batch, in order.
Check = Callable[[CheckedBatch], CheckedBatch]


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
        from colonnade.contracts.summary import report

        if self.passed:
            return f"every row passed {self.contract}"
        return report(self.contract, self.errors)


def check_frame(contract: type[Contract], data: Any, **options: Any) -> CheckedFrame:
    batches = check_batches(contract, _collected(data), **_batch_options(contract, **options))
    if is_pandas(data):
        [batch] = batches
        bad_rows = data.take(batch.rejected_rows.to_numpy())
        return CheckedFrame(contract.__name__, _in_pandas(contract, data, batch), bad_rows, batch.errors)
    # A batch holds the text that it was read from, so none is kept.
    valid, rejected, errors = [], [], []
    for batch in batches:
        valid.append(_in_polars(contract, batch))
        errors.append(batch.errors)
        if batch.rejected_count:
            rejected.append(batch.rejected)
    bad_rows = like(data, _joined(rejected or [batch.rejected]))
    return CheckedFrame(contract.__name__, like(data, _joined(valid)), bad_rows, _joined(errors))


def validate_frame(contract: type[Contract], data: Any, **options: Any) -> Any:
    if options.get("max_rejected") is not None:
        raise UsageError("validate_frame allows no bad row; use check_frame(data, max_rejected=...).valid")
    batches = accepted_batches(contract, _collected(data), **_batch_options(contract, **options))
    if is_pandas(data):
        [batch] = batches
        return _in_pandas(contract, data, batch)
    return like(data, _joined([_in_polars(contract, batch) for batch in batches]))


def _batch_options(
    contract: type[Contract],
    *,
    ignore_extra: bool = False,
    extra: str | None = None,
    references: Referred | None = None,
    max_rejected: float | None = None,
    **unknown: object,
) -> dict[str, Any]:
    """A user's options as those of `check_batches`."""
    if unknown:
        raise TypeError(
            f"{min(unknown)} is no option; choose from ignore_extra, extra, references, max_rejected"
        )
    if extra not in (None, "keep") or (extra and ignore_extra):
        raise UsageError('give extra="keep" to keep unknown columns, or else ignore_extra=True to drop them')
    keeps = bool(extra) or (contract.__keeps_extra__ and not ignore_extra)
    options = {"ignore_extra": ignore_extra or keeps, "others": keeps, "hands_out": True}
    return options | {"references": references, "max_rejected": max_rejected, "batch_rows": _ALL_ROWS}


def _collected(data: Any) -> Any:
    return data.collect() if isinstance(data, pl.LazyFrame) else data


def _in_pandas(contract: type[Contract], data: Any, batch: CheckedBatch) -> Any:
    valid = valid_like_pandas(data, batch.valid_column, batch.kept, contract.describe())
    others = set(batch.other_names)
    for name in (name for name in data.columns if str(name) in others):
        column = data[name].array
        valid[name] = column.copy() if batch.kept is None else column[batch.kept.to_numpy()]
    return valid.assign(**{marks.name: marks.to_list() for marks in _kept_marks(contract, batch)})


def _in_polars(contract: type[Contract], batch: CheckedBatch) -> pl.DataFrame:
    beside = [*(batch.others if batch.other_names else ()), *_kept_marks(contract, batch)]
    return batch.valid.hstack(beside) if beside else batch.valid


def _kept_marks(contract: type[Contract], batch: CheckedBatch) -> list[pl.Series]:
    """Joined rows keep their `_checked_by` through a feature set's contract, since a model asks for it."""
    return [marks] if contract.__feature_set__ and (marks := batch.marks()) is not None else []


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
    require_rejects(rejects, options.get("max_rejected"))
    batches = check_batches(contract, data, **options)
    if rejects is not None:
        with Rejects(rejects, inputs=[data, *by_name(options.get("references")).values()]) as aside:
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
    rule: Check | None = None,
    unique: bool = True,
    sample: bool = False,
    increment: bool = False,
    references: Referred | None = None,
    max_rejected: float | None = None,
    hands_out: bool = False,
    batch_rows: int = BATCH_ROWS,
) -> Iterator[CheckedBatch]:
    """Check any data as a stream of at least one batch. A missing or unknown column raises `ContractError`.

    `keep` names further columns that must be there, and `times` those of them that hold times. They are in
    each batch's `others`, as is every column outside the contract if `others` is set.

    The checks go in order, each on the rows that are left: the fields, the row rules, the caller's `rule`,
    then the rules across rows: references, uniqueness and frame rules. With `unique` off there are none of
    those, and a `sample` of some larger data has only uniqueness. A frame rule that the whole breaks, or
    more bad rows than the share `max_rejected`, raises `ContractError` after the last batch. An `increment`
    to earlier data is not the whole, so there a frame rule can only refuse rows.

    `hands_out` says that the user gets the valid rows, and so may pass them in again; `others` implies it.
    """
    if not (isinstance(contract, type) and issubclass(contract, Contract)):
        raise UsageError(f"{contract!r} is not a contract; declare it as class Name(colonnade.Contract)")
    description = contract.describe()
    ignore_extra = ignore_extra or contract.model_config.get("extra") == "ignore"
    matcher = ColumnMatcher(description, ignore_extra, tuple(dict.fromkeys([*keep, *times])))
    for name in matcher.keep:
        if name.startswith("^") and name.endswith("$"):
            raise UsageError(f'Polars would read the column name "{name}" as a pattern; rename the column')
    if is_pandas(data):
        matcher.require_none_in_index(data.index.names, data.columns)
    if is_path(data):
        from colonnade.contracts.files import Wanted, read_batches

        columns = Wanted(
            description.fields, keep, times, others, bool(description.model_validators), ignore_extra
        )
        inputs = read_batches(data, columns)
    else:
        inputs = batches_of(data, batch_rows)

    is_whole, tally = unique and not sample, Tally(description.name, max_rejected)
    if lost := [each for each in description.rules if is_whole and each.kind != "unique" and not each.code]:
        raise UsageError(f"{description.name} was built without the code of its {lost[0]}; use the class")
    checks = [rule] if rule else []
    if is_whole and description.rules:
        read = partial(check_batches, ignore_extra=True, unique=False)
        checks += reference_checks(description, references, read)
    checks += _uniqueness_checks(description) if unique else []
    batches = _with_fields_checked(contract, matcher, inputs, all_others=others)
    for check in checks:
        batches = map(check, batches)
    if has_frame_rules := is_whole and description.rules_of("frame_rule"):
        batches = with_frame_rules(description, batches, [] if increment else tally.failures)
    for batch in batches:
        if hands_out or others:
            remember_changed(contract, batch)
        if has_frame_rules or max_rejected is not None:
            tally.add(batch)
        yield batch
    tally.finish()


def _with_fields_checked(
    contract: type[Contract], matcher: ColumnMatcher, inputs: Iterable[Batch], *, all_others: bool
) -> Iterator[CheckedBatch]:
    """Each batch after the contract's own verdict, in which no validator runs twice on a row."""
    for number, given in enumerate(inputs):
        judge = without_validators(contract) if is_marked_checked(contract, given) else contract
        wanted = matcher if judge is contract else replace(matcher, description=judge.describe())
        if number == 0 or isinstance(given.data, pl.DataFrame):
            wanted.require_fit(given)
        batch = check_fields(judge, wanted, given, all_others=all_others, hides_values=hides_values(contract))
        if judge is contract:
            refuse_second_pass(contract, batch)
        as_records = isinstance(given.data, list) or matcher.description.needs_whole_rows
        # A record's own check includes its row rules.
        if contract.__rules__ and not (judge is contract and as_records):
            batch = check_row_rules(contract, batch)
        yield batch


def _uniqueness_checks(description: Description) -> list[Check]:
    """New for each input, as they remember its earlier batches."""
    fields = [spec for spec in description.fields if spec.unique]
    keys = [rule.fields for rule in description.rules_of("unique")]
    return [Uniqueness(fields, keys).check] if fields or keys else []
