"""Looking up a feature set: a request, checked, with its features beside it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from starlette.responses import Response

from colonnade.contracts import Contract
from colonnade.contracts.cells import cells_of
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import FeatureSet, Lookup, View
from colonnade.features.errors import ReadTooLargeError
from colonnade.server.intake import Intake
from colonnade.server.mentions import Mentions
from colonnade.server.operations import Backend, Call, JsonResponse, Operation, Pending
from colonnade.server.reads import STATUS, served_cells
from colonnade.server.refusals import Problem, problems_among
from colonnade.server.schemas import TEXT, Schema, holding, one_or_many


class Lookups:
    def __init__(self, feature_set: FeatureSet, backend: Backend) -> None:
        self.feature_set = feature_set
        self._backend = backend
        self.intake = Intake(feature_set.request, feature_set.name, backend.metrics)
        fields = feature_set.request.describe().fields
        self._aliases = {alias: spec.name for spec in fields for alias in spec.aliases}
        looked_up = [view.table for view in feature_set.views if view.key == view.table.key]
        self._mentions = Mentions(feature_set.request, set(backend.tables) - set(looked_up))
        self._cells = served_cells(feature_set.contract)
        # A key that is missing weighs nothing in the store, but its answer still names every field.
        self._null_row_bytes = len(as_json(dict.fromkeys(feature_set.contract.describe().names)))

    def operations(self) -> list[Operation]:
        return [
            Operation(
                "POST",
                f"/feature-sets/{self.feature_set.name}/lookup",
                "Check a request, or a list of them, and add its features",
                self._handle,
                "read",
                limits=self._backend.read_limits(),
                takes=one_or_many(self.feature_set.request),
                gives=one_or_many(holding(**self.answer_schemas())),
            )
        ]

    def answer_schemas(self) -> dict[str, Schema]:
        status = holding(**{view.name: STATUS for view in self.feature_set.views})
        return {"row": self.feature_set.contract, "status": status, "receipt": TEXT}

    def look_up(self, requests: Sequence[Contract]) -> list[Lookup]:
        backend = self._backend
        if len(requests) * self._null_row_bytes > backend.max_answer_bytes:
            raise backend.answer_too_large()
        try:
            return backend.store.lookup_many(self.feature_set, requests, max_bytes=backend.max_answer_bytes)
        except ReadTooLargeError:
            raise backend.answer_too_large() from None
        except (ValidationError, UsageError):
            rows = list(map(cells_of(self.feature_set.request), requests))
            if problems := [each for view in self.feature_set.views for each in _bad_keys(view, rows)]:
                raise self.intake.refusal(problems) from None
            raise

    def shown(self, lookup: Lookup) -> dict[str, Any]:
        status = {name: answer.status for name, answer in lookup.answers.items()}
        return {"row": self._cells(lookup.row), "status": status, "receipt": lookup.receipt}

    def record(self, lookups: Sequence[Lookup], request: bytes, answer: bytes) -> None:
        keys = self._mentions.keys_in([lookup.row for lookup in lookups])
        for view in self.feature_set.views:
            answers = [lookup.answers[view.name] for lookup in lookups]
            self._backend.metrics.count_reads(view.table.name, answers)
            asked = [each.key_text for each in answers if each.key_text is not None]
            keys.setdefault(view.table.name, []).extend(asked)
        name, receipts = self.feature_set.name, [lookup.receipt for lookup in lookups]
        self._backend.recorder.record(
            "lookup", name, request, answer, keys=keys, receipts=receipts, aliases=self._aliases
        )

    def _handle(self, call: Call) -> Pending:
        requests, is_list = call.items()

        def respond(lookups: Sequence[Lookup]) -> Response:
            answers = list(map(self.shown, lookups))
            self.record(lookups, call.body, body := as_json(answers if is_list else answers[0]))
            return JsonResponse(body)

        return Pending(self.look_up, self.intake.accept(requests), respond)


def _bad_keys(view: View, rows: Sequence[dict[str, Any]]) -> list[Problem]:
    """Keys that the request's contract allows and the table's does not, under the request's names."""
    columns = dict(zip(view.table.key, view.key, strict=True))
    problems = problems_among(rows, view.key_text_in, field=view.table.key[0])
    return [replace(problem, field=columns.get(problem.field or "")) for problem in problems]
