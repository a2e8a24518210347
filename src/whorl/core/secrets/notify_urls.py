"""Apprise's URLs, which are credentials: the parts to mask, and the part that may be shown."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from whorl.core import jsonfile
from whorl.core.errors import UsageError
from whorl.core.secrets import values

_START = re.compile(r"([a-zA-Z][\w+]{0,19})://(?:[^/]*@)?([^/?#]*)")
_HOST = re.compile(r"(?:localhost|\d+(?:\.\d+){3}|(?:[a-z0-9-]{1,30}\.)+[a-z]{2,10})(?::\d{1,5})?")


def shown(url: str) -> str:
    """Return the service and any host's name. Many services have a token in the host's place."""
    start = _START.match(url)
    if start is None:
        return "..."
    return f"{start[1]}://{start[2]}/..." if _is_host(start[2]) else f"{start[1]}://..."


def secrets_of(url: str) -> Iterator[str]:
    """Yield a URL, and those of its parts that could be a token or a password."""
    if "://" not in url:
        return
    yield url
    yield from values.url_passwords(url)
    for part in re.split(r"[/?&=@:#,]", url.partition("://")[2]):
        if values.is_key(part) and not _is_host(part):
            yield from (part, unquote(part))


def in_settings(path: Path) -> Iterator[str]:
    """Yield the secrets of the URLs in a settings file."""
    try:
        urls = jsonfile.read_object(path).get("notify")
    except UsageError:
        return
    for url in urls if isinstance(urls, list) else [urls]:
        yield from secrets_of(str(url))


def _is_host(text: str) -> bool:
    return bool(_HOST.fullmatch(text)) and not values.looks_random(text)
