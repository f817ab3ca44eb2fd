"""The serving log read back as requests and answers, and as rows for a skew report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any

from colonnade.contracts import Description, FieldSpec
from colonnade.contracts.json_spelling import record_reader
from colonnade.errors import UsageError
from colonnade.features import FeatureStore
from colonnade.features.serving_log import Exchange
from colonnade.serving.checking import parse_json

if TYPE_CHECKING:
    from colonnade.model import Model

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


def logged_rows(store: FeatureStore, model: Model, *, limit: int = 100_000) -> list[dict[str, Any]]:
    """The newest rows that were served for a model, with the types that they came in, for `model.skew`.

    Wide or large rows get a lower limit: `MAX_CELLS` values, from about `MAX_BYTES` of JSON.
    """
    description = model.description
    with store.engine.snapshot():
        newest = _rows(store.served.newest_first(), description)
        rows = list(islice(newest, min(limit, MAX_CELLS // len(description.fields))))
    if not rows:
        raise NothingLoggedError(
            f"the serving log has no requests for {description.name}; send some to `colonnade serve`, "
            "or name a file to compare"
        )
    read = record_reader(description.fields)
    return rows if read is None else list(map(read, rows))


def _rows(exchanges: Iterator[Exchange], description: Description) -> Iterator[dict[str, Any]]:
    names, size_bytes = set(description.names), 0
    wanted = ("lookup", description.feature_set) if description.feature_set else ("score", description.name)
    for exchange in exchanges:
        if (exchange.kind, exchange.source) != wanted:
            continue
        if size_bytes >= MAX_BYTES:
            return
        size_bytes += exchange.size_bytes
        if description.feature_set is None:
            yield from (request for request, _ in pairs_in(exchange))
        else:
            for request, answer in pairs_in(exchange):
                # A row from before the feature set gained a field cannot be compared.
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
