"""Feast's answer to a read: a column for each entity and feature, with a status and a time for each cell."""

from collections.abc import Iterable, Sequence
from itertools import islice, repeat
from operator import call, itemgetter
from typing import Any

from msgspec.json import encode
from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json
from colonnade.features import View
from colonnade.server.feast.envelopes import Columns
from colonnade.server.feast.values import outgoing
from colonnade.server.operations import JsonResponse
from colonnade.server.reads import Found, TableReads
from colonnade.server.schemas import TEXT, holding, list_of

ANSWER = holding(
    results=list_of(
        holding(values={"type": "array"}, statuses=list_of(TEXT), event_timestamps=list_of(TEXT))
    ),
    metadata=holding(feature_names=list_of(TEXT)),
)

_NO_TIME = "1970-01-01T00:00:00Z"
_STATUSES = {"found": "PRESENT", "expired": "OUTSIDE_MAX_AGE", "missing": "NOT_FOUND", "deleted": "NOT_FOUND"}
_PLAIN_KINDS = ("int", "float", "bool", "str", "uuid")
_RECEIPTS_SHOWN = 32
_NULL_CELL_BYTES = len(f'null,"NOT_FOUND","{_NO_TIME}",')


class Source:
    """What a request asks of one table."""

    def __init__(self, view: View, reads: TableReads) -> None:
        description = view.table.contract.describe()
        self.reads = reads
        self._key = view.key
        self._writers = [
            encode if description[field].kind in _PLAIN_KINDS else _respelled for field in view.columns
        ]
        # `itemgetter` gives a tuple only for two names or more. Those past the writers are left out.
        self._pick = itemgetter(*[*view.columns, *view.table.key, view.table.event_time])
        self._no_row = dict.fromkeys(description.names)

    def keys_in(self, entities: Columns) -> list[Any]:
        if len(self._key) == 1:
            return self.reads.keys.in_json(entities[self._key[0]])
        parts = zip(*(entities[column] for column in self._key), strict=True)
        return self.reads.keys.in_json(list(map(list, parts)))

    def columns(self, found: Sequence[Found]) -> bytes:
        rows, statuses, times = [], [], []
        for answer, shown in found:
            rows.append(self._pick(shown["row"] or self._no_row))
            statuses.append(status := _STATUSES[answer.status])
            times.append(_NO_TIME if status == "NOT_FOUND" else answer.event_time)
        values = zip(*rows, strict=True) if rows else repeat(())
        return _columns(map(call, self._writers, values), statuses, times)


class Plan:
    """How to answer every request for the same features, whatever its keys."""

    def __init__(self, names: list[str], sources: list[Source]) -> None:
        self.sources = sources
        self.null_row_bytes = len(names) * _NULL_CELL_BYTES
        self._names = encode(names)

    def answer(self, entities: Columns, keys: Sequence[list[Any]], *found: Sequence[Found]) -> Response:
        """`keys` and `found` have an item for each source."""
        count = len(next(iter(entities.values()), ()))
        receipts: dict[str, None] = {}
        results = _columns(map(encode, entities.values()), ["PRESENT"] * count, [_NO_TIME] * count)
        for place, source in enumerate(self.sources):
            source.reads.recorded(keys[place], found[place])
            results += source.columns(found[place])
            for _, shown in found[place]:
                receipts[shown["receipt"]] = None
        # Feast's body has no place for receipts, and a strict client refuses a field that it does not know.
        header = b"colonnade-receipts", ", ".join(islice(receipts, _RECEIPTS_SHOWN)).encode()
        body = b'{"results":[%b],"metadata":{"feature_names":%b}}' % (results[:-1], self._names)
        return JsonResponse(body, header)


def _columns(values: Iterable[bytes], statuses: list[str], times: Sequence[object]) -> bytes:
    """Columns as JSON, each before a comma. They share their statuses and times, which are spelled once."""
    start, end = b'{"values":', b',"statuses":%b,"event_timestamps":%b},' % (encode(statuses), encode(times))
    joined = (end + start).join(values)
    return joined and start + joined + end


def _respelled(values: Sequence[Any]) -> bytes:
    return as_json(list(map(outgoing, values)))
