"""Checking the addresses that users write."""

from urllib.parse import urlsplit


def is_valid_url(url: str, schemes: tuple[str, ...] = ("http", "https")) -> bool:
    """Return whether an address has one of these schemes, a host, and a valid port if it has any."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
