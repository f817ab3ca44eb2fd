"""How an endpoint is declared. The router, the access check and the OpenAPI document read one declaration."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal, get_args

from msgspec import Struct
from starlette.responses import Response
from starlette.types import Scope

from colonnade.contracts import Contract
from colonnade.features import Aggregate
from colonnade.features.declarations.schema import Status
from colonnade.server.access import Right
from colonnade.server.bodies import BodyLimits
from colonnade.serving.checking import parse_json

#: Each pool has threads of its own, so that slow work in one never queues the others.
PoolName = Literal["read", "write", "change", "score", "report", "probe"]

#: JSON Schema, in which a model class, a description or a `FieldOf` stands for its own schema.
Schema = Any

TEXT = {"type": "string"}
STATUS = {"enum": list(get_args(Status))}


class Call(Struct, frozen=True):
    """What a handler gets of a request, once it has passed the access check and the limits."""

    query: bytes
    body: bytes
    scope: Scope

    def items(self) -> tuple[list[Any], bool]:
        """The body's items, and whether it was a list of them rather than one alone."""
        value = parse_json(self.body)
        return (value, True) if isinstance(value, list) else ([value], False)


class Batchable(Struct, frozen=True):
    """Work that a handler returns in place of a response, to be done together with that of other calls.

    `serve` gives a result for each of the items of all those calls, and `respond` gets this call's results.
    """

    serve: Callable[[Sequence[Any]], Sequence[Any]]
    items: list[Any]
    respond: Callable[[Sequence[Any]], Response]


Handler = Callable[[Call], Response | Batchable]
Lane = Callable[[Call], str]


def in_lane(name: str) -> Lane:
    return lambda _call: name


_ONE_LANE = in_lane("")


def lane_of(sources: Iterable[object]) -> str:
    """An aggregate is read from the store, which may be away while its online copy serves the tables."""
    return "aggregates" if any(isinstance(source, Aggregate) for source in sources) else ""


@dataclass(frozen=True)
class Endpoint:
    """A method and a path, and the function that answers them.

    With no `pool` it runs on the event loop, with no `right` anyone may call it, and with no `limits` its
    body is not read. `lane` names what a call may have to wait for, and each name has its own copy of the
    pool. `version` is that of the model that answers. `summary` and the fields from `takes` on are for the
    OpenAPI document.
    """

    method: str
    path: str
    summary: str
    handle: Handler
    _: KW_ONLY
    pool: PoolName | None
    lane: Lane = _ONE_LANE
    right: Right | None = "read"
    limits: BodyLimits | None = None
    version: str = ""
    takes: Schema = None
    gives: Schema = None
    query: Mapping[str, Schema] = field(default_factory=dict)
    optional_query: Sequence[str] = ()
    media_type: str = "application/json"

    @cached_property
    def name(self) -> str:
        return f"{self.method} {self.path}"

    @cached_property
    def subject(self) -> str:
        """The table, feature set or model that the path names, if any."""
        return "".join(self.path.split("/")[2:3])


class Routes(dict[tuple[str, str], Endpoint]):
    """An app's endpoints, by method and path."""

    def add(self, method: str, path: str, summary: str, **options: Any) -> Callable[[Handler], Handler]:
        """A decorator that declares its function as an endpoint. The options are those of `Endpoint`."""

        def declare(handle: Handler) -> Handler:
            self[method, path] = Endpoint(method, path, summary, handle, **options)
            return handle

        return declare


class JsonResponse(Response):
    """A 200 whose body is JSON already. It skips the general way of making headers, which is slow."""

    def __init__(self, body: bytes, *headers: tuple[bytes, bytes]) -> None:
        self.status_code, self.body, self.background = 200, body, None
        self.raw_headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            *headers,
        ]


@dataclass(frozen=True)
class FieldOf:
    """Stands in a `Schema` for one field of a contract."""

    contract: type[Contract]
    name: str


def one_or_many(item: Schema) -> Schema:
    return {"anyOf": [item, list_of(item)]}


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def object_of(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
