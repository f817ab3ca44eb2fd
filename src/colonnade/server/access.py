"""Who may read and write: holders of a token, or else programs on this machine, but never a web page."""

import base64
import hashlib
import hmac
import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

from pydantic import SecretStr

from colonnade.errors import UsageError
from colonnade.server.errors import HttpError
from colonnade.settings import Settings

Right = Literal["read", "write"]
Headers = Mapping[bytes, bytes]

SHORTEST_NETWORK_TOKEN = 16
_PROXY_HEADERS = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip cf-connecting-ip".split()
)
_MAKE_A_TOKEN = 'python -c "import secrets; print(secrets.token_urlsafe())"'


class Access:
    """Admits or refuses each request by its headers alone, before any of its body is read."""

    def __init__(self, settings: Settings) -> None:
        self._read = _digest_of(settings.token)
        self._write = _digest_of(settings.write_token)
        if self._read is not None and self._read == self._write:
            raise UsageError(
                "COLONNADE_TOKEN and COLONNADE_WRITE_TOKEN are the same, so every reader could write; "
                f"make another with: {_MAKE_A_TOKEN}"
            )

    def admit(self, right: Right, headers: Headers, *, client: str, http_version: str) -> None:
        _refuse_other_sites(headers)
        if self._read is None:
            _refuse_other_machines(headers.get(b"host", b""), client)
            _refuse_proxies(headers, http_version)
            if right == "read" or self._write is None:
                return
        held = self._right_of(_token_in(headers))
        if held is None:
            variable = "COLONNADE_TOKEN" if right == "read" else "COLONNADE_WRITE_TOKEN"
            raise HttpError(
                f'the token is missing or wrong; send "Authorization: Bearer <the server\'s {variable}>"',
                401,
                headers={"www-authenticate": 'Basic realm="Colonnade: the password is the token"'},
            )
        if right == "write" and held == "read":
            raise HttpError("this token only reads; writing needs the server's COLONNADE_WRITE_TOKEN", 403)

    def _right_of(self, token: bytes) -> Right | None:
        # Digests all have one length, so the time taken says nothing of the token's.
        digest = hashlib.sha256(token).digest()
        reads = hmac.compare_digest(digest, self._read or b"")
        writes = hmac.compare_digest(digest, self._write or b"")
        return "write" if writes else "read" if reads else None


def refuse_open_network(settings: Settings) -> None:
    """Raise unless the address is this machine's own, or tokens that are hard to guess guard it."""
    if is_loopback(settings.host):
        return
    if settings.token is None:
        raise UsageError(
            f"refusing to serve on {settings.host} without a token: anyone who reaches it could read the "
            f"store. Set COLONNADE_TOKEN (and COLONNADE_WRITE_TOKEN to allow writes); make one with: "
            f"{_MAKE_A_TOKEN}"
        )
    for name, token in (("COLONNADE_TOKEN", settings.token), ("COLONNADE_WRITE_TOKEN", settings.write_token)):
        if token is not None and len(token) < SHORTEST_NETWORK_TOKEN:
            raise UsageError(
                f"refusing to serve on {settings.host}: {name} has fewer than {SHORTEST_NETWORK_TOKEN} "
                f"characters and could be guessed; make one with: {_MAKE_A_TOKEN}"
            )


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _refuse_other_sites(headers: Headers) -> None:
    origin = headers.get(b"origin")
    foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
    # An image or a script sends no Origin. A link that the user follows shows its answer only to them.
    embedded = (
        headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        and headers.get(b"sec-fetch-dest") != b"document"
    )
    if foreign or embedded:
        raise HttpError(
            "a web page on another site may not call this server; call it from your back end", 403
        )


@lru_cache(maxsize=64)
def _refuse_other_machines(host_header: bytes, client: str) -> None:
    # A page whose own name resolves to 127.0.0.1 is same-origin to the browser: only Host gives it away.
    host = host_header.decode("latin-1")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not (is_loopback(name) and is_loopback(client)):
        raise HttpError(
            "without a token this server answers only its own machine, as localhost or 127.0.0.1; "
            "set COLONNADE_TOKEN to serve others",
            403,
        )


def _refuse_proxies(headers: Headers, http_version: str) -> None:
    """A proxy's requests come from this machine, whoever made them."""
    # As it comes, nginx adds no header, but has long passed requests on as HTTP/1.0. Granian calls that "1".
    if not _PROXY_HEADERS.isdisjoint(headers) or http_version in ("1", "1.0"):
        raise HttpError(
            "this request came through a proxy, or as HTTP/1.0, and without a token this server answers "
            "only its own machine; set COLONNADE_TOKEN to serve others",
            403,
        )


def _token_in(headers: Headers) -> bytes:
    """A bearer token, or the password that a browser sends after asking for it."""
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials.strip() if scheme.lower() == b"bearer" else b""


def _digest_of(token: SecretStr | None) -> bytes | None:
    return None if token is None else hashlib.sha256(token.get_secret_value().encode()).digest()
