"""`File`: a path, with what the file cannot say about itself."""

import io
import os
import shlex
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

from colonnade.errors import UsageError
from colonnade.paths import FilePath


@dataclass(frozen=True, repr=False)
class File(os.PathLike[str]):
    """A file, a folder or a glob, here or in an object store, or `-`, with how to read it."""

    path: FilePath
    _: KW_ONLY
    #: Python's name for the encoding of text that is not Unicode, such as "cp1252".
    encoding: str | None = None
    separator: str | None = None
    #: The character that comes before a quote inside a cell, if quotes are not doubled.
    escape: str | None = None
    #: The header's line or row, from 1. For a file with none, the columns' names, or False.
    header: int | Sequence[str] | None = None
    sheet: str | None = None
    #: The key of a JSON object that holds the records, with dots between nested keys.
    records: str | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    #: Whether a row may leave out its last cells, which are then missing.
    short_rows: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.header, list):
            object.__setattr__(self, "header", tuple(self.header))
        for name, value in {"path": self.path, **self.options}.items():
            is_valid, wanted = _RULES[name]
            if not is_valid(value):
                raise UsageError(f"{name}={value!r} cannot be used; give {wanted}")
        if self.escape and self.escape == self.separator:
            raise UsageError(f"{self.escape!r} cannot be both the separator and the escape; change one")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    __str__ = __fspath__

    def __repr__(self) -> str:
        options = (_keyword(name, value) for name, value in self.options.items())
        return f"File({', '.join([_literal(str(self)), *options])})"

    @property
    def options(self) -> dict[str, Any]:
        """The options that were given."""
        values = ((option, getattr(self, option.name)) for option in fields(File)[1:])
        return {option.name: value for option, value in values if value is not option.default}


@dataclass(frozen=True, repr=False, kw_only=True)
class SomeFiles(File):
    """Those of a location's files that have these names."""

    names: frozenset[str]


def option(name: str, value: Any) -> str:
    """An option for a message, ready to paste into Python or a command."""
    return f"{_keyword(name, value)} ({flag(name, value)})"


def flag(name: str, value: Any) -> str:
    """An option as a command takes it."""
    start = f"--{name.replace('_', '-')}"
    if isinstance(value, bool):
        return start if value else f"{start} none"
    text = ",".join(value) if isinstance(value, tuple) else str(value)
    text = text if text.isprintable() else text.encode("unicode_escape").decode()
    return f"{start} {shlex.quote(text)}"


def _keyword(name: str, value: Any) -> str:
    return f"{name}={_literal(value)}"


def _literal(value: Any) -> str:
    text = repr(value)
    return text if '"' in text else text.replace("'", '"')


def _is_encoding(name: Any) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _is_mark(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and not value.isalnum() and value not in '"\r\n\0'


def _is_header(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(map(_is_text, value))
    return value is False or (type(value) is int and value >= 1)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value != ""


_RULES: dict[str, tuple[Any, str]] = {
    "path": (lambda path: isinstance(path, str | os.PathLike), "the path of a file or a folder"),
    "encoding": (_is_encoding, 'the name of an encoding, such as "cp1252"'),
    "separator": (_is_mark, 'one character, such as "~" or "\\t"'),
    "escape": (_is_mark, "one character, such as a backslash"),
    "header": (_is_header, "the header's line from 1, a list of the columns' names, or False"),
    "sheet": (_is_text, "the sheet's name"),
    "records": (_is_text, 'the key that holds the records, such as "results"'),
    "decimal": ((".", ",").__contains__, '"." or ","'),
    "date_order": (("dmy", "mdy", "ymd").__contains__, '"dmy", "mdy" or "ymd"'),
    "short_rows": (lambda value: value is True, "True or False"),
}
