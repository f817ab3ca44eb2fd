"""Serving a table or an aggregate: reads are counted and logged, and a write's errors name each bad row."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract
from colonnade.contracts.json_spelling import record_reader
from colonnade.errors import UsageError
from colonnade.features import Answer, FutureTimeError, ReadTooLargeError, Table, View, Written
from colonnade.features.read.current import Readable
from colonnade.features.served.predictions import time_of
from colonnade.features.serving_log import Exchange
from colonnade.features.times import MAX_AHEAD_US, ahead_of, to_us
from colonnade.features.write.changes import RowChange, check_key
from colonnade.serving.answers import json_writer, served_cells
from colonnade.serving.backend import Backend
from colonnade.serving.checking import BadValue, RequestChecker, bad_values_among, bad_values_in
from colonnade.serving.views import key_record, key_specs, log_name, window_digests
from colonnade.store.limits import checked_key

#: The store's answer for a key, and the same as it goes out: `row`, `status` and `receipt`.
ReadRow = tuple[Answer, dict[str, Any]]


class ReadService:
    """Reads one table or aggregate, for keys as JSON spells them."""

    def __init__(self, source: Readable, backend: Backend) -> None:
        self.source = source
        self.description = source.contract.describe()
        self.checker = RequestChecker(source.contract, source.name, backend.metrics)
        self._backend = backend
        self._store = backend.store
        self._cells = served_cells(source.contract)
        self._as_json = json_writer(self.description.fields)
        self._log_name = log_name(source)
        self._windows = b"".join(window_digests([View.of(source)]).values())
        self._read_key = record_reader(key_specs(source))

    def decoded_keys(self, keys: list[Any]) -> list[Any]:
        """The keys, each a value, a list or an object, with JSON's stand-ins read."""
        if self._read_key is None:
            return keys
        return [self._read_key(key_record(self.source, key)) for key in keys]

    def read(self, keys: Sequence[Any]) -> list[ReadRow]:
        try:
            reading = self._store.read(self.source, keys, max_bytes=self._backend.max_answer_bytes)
        except ReadTooLargeError:
            raise self._backend.answer_too_large() from None
        except (ValidationError, UsageError):
            self.check_keys(keys)
            raise
        self._backend.metrics.count_reads(self.source.name, reading.answers)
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

    def log_answer(self, keys: Sequence[Any], found: Sequence[ReadRow], *, as_list: bool = True) -> bytes:
        """Log what `read` found, and return it as JSON."""
        name, key_texts, receipts, shown = self.source.name, [], [], []
        for answer, each in found:
            key_texts.append(answer.key_text or "")
            receipts.append(each["receipt"])
            shown.append(each)
        body, recorder = self._as_json(shown if as_list else shown[0]), self._backend.recorder
        if found and recorder.wants_exchange():
            logged, asked = {self._log_name: key_texts}, self._as_json(keys)
            time_s, receipts = time_of(receipts[0]), list(set(receipts))
            recorder.record(
                Exchange(time_s, "read", name, logged, receipts, asked, body, {}, windows=self._windows)
            )
        return body

    def check_keys(self, keys: Sequence[Any]) -> None:
        self._check_each(keys, lambda key: checked_key(self.source.key_text(key)))

    def _check_each(self, items: Iterable[Any], check: Callable[[Any], object]) -> None:
        if values := bad_values_among(items, check, field=self.source.key_fields[0]):
            raise self.checker.error(values) from None


class TableService(ReadService):
    """Also writes a table, for records as JSON spells them."""

    def __init__(self, table: Table[Any], backend: Backend) -> None:
        super().__init__(table, backend)
        self.table = table
        self._time_field = table.event_time or "event_time"

    def put_each(self, lists: Sequence[list[Contract]]) -> list[Written | Exception]:
        """Write several requests' checked records together. Give each outcome to `written`."""
        return self._store.put_each(self.table, lists)

    def written(self, instances: Sequence[Contract], outcome: Written | Exception) -> Written:
        if isinstance(outcome, UsageError):
            self.check_storable(instances)
        if isinstance(outcome, Exception):
            raise outcome
        return self._counted(outcome)

    def update(self, key: Any, changes: dict[str, Any]) -> Written:
        try:
            return self._counted(self._store.update(self.table, key, self.checker.decoded(changes)))
        except ValidationError as error:
            raise self.checker.error(bad_values_in(error, row=0)) from None
        except FutureTimeError:
            raise self.checker.error([self._future(0, changes.get(self._time_field))]) from None

    def delete(self, key: Any, *, event_time: Any) -> Written:
        try:
            return self._counted(self._store.delete(self.table, key, event_time=event_time))
        except (UsageError, FutureTimeError) as error:
            if (message := str(error).removeprefix("event_time: ")) == str(error):
                raise
            bad_time = BadValue(0, self._time_field, "time", event_time, message)
            raise self.checker.error([bad_time]) from None

    def check_records(self, records: Sequence[Any]) -> list[Contract]:
        """An instance for each record, or an error that names each one that is bad or from the future."""
        table, instances = self.table, self.checker.check(records)
        if self.description.model_validators:
            own = iter(instances)
            self._check_each(map(self.checker.decoded, records), lambda it: check_key(table, it, next(own)))
        zone, latest_us = table.schema.timezone, self._backend.now_us() + MAX_AHEAD_US
        moments = (
            enumerate(getattr(instance, table.event_time) for instance in instances)
            if table.event_time
            else ()
        )
        if future := [self._future(row, at) for row, at in moments if to_us(at, zone) > latest_us]:
            raise self.checker.error(future)
        return instances

    def check_storable(self, instances: Sequence[Contract]) -> None:
        """Name each row that passes the contract but cannot be stored, as with too long a key."""
        check = partial(RowChange.of, schema=self.table.schema, now_us=self._backend.now_us())
        self._check_each(map(self.table.cells_of, instances), check)

    def _future(self, row: int, moment: object) -> BadValue:
        message = f"The time {ahead_of(self._backend.now_us())}"
        return BadValue(row, self._time_field, "time_in_future", moment, message)

    def _counted(self, written: Written) -> Written:
        self._backend.metrics.writes(written.table).inc(written.rows)
        return written


def put_all(records: Mapping[TableService, Sequence[Any]], backend: Backend) -> None:
    """Check records for several tables, and write them in one commit."""
    instances = {service: service.check_records(each) for service, each in records.items()}
    try:
        reports = backend.store.put_all({service.table: each for service, each in instances.items()})
    except UsageError:
        for service, each in instances.items():
            service.check_storable(each)
        raise
    for written in reports:
        backend.metrics.writes(written.table).inc(written.rows)
