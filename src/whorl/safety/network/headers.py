"""HTTP headers, as the proxy passes them on."""

from collections.abc import Collection, Iterable

Headers = list[tuple[bytes, bytes]]

FOR_THE_PROXY = (b"keep-alive", b"proxy-authorization", b"proxy-connection")
"""The names of those that concern only the connection to the proxy."""


def without(headers: Iterable[tuple[bytes, bytes]], names: Collection[bytes]) -> Headers:
    """Return the headers less those with these lower-case names."""
    return [(name, value) for name, value in headers if name.lower() not in names]
