"""One plain HTTP request, for searching and for fetching pages. This blocks."""

import base64
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPException
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from whorl import __version__
from whorl.core.errors import WhorlError
from whorl.core.text import clip

LARGEST = 10 << 20

Route = Callable[[str], str | None]
"""Gives the proxy for an address, if any. It raises `WhorlError` for one that must not be asked for."""

_PATIENCE = 30


class Page(NamedTuple):
    body: bytes
    kind: str
    charset: str | None


class _Router(urllib.request.BaseHandler):
    """Sees each request before it goes, those that follow a redirect too."""

    def __init__(self, route: Route) -> None:
        self._route = route

    def default_open(self, asked: urllib.request.Request) -> None:
        _check_scheme(asked.full_url)
        proxy = urlsplit(self._route(asked.full_url) or "")
        if not proxy.netloc:
            return
        if proxy.username:
            login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
            asked.add_unredirected_header("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}")
        asked.set_proxy(proxy.netloc.rpartition("@")[2], proxy.scheme)


def _check_scheme(url: str) -> None:
    if not url.lower().startswith(("http://", "https://")):
        raise WhorlError(f"{clip(url, 100)!r} is not an http:// or https:// address.")


def request(
    url: str, headers: Mapping[str, str], body: bytes | None, route: Route, tls: ssl.SSLContext
) -> Page:
    """The process's own proxy variables are not read."""
    _check_scheme(url)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), _Router(route), urllib.request.HTTPSHandler(context=tls)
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
