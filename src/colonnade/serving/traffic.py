"""The serving log read back as requests and answers, and as rows for a skew report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any

from colonnade.contracts import Description, FieldSpec
from colonnade.contracts.json_spelling import record_reader
from colonnade.contracts.marks import CHECKED_BY
from colonnade.errors import UsageError
from colonnade.features import FeatureStore
from colonnade.features.serving_log import Exchange
from colonnade.serving.checking import parse_json

if TYPE_CHECKING:
    from colonnade.model import Model
    from colonnade.skew.comparison import Served

MAX_CELLS = 2_000_000
MAX_BYTES = 128 << 20


class NothingLoggedError(UsageError):
    """The serving log has no requests of the kind that was asked for."""


def pairs_in(exchange: Exchange) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each request of an exchange, as it arrived, with its answer."""
    requests, answers = (parse_json(text) for text in (exchange.request, exchange.answer))
    return zip(
        requests if isinstance(requests, list) else [requests],
        answers if isinstance(answers, list) else [answers],
        strict=True,
    )


def logged_rows(
    store: FeatureStore,
    model: Model,
    *,
    name: str | None = None,
    since_s: float = 0,
    limit: int = 100_000,
    max_stored_bytes: int | None = None,
) -> Served:
    """The newest requests to a model, answered or refused, in the types that they came in, for `model.skew`.

    They are those to `name`, by default the last that the model served under. If it never has, they are the
    lookups that no model answered. Wide or large rows get a lower limit: `MAX_CELLS` values, from about
    `MAX_BYTES` of JSON, and from no more of the log than `max_stored_bytes`.
    """
    from colonnade.skew.comparison import Served

    description, rows = model.description, Served()
    limit, size_bytes = min(limit, MAX_CELLS // len(description.fields)), 0
    read = record_reader(description.fields) or (lambda row: row)
    with store.engine.snapshot():
        name = name or last_name_of(store, model)
        asked = name or description.feature_set or description.name
        for exchange in store.served.newest_first(asked, max_bytes=max_stored_bytes):
            room = limit - len(rows) - len(rows.refused)
            if room <= 0 or size_bytes >= MAX_BYTES or exchange.time_s < since_s:
                break
            # A model and its feature set often share a name.
            if bool(exchange.version) != bool(name):
                continue
            size_bytes += exchange.size_bytes
            if exchange.kind == "refusal":
                rows.refused += [(exchange.time_s, values) for values in _refused_rows(exchange)[:room]]
            else:
                rows += map(read, islice(_answered_rows(exchange, description), room))
    if not (rows or rows.refused):
        raise NothingLoggedError(
            f"the serving log has no requests for {name or description.name}; send some to "
            "`colonnade serve`, or name a file to compare"
        )
    return rows


def last_name_of(store: FeatureStore, model: Model) -> str | None:
    served = [each for each in store.served.predictions.versions() if each.version == model.version]
    return max(served, key=lambda each: each.last_s).name if served else None


def _refused_rows(exchange: Exchange) -> list[list[dict[str, Any]]]:
    """The bad values of each bad row."""
    by_row = defaultdict(list)
    for error in parse_json(exchange.answer)["errors"]:
        by_row[error["row"]].append(error)
    return list(by_row.values())


def _answered_rows(exchange: Exchange, description: Description) -> Iterator[dict[str, Any]]:
    """An exchange's rows, less any from before the model's contract gained a field, which they lack."""
    if description.feature_set is None and exchange.kind == "score":
        required = [
            (spec.name, *spec.aliases) for spec in description.fields if spec.required and not spec.computed
        ]
        for request, _ in pairs_in(exchange):
            # Validators have changed the values of an instance, and would again.
            is_raw = not (description.has_validators and CHECKED_BY in request)
            if is_raw and not any(map(request.keys().isdisjoint, required)):
                yield {name: value for name, value in request.items() if name != CHECKED_BY}
    elif description.feature_set and exchange.kind == "lookup":
        names = set(description.names)
        for request, answer in pairs_in(exchange):
            if answer["row"].keys() >= names:
                sent = {exchange.aliases.get(name, name): value for name, value in request.items()}
                yield _as_arrived(answer["row"], sent, description)


def _as_arrived(row: Mapping[str, Any], sent: Mapping[str, Any], description: Description) -> dict[str, Any]:
    """The served values, which validators may have changed, in the types that the request used."""
    return {
        spec.name: _in_type_of(sent.get(spec.name), row[spec.name], spec)
        for spec in description.fields
        if spec.required or spec.name in sent
    }


def _in_type_of(sent: Any, served: Any, spec: FieldSpec) -> Any:
    if isinstance(sent, str):
        is_number = isinstance(served, int | float) and spec.unit is None and spec.choices is None
        return str(served) if is_number else served
    return Decimal(served) if spec.kind == "decimal" and served is not None else served
