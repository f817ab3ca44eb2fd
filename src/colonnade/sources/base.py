"""What every kind of source shares: the form of its new rows, and how it keeps its secrets."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from hashlib import sha256
from importlib import import_module
from typing import Any
from urllib.parse import quote, unquote

from colonnade.errors import ColonnadeError, MissingExtraError, SourceError, UsageError

#: How far a source has been read, as JSON. None is its start.
Position = Any

_GROUP_BYTES = 8 * 2**20
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = "(?i:password|pwd|secret|token|key)"
_SECRETS_IN_URL = (
    r"(?:^|://)[^:/@]*:(?!//)(.+)@",
    # A URL's options end at &, ODBC's at a semicolon, and libpq's at a space.
    *(rf"{_SECRET_NAME}=([^{end}]+)" for end in "&; "),
)


@dataclass(frozen=True)
class Extract:
    """What is new at a source since some position."""

    #: Anything that `ingest` takes.
    data: Any
    #: Gives the position after it, once the data has been read.
    position: Callable[[], Position]
    #: Whether the data is all that the source holds.
    is_whole: bool


class NothingNew(Exception):
    """Raised at the end of an extract's data if the last sync read exactly the same rows."""


def digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


def sql_type(value: object) -> str:
    """The SQL type of a cursor's value."""
    if isinstance(value, datetime):
        return "timestamptz" if value.tzinfo else "timestamp"
    return "date" if isinstance(value, date) else "bigint"


def gathered(batches: Iterable[Any]) -> Iterator[list[Any]]:
    """Arrow batches in groups that are worth checking at once. There is at least one, which may be empty."""
    held: list[Any] = []
    size_bytes = 0
    for batch in batches:
        if size_bytes >= _GROUP_BYTES:
            yield held
            held, size_bytes = [], 0
        held.append(batch)
        size_bytes += batch.nbytes
    yield held


def library(name: str, *, needed_by: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise MissingExtraError.needed_for(needed_by, extra=extra) from None


class Secrets:
    """Fills in each `${NAME}` from the environment, and takes the values back out of any error."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}

    def filled(self, text: str) -> str:
        def value_of(variable: re.Match[str]) -> str:
            if not (value := os.environ.get(variable[1])):
                raise UsageError(f"the environment variable {variable[1]} is not set, or is empty; set it")
            self._stand_ins[value] = variable[0]
            is_login = "://" in text[: variable.start()] and "@" in text[variable.end() :]
            return quote(value, safe="") if is_login else value

        whole = _VARIABLE.sub(value_of, text)
        for pattern in _SECRETS_IN_URL:
            for secret in re.findall(pattern, whole):
                self._stand_ins |= {secret: "***", unquote(secret): "***"}
        return whole

    def filled_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        filled = {
            name: self.filled(each) if isinstance(each, str) else each for name, each in options.items()
        }
        self._stand_ins |= {str(filled[name]): "***" for name in filled if re.search(_SECRET_NAME, name)}
        return filled

    @contextmanager
    def reading(self, what: object, cause: Callable[[Exception], str] = str) -> Iterator[None]:
        """Make a library's error a `SourceError` that holds no secret, and has no cause that does."""
        try:
            yield
        except ColonnadeError:
            raise
        except Exception as error:  # noqa: BLE001 - each driver has classes of its own
            text = cause(error).strip()
            for secret in sorted(filter(None, self._stand_ins), key=len, reverse=True):
                # A value as short as a port would also match inside other words.
                pattern = re.escape(secret) if len(secret) > 5 else rf"(?<!\w){re.escape(secret)}(?!\w)"
                text = re.sub(pattern, self._stand_ins[secret], text)
            raise SourceError(f"cannot read {what}: {text}") from None
