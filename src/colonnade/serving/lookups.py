"""Serving a feature set, in three steps: `checker.check`, `serve` and `log_answer`.

The steps are apart so that several callers' requests can share one `serve`, and each be logged alone.
"""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract, cells_of
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import FeatureSet, FutureTimeError, LookupResult, ReadTooLargeError
from colonnade.features.served.predictions import time_of
from colonnade.features.serving_log import Exchange
from colonnade.serving.backend import Backend
from colonnade.serving.checking import RequestChecker
from colonnade.serving.tables import json_writer, served_cells
from colonnade.serving.views import Keys, ReferencedKeys, bad_keys, bad_times, log_name, source_of


class FeatureSetService:
    """Adds a feature set's features to requests."""

    def __init__(self, feature_set: FeatureSet, backend: Backend) -> None:
        request = feature_set.request
        self.feature_set = feature_set
        self.checker = RequestChecker(request, feature_set.name, backend.metrics)
        self.aliases = {alias: spec.name for spec in request.describe().fields for alias in spec.aliases}
        self._backend = backend
        self._log_names = [(view.name, log_name(source_of(view))) for view in feature_set.views]
        self._referenced = ReferencedKeys(request, backend.sources, looked_up=feature_set.views)
        self._cells = served_cells(feature_set.contract)
        self._as_json = json_writer(feature_set.contract.describe().fields)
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
            values = [each for view in self.feature_set.views for each in bad_keys(view, rows)]
            if values := values + bad_times(self.feature_set, rows, now_s=backend.store.clock()):
                raise self.checker.error(values, rows=len(rows)) from None
            raise
        for view in self.feature_set.views if backend.is_server else ():
            backend.metrics.count_reads(view.source.name, [each.answers[view.name] for each in lookups])
        return lookups

    def log_answer(self, request: bytes, lookups: Sequence[LookupResult], *, as_list: bool) -> bytes:
        """Log the lookups beside the JSON that asked for them, and return them as JSON."""
        answers, backend = list(map(self.shown, lookups)), self._backend
        body = self._as_json(answers if as_list else answers[0])
        if lookups and backend.recorder.wants_exchange():
            keys, receipts = backend.logged(
                list(map(self.keys_of, lookups)), [each.receipt for each in lookups]
            )
            source, time_s = self.feature_set.name, time_of(receipts[0])
            backend.recorder.record(
                Exchange(time_s, "lookup", source, keys, receipts, request, body, self.aliases)
            )
        return body

    def shown(self, lookup: LookupResult) -> dict[str, Any]:
        status = {name: answer.status for name, answer in lookup.answers.items()}
        return {"row": self._cells(lookup.row), "status": status, "receipt": lookup.receipt}

    def keys_of(self, lookup: LookupResult) -> Keys:
        """The stored keys that a request held or looked up."""
        keys = self._referenced.keys_in(lookup.row)
        for view, logged_as in self._log_names:
            if (key_text := lookup.answers[view].key_text) is not None:
                keys.setdefault(logged_as, []).append(key_text)
        return keys
