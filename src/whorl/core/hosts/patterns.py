"""Host names, addresses and the patterns that match them."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from whorl.core.errors import UsageError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_LONGEST_NAME = 253


def as_address(host: str) -> Address | None:
    """Return the address that `host` spells, or None for a name. IPv4 within IPv6 comes out as IPv4."""
    try:
        address = ipaddress.ip_address(host.removeprefix("[").removesuffix("]").partition("%")[0])
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if address.version == 6 else address


def canonical(host: str) -> str | None:
    """Return the standard spelling of a name or an address, or None if it is neither."""
    if address := as_address(host):
        return str(address)
    try:
        name = host.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    # Resolvers read `127.1` and `0x7f000001` as addresses.
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name) or _NUMBER.fullmatch(name.rpartition(".")[2]):
        return None
    return name


def host_of(url: str) -> str | None:
    """Return the canonical host of a URL, if it has a valid one."""
    try:
        return canonical(urlsplit(url).hostname or "")
    except ValueError:
        return None


def is_local(host: str) -> bool:
    """Tell whether a canonical host is this machine's loopback."""
    if address := as_address(host):
        return address.is_loopback or address.is_unspecified
    return host == "localhost" or host.endswith(".localhost")


def parse(pattern: str) -> str:
    """Return the standard spelling of a name, `*.name`, an address or a network. Raises `UsageError`."""
    text = pattern.strip()
    if host := canonical(text):
        return host
    domain = canonical(text.removeprefix("*."))
    if domain and not as_address(domain):
        return f"*.{domain}"
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_network(text, strict=False))
    if text == "*":
        raise UsageError('* is not a host. To allow every host, say /allow network or set "network": true.')
    if host := host_of(text if "://" in text else f"//{text}"):
        raise UsageError(f"A host is allowed whole, with no scheme, port or path. Name it as {host}.")
    raise UsageError(
        f"{pattern!r} is not a host. Name one as example.com, *.example.com, 192.0.2.7 or 192.0.2.0/24."
    )


def matches(host: str, patterns: Iterable[str]) -> bool:
    """Tell whether a canonical host fits one of these parsed patterns. `*.a.com` does not cover `a.com`."""
    address = as_address(host)
    for pattern in patterns:
        if pattern == host or (pattern.startswith("*.") and host.endswith(pattern[1:])):
            return True
        if address and "/" in pattern and address in ipaddress.ip_network(pattern):
            return True
    return False
