"""Lookups and scores as JSON, and as exchanges of the serving log."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from colonnade.contracts import Contract, FieldSpec, cells_of, to_cell
from colonnade.contracts.json_spelling import as_json
from colonnade.features.served.erasing import UNLISTED
from colonnade.features.served.predictions import time_of
from colonnade.features.serving_log import Exchange, Kind
from colonnade.serving.backend import Backend
from colonnade.serving.views import Keys

#: For each result, its answer as it goes out, and the stored keys that its request touched.
Answers = tuple[list[dict[str, Any]], list[Keys]]

# A `Scorer` on its own knows only its own tables, so `erase` must search its exchanges for any other's keys.
_MAY_HOLD_OTHERS: Keys = {UNLISTED: []}
_KINDS_SPELLED_ALIKE = ("int", "float", "bool", "str", "date", "datetime", "time", "uuid")


@dataclass(frozen=True)
class AnswerLog:
    """Logs one service's results, each of which has a `receipt`.

    `answers_of` takes results and their times. The fields from `kind` on are those of an `Exchange`.
    """

    backend: Backend
    answers_of: Callable[[Sequence[Any], list[float]], Answers]
    as_json: Callable[[Any], bytes]
    kind: Kind
    source: str
    aliases: Mapping[str, str]
    model: str = ""
    version: str = ""
    windows: bytes = b""

    def together(self, request: bytes, results: Sequence[Any], *, as_list: bool) -> bytes:
        """Log the results beside the JSON that asked for them, and return them as JSON."""
        if not results:
            return b"[]"
        receipts, recorder = [each.receipt for each in results], self.backend.recorder
        answers, keys = self.answers_of(results, times_s := list(map(time_of, receipts)))
        body = self.as_json(answers if as_list else answers[0])
        if recorder.wants_exchange():
            all_keys, receipts = (keys[0], receipts) if len(keys) == 1 else (_merged(keys), [*set(receipts)])
            recorder.record(self._exchange(times_s[0], all_keys, receipts, request, body))
        return body

    def apart(self, requests: Iterable[bytes], results: Sequence[Any], times_s: list[float]) -> None:
        """Log each result as an exchange of its own."""
        recorder, each = self.backend.recorder, (*self.answers_of(results, times_s), requests, results)
        exchanges = [
            self._exchange(time_s, keys, [result.receipt], request, self.as_json([answer]))
            for answer, keys, request, result, time_s in zip(*each, times_s, strict=True)
            if recorder.wants_exchange()
        ]
        recorder.record(*exchanges)

    def _exchange(
        self, time_s: float, keys: Keys, receipts: list[str], asked: bytes, body: bytes
    ) -> Exchange:
        return Exchange(
            time_s,
            self.kind,
            self.source,
            keys if self.backend.is_server else keys | _MAY_HOLD_OTHERS,
            receipts,
            asked,
            body,
            self.aliases,
            self.model,
            self.version,
            self.windows,
        )


def _merged(keys: Iterable[Keys]) -> Keys:
    merged: Keys = {}
    for each in keys:
        for name, key_texts in each.items():
            merged.setdefault(name, []).extend(key_texts)
    return merged


def served_cells(contract: type[Contract]) -> Callable[[Any], dict[str, Any]]:
    """Gives the cells of a row that the store has just made, with no copy where they are its own values."""
    converts = any(spec.computed or to_cell(spec.type) for spec in contract.describe().fields)
    return cells_of(contract) if converts else vars


def json_writer(fields: Iterable[FieldSpec]) -> Callable[[Any], bytes]:
    """`as_json`, or msgspec, which is quicker, where it spells every cell of the fields the same way."""
    types = [spec.type.innermost for spec in fields]
    # msgspec spells an infinity as null.
    alike = all(each.kind in _KINDS_SPELLED_ALIKE and "allow_inf_nan" not in each.rules for each in types)
    return msgspec.json.encode if alike else as_json
