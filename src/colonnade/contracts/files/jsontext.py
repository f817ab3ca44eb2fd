"""JSON text into Python values, a record at a time, with each record's line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import jiter

from colonnade.contracts.files.errors import MAX_NESTING, MAX_ROW_BYTES, ReadError, empty_file, row_too_long
from colonnade.contracts.files.sources import Source
from colonnade.contracts.files.text import utf8_chunks

WINDOW_BYTES = 2**20
_SPACE = re.compile(r"\s*")
_WHOLE_LINE = re.compile(r"\{[^\r\n]*\}[ \t]*[\r\n]")
_BRACKET = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|([][{}])')


@dataclass(frozen=True)
class Broken:
    """Text that is in a record's place and is not one."""

    text: str
    kind: str
    message: str


class _RepeatedKeyError(ValueError):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKeyError(f'two keys are named "{key}"; rename or delete one')
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _decoded(text: str) -> Any:
    """jiter is several times faster, but only the standard decoder says what is wrong in our words."""
    try:
        return jiter.from_json(text.encode(), catch_duplicate_keys=True, cache_mode="keys")
    except ValueError:
        return _DECODER.decode(text)


def parse_cell(text: str) -> Any:
    """The list or object that a cell of text holds, or the text itself if it holds none."""
    try:
        return _decoded(text) if text.startswith(("[", "{")) and not _too_deep(text) else text
    except ValueError:
        return text


def json_records(source: Source) -> Iterator[tuple[int, int, dict[str, Any] | Broken]]:
    """The line, size and value of each record in an array, on lines of their own, or one after another."""
    text = _Text(source)
    opening = text.peek()
    if not opening:
        raise empty_file(source.name)
    if opening == "[":
        yield from _array(text)
    elif source.format() == "jsonl" or _WHOLE_LINE.match(text.buffer, text.at):
        yield from _lines(text)
    else:
        while text.peek():
            yield text.value()


class _Text:
    """A window that moves over the file."""

    def __init__(self, source: Source) -> None:
        self.name, self.chunks = source.name, (chunk for chunk, _ in utf8_chunks(source, WINDOW_BYTES))
        self.buffer, self.at, self.line = "", 0, 1

    def more(self) -> bool:
        if len(self.buffer) - self.at > MAX_ROW_BYTES:
            raise row_too_long(self.name, self.line)
        chunk = next(self.chunks, None)
        if chunk is not None:
            self.buffer, self.at = self.buffer[self.at :] + chunk.decode(), 0
        return chunk is not None

    def advance(self, end: int) -> None:
        self.line += self.buffer.count("\n", self.at, end)
        self.at = end

    def peek(self) -> str:
        """The next character after any white space, or nothing at the end."""
        while True:
            if space := _SPACE.match(self.buffer, self.at):
                self.advance(space.end())
            if self.at < len(self.buffer) or not self.more():
                return self.buffer[self.at : self.at + 1]

    def value(self) -> tuple[int, int, dict[str, Any] | Broken]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self.buffer, self.at)
            except json.JSONDecodeError as error:
                at_edge = error.pos > len(self.buffer) - 12 or error.msg.startswith("Unterminated")
                if not (at_edge and self.more()):
                    self.advance(error.pos)
                    raise self.invalid(error.msg) from None
            except RecursionError:
                raise self.too_deep() from None
            except ValueError as error:
                raise self.invalid(str(error)) from None
            else:
                if end < len(self.buffer) or not self.more():
                    break
        line, written = self.line, self.buffer[self.at : end]
        self.check(written)
        self.advance(end)
        return line, len(written), _record(value, written)

    def check(self, written: str) -> None:
        if len(written) > MAX_ROW_BYTES:
            raise row_too_long(self.name, self.line)
        if _too_deep(written):
            raise self.too_deep()

    def invalid(self, problem: str) -> ReadError:
        if near := self.buffer[self.at : self.at + 20].partition("\n")[0]:
            return ReadError(f"{self.name}, line {self.line}: not valid JSON at {near!r}: {problem}")
        return ReadError(f"{self.name}, line {self.line}: the JSON is cut short; export or download it again")

    def too_deep(self) -> ReadError:
        return ReadError(
            f"{self.name}, line {self.line}: values are nested past the limit of {MAX_NESTING} levels"
        )


def _array(text: _Text) -> Iterator[tuple[int, int, dict[str, Any] | Broken]]:
    text.at += 1
    while text.peek() != "]":
        yield text.value()
        if text.peek() not in (",", "]"):
            raise text.invalid("a comma or ] should come here")
        text.at += text.peek() == ","
    text.at += 1
    if text.peek():
        raise text.invalid("nothing should follow the array; write each row as an object")


def _lines(text: _Text) -> Iterator[tuple[int, int, dict[str, Any] | Broken]]:
    more = True
    while more:
        more = text.more()
        # Half of a CRLF may end the window.
        end = max(text.buffer.rfind("\n"), text.buffer.rfind("\r", 0, -1)) + 1 if more else len(text.buffer)
        for line in text.buffer[text.at : end].encode().splitlines():
            if written := line.decode().strip():
                text.check(written)
                yield text.line, len(written), _line(written)
            text.line += 1
        text.at = max(end, text.at)


def _line(written: str) -> dict[str, Any] | Broken:
    try:
        return _record(_decoded(written), written)
    except json.JSONDecodeError as error:
        return Broken(written, "json_invalid", f"not valid JSON: {error.msg}, at character {error.colno}")
    except ValueError as error:
        return Broken(written, "json_invalid", str(error))


def _record(value: Any, written: str) -> dict[str, Any] | Broken:
    if isinstance(value, dict):
        return value
    return Broken(written, "not_a_row", 'not a JSON object; write each row like {"name": value}')


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_NESTING:
        return False
    steps = (1 if found[1] in "[{" else -1 for found in _BRACKET.finditer(text) if found[1])
    return any(depth > MAX_NESTING for depth in accumulate(steps))
