"""Reading a JSON body, and refusing one that passes a limit as soon as it does."""

import re
from dataclasses import dataclass

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from colonnade.server.access import Headers
from colonnade.server.errors import HttpError
from colonnade.settings import Settings

MAX_NESTING = 32

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_BRACKET_AND_COMMAS = re.compile(rb"([][{}]|^)(,*)")


@dataclass(frozen=True)
class BodyLimits:
    """The most that a body may hold. `rows_depth` says what has an item per row: 1 is a body that is a list.

    `values` bounds the fields and list items of one row, at any depth, and likewise all that is in no row.
    """

    size_mb: int
    rows: int
    rows_setting: str
    rows_depth: int
    values: int


def read_limits(settings: Settings, *, rows_depth: int = 1) -> BodyLimits:
    rows = settings.max_keys
    return BodyLimits(settings.max_body_mb, rows, "COLONNADE_MAX_KEYS", rows_depth, settings.max_values)


def write_limits(settings: Settings, *, rows_depth: int = 1) -> BodyLimits:
    rows = settings.max_records
    return BodyLimits(settings.max_body_mb, rows, "COLONNADE_MAX_RECORDS", rows_depth, settings.max_values)


async def read_body(receive: Receive, headers: Headers, limits: BodyLimits) -> bytes:
    # A web page can send any other type to another site without asking it first.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HttpError('the body must be JSON; send the header "Content-Type: application/json"', 415)
    declared = headers.get(b"content-length", b"")
    declared_bytes = int(declared[:20]) if declared.isdigit() else -1
    _check_size(declared_bytes, limits)
    outline, size_bytes = None, 0
    chunks: list[bytes] = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunk: bytes = message.get("body", b"")
        size_bytes += len(chunk)
        _check_size(size_bytes, limits)
        # Granian ends each body with an empty message, and waiting for it costs as much as a read.
        is_last = size_bytes == declared_bytes or not message.get("more_body")
        if outline is None and is_last and not _may_pass_a_limit(chunk, limits):
            return chunk
        outline = outline or _Outline(limits)
        outline.feed(chunk)
        chunks.append(chunk)
        if is_last:
            return b"".join(chunks)


def _check_size(size_bytes: int, limits: BodyLimits) -> None:
    if size_bytes > limits.size_mb << 20:
        raise HttpError(
            f"the body is over the limit of {limits.size_mb} MB; send it in parts, "
            "or raise COLONNADE_MAX_BODY_MB",
            413,
        )


def _may_pass_a_limit(body: bytes, limits: BodyLimits) -> bool:
    return len(body) >= min(limits.rows, limits.values) or body.count(b"[") + body.count(b"{") > MAX_NESTING


class _Outline:
    """Follows the brackets and commas of JSON as it arrives, without building any value."""

    def __init__(self, limits: BodyLimits) -> None:
        self._limits = limits
        self._open: list[bytes] = []
        self._commas = 0
        self._values_in_row = 0
        self._values_outside = 0
        self._in_text = False
        self._cut_escape = b""

    def feed(self, chunk: bytes) -> None:
        for bracket, commas in _BRACKET_AND_COMMAS.findall(self._structure_of(chunk)):
            if bracket in (b"[", b"{"):
                self._enter(bracket)
            elif bracket:
                del self._open[-1:]
            if commas and len(self._open) == self._limits.rows_depth and self._holds_rows():
                self._count_rows(len(commas))
            elif commas:
                self._count_values(len(commas))

    def _structure_of(self, chunk: bytes) -> bytes:
        """The chunk's brackets and commas, less those inside text."""
        unescaped = (self._cut_escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._cut_escape = b"\\" if unescaped.endswith(b"\\") else b""
        parts = unescaped.translate(None, _NOT_STRUCTURE).split(b'"')
        outside = parts[self._in_text :: 2]
        self._in_text ^= len(parts) % 2 == 0
        return b"".join(outside)

    def _enter(self, bracket: bytes) -> None:
        self._open.append(bracket)
        if len(self._open) > MAX_NESTING:
            raise HttpError(f"the body is nested deeper than the limit of {MAX_NESTING} levels", 413)
        if len(self._open) == self._limits.rows_depth and self._holds_rows():
            self._commas = self._values_in_row = 0
        else:
            self._count_values(1)

    def _holds_rows(self) -> bool:
        """An object is one record if it is the body. Further in, it is a column whose rows have labels."""
        return self._limits.rows_depth > 1 or self._open[0] == b"["

    def _count_values(self, count: int) -> None:
        depth, most = self._limits.rows_depth, self._limits.values
        if len(self._open) > depth and self._holds_rows():
            self._values_in_row += count
        else:
            self._values_outside += count
        if self._values_in_row > most or self._values_outside > most:
            raise HttpError(
                f"a record has more than the limit of {most:,} fields and list items; send fewer, "
                "or raise COLONNADE_MAX_VALUES",
                413,
            )

    def _count_rows(self, commas: int) -> None:
        self._values_in_row = 0
        self._commas += commas
        if self._commas >= self._limits.rows:
            raise HttpError(
                f"the request has more than the limit of {self._limits.rows:,} rows; send it in parts, "
                f"or raise {self._limits.rows_setting}",
                413,
            )
