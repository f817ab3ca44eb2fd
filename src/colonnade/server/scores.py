"""Scoring: the contract, then the lookup if the model has a feature set, then the model."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from starlette.responses import Response

from colonnade.contracts import Contract
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import Lookup
from colonnade.features.receipts import receipt_text
from colonnade.features.times import from_seconds
from colonnade.server.intake import Intake
from colonnade.server.lookups import Lookups
from colonnade.server.mentions import Mentions
from colonnade.server.operations import Backend, Call, JsonResponse, Operation, Pending
from colonnade.server.schemas import Schema, holding, one_or_many

if TYPE_CHECKING:
    from colonnade.model import Model

_Scored = tuple[dict[str, Any], Lookup | None]


class Scores:
    def __init__(self, name: str, model: Model, lookups: Mapping[str, Lookups], backend: Backend) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise UsageError(f'"{name}" cannot name a model in a URL; use letters, digits, ".", "_" and "-"')
        self._name = name
        self._model = model
        self._backend = backend
        self._mentions = Mentions(model.contract, backend.tables)
        self._lookups = _lookups_for(name, model, lookups)
        self._intake = (
            self._lookups.intake if self._lookups else Intake(model.contract, name, backend.metrics)
        )

    def operations(self) -> list[Operation]:
        lookups = self._lookups
        looked_up = lookups.answer_schemas() if lookups else {}
        prediction: Schema = {"enum": self._model.classes} if self._model.classes else {"type": "number"}
        answer = holding(prediction=prediction, **looked_up)
        answer["patternProperties"] = {"^probability": {"type": "number"}}
        if (positive := self._model.positive) is not None:
            meaning = "The class that `probability` is of."
            answer["properties"]["positive"] = {"enum": [positive], "description": meaning}
        return [
            Operation(
                "POST",
                f"/models/{self._name}/score",
                f"Predict {self._model.target} for a request, or a list of them",
                self._handle,
                "score",
                limits=self._backend.read_limits(),
                takes=one_or_many(lookups.feature_set.request if lookups else self._model.contract),
                gives=one_or_many(answer),
            )
        ]

    def _handle(self, call: Call) -> Pending:
        requests, is_list = call.items()
        accepted = self._intake.accept(requests)

        def respond(scored: Sequence[_Scored]) -> Response:
            answers = [answer for answer, _ in scored]
            body = as_json(answers if is_list else answers[0])
            if self._lookups:
                self._lookups.record([lookup for _, lookup in scored if lookup], call.body, body)
            else:
                self._record_plain(accepted, call.body, body)
            return JsonResponse(body)

        return Pending(self._score, accepted, respond)

    def _record_plain(self, requests: Sequence[Contract], request: bytes, answer: bytes) -> None:
        # Nothing was read, so the receipt has only the time, which an erase compares with its own.
        receipts = [receipt_text(from_seconds(self._backend.store.clock()), {})]
        source, keys = self._model.description.name, self._mentions.keys_in(requests)
        self._backend.recorder.record("score", source, request, answer, keys=keys, receipts=receipts)

    def _score(self, requests: list[Contract]) -> list[_Scored]:
        if self._lookups is None:
            return [(score.as_dict(), None) for score in self._model.score_many(requests)]
        lookups = self._lookups.look_up(requests)
        scores = self._model.score_many([lookup.row for lookup in lookups])
        return [
            (score.as_dict() | self._lookups.shown(lookup), lookup)
            for score, lookup in zip(scores, lookups, strict=True)
        ]


def _lookups_for(name: str, model: Model, lookups: Mapping[str, Lookups]) -> Lookups | None:
    from colonnade.model import ContractDriftError

    if model.feature_set is None:
        return None
    if model.feature_set not in lookups:
        raise UsageError(
            f'model "{name}" was trained on the feature set "{model.feature_set}", which is not among the '
            "definitions; add it, so that requests can be looked up"
        )
    found = lookups[model.feature_set]
    try:
        model.admit(found.feature_set.contract)
    except ContractDriftError as error:
        raise ContractDriftError(
            f'the feature set "{model.feature_set}" has changed since model "{name}" was trained; {error}'
        ) from None
    return found
