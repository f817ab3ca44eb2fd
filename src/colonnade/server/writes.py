"""Writing to a table. An answer goes out only once its commit is on disk."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError
from starlette.responses import Response

from colonnade.contracts import Contract
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import FutureTimeError, Table, Written
from colonnade.features.times import MAX_AHEAD_US, ahead_of, from_seconds, to_us
from colonnade.features.writes import Change, check_key
from colonnade.server.bodies import parse_json
from colonnade.server.intake import Intake
from colonnade.server.keys import Keys
from colonnade.server.operations import Backend, Call, JsonResponse, Operation
from colonnade.server.refusals import Problem, Refusal, problems_among, problems_in
from colonnade.server.schemas import TEXT, FieldOf, holding, one_or_many

_COUNT = {"type": "integer"}
_WRITTEN = holding(table=TEXT, commit={"type": ["integer", "null"]}, rows=_COUNT, late=_COUNT)


class TableWrites:
    def __init__(self, table: Table[Any], backend: Backend) -> None:
        self.table = table
        self._backend = backend
        self._store = backend.store
        self._intake = Intake(table.contract, table.name, backend.metrics)
        self._keys = Keys(table, self._intake)

    def operations(self) -> list[Operation]:
        table, key, limits = self.table, self._keys.schemas, self._backend.write_limits()
        given = [spec.name for spec in table.contract.describe().fields if not spec.computed]
        changes = {field: FieldOf(table.contract, field) for field in given if field not in key}
        path = f"/tables/{table.name}/rows"
        operation = partial(Operation, lane="write", right="write", gives=_WRITTEN)
        return [
            operation(
                "POST",
                path,
                "Write a record, or a list of them: all or none",
                self._put,
                limits=limits,
                takes=one_or_many(table.contract),
            ),
            operation(
                "PATCH",
                path,
                "Change some fields of the row being served",
                self._update,
                query=key,
                limits=limits,
                takes={"type": "object", "properties": changes},
            ),
            operation(
                "DELETE",
                path,
                "Stop serving a key, from the given event time or from now",
                self._delete,
                query=key | {table.event_time: FieldOf(table.contract, table.event_time)},
                optional_query=[table.event_time],
            ),
        ]

    def accept(self, records: Sequence[Any]) -> list[Contract]:
        """An instance for each record, or a refusal that names each one that is bad or from the future."""
        instances = self._intake.accept(records)
        if self.table.shape.description.model_validators:
            self._refuse_rewritten_keys(records, instances)
        zone, latest_us = self.table.shape.timezone, self._now_us() + MAX_AHEAD_US
        moments = enumerate(getattr(instance, self.table.event_time) for instance in instances)
        if future := [self._future(row, at) for row, at in moments if to_us(at, zone) > latest_us]:
            raise self._intake.refusal(future)
        return instances

    def refuse_unstorable(self, instances: Sequence[Contract]) -> None:
        """Name each row that passes the contract but cannot be stored, as with too long a key."""
        table = self.table
        check = partial(Change.of, shape=table.shape, now_us=self._now_us())
        if problems := problems_among(map(table.cells_of, instances), check, field=table.key[0]):
            raise self._intake.refusal(problems) from None

    def _put(self, call: Call) -> Response:
        instances = self.accept(call.items()[0])
        try:
            return self._acknowledged(self._store.put_many(self.table, instances))
        except UsageError:
            self.refuse_unstorable(instances)
            raise

    def _update(self, call: Call) -> Response:
        key = self._keys.one_in_query(call.query)
        self._keys.check([key])
        if not isinstance(changes := parse_json(call.body), dict):
            raise Refusal('the body must be an object of fields and their new values: {"field": value}')
        try:
            return self._acknowledged(self._store.update(self.table, key, self._intake.spelled(changes)))
        except ValidationError as error:
            raise self._intake.refusal(problems_in(error, row=0)) from None
        except FutureTimeError:
            raise self._intake.refusal([self._future(0, changes.get(self.table.event_time))]) from None

    def _delete(self, call: Call) -> Response:
        key = self._keys.in_query(call.query, optional=[self.table.event_time])
        moment = key.pop(self.table.event_time, None)
        self._keys.check([key])
        try:
            return self._acknowledged(self._store.delete(self.table, key, event_time=moment))
        except (UsageError, FutureTimeError) as error:
            if (message := str(error).removeprefix("event_time: ")) == str(error):
                raise
            raise self._intake.refusal([Problem(0, self.table.event_time, "time", moment, message)]) from None

    def _refuse_rewritten_keys(self, records: Sequence[Any], instances: Sequence[Contract]) -> None:
        own = iter(instances)
        problems = problems_among(
            map(self._intake.spelled, records),
            lambda record: check_key(self.table, record, next(own)),
            field=self.table.key[0],
        )
        if problems:
            raise self._intake.refusal(problems)

    def _future(self, row: int, moment: object) -> Problem:
        message = f"The time {ahead_of(self._now_us())}"
        return Problem(row, self.table.event_time, "time_in_future", moment, message)

    def _now_us(self) -> int:
        return from_seconds(self._store.clock())

    def _acknowledged(self, written: Written) -> Response:
        self._backend.metrics.writes(self.table.name).inc(written.rows)
        return JsonResponse(as_json(written))
