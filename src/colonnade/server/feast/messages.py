"""Feast's requests, and its way of saying that a name is unknown. Unknown options are ignored."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from pydantic import BaseModel, BeforeValidator, ValidationError

from colonnade.contracts.json_spelling import as_json
from colonnade.errors import did_you_mean
from colonnade.server.errors import HttpError
from colonnade.serving.checking import BadRequestError, bad_values_in, parse_json

# A column of rows is a list or an object, in an object, in the body.
ROWS_DEPTH = 3

# Each row repeats a column's name, and so does each of its errors.
MAX_NAME_CHARACTERS = 1000

Columns = dict[str, list[Any]]
_Message = TypeVar("_Message", bound=BaseModel)

_UNKNOWN = {
    "table": (404, "FeatureViewNotFoundException"),
    "feature set": (404, "FeatureServiceNotFoundException"),
    "push source": (422, "PushSourceNotFoundException"),
}


def _in_row_order(frame: object) -> object:
    """`DataFrame.to_dict()` gives each column as an object, keyed by the rows' labels."""
    if not isinstance(frame, dict):
        return frame
    labelled = [column for column in frame.values() if isinstance(column, dict)]
    if any(column.keys() != labelled[0].keys() for column in labelled):
        raise ValueError("the columns differ in their rows' labels; give each a value for every row")
    return {
        name: list(map(column.__getitem__, labelled[0])) if isinstance(column, dict) else column
        for name, column in frame.items()
    }


_Frame = Annotated[Columns, BeforeValidator(_in_row_order, dict[str, list[Any] | dict[str, Any]])]


class FeastRead(BaseModel):
    """The body of `/get-online-features`."""

    entities: Columns
    features: tuple[str, ...] | None = None
    feature_service: str | None = None
    full_feature_names: bool = False


class FeastWrite(BaseModel):
    """The body of `/write-to-online-store`."""

    feature_view_name: str
    df: _Frame


class FeastPush(BaseModel):
    """The body of `/push`."""

    push_source_name: str
    df: _Frame
    to: Literal["online", "offline", "online_and_offline"] = "online"


class Names(msgspec.Struct):
    """What any of the requests names. Reading only these is quick enough for the event loop."""

    features: list[str] | None = None
    feature_service: str | None = None
    feature_view_name: str = ""
    push_source_name: str = ""


def names_in(body: bytes) -> Names:
    try:
        return msgspec.json.decode(body, type=Names)
    except (msgspec.DecodeError, UnicodeDecodeError):  # The handler says what is wrong.
        return Names()


class _UnknownName(HttpError):
    """An error as Feast's client reads it: JSON inside a JSON text, which names the class to raise."""

    raised_as: str

    def body(self) -> bytes:
        return as_json(json.dumps({"module": "feast.errors", "class": self.raised_as, "message": str(self)}))


def parsed(body: bytes, message: type[_Message]) -> _Message:
    try:
        return message.model_validate(parse_json(body))
    except ValidationError as error:
        raise BadRequestError(bad_values_in(error, row=None)) from None


def require(kind: str, name: str, known: Mapping[str, object]) -> None:
    if name not in known:
        error = _UnknownName(f'there is no {kind} "{name[:200]}"{did_you_mean(name[:200], known)}')
        error.status, error.raised_as = _UNKNOWN[kind]
        raise error


def check_lengths(columns: Columns, name: str) -> None:
    if len(longest := max(columns, key=len, default="")) > MAX_NAME_CHARACTERS:
        raise HttpError(
            f'the name of column "{longest[:40]}..." is over the limit of {MAX_NAME_CHARACTERS:,} characters',
            413,
        )
    if len(set(map(len, columns.values()))) > 1:
        lengths = {len(values): column for column, values in columns.items()}
        shown = ", ".join(f'"{column}" has {length}' for length, column in list(lengths.items())[:3])
        raise HttpError(f"the columns of {name} differ in length ({shown}); give each a value for every row")
