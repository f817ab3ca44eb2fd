"""A request to copy for each endpoint, made from its declaration and checked against its contract.

No value comes from a stored row, so that a pasted write or delete is unlikely to touch one.
"""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from random import Random
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from colonnade.contracts import Contract, FieldSpec
from colonnade.contracts.column_types import COLUMN_TYPES
from colonnade.contracts.json_spelling import as_json, record_reader
from colonnade.contracts.made_up import Source, values_of
from colonnade.features import FeatureSet, Table
from colonnade.server.endpoints import Endpoint, FieldOf, Schema

if TYPE_CHECKING:
    from colonnade.model import Model

_TRIES = 200
_PLAIN_KEYS: dict[str, Any] = {"str": "example", "int": 987_654_321}


class CurlExample(NamedTuple):
    """A `curl` command, and the fields for which no value was found that the contract accepts."""

    command: str
    unfilled: list[str]


class CurlExamples:
    """Makes requests. Those that only read prefer `typical` values, by field, so that lookups find a row."""

    def __init__(
        self,
        tables: Iterable[Table[Any]],
        feature_sets: Iterable[FeatureSet],
        *,
        typical: Mapping[str, Any],
        now: datetime,
    ) -> None:
        self._tables, self._typical, self._now = list(tables), typical, now
        self._records: dict[tuple[type[Contract], bool], tuple[dict[str, Any], list[str]]] = {}
        self._unfilled: list[str] = []
        self._keys = {field for table in self._tables for field in table.key}
        # A request's key must also pass the contract of the table that it is looked up in.
        self._looked_up = {
            part.column: FieldOf(view.table.contract, part.field)
            for feature_set in feature_sets
            for view in feature_set.views
            for part in view.key_parts
        }

    def of(self, endpoint: Endpoint, *, base: str, token: str | None) -> CurlExample:
        """`token` names the variable that holds the token, if the endpoint needs one."""
        reads, self._unfilled = endpoint.right != "write", []
        query = {
            name: value if isinstance(value := self._value(schema, reads), str) else json.dumps(value)
            for name, schema in endpoint.query.items()
            if name not in endpoint.optional_query
        }
        url = shlex.quote(base + endpoint.path + (f"?{urlencode(query)}" if query else ""))
        lines = [f"curl -X {endpoint.method} {url}".replace("-X GET ", "", 1)]
        if token:
            lines.append(f'-H "Authorization: Bearer ${token}"')
        if endpoint.takes is not None:
            body = self._for_feast(endpoint.path, reads) or self._value(endpoint.takes, reads)
            lines += [
                "-H 'Content-Type: application/json'",
                f"-d {shlex.quote(json.dumps(body, ensure_ascii=False))}",
            ]
        return CurlExample(" \\\n  ".join(lines), list(dict.fromkeys(self._unfilled)))

    def _value(self, schema: Schema, reads: bool) -> Any:
        if isinstance(schema, FieldOf):
            record, unfilled = self._record(schema.contract, reads)
            self._unfilled += {schema.name}.intersection(unfilled)
            return record.get(schema.name)
        if isinstance(schema, type):
            record, unfilled = self._record(schema, reads)
            self._unfilled += unfilled
            return record
        if "anyOf" in schema:
            return self._value(schema["anyOf"][0], reads)
        if "items" in schema:
            return [self._value(schema["items"], reads)]
        return {name: self._value(each, reads) for name, each in schema["properties"].items()}

    def _for_feast(self, path: str, reads: bool) -> dict[str, Any] | None:
        """Feast's bodies name their table, so their schemas do not say what a row is."""
        named_by = {"/write-to-online-store": "feature_view_name", "/push": "push_source_name"}
        if path not in (*named_by, "/get-online-features"):
            return None
        table = self._tables[0]
        columns = {name: [value] for name, value in self._value(table.contract, reads).items()}
        if path in named_by:
            return {named_by[path]: table.name, "df": columns}
        features = [f"{table.name}:{name}" for name in columns if name not in table.key]
        return {"features": features, "entities": {name: columns[name] for name in table.key}}

    def _record(self, contract: type[Contract], reads: bool) -> tuple[dict[str, Any], list[str]]:
        if (contract, reads) not in self._records:
            specs = [spec for spec in contract.describe().fields if not spec.computed]
            choices = {spec.name: self._choices(contract, spec, reads) for spec in specs}
            self._records[contract, reads] = _accepted_record(contract, choices)
        return self._records[contract, reads]

    def _choices(self, contract: type[Contract], spec: FieldSpec, reads: bool) -> list[Any]:
        """A field's values as JSON spells them, best first."""
        declared = contract.model_fields[spec.name].examples or []
        # A declared key may be a real one, so a write takes it only if nothing made up will do.
        values = [*declared] if reads or spec.name not in self._keys else []
        if reads and (typical := self._typical.get(spec.name)) is not None:
            with suppress(ValueError, KeyError):  # A profile spells every category as text.
                values.append(TypeAdapter(COLUMN_TYPES[spec.kind].python).validate_python(typical))
        if spec.name in self._looked_up and all(contract is not table.contract for table in self._tables):
            values.append(self._value(self._looked_up[spec.name], reads))
        if spec.kind in ("date", "datetime"):
            now = self._now.astimezone(ZoneInfo(spec.type.timezone or "UTC")).replace(microsecond=0)
            values += [now.date() if spec.kind == "date" else now, now.strftime(spec.type.format or "%F")]
        if spec.kind in _PLAIN_KEYS and (spec.kind == "str" or spec.identifies or spec.name in self._keys):
            values.append(_PLAIN_KEYS[spec.kind])
        values += [*values_of(spec.type, Source(())), *declared]
        return list(from_json(as_json(values)))


def typical_values(models: Iterable["Model"]) -> dict[str, Any]:
    """Each field's commonest or middle value in training."""
    typical: dict[str, Any] = {}
    for model in models:
        for name, field in model.profile.fields.items():
            if field.labels:
                typical[name] = next(iter(field.labels))
            elif field.role == "number" and field.histogram.total:
                typical[name] = float(f"{field.histogram.median:.3g}")
    return typical


def _accepted_record(
    contract: type[Contract], choices: Mapping[str, list[Any]]
) -> tuple[dict[str, Any], list[str]]:
    """A record of these values that passes, or else the last one tried, with the fields that it fails on."""
    fields, random = contract.describe().fields, Random(0)
    read = record_reader(fields) or dict
    names = {name: spec.name for spec in fields for name in (spec.name, *spec.aliases)}
    places = dict.fromkeys(choices, 0)
    for _ in range(_TRIES):
        record = {name: values[places[name] % len(values)] for name, values in choices.items()}
        try:
            contract.model_validate(read(record))
        except Exception as error:  # noqa: BLE001 - A user's validator can raise anything at a made-up value.
            problems = error.errors() if isinstance(error, ValidationError) else []
            refused = {names.get(str(problem["loc"][0])) for problem in problems if problem["loc"]}
        else:
            return record, []
        blamed = [name for name in choices if name in refused]
        # A rule across fields names none of them.
        for name in blamed or random.sample(list(choices), 1):
            places[name] += 1
    return record | {name: choices[name][0] for name in blamed}, blamed or list(choices)
