"""The rule `References`: a field's value is one that another contract's rows have."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import polars as pl

from colonnade.contracts.contract import Contract, Description, Referred, subset
from colonnade.contracts.core.compiled import prepared
from colonnade.contracts.errors import ContractError
from colonnade.contracts.fields import FieldSpec
from colonnade.contracts.frames.checked_batch import CheckedBatch
from colonnade.contracts.frames.dtypes import dtype_of
from colonnade.errors import UsageError

_CheckBatches = Callable[[type[Contract], Any], Iterable[CheckedBatch]]


def by_name(given: Referred | None) -> dict[str, Any]:
    """The data that is referred to, by its contract's name."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"references is {type(given).__name__}; give a dict, as in {{Hotel: hotels}}")
    return {str(getattr(key, "__name__", key)): data for key, data in (given or {}).items()}


def reference_checks(
    description: Description, given: Referred | None, read: _CheckBatches
) -> Iterator[Callable[[CheckedBatch], CheckedBatch]]:
    """A check for each reference. `read` checks the data that is referred to."""
    data = by_name(given)
    # Two fields may refer to the same one, and a stream can be read only once.
    values_of = cache(lambda target, field: _values_of(target, field, data[target.__name__], read))
    for rule in description.rules_of("references"):
        target, field, spec = rule.code.contract, rule.code.field, description[rule.fields[0]]
        if (name := target.__name__) not in data:
            raise UsageError(
                f"{description.name}.{spec.name} refers to {name}; give its rows as "
                f"references={{{name}: data}} or, in a command, --references {name}=FILE"
            )
        if data[name] is not None:
            known = _exactly_as(values_of(target, field), dtype_of(spec.type)).implode()
            yield partial(_refuse_unknown, spec=spec, known=known, message=f"No {name} has this {field}")


def _values_of(contract: type[Contract], field: str, data: Any, read: _CheckBatches) -> pl.Series:
    """The valid values of one field. The rest of their rows is not judged, unless the field needs it.

    Values that are already checked come as a column, or as columns by their fields' names.
    """
    if isinstance(column := data.get(field) if isinstance(data, dict) else data, pl.Series):
        return column
    description = contract.describe()
    if not (description.model_validators or description[field].needs_whole_row):
        contract = prepared(contract, ("only", field), partial(subset, contract, [field]))
    values, errors = [], None
    for batch in read(contract, data):
        values.append(batch.valid_column(field))
        if errors is None and batch.rejected_count:
            errors = batch.errors
    if errors is not None and not any(map(len, values)):
        # Otherwise every row that refers to them would take the blame.
        raise ContractError(description.name, errors)
    return pl.concat(values)


def _exactly_as(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The values that this type holds without rounding."""
    if values.dtype == dtype:
        return values
    cast = values.cast(dtype, strict=False)
    return cast.filter(cast.cast(values.dtype, strict=False) == values)


def _refuse_unknown(batch: CheckedBatch, *, spec: FieldSpec, known: pl.Series, message: str) -> CheckedBatch:
    values = batch.valid_column(spec.name)
    return batch.refuse(
        ~values.is_in(known), field=spec.column, type="references", message=message, values=values
    )
