"""What is judged only once all of an input has been read: frame rules, and the share of rejected rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl

from colonnade.contracts.contract import Description
from colonnade.contracts.errors import MOST_ERRORS_KEPT, ContractError
from colonnade.contracts.frames.by_column import LONG
from colonnade.contracts.frames.checked_batch import CheckedBatch, Refusal
from colonnade.contracts.frames.dtypes import dtype_of
from colonnade.contracts.frames.error_rows import ErrorRow, errors_frame
from colonnade.contracts.frames.spool import Spool
from colonnade.contracts.rules import Rule
from colonnade.errors import UsageError


class Tally:
    """Counts an input's rejected rows, and fails it as a whole, with the first of their errors."""

    def __init__(self, contract: str, max_rejected: float | None) -> None:
        share: object = max_rejected
        if share is not None and not (
            type(share) is not bool and isinstance(share, int | float) and 0 <= share <= 1
        ):
            raise UsageError(f"max_rejected={share!r}: give a share of the rows from 0 to 1, such as 0.01")
        self._contract, self._max_rejected = contract, max_rejected
        self._errors: list[pl.DataFrame] = []
        self.rows = self.rejected = 0
        #: The errors of the input as a whole.
        self.failures: list[ErrorRow] = []

    def add(self, batch: CheckedBatch) -> None:
        self.rows += batch.size
        self.rejected += batch.rejected_count
        if batch.rejected_count and (room := MOST_ERRORS_KEPT - sum(map(len, self._errors))):
            self._errors.append(batch.errors.head(room))

    def finish(self) -> None:
        failures, most = list(self.failures), self._max_rejected
        if most is not None and self.rejected and (share := self.rejected / self.rows) > most:
            message = (
                f"{self.rejected:,} of {self.rows:,} rows ({100 * share:.3g}%) are bad, "
                f"and max_rejected allows {100 * most:g}%"
            )
            failures.append(ErrorRow(None, None, "max_rejected", None, message))
        if failures:
            errors = pl.concat([errors_frame(failures), *self._errors], how="diagonal_relaxed")
            raise ContractError(self._contract, errors)


def with_frame_rules(
    description: Description, batches: Iterable[CheckedBatch], failures: list[ErrorRow]
) -> Iterator[CheckedBatch]:
    """The batches without the rows that break a frame rule. One that the frame breaks is put in `failures`.

    Only the columns that the rules name stay in memory. Each batch but the last waits on disk.
    """
    rules = [_FrameRule(description, rule) for rule in description.rules_of("frame_rule")]
    names = [name for name in description.names if any(name in rule.names for rule in rules)]
    with Spool() as spool:
        parts = []
        for batch in batches:
            parts.append(batch.valid_columns(names))
            spool.add(batch)
        heights = [part.height for part in parts]
        whole = pl.concat(parts) if names else pl.DataFrame(height=sum(heights))
        broken = {}
        for rule in rules:
            if (bad := ~rule.verdicts(whole)).any():
                if rule.is_of_frame(whole, bad):
                    failures.append(ErrorRow(None, None, rule.name, None, rule.message))
                else:
                    broken[rule] = bad
        del parts, whole
        start = 0
        for batch, height in zip(spool, heights, strict=True):
            yield batch.refuse_all(
                Refusal(
                    bad.slice(start, height), None, rule.name, rule.message, batch.valid_columns(rule.names)
                )
                for rule, bad in broken.items()
            )
            start += height


class _FrameRule:
    """A frame rule's expression, whose columns and type are checked before any row is read."""

    def __init__(self, description: Description, rule: Rule) -> None:
        self.name, self.message = rule.name, rule.message
        self._place = f"{description.name}.{rule.name}"
        self._expr = rule.code()
        if not isinstance(self._expr, pl.Expr):
            raise UsageError(f"{self._place} gave {type(self._expr).__name__}; return a Polars expression")
        meta = self._expr.meta
        named = description.names if meta.has_multiple_outputs() else meta.root_names()
        schema = {name: dtype_of(description[name].type) for name in named}
        self.names = list(schema)
        with self._naming_itself():
            dtypes = pl.LazyFrame(schema=schema).select(self._expr).collect_schema().dtypes()
        if dtypes != [pl.Boolean]:
            gave = ", ".join(map(str, dtypes))
            raise UsageError(f"{self._place} gave {gave}; give one column of bools, as a comparison does")

    def verdicts(self, rows: pl.DataFrame) -> pl.Series:
        """One for each row, or one for them all."""
        with self._naming_itself():
            query = rows.lazy().select(self._expr)
            verdicts = query.collect(engine="streaming" if rows.height >= LONG else "in-memory").to_series()
        if len(verdicts) not in (1, rows.height):
            raise UsageError(
                f"{self._place} gave {len(verdicts):,} values for {rows.height:,} rows; give one for each "
                "row, as with .over(...), or one for the frame, as with .all()"
            )
        return verdicts

    def is_of_frame(self, rows: pl.DataFrame, verdicts: pl.Series) -> bool:
        # One verdict on one row could be either, and two rows tell.
        return len(self.verdicts(rows.vstack(rows)) if rows.height == 1 else verdicts) == 1

    @contextmanager
    def _naming_itself(self) -> Iterator[None]:
        try:
            yield
        except pl.exceptions.PolarsError as error:
            raise UsageError(f"{self._place}: {str(error).splitlines()[0]}") from error
