"""Scoring: the contract, then the lookup if the model has a feature set, then the model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from starlette.responses import Response

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.server.intake import Intake
from colonnade.server.lookups import Lookups
from colonnade.server.operations import Backend, Call, JsonResponse, Operation, Schema, holding, one_or_many

if TYPE_CHECKING:
    from colonnade.model import Model


class Scores:
    def __init__(self, name: str, model: Model, lookups: Mapping[str, Lookups], backend: Backend) -> None:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise UsageError(f'"{name}" cannot name a model in a URL; use letters, digits, ".", "_" and "-"')
        self._name = name
        self._model = model
        self._backend = backend
        self._lookups = _lookups_for(name, model, lookups)
        self._intake = Intake(model.contract, name, backend.metrics)

    def operations(self) -> list[Operation]:
        lookups = self._lookups
        looked_up = lookups.answer_schemas() if lookups else {}
        prediction: Schema = {"enum": self._model.classes} if self._model.classes else {"type": "number"}
        answer = holding(prediction=prediction, **looked_up)
        answer["patternProperties"] = {"^probability": {"type": "number"}}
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

    def _handle(self, call: Call) -> Response:
        requests, is_list = call.items()
        if self._lookups is None:
            answers = [score.as_dict() for score in self._model.score_many(self._intake.accept(requests))]
            body = as_json(answers if is_list else answers[0])
            source = self._model.description.name
            self._backend.recorder.record("score", source, call.body, body, found={}, receipts=())
        else:
            lookups = self._lookups.look_up(requests)
            scores = self._model.score_many([lookup.row for lookup in lookups])
            answers = [
                score.as_dict() | self._lookups.answer(lookup)
                for score, lookup in zip(scores, lookups, strict=True)
            ]
            body = as_json(answers if is_list else answers[0])
            self._lookups.record(lookups, call.body, body)
        return JsonResponse(body)


def _lookups_for(name: str, model: Model, lookups: Mapping[str, Lookups]) -> Lookups | None:
    if model.feature_set is None:
        return None
    if model.feature_set not in lookups:
        raise UsageError(
            f'model "{name}" was trained on the feature set "{model.feature_set}", which is not among the '
            "definitions; add it, so that requests can be looked up"
        )
    found = lookups[model.feature_set]
    if changes := model.description.changes_to(found.feature_set.contract.describe()):
        raise UsageError(
            f'the feature set "{model.feature_set}" has changed since model "{name}" was trained:\n'
            + "".join(f"  {change}\n" for change in changes)
            + "Undo the change, or train again."
        )
    return found
