"""Locations: a file's path or a server's URL, and how to show one without its password."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from colonnade.errors import UsageError
from colonnade.paths import FilePath

DEFAULT_KEYSPACE = "colonnade"

_SECRET_OPTION = "(?i:password|secret|scram_(?:client|server)_key)"


def is_url(location: str) -> bool:
    return "://" in location


def scheme_of(location: str) -> str | None:
    return location.partition("://")[0].strip().lower() if is_url(location) else None


def is_valkey(location: str) -> bool:
    return scheme_of(location) in ("valkey", "valkeys", "redis", "rediss")


def redacted(location: str) -> str:
    """The location as a message may show it. A password is hidden even if it is not percent-encoded."""
    location = re.sub(rf"({_SECRET_OPTION}\s*=)[^&]*", r"\1***", location)
    return re.sub(r"(?s)(://(?:[^:@]*:)?).*@", r"\1***@", location, count=1)


def without_password(location: str) -> str:
    """The location for another machine, which has to find the password by itself."""
    if not is_url(location):
        return location
    address, _, query = re.sub(r"(?s)(://[^:@/?]*):[^/?]*@", r"\1@", location, count=1).partition("?")
    names = {option: unquote(option.partition("=")[0]) for option in query.split("&") if option}
    kept = "&".join(option for option, name in names.items() if not re.search(_SECRET_OPTION, name))
    return f"{address}?{kept}" if kept else address


def real_path(location: FilePath) -> Path:
    text = os.fspath(location)
    if not text or "\0" in text or is_url(text):
        raise UsageError(
            f"{redacted(text)!r} is not a file's path; name a database file, such as colonnade.db"
        )
    # Unlike pathlib, `os.path` does not raise at an unknown user or a loop of links.
    return Path(os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111


@dataclass(frozen=True)
class ServerUrl:
    """A location, split into what the driver is given and the keyspace that it names on that server."""

    for_driver: str = field(repr=False)
    keyspace: str
    shown: str

    @property
    def address(self) -> str:
        """The server and keyspace alone, with no login and no option: safe to store."""
        scheme, _, rest = self.for_driver.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}?keyspace={self.keyspace}"

    @classmethod
    def parse(cls, location: str) -> "ServerUrl":
        shown = redacted(location)
        scheme, _, rest = location.strip().partition("://")
        # A driver would take the end of such a password for the host, and print it in its error.
        if set(rest.rpartition("@")[0]) & set("@/?#[]"):
            raise UsageError(
                f"{shown}: percent-encode the user name and password:"
                " write @ as %40, / as %2F, ? as %3F, # as %23, [ as %5B and ] as %5D"
            )
        address, _, query = rest.partition("?")
        options = [option for option in query.split("&") if option]
        chosen = [option for option in options if option.startswith("keyspace=")]
        keyspace = chosen[-1].removeprefix("keyspace=") if chosen else DEFAULT_KEYSPACE
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", keyspace):
            raise UsageError(
                f'{shown}: "{keyspace}" cannot name a keyspace;'
                " use up to 63 lower-case letters, digits and underscores, with no digit first"
            )
        others = "&".join(option for option in options if option not in chosen)
        return cls(f"{scheme.lower()}://{address}{'?' if others else ''}{others}", keyspace, shown)
