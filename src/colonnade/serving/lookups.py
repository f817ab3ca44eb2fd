"""Serving a feature set, in three steps: `checker.check`, `serve` and `log.together`.

The steps are apart so that several callers' requests can share one `serve`, and each be logged alone.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract, cells_of
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import FeatureSet, FutureTimeError, LookupResult, ReadTooLargeError, View
from colonnade.features.times import ahead_of, from_seconds
from colonnade.serving.answers import AnswerLog, Answers, json_writer, served_cells
from colonnade.serving.backend import Backend
from colonnade.serving.checking import BadValue, RequestChecker, bad_values_among
from colonnade.serving.views import ReferencedKeys, log_name, source_of, window_digests


class FeatureSetService:
    """Adds a feature set's features to requests."""

    def __init__(self, feature_set: FeatureSet, backend: Backend) -> None:
        request = feature_set.request
        self.feature_set = feature_set
        self.checker = RequestChecker(request, feature_set.name, backend.metrics)
        aliases = {alias: spec.name for spec in request.describe().fields for alias in spec.aliases}
        self._backend = backend
        self._log_names = {view.name: log_name(source_of(view)) for view in feature_set.views}
        self._referenced = ReferencedKeys(request, backend.sources, looked_up=feature_set.views)
        self.cells = served_cells(feature_set.contract)
        write = json_writer(feature_set.contract.describe().fields)
        windows = b"".join(window_digests(feature_set.views).values())
        self.log = AnswerLog(
            backend, self.answers_of, write, "lookup", feature_set.name, aliases, windows=windows
        )
        # A key that is missing weighs nothing in the store, but its answer still names every field.
        self._null_row_bytes = len(as_json(dict.fromkeys(feature_set.contract.describe().names)))

    def serve(self, requests: Sequence[Contract]) -> list[LookupResult]:
        backend = self._backend
        if len(requests) * self._null_row_bytes > backend.max_answer_bytes:
            raise backend.answer_too_large()
        try:
            lookups = backend.store.lookup_many(
                self.feature_set, requests, max_bytes=backend.max_answer_bytes
            )
        except ReadTooLargeError:
            raise backend.answer_too_large() from None
        except (ValidationError, UsageError, FutureTimeError):
            rows = list(map(cells_of(self.feature_set.request), requests))
            values = [each for view in self.feature_set.views for each in _bad_keys(view, rows)]
            if values := values + _bad_times(self.feature_set, rows, now_s=backend.store.clock()):
                raise self.checker.error(values, rows=len(rows)) from None
            raise
        for view in self.feature_set.views if backend.is_server else ():
            backend.metrics.count_reads(view.source.name, [each.answers[view.name] for each in lookups])
        return lookups

    def answers_of(self, lookups: Sequence[LookupResult], _times_s: object = None) -> Answers:
        answers, all_keys, log_names = [], [], self._log_names
        for row, receipt, found in lookups:
            status, keys = {}, self._referenced.keys_in(row)
            for view, answer in found.items():
                status[view] = answer.status
                if answer.key_text is not None:
                    keys.setdefault(log_names[view], []).append(answer.key_text)
            answers.append({"row": self.cells(row), "status": status, "receipt": receipt})
            all_keys.append(keys)
        return answers, all_keys


def _bad_keys(view: View, requests: Sequence[dict[str, Any]]) -> list[BadValue]:
    """Keys that the request's contract allows and the table's does not, under the request's names."""
    values = []
    for part, check in zip(view.key_parts, view.key_checkers, strict=True):
        if not (part.is_hop or part.is_validated):
            bad = bad_values_among([request[part.column] for request in requests], check, field=part.field)
            values += [replace(each, field=part.column) for each in bad if each.value is not None]
    return values


def _bad_times(
    feature_set: FeatureSet, requests: Sequence[dict[str, Any]], *, now_s: float
) -> list[BadValue]:
    """The requests' own times that are too far ahead of the clock."""
    values, now_us = [], from_seconds(now_s)
    for row, request in enumerate(requests):
        try:
            feature_set.ends_us([request], now_us)
        except FutureTimeError:
            at, message = str(feature_set.at), f"The time {ahead_of(now_us)}"
            values.append(BadValue(row, at, "time_in_future", request[at], message))
    return values
