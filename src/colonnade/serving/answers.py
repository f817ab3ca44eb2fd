"""Lookups and scores as JSON, and as exchanges of the serving log."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.features.served.predictions import time_of
from colonnade.features.serving_log import Exchange, Kind
from colonnade.serving.backend import Backend
from colonnade.serving.views import Keys

#: For each result, its answer as it goes out, and the stored keys that its request touched.
Answers = tuple[list[dict[str, Any]], list[Keys]]


@dataclass(frozen=True)
class AnswerLog:
    """Logs one service's results, each of which has a `receipt`.

    `answers_of` is also given their times. The fields from `kind` on are those of an `Exchange`.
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
            recorder.record(self._exchange(times_s[0], *self.backend.logged(keys, receipts), request, body))
        return body

    def apart(self, requests: Iterable[bytes], results: Sequence[Any], times_s: list[float]) -> None:
        """Log each result as an exchange of its own."""
        recorder, logged, exchanges = self.backend.recorder, self.backend.logged, []
        each = zip(*self.answers_of(results, times_s), requests, results, times_s, strict=True)
        for answer, its_keys, request, result, time_s in each:
            if recorder.wants_exchange():
                keys, receipts = logged([its_keys], [result.receipt])
                exchanges.append(self._exchange(time_s, keys, receipts, request, self.as_json([answer])))
        recorder.record(*exchanges)

    def _exchange(
        self, time_s: float, keys: Keys, receipts: list[str], asked: bytes, body: bytes
    ) -> Exchange:
        return Exchange(
            time_s,
            self.kind,
            self.source,
            keys,
            receipts,
            asked,
            body,
            self.aliases,
            self.model,
            self.version,
            self.windows,
        )
