"""Object stores, through obstore. An input is copied to disk to be read, and an output is sent once whole."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, Self

from colonnade.errors import MissingExtraError, SourceError, UsageError
from colonnade.paths import FilePath

# `Path` makes one slash of two.
_URL = re.compile(r"(?s)(s3a?|gs|az|abfss?)://?([^/]*)/?(.*)")
# A request has 30 seconds, body and all.
_RANGE_BYTES = 16 * 2**20
# These come to under two seconds. The library's own ten may take three minutes.
RETRIES = 4


@dataclass(frozen=True)
class Object:
    """A key in a bucket. A listing also gives its size and its ETag."""

    bucket: str
    key: PurePosixPath
    _store: Any
    size_bytes: int = 0
    etag: str | None = None

    @classmethod
    def at(cls, url: FilePath) -> Self:
        scheme, bucket, key = next(_URL.finditer(os.fspath(url))).groups()
        if ":" in bucket:
            raise UsageError(
                f"a URL of {scheme}:// holds no login and no port; set those in the environment, "
                "as in AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
            )
        try:
            from obstore.store import from_url
        except ImportError:
            raise MissingExtraError.needed_for(f"A URL of {scheme}://", extra="cloud") from None
        bucket = f"{scheme}://{bucket}"
        with _asking("open", bucket):
            return cls(bucket, PurePosixPath(key), from_url(bucket, retry_config={"max_retries": RETRIES}))

    def __str__(self) -> str:
        return "/".join([self.bucket, *self.key.parts])

    def with_key(self, key: PurePosixPath) -> Self:
        return replace(self, key=key)

    def stat(self) -> Self | None:
        """This object as a listing would give it, or None if there is none."""
        with _asking("read", self), suppress(FileNotFoundError):
            return self._listed(self._store.head(str(self.key))) if self.key.parts else None
        return None

    def under(self) -> Iterator[Self]:
        """Every object under this key, at any depth. The library asks for page after page."""
        with _asking("list", self):
            for page in self._store.list("/".join(self.key.parts), chunk_size=1000):
                yield from map(self._listed, page)

    def download(self, path: Path) -> Path:
        """The bytes that were listed. An object that has been replaced since is an error."""
        with _asking("read", self), path.open("wb") as file:
            for start in range(0, self.size_bytes, _RANGE_BYTES):
                part = {"range": (start, min(start + _RANGE_BYTES, self.size_bytes)), "if_match": self.etag}
                file.write(self._store.get(str(self.key), options=part).bytes())
        return path

    def upload(self, path: Path) -> None:
        """Send a file, or the files in a folder."""
        for part in sorted(path.iterdir()) if path.is_dir() else ():
            self.with_key(self.key / part.name).upload(part)
        if path.is_file():
            with _asking("write", self):
                self._store.put(str(self.key), path)

    def _listed(self, found: Any) -> Self:
        return replace(self, key=PurePosixPath(found["path"]), size_bytes=found["size"], etag=found["e_tag"])


def is_object_url(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and _URL.match(os.fspath(path)) is not None


@contextmanager
def downloaded(path: FilePath) -> Iterator[Path]:
    """Yield a local file as it is, or a copy of an object."""
    if not is_object_url(path):
        yield Path(path)
        return
    if (found := Object.at(path).stat()) is None:
        raise SourceError(f"there is no object {path}")
    with TemporaryDirectory(prefix="colonnade-") as folder:
        copy = Path(folder, found.key.name)
        copy.touch(0o600)  # A restored store is no wider than its backup.
        yield found.download(copy)


@contextmanager
def uploading(url: FilePath, *, new: bool = False) -> Iterator[Path]:
    """Yield the place for a file or a folder, which is sent to `url` if the block succeeds."""
    target = Object.at(url)
    if new and (target.stat() or any(target.under())):
        raise UsageError(f"{target} exists, and would be overwritten; name a new one")
    with TemporaryDirectory(prefix="colonnade-") as folder:
        draft = Path(folder, target.key.name or "draft")
        yield draft
        target.upload(draft)


@contextmanager
def _asking(doing: str, what: object) -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        raise SourceError(f"cannot {doing} {what}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    """What a store said, without the body of its answer, which may repeat the login."""
    # deltalake draws the chain of causes with red arrows.
    text = re.sub(r"\s*\x1b\[31m↳\x1b\[0m", ":", str(error)).partition("\n\n")[0]
    code = re.search(r"<Code>(\w+)</Code>", text)
    said = text.partition("<")[0].rstrip(": \n")
    return f"{said} ({code[1]})" if code else said
