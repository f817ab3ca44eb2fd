"""Reading a table: one key, or many."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, get_args

import msgspec
from pydantic import ValidationError

from colonnade.contracts import Contract
from colonnade.contracts.cells import cells_of, to_cell
from colonnade.contracts.json_spelling import as_json
from colonnade.errors import UsageError
from colonnade.features import Answer, Table
from colonnade.features.errors import ReadTooLargeError
from colonnade.features.rows import Status
from colonnade.server.intake import Intake
from colonnade.server.keys import Keys
from colonnade.server.operations import Backend, Call, JsonResponse, Operation, Pending
from colonnade.server.refusals import Refusal
from colonnade.server.schemas import TEXT, holding, list_of

STATUS = {"enum": list(get_args(Status))}

#: The store's answer for a key, and the same as it goes out.
Found = tuple[Answer, dict[str, Any]]

_KINDS_SPELLED_ALIKE = ("int", "float", "bool", "str", "date", "datetime", "time", "uuid")


class TableReads:
    def __init__(self, table: Table[Any], backend: Backend) -> None:
        self.table = table
        self._backend = backend
        self._cells = served_cells(table.contract)
        self._as_json = json_writer(table.contract)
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

    def read(self, keys: Sequence[Any]) -> list[Found]:
        try:
            reading = self._backend.store.read(self.table, keys, max_bytes=self._backend.max_answer_bytes)
        except ReadTooLargeError:
            raise self._backend.answer_too_large() from None
        except (ValidationError, UsageError):
            self.keys.check(keys)
            raise
        self._backend.metrics.count_reads(self.table.name, reading.answers)
        cells = self._cells
        return [
            (
                answer,
                {
                    "row": None if answer.row is None else cells(answer.row),
                    "status": answer.status,
                    "receipt": receipt,
                },
            )
            for answer, receipt in zip(*reading, strict=True)
        ]

    def recorded(self, keys: Sequence[Any], found: Sequence[Found], *, as_list: bool = True) -> bytes:
        """The answer's body, once it is on its way to the log."""
        name, key_texts, receipts, shown = self.table.name, [], [], []
        for answer, each in found:
            key_texts.append(answer.key_text or "")
            receipts.append(each["receipt"])
            shown.append(each)
        request, body = self._as_json(keys), self._as_json(shown if as_list else shown[0])
        self._backend.recorder.record("read", name, request, body, keys={name: key_texts}, receipts=receipts)
        return body

    def _one(self, call: Call) -> Pending:
        keys = [self.keys.one_in_query(call.query)]
        return Pending(self.read, keys, lambda found: JsonResponse(self.recorded(keys, found, as_list=False)))

    def _many(self, call: Call) -> Pending:
        given, is_list = call.items()
        if not is_list:
            example = ", ".join(f'"{field}": ...' for field in self.table.key)
            raise Refusal(f"the body must be a list of keys, such as [{{{example}}}]")
        keys = self.keys.in_json(given)
        return Pending(self.read, keys, lambda found: JsonResponse(self.recorded(keys, found)))


def served_cells(contract: type[Contract]) -> Callable[[Any], dict[str, Any]]:
    """Gives the cells of a row that the store has just made, with no copy where they are its own values."""
    converts = any(spec.computed or to_cell(spec.type) for spec in contract.describe().fields)
    return cells_of(contract) if converts else vars


def json_writer(contract: type[Contract]) -> Callable[[Any], bytes]:
    """`as_json`, or msgspec, which is quicker, where it spells every cell of the contract the same way."""
    kinds = {spec.type.innermost.kind for spec in contract.describe().fields}
    return msgspec.json.encode if kinds.issubset(_KINDS_SPELLED_ALIKE) else as_json
