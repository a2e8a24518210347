"""What a session's programs may reach, and the record of what they were refused."""

import ipaddress
from collections.abc import Callable, Iterable
from typing import NamedTuple

from whorl.core.hosts import patterns
from whorl.safety.network.questions import DNS_PORT
from whorl.safety.sandbox.refusals import Refusal, how_to_lift

_METADATA = ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::/32", "fd20:ce::254")
"""Clouds' metadata services that are not on a link-local address."""
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_MOST_REFUSALS = 1000


class Target(NamedTuple):
    host: str
    """In its canonical spelling."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Refused(OSError):
    """The sandbox does not allow a connection."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(describe(refusal))


def describe(refusal: Refusal) -> str:
    """Say what was refused, and which command allows it."""
    if refusal.right != "host":
        return f"The sandbox refused {refusal.target}: {refusal.reason}."
    reason = refusal.reason or "it is not on the network's allow-list"
    return f"The sandbox refused {refusal.target}: {reason}. {how_to_lift('host', refusal.target)}"


class Access:
    def __init__(
        self, allowed: Callable[[], Iterable[str]], on_connection: Callable[[Target], None] = lambda _: None
    ) -> None:
        """`allowed` gives the patterns of the moment."""
        self.on_connection = on_connection
        """Is told of each connection that a program is let make."""
        self._allowed = allowed
        self.closed_ports = {DNS_PORT}
        """Those on loopback that lead further: of a resolver, and of the user's own proxies."""
        self.refusals: dict[Refusal, int] = {}
        """Each with the `count` at which it last happened."""
        self.count = 0

    def allows(self, host: str) -> bool:
        return patterns.is_local(host) or patterns.matches(host, self._allowed())

    def refuse(self, refusal: Refusal) -> Refused:
        """Record a refusal, and return the error to raise."""
        self.count += 1
        self.refusals.pop(refusal, None)
        self.refusals[refusal] = self.count
        if len(self.refusals) > _MOST_REFUSALS:
            del self.refusals[next(iter(self.refusals))]
        return Refused(refusal)

    def check_host(self, host: str, any_public: bool = False) -> None:
        """Raise `Refused` unless the host is on the list, or may be public and `any_public` is set."""
        address = patterns.as_address(host)
        may_be_public = address is None or _is_public(address)
        if not (self.allows(host) or (any_public and may_be_public)):
            raise self.refuse(Refusal("host", host))

    def check_address(self, host: str, reached: Target) -> None:
        """Raise `Refused` if `host`, which has passed `check_host`, must not lead to this address."""
        address = patterns.as_address(reached.host)
        assert address
        if not self.allows(host) and not _is_public(address):
            raise self.refuse(Refusal("host", host, "it is not a public host"))
        if patterns.is_local(reached.host) and reached.port in self.closed_ports:
            reason = "a proxy or a resolver there would lead round the network's allow-list"
            raise self.refuse(Refusal("none", str(reached), reason))
        if is_metadata(address) and not self.allows(reached.host):
            reason = f"it is a link-local or metadata address, to which {host} leads"
            raise self.refuse(Refusal("host", reached.host, reason))


def _is_public(address: patterns.Address) -> bool:
    return _untranslated(address).is_global and not address.is_multicast and not is_metadata(address)


def is_metadata(address: patterns.Address) -> bool:
    address = _untranslated(address)
    return address.is_link_local or patterns.matches(str(address), _METADATA)


def _untranslated(address: patterns.Address) -> patterns.Address:
    return ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else address
