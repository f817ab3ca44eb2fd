"""Feast's `/write-to-online-store` and `/push`. Each row passes its contract, and reaches history too."""

from collections.abc import Mapping, Sequence
from functools import partial

from starlette.responses import Response

from colonnade.errors import UsageError, did_you_mean
from colonnade.server.feast.envelopes import (
    ROWS_DEPTH,
    Columns,
    FeastPush,
    FeastWrite,
    check_lengths,
    opened,
    require,
)
from colonnade.server.feast.values import records_in
from colonnade.server.operations import Backend, Call, JsonResponse, Operation
from colonnade.server.writes import TableWrites


class FeastWrites:
    def __init__(self, writes: Mapping[str, TableWrites], backend: Backend) -> None:
        self._writes = writes
        self._backend = backend
        self._limits = backend.write_limits(rows_depth=ROWS_DEPTH)
        self._push_sources = {name: [name] for name in writes} | backend.settings.push_sources
        for source, names in self._push_sources.items():
            for name in set(names) - writes.keys():
                raise UsageError(
                    f'push source "{source}" names no table "{name}"{did_you_mean(name, writes)}'
                )

    def operations(self) -> list[Operation]:
        post = partial(
            Operation, "POST", lane="write", right="write", limits=self._limits, gives={"type": "null"}
        )
        write = {"allOf": [FeastWrite], "properties": {"feature_view_name": {"enum": list(self._writes)}}}
        push = {"allOf": [FeastPush], "properties": {"push_source_name": {"enum": list(self._push_sources)}}}
        return [
            post("/write-to-online-store", "Feast: write rows to a table", self._write, takes=write),
            post("/push", "Feast: write rows to the tables of a push source", self._push, takes=push),
        ]

    def _write(self, call: Call) -> Response:
        request = opened(call.body, FeastWrite)
        require("table", request.feature_view_name, self._writes)
        return self._write_to([request.feature_view_name], request.df)

    def _push(self, call: Call) -> Response:
        request = opened(call.body, FeastPush)
        require("push source", request.push_source_name, self._push_sources)
        return self._write_to(self._push_sources[request.push_source_name], request.df)

    def _write_to(self, names: Sequence[str], columns: Columns) -> Response:
        check_lengths(columns, "df")
        writes = [self._writes[name] for name in dict.fromkeys(names)]
        tables = [each.table for each in writes]
        accepted = [each.accept(records_in(columns, each.table, beside=tables)) for each in writes]
        try:
            written = self._backend.store.put_all(dict(zip(tables, accepted, strict=True)))
        except UsageError:
            for each, instances in zip(writes, accepted, strict=True):
                each.refuse_unstorable(instances)
            raise
        for report in written:
            self._backend.metrics.writes(report.table).inc(report.rows)
        return JsonResponse(b"null")
