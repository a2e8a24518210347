"""One plain HTTP request, for searching and for fetching pages. This blocks."""

import ssl
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from typing import NamedTuple

from whorl import __version__
from whorl.errors import WhorlError
from whorl.text import clip

LARGEST = 10 << 20

_PATIENCE = 30


class Page(NamedTuple):
    body: bytes
    kind: str
    charset: str | None


def request(
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    proxies: dict[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> Page:
    """Without `proxies`, the process's own environment decides."""
    if not url.lower().startswith(("http://", "https://")):
        raise WhorlError(f"{clip(url, 100)!r} is not an http:// or https:// address.")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=tls)
    )
    try:
        asked = urllib.request.Request(url, body, {"User-Agent": f"whorl/{__version__}"})
        for name, value in headers.items():
            asked.add_unredirected_header(name, value)  # a key must not follow a redirect
        with opener.open(asked, timeout=_PATIENCE) as answer:
            page = Page(
                answer.read(LARGEST + 1),
                answer.headers.get_content_type(),
                answer.headers.get_content_charset(),
            )
    except urllib.error.HTTPError as error:
        with error:
            raise WhorlError(f"{url.partition('?')[0]} answered {error.code} {error.reason}.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise WhorlError(
            f"Cannot reach {url.partition('?')[0]}: {getattr(error, 'reason', error)}."
        ) from None
    if len(page.body) > LARGEST:
        raise WhorlError(f"{url} is over {LARGEST >> 20} MiB. Download it with curl.")
    return page
