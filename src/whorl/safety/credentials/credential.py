"""A credential: how to sign in, to which server, and for which requests."""

import base64
import re
from collections.abc import Awaitable, Callable
from urllib.parse import unquote, urlsplit

from msgspec import Struct

STAND_IN = "whorl-stand-in"
"""What a tool in the sandbox has in place of a token or a password. It opens nothing."""

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(Struct, frozen=True):
    scheme: str
    host: str
    port: int | None
    """None stands for any port."""

    @classmethod
    def of(cls, url: str) -> "Origin | None":
        """Return the origin of an HTTP or HTTPS address, and None for anything else."""
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            return None
        if parts.scheme not in _DEFAULT_PORTS or not re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.A):
            return None
        return cls(parts.scheme, parts.hostname or "", port or _DEFAULT_PORTS[parts.scheme])

    @property
    def authority(self) -> str:
        """The host and port, as an address or a `Host` header has them."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port in (None, _DEFAULT_PORTS[self.scheme]) else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def includes(self, other: "Origin") -> bool:
        return (self.scheme, self.host) == (other.scheme, other.host) and self.port in (None, other.port)


class Login(Struct, frozen=True):
    authorization: str
    """The value of the `Authorization` header."""
    secrets: tuple[str, ...]

    @classmethod
    def basic(cls, user: str, password: str) -> "Login":
        encoded = base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()
        return cls(f"Basic {encoded}", (encoded, password or user))

    @classmethod
    def token(cls, token: str, scheme: str = "Bearer") -> "Login":
        return cls(f"{scheme} {token}".strip(), (token,))

    @classmethod
    def in_url(cls, url: str) -> "Login | None":
        """Return the user and password in an HTTP or HTTPS address, if it has a password."""
        if Origin.of(url) is None:
            return None
        parts = urlsplit(url)
        return cls.basic(unquote(parts.username or ""), unquote(parts.password)) if parts.password else None

    def __repr__(self) -> str:
        return "Login(...)"


Lookup = Callable[[], Awaitable[Login | None]]
"""Asks a program for a login when one is needed."""


class Credential(Struct, frozen=True):
    origin: Origin
    path: str
    """What it belongs to on that server. If several credentials cover a request, the longest path wins."""
    requests: str
    """A pattern from `scopes`."""
    login: Login | Lookup
    store: str = ""
    """The file that it is from, if cells have a stand-in for it."""

    def covers(self, request: str) -> bool:
        """Tell whether it may be added to a request, as `scopes.describe` gives it."""
        return re.fullmatch(self.requests, request) is not None


def path_of(url: str) -> str:
    """Return the decoded path of an address, without a final slash."""
    return unquote(urlsplit(url).path).rstrip("/")
