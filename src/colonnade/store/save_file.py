"""The save file: a whole keyspace as versioned, checksummed JSON, one row to a line."""

import codecs
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date, datetime
from itertools import starmap
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import msgspec

from colonnade.atomic import is_database, replacing
from colonnade.errors import PersistenceError
from colonnade.objects import downloaded
from colonnade.paths import FilePath
from colonnade.progress import progress
from colonnade.store import limits
from colonnade.store.codec import StoredRow, encode, packable, unpack
from colonnade.store.engines import Page
from colonnade.store.engines.batches import batches
from colonnade.store.engines.refusals import check_format
from colonnade.store.reserved import refuse_reserved

FORMAT = "colonnade-keyspace"
VERSION = 1

_PLAIN = frozenset({type(None), bool, int, str})


class _Bytes(msgspec.Struct, tag="bytes", forbid_unknown_fields=True):
    """Bytes, as base64."""

    value: bytes


class _Date(msgspec.Struct, tag="date", forbid_unknown_fields=True):
    """A date, as ISO 8601."""

    value: date


class _Datetime(msgspec.Struct, tag="datetime", forbid_unknown_fields=True):
    """A datetime with its offset, as ISO 8601."""

    value: str


class _Float(msgspec.Struct, tag="float", forbid_unknown_fields=True):
    """A float that JSON has no number for."""

    value: Literal["nan", "inf", "-inf"]


_Value = bool | int | float | str | _Bytes | _Date | _Datetime | _Float | None


class _Row(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One line of the file: a `StoredRow` with its key."""

    key: str
    timestamp: float
    values: dict[str, _Value]
    expires: float | None = None
    own_times: dict[str, tuple[float, float | None]] | None = None


class _Family(msgspec.Struct, forbid_unknown_fields=True):
    """A family's name, and its lines undecoded."""

    name: str
    rows: list[msgspec.Raw]


class _Header(msgspec.Struct):
    """The fields that every version has."""

    format: str
    version: int


class _File(_Header, forbid_unknown_fields=True):
    """The whole file."""

    families: list[_Family]
    sha256: str


def write_save_file(
    path: FilePath, families: Mapping[str, Iterable[Page]], *, source: FilePath | None
) -> None:
    """Write each family's pages of packed rows."""
    digest = hashlib.sha256()
    with (
        replacing(path, no_wider_than=source) as draft,
        draft.open("wb") as file,
        progress("saving") as advance,
    ):
        file.write(f'{{"format": "{FORMAT}", "version": {VERSION}, "families": ['.encode())
        for index, (name, pages) in enumerate(families.items()):
            digest.update(name.encode() + b"\n")
            file.write(b'%s\n{"name": %s, "rows": [' % (b"," if index else b"", msgspec.json.encode(name)))
            separator = b"\n"
            for page in pages:
                lines = [_line(key, unpack(packed)) for key, packed in page]
                digest.update(b"\n".join(lines) + b"\n")
                file.write(separator + b",\n".join(lines))
                separator = b",\n"
                advance(len(page))
            file.write(b"\n]}")
        file.write(f'\n], "sha256": "{digest.hexdigest()}"}}\n'.encode())


@contextmanager
def read_save_file(path: FilePath) -> Iterator[dict[str, Iterator[Page]]]:
    """Each family's pages of packed rows. All are checked before any is given, and wait on disk meanwhile."""
    if is_database(Path(path)):
        raise PersistenceError(f"{path} is a database, not a save file; open it with Keyspace(path)")
    try:
        with ExitStack() as unless_checked:
            families = _spooled(_checked_families(path), unless_checked.enter_context(TemporaryFile()))
            spool = unless_checked.pop_all()
    except OSError as error:
        raise PersistenceError(
            f"cannot load {path} through the temporary folder: {error.strerror}; set TMPDIR to another"
        ) from error
    except RecursionError:
        raise PersistenceError(f"{path} is not a save file: it is nested too deeply") from None
    except ValueError as error:
        raise PersistenceError(f"{path} is not a valid save file: {error}") from None
    with spool:
        yield families


def _checked_families(path: FilePath) -> list[_Family]:
    try:
        with downloaded(path) as local:
            text = local.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise PersistenceError(f"cannot read {path}: {error.strerror}") from error
    header = msgspec.json.decode(text, type=_Header)
    if header.format != FORMAT or header.version < 1:
        raise ValueError(f'its format is not "{FORMAT}"')
    check_format(path, header.version, newest=VERSION)
    file = msgspec.json.decode(text, type=_File)
    if _checksum(file.families) != file.sha256:
        raise PersistenceError(f"{path} fails its checksum, so it was damaged or edited; use another copy")
    return file.families


def _checksum(families: list[_Family]) -> str:
    """White space is left out, so that new line endings or indents do no harm."""
    digest = hashlib.sha256()
    for family in families:
        digest.update(family.name.encode() + b"\n")
        for row in family.rows:
            digest.update(msgspec.json.format(row, indent=-1) + b"\n")
    return digest.hexdigest()


def _spooled(families: list[_Family], spool: IO[bytes]) -> dict[str, Iterator[Page]]:
    def page_at(offset: int, size_bytes: int) -> Page:
        spool.seek(offset)
        return msgspec.msgpack.decode(spool.read(size_bytes), type=Page)

    found: dict[str, Iterator[Page]] = {}
    with progress("checking", total=sum(len(family.rows) for family in families)) as advance:
        for family in families:
            refuse_reserved(limits.checked_name(family.name, "family name"))
            if family.name in found:
                raise ValueError(f'family "{family.name}" appears twice')
            places = []
            for page in batches(_rows(family), lambda row: len(row[1])):
                places.append((spool.tell(), spool.write(encode(page))))
                advance(len(page))
            found[family.name] = starmap(page_at, places)
    spool.flush()
    return found


def _rows(family: _Family) -> Iterator[tuple[str, bytes]]:
    previous, good_names = None, set[str]()
    for index, line in enumerate(family.rows):
        try:
            row = _decode_row(line)
            if previous is not None and row.key <= previous:
                raise ValueError(f'key "{row.key}" is repeated or out of order')
            previous = limits.checked_key(row.key)
            yield row.key, limits.checked_row(encode(_stored(row, good_names)), row.key)
        except ValueError as error:
            raise ValueError(f'family "{family.name}", row {index + 1}: {error}') from None


def _stored(row: _Row, good_names: set[str]) -> StoredRow:
    """The row, checked, and with values that are `packable`."""
    names = row.values.keys() | row.own_times if row.own_times else row.values.keys()
    if not names:
        raise ValueError("it has no cells")
    if not good_names.issuperset(names):
        good_names.update(map(limits.checked_name, names))
    if row.own_times and any(
        ends is None and name not in row.values for name, (_, ends) in row.own_times.items()
    ):
        raise ValueError("a tombstone does not say when it was made")
    values: dict[str, Any] = row.values
    for name, value in values.items():
        if type(value) in _PLAIN:
            limits.checked_value(value, name)
        elif type(value) is not float:
            values[name] = packable(limits.checked_value(_from_json(value), name))
    return StoredRow(row.timestamp, row.expires, values, row.own_times or None)


def _line(key: str, row: StoredRow) -> bytes:
    values = row.values
    for name, value in values.items():
        if not (math.isfinite(value) if type(value) is float else type(value) in _PLAIN):
            values[name] = _to_json(value)
    return _encode_row(_Row(key, row.timestamp_s, values, row.expires_s, row.own_times))


def _to_json(value: Any) -> _Value:
    if type(value) is float:
        return _Float(repr(value))  # type: ignore[arg-type]
    if type(value) is datetime:
        return _Datetime(value.isoformat())
    return _Date(value) if type(value) is date else _Bytes(value)


def _from_json(value: _Bytes | _Date | _Datetime | _Float) -> object:
    if isinstance(value, _Datetime):
        return datetime.fromisoformat(value.value)
    return float(value.value) if isinstance(value, _Float) else value.value


_encode_row = msgspec.json.Encoder().encode
_decode_row = msgspec.json.Decoder(_Row).decode
