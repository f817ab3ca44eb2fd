"""What an endpoint is. The router, the guards and the OpenAPI document all read the same declaration."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Protocol

from msgspec import Struct
from starlette.responses import Response

from colonnade.features import FeatureStore, Table
from colonnade.server.access import Right
from colonnade.server.bodies import BodyLimits, parse_json
from colonnade.server.metrics import Metrics
from colonnade.server.recorder import Recorder
from colonnade.server.refusals import Refusal
from colonnade.server.schemas import Schema
from colonnade.settings import Settings

#: Each lane has threads of its own, so that slow work in one never queues the others.
LaneName = Literal["read", "write", "score", "report"]


class Call(Struct, frozen=True):
    query: bytes
    body: bytes

    def items(self) -> tuple[list[Any], bool]:
        """The body's items, and whether it was a list of them rather than one alone."""
        value = parse_json(self.body)
        return (value, True) if isinstance(value, list) else ([value], False)


class Pending(Struct, frozen=True):
    """A call that has been read. `serve` gives a result for each item, and may get other calls' items too."""

    serve: Callable[[list[Any]], Sequence[Any]]
    items: Sequence[Any]
    respond: Callable[[Sequence[Any]], Response]


@dataclass(frozen=True)
class Operation:
    """With no `lane` it runs on the event loop, and with no `right` anyone may call it."""

    method: str
    path: str
    summary: str
    handle: Callable[[Call], Response | Pending]
    lane: LaneName | None
    right: Right | None = "read"
    limits: BodyLimits | None = None
    takes: Schema = None
    gives: Schema = None
    query: Mapping[str, Schema] = field(default_factory=dict)
    optional_query: Sequence[str] = ()
    media_type: str = "application/json"

    @cached_property
    def name(self) -> str:
        return f"{self.method} {self.path}"


class Endpoints(Protocol):
    def operations(self) -> list[Operation]: ...


@dataclass(frozen=True)
class Backend:
    """What every endpoint works with."""

    store: FeatureStore
    tables: Sequence[Table[Any]]
    settings: Settings
    metrics: Metrics
    recorder: Recorder

    def read_limits(self, *, rows_depth: int = 1) -> BodyLimits:
        return self._limits(self.settings.max_keys, "COLONNADE_MAX_KEYS", rows_depth)

    def write_limits(self, *, rows_depth: int = 1) -> BodyLimits:
        return self._limits(self.settings.max_records, "COLONNADE_MAX_RECORDS", rows_depth)

    @cached_property
    def max_answer_bytes(self) -> int:
        return self.settings.max_answer_mb << 20

    def answer_too_large(self) -> Refusal:
        return Refusal(
            f"the answer would be over the limit of {self.settings.max_answer_mb} MB; ask for fewer rows "
            "at a time, or raise COLONNADE_MAX_ANSWER_MB",
            413,
        )

    def _limits(self, rows: int, setting: str, rows_depth: int) -> BodyLimits:
        return BodyLimits(self.settings.max_body_mb, rows, setting, rows_depth, self.settings.max_values)


class JsonResponse(Response):
    """A 200 whose body is JSON already. It skips the general way of making headers, which is slow."""

    def __init__(self, body: bytes, *headers: tuple[bytes, bytes]) -> None:
        self.status_code, self.body, self.background = 200, body, None
        self.raw_headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(body)),
            *headers,
        ]
