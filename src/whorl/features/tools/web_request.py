"""Fetching one address and the redirects that follow it, for searching and for reading pages."""

from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import urljoin

from whorl.core.errors import WhorlError
from whorl.core.text import clip
from whorl.models.http import HttpClient, Response, Unreachable
from whorl.models.network import Route
from whorl.models.provider_errors import ProviderFault

_LARGEST = 10 << 20
_PATIENCE = 30
_MOST_REDIRECTS = 10


class Page(NamedTuple):
    body: bytes
    kind: str
    charset: str | None


async def request(
    client: HttpClient,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    route: Callable[[str], Route],
) -> Page:
    """Return the page at `url`. Raises `WhorlError`.

    `route` sees each address before it is asked for, a redirect's too, and may refuse it by raising.
    """
    address = url
    shown = url.partition("?")[0]
    try:
        for _ in range(_MOST_REDIRECTS + 1):
            if not address.lower().startswith(("http://", "https://")):
                raise WhorlError(f"{clip(address, 100)!r} is not an http:// or https:// address.")
            asking = client.request(address, headers, body, route(address), _PATIENCE, pooled=False)
            async with asking as response:
                if 200 <= response.status < 300:
                    return await _read(url, response)
            redirects = (301, 302, 303) if body else (301, 302, 303, 307, 308)
            if response.status not in redirects or "location" not in response.headers:
                break
            address = urljoin(address, response.headers["location"])
            headers = {}  # a key must not follow a redirect
            body = None
    except Unreachable as error:
        raise WhorlError(f"Cannot reach {shown}: {error.reason}.") from None
    except ProviderFault as error:
        raise WhorlError(f"Cannot reach {shown}. {error.fault.message}") from None
    except ValueError as error:
        raise WhorlError(f"Cannot reach {shown}: {error}.") from None
    raise WhorlError(f"{shown} answered {response.status} {response.reason}.")


async def _read(url: str, response: Response) -> Page:
    body = await response.read(_LARGEST)
    if len(body) > _LARGEST:
        raise WhorlError(f"{url} is over {_LARGEST >> 20} MiB. Download it with curl.")
    return Page(body, response.content_type, response.charset)
