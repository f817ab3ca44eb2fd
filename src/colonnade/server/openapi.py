"""The OpenAPI document, from the endpoints and the contracts that they name."""

import re
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from colonnade.contracts import Description
from colonnade.server.endpoints import TEXT, Endpoint, FieldOf, Schema, list_of, object_of

_COMPONENTS = "#/components/schemas/"
_BAD_VALUE = object_of(
    row={"type": ["integer", "null"]}, field={"type": ["string", "null"]}, type=TEXT, value={}, message=TEXT
)
# Feast's client knows an unknown name by a JSON text in place of the object.
_ERROR = {"anyOf": [object_of(error=TEXT, errors=list_of(_BAD_VALUE)), TEXT]}
_ERRORS = {
    "401": "The token is missing or wrong",
    "403": "The token only reads, or the caller is a web page or another machine",
    "404": "The table has never been written, or the name or key is unknown",
    "409": "The definitions no longer fit the stored table",
    "413": "The body is past a limit",
    "415": "The body is not JSON",
    "422": "The request is bad: each error names its row, field and value",
    "503": "The store cannot be reached",
}


def document(endpoints: Iterable[Endpoint], *, needs_token: bool) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in endpoints:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _described(endpoint, needs_token)
    models = _Models(paths)
    errors = {status: _response(meaning, _ERROR) for status, meaning in _ERRORS.items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Colonnade", "version": version("colonnade")},
        "paths": models.resolved(paths),
        "components": {
            "schemas": models.components,
            "responses": errors,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _described(endpoint: Endpoint, needs_token: bool) -> dict[str, Any]:
    described: dict[str, Any] = {
        "operationId": re.sub(r"\W+", "_", endpoint.name.lower()),
        "summary": endpoint.summary,
        "parameters": [
            {"name": name, "in": "query", "required": name not in endpoint.optional_query, "schema": schema}
            for name, schema in endpoint.query.items()
        ],
        "responses": {"200": _response("Done", endpoint.gives or TEXT, endpoint.media_type)}
        | {status: {"$ref": f"#/components/responses/{status}"} for status in _ERRORS},
    }
    if endpoint.takes is not None:
        content = {"application/json": {"schema": endpoint.takes}}
        described["requestBody"] = {"required": True, "content": content}
    if endpoint.right:
        described["security"] = [{"token": []}, *([] if needs_token else [{}])]
    return described


def _response(meaning: str, schema: Schema, media_type: str = "application/json") -> dict[str, Any]:
    return {"description": meaning, "content": {media_type.partition(";")[0]: {"schema": schema}}}


class _Generator(GenerateJsonSchema):
    """Pydantic's JSON Schema, corrected where a contract reads a type another way."""

    def time_schema(self, schema: Any) -> dict[str, Any]:
        """The format `time` demands an offset, which a contract's time of day never has."""
        return {"type": "string", "format": "time-local"}


class _Models:
    """The schemas of all the models named anywhere in a value, made together so that no two names clash."""

    def __init__(self, value: Any) -> None:
        self._classes: dict[int, type[BaseModel]] = {}
        for named in _named_in(value):
            if id(named) not in self._classes:
                self._classes[id(named)] = named.build() if isinstance(named, Description) else named
        self._references, schemas = models_json_schema(
            [(model, "validation") for model in dict.fromkeys(self._classes.values())],
            by_alias=False,
            schema_generator=_Generator,
            ref_template=_COMPONENTS + "{model}",
        )
        self.components: dict[str, Any] = schemas["$defs"]

    def resolved(self, value: Any) -> Any:
        if isinstance(value, FieldOf):
            name = self.resolved(value.contract)["$ref"].removeprefix(_COMPONENTS)
            return self.components[name]["properties"][value.name]
        if isinstance(value, dict):
            return {key: self.resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.resolved, value))
        if isinstance(value, type | Description):
            return self._references[self._classes[id(value)], "validation"]
        return value


def _named_in(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_in(item)
    elif isinstance(value, FieldOf):
        yield value.contract
    elif isinstance(value, type | Description):
        yield value
