"""Reading a table: one key, or many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, get_args

from pydantic import ValidationError
from starlette.responses import Response

from colonnade.contracts import Contract
from colonnade.contracts.cells import cells_of, to_cell
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import Reading, Table
from colonnade.features.rows import Status
from colonnade.server.intake import Intake
from colonnade.server.keys import Keys
from colonnade.server.operations import TEXT, Backend, Call, JsonResponse, Operation, holding, list_of
from colonnade.server.refusals import Refusal

STATUS = {"enum": list(get_args(Status))}


class TableReads:
    def __init__(self, table: Table[Any], backend: Backend) -> None:
        self.table = table
        self._backend = backend
        self._cells = served_cells(table.contract)
        self.keys = Keys(table, Intake(table.contract, table.name, backend.metrics))

    def operations(self) -> list[Operation]:
        path, key = f"/tables/{self.table.name}", self.keys.schemas
        description = self.table.contract.describe()
        row = replace(description.settled(), name=f"{description.name}Row")
        answer = holding(row={"anyOf": [row, {"type": "null"}]}, status=STATUS, receipt=TEXT)
        spellings = [holding(**key), *(key.values() if len(key) == 1 else ())]
        return [
            Operation("GET", f"{path}/rows", "Read one key", self._one, "read", query=key, gives=answer),
            Operation(
                "POST",
                f"{path}/read",
                "Read a list of keys, from one snapshot",
                self._many,
                "read",
                limits=self._backend.read_limits(),
                takes=list_of({"anyOf": spellings}),
                gives=list_of(answer),
            ),
        ]

    def read(self, keys: Sequence[Any]) -> tuple[Reading, list[dict[str, Any]]]:
        """Read and count the keys. Also gives each answer as it goes out, and as the log keeps it."""
        try:
            reading = self._backend.store.read(self.table, keys)
        except (ValidationError, UsageError):
            self.keys.check(keys)
            raise
        self._backend.metrics.count_reads(self.table.name, reading.answers)
        cells = self._cells
        return reading, [
            {"row": None if row is None else cells(row), "status": status, "receipt": receipt}
            for (status, row, _, _), receipt in zip(*reading, strict=True)
        ]

    def record(self, keys: Sequence[Any], reading: Reading, answer: bytes) -> None:
        name = self.table.name
        self._backend.recorder.record(
            "read", name, as_json(keys), answer, found={name: reading.answers}, receipts=reading.receipts
        )

    def _one(self, call: Call) -> Response:
        keys = [self.keys.one_in_query(call.query)]
        reading, (answer,) = self.read(keys)
        self.record(keys, reading, body := as_json(answer))
        return JsonResponse(body)

    def _many(self, call: Call) -> Response:
        keys, is_list = call.items()
        if not is_list:
            example = ", ".join(f'"{field}": ...' for field in self.table.key)
            raise Refusal(f"the body must be a list of keys, such as [{{{example}}}]")
        keys = self.keys.in_json(keys)
        reading, answers = self.read(keys)
        self.record(keys, reading, body := as_json(answers))
        return JsonResponse(body)


def served_cells(contract: type[Contract]) -> Callable[[Any], dict[str, Any]]:
    """Gives the cells of a row that the store has just made, with no copy where they are its own values."""
    converts = any(spec.computed or to_cell(spec.type) for spec in contract.describe().fields)
    return cells_of(contract) if converts else vars
