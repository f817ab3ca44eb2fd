"""A `File` as a source: the files that are new, or have changed."""

import glob
from pathlib import Path

from colonnade.contracts.file_options import File, SomeFiles
from colonnade.contracts.files import ReadError
from colonnade.contracts.files.inputs import Listed, listing
from colonnade.objects import is_object_url
from colonnade.sources.base import Extract, Position, digest


def new_files(location: File, position: Position) -> Extract | None:
    """The position is a fingerprint of each file. One that changes while it is read is read again."""
    found, seen = listing(location), set(position or ())
    if (
        not found
        and is_object_url(url := str(location))
        and not url.endswith("/")
        and glob.escape(url) == url
    ):
        raise ReadError(f"there is no data at {url}; if it is a folder that may be empty, end it with /")
    prints = {each.name: digest(each.name, location.options, *_version(each)) for each in found}
    if not (names := frozenset(each.name for each in found if prints[each.name] not in seen and _size(each))):
        return None
    files = SomeFiles(location.path, names=names, **location.options)
    return Extract(files, lambda: list(prints.values()), is_whole=not found[0].relative.parts)


def _size(file: Listed) -> int:
    return file.place.stat().st_size if isinstance(file.place, Path) else file.place.size_bytes


def _version(file: Listed) -> tuple[int, object]:
    return _size(file), file.place.stat().st_mtime_ns if isinstance(file.place, Path) else file.place.etag
