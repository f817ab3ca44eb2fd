"""The records of a request, judged by a contract and counted."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from colonnade.contracts import Contract
from colonnade.contracts.json_spelling import record_reader
from colonnade.server.metrics import Metrics
from colonnade.server.refusals import MAX_PROBLEMS, Problem, Refusal, problems_among

C = TypeVar("C", bound=Contract)

# The JSON types that mean a sender has changed, when they come for a field of this kind.
_FOREIGN_TYPES = {"int": (str, float), "float": (str,), "bool": (str, int, float)}


class Intake(Generic[C]):
    """`source` is the table, feature set or model under whose name the metrics count."""

    def __init__(self, contract: type[C], source: str, metrics: Metrics) -> None:
        fields = contract.describe().fields
        self._contract = contract
        self._source = source
        self._metrics = metrics
        self._read = record_reader(fields)
        self._field_names = {name: spec.name for spec in fields for name in (spec.name, *spec.aliases)}
        self._coerced = {
            (name, foreign)
            for spec in fields
            for name in (spec.name, *spec.aliases)
            for foreign in _FOREIGN_TYPES.get(spec.kind, ())
            if spec.unit is None or foreign is not str
        }

    def accept(self, records: Sequence[Any]) -> list[C]:
        """An instance for each record, or a refusal with every problem."""
        readable = list(map(self._read, records)) if self._read else records
        try:
            instances = list(map(self._contract.model_validate, readable))
        except ValidationError:
            problems = problems_among(readable, self._contract.model_validate, field=None)
            raise self.refusal(problems) from None
        for record in records:
            if isinstance(record, dict):
                for name, _ in self._coerced.intersection(
                    zip(record, map(type, record.values()), strict=True)
                ):
                    self._metrics.coercions(self._source, self._field_names[name]).inc()
        return instances

    def spelled(self, record: Any) -> Any:
        return self._read(record) if self._read else record

    def refusal(self, problems: Sequence[Problem]) -> Refusal:
        refusal = Refusal.of(problems[:MAX_PROBLEMS])
        refusal.rejections = [
            (self._source, self._field_names.get((problem.field or "").partition(".")[0], ""), problem.type)
            for problem in refusal.problems
        ]
        return refusal
