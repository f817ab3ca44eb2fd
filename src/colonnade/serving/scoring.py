"""Serving a feature set or a model, in three steps: `checker.check`, `serve` and `log_answer`.

The steps are apart so that several callers' requests can share one `serve`, and each be logged alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from colonnade.contracts import Contract, cells_of
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import FeatureSet, FutureTimeError, LookupResult, ReadTooLargeError
from colonnade.features.read.receipts import receipt_text
from colonnade.serving.backend import Backend
from colonnade.serving.checking import RequestChecker
from colonnade.serving.tables import served_cells
from colonnade.serving.views import ReferencedKeys, bad_keys, bad_times, log_name, source_of

if TYPE_CHECKING:
    from colonnade.model import Model, Score

    #: A score, with the lookup that it was made from or, if the model needs none, the request.
    Scored = tuple[Score, Any]


class FeatureSetService:
    """Adds a feature set's features to requests."""

    def __init__(self, feature_set: FeatureSet, backend: Backend) -> None:
        request = feature_set.request
        self.feature_set = feature_set
        self.checker = RequestChecker(request, feature_set.name, backend.metrics)
        self._backend = backend
        self._sources = [
            (view.name, view.source.name, log_name(source_of(view))) for view in feature_set.views
        ]
        self._aliases = {alias: spec.name for spec in request.describe().fields for alias in spec.aliases}
        self._referenced = ReferencedKeys(request, backend.sources, looked_up=feature_set.views)
        self._cells = served_cells(feature_set.contract)
        # A key that is missing weighs nothing in the store, but its answer still names every field.
        self._null_row_bytes = len(as_json(dict.fromkeys(feature_set.contract.describe().names)))

    def serve(self, requests: Sequence[Contract]) -> list[LookupResult]:
        backend = self._backend
        if len(requests) * self._null_row_bytes > backend.max_answer_bytes:
            raise backend.answer_too_large()
        try:
            return backend.store.lookup_many(self.feature_set, requests, max_bytes=backend.max_answer_bytes)
        except ReadTooLargeError:
            raise backend.answer_too_large() from None
        except (ValidationError, UsageError, FutureTimeError):
            rows = list(map(cells_of(self.feature_set.request), requests))
            values = [each for view in self.feature_set.views for each in bad_keys(view, rows)]
            if values := values + bad_times(self.feature_set, rows, now_s=backend.store.clock()):
                raise self.checker.error(values) from None
            raise

    def log_answer(self, request: bytes, lookups: Sequence[LookupResult], *, as_list: bool) -> bytes:
        """Log the lookups beside the JSON that asked for them, and return them as JSON."""
        answers = list(map(self.shown, lookups))
        self.record(request, lookups, body := as_json(answers if as_list else answers[0]))
        return body

    def shown(self, lookup: LookupResult) -> dict[str, Any]:
        status = {name: answer.status for name, answer in lookup.answers.items()}
        return {"row": self._cells(lookup.row), "status": status, "receipt": lookup.receipt}

    def record(self, request: bytes, lookups: Sequence[LookupResult], answer: bytes) -> None:
        keys = self._referenced.keys_in([lookup.row for lookup in lookups])
        for view, source, logged_as in self._sources:
            answers = [lookup.answers[view] for lookup in lookups]
            self._backend.metrics.count_reads(source, answers)
            asked = [each.key_text for each in answers if each.key_text is not None]
            keys.setdefault(logged_as, []).extend(asked)
        name, receipts = self.feature_set.name, [lookup.receipt for lookup in lookups]
        self._backend.recorder.record(
            "lookup", name, request, answer, keys=keys, receipts=receipts, aliases=self._aliases
        )


class ModelService:
    """Scores requests, after looking them up in `features` if the model was trained on a feature set."""

    def __init__(
        self, name: str, model: Model, feature_sets: Mapping[str, FeatureSetService], backend: Backend
    ) -> None:
        self.name = name
        self.model = model
        self.features = features = _features_for(name, model, feature_sets)
        request = features.feature_set.request if features else model.contract
        source = features.feature_set.name if features else name
        self.checker = RequestChecker(request, source, backend.metrics, validate=model.validator(request))
        self._backend = backend
        self._referenced = ReferencedKeys(model.contract, backend.sources)

    def serve(self, requests: Sequence[Contract]) -> list[Scored]:
        if self.features is None:
            return list(zip(self.model.score_many(requests), requests, strict=True))
        lookups = self.features.serve(requests)
        return list(zip(self.model.score_many([lookup.row for lookup in lookups]), lookups, strict=True))

    def log_answer(self, request: bytes, scored: Sequence[Scored], *, as_list: bool) -> bytes:
        """Log the scores beside the JSON that asked for them, and return them as JSON."""
        if features := self.features:
            answers = [score.as_dict() | features.shown(lookup) for score, lookup in scored]
        else:
            answers = [score.as_dict() for score, _ in scored]
        body = as_json(answers if as_list else answers[0])
        (features or self).record(request, [scored_from for _, scored_from in scored], body)
        return body

    def record(self, request: bytes, checked: Sequence[Contract], answer: bytes) -> None:
        # Nothing was read, so the receipt has only the time, which an erase compares with its own.
        receipts = [receipt_text(self._backend.now_us(), {})]
        source, keys = self.model.description.name, self._referenced.keys_in(checked)
        self._backend.recorder.record("score", source, request, answer, keys=keys, receipts=receipts)


def _features_for(
    name: str, model: Model, feature_sets: Mapping[str, FeatureSetService]
) -> FeatureSetService | None:
    from colonnade.model import ContractDriftError

    if model.feature_set is None:
        return None
    if model.feature_set not in feature_sets:
        raise UsageError(
            f'model "{name}" was trained on the feature set "{model.feature_set}", which is not among the '
            "definitions; add it, so that requests can be looked up"
        )
    found = feature_sets[model.feature_set]
    try:
        model.admit(found.feature_set.contract)
    except ContractDriftError as error:
        raise ContractDriftError(
            f'the feature set "{model.feature_set}" has changed since model "{name}" was trained; {error}'
        ) from None
    return found
