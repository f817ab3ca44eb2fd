"""Locations that name a server, and how to show one without its password."""

import re
from dataclasses import dataclass, field

from colonnade.errors import UsageError

DEFAULT_KEYSPACE = "colonnade"

_SCHEME = re.compile(r"[A-Za-z][\w+.-]+://")


def is_url(location: str) -> bool:
    return _SCHEME.match(location) is not None


def is_valkey(location: str) -> bool:
    return location.lower().startswith(("valkey://", "valkeys://", "redis://", "rediss://"))


def redacted(location: str) -> str:
    """The location as a message may show it. A password is hidden even if it is not percent-encoded."""
    location = re.sub(r"(?i)((?:password|secret)\s*=)[^&]*", r"\1***", location)
    return re.sub(r"(?s)(://(?:[^:@]*:)?).*@", r"\1***@", location, count=1)


@dataclass(frozen=True)
class ServerUrl:
    """A location, split into what the driver is given and the keyspace that it names on that server."""

    for_driver: str = field(repr=False)
    keyspace: str
    shown: str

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
