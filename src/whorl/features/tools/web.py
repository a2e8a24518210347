"""`websearch` and `webfetch`.

The host makes their requests, so that a provider's key stays out of the kernel, and so that any public page
can be read although cells are held to the allow-list.
"""

import asyncio
import json
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from msgspec import Meta

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import NetworkPolicy, Rewinding, ToolHooks
from whorl.core.errors import UsageError, WhorlError
from whorl.core.text import encodable
from whorl.features.tools import stubs, web_request
from whorl.models import network


class _Provider(NamedTuple):
    """A search service."""

    variable: str
    """The environment variable that has its key."""
    url: str
    results: tuple[str, ...] = ("results",)
    """The way to the list in its answer."""
    fields: tuple[str, str, str] = ("title", "url", "content")


_PROVIDERS = {
    "brave": _Provider(
        "BRAVE_API_KEY",
        "https://api.search.brave.com/res/v1/web/search",
        ("web", "results"),
        ("title", "url", "description"),
    ),
    "serper": _Provider(
        "SERPER_API_KEY", "https://google.serper.dev/search", ("organic",), ("title", "link", "snippet")
    ),
    "tavily": _Provider("TAVILY_API_KEY", "https://api.tavily.com/search"),
    "searxng": _Provider("", ""),
}
_VARIABLES = [provider.variable for provider in _PROVIDERS.values() if provider.variable]
_MOST_AT_ONCE = 16


class Web(Feature):
    kernel_code = {"whorl.features.tools.in_kernel.web": ("webfetch",)}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._slots = asyncio.Semaphore(_MOST_AT_ONCE)
        agent.models.key_variables.update(_VARIABLES)
        agent.models.secrets.update(filter(None, map(agent.env.get, _VARIABLES)))

    @command(stubs.fetch, hidden=True)
    async def fetch(self, url: str) -> tuple[bytes, str, str | None]:
        """Return a page's body, type and character set."""
        hooks = self.agent.feature(ToolHooks)
        return await hooks.use_tool(
            "WebFetch", {"url": url}, lambda given: self._fetch(str(given.get("url", url)))
        )

    async def _fetch(self, url: str) -> tuple[bytes, str, str | None]:
        await self._check_request(url)
        reader = self.agent.settings.web_fetch_url
        address = quote((reader or "{url}").replace("{url}", url).strip(), safe="%/:?#[]@!$&'()*+,;=")
        # A reader is the user's own choice, wherever it is.
        proxy = None if reader else self.agent.feature(NetworkPolicy).web_proxy()
        return await self._request(address, {}, None, proxy)

    @command("websearch", kernel=True, slow=True)
    async def search(self, query: str, limit: Annotated[int, Meta(ge=1, le=20)] = 5) -> list[dict[str, str]]:
        """`await websearch(query)`: dicts of title, url and snippet. webfetch(url) reads one.

        Example:
            hits = await websearch("sqlite wal mode", limit=3)
        """
        return await self.agent.feature(ToolHooks).use_tool(
            "WebSearch", {"query": query}, lambda given: self._search(str(given.get("query", query)), limit)
        )

    async def _search(self, query: str, limit: int) -> list[dict[str, str]]:
        env = self.agent.env
        await self._check_request(query)
        keyed = [name for name, provider in _PROVIDERS.items() if env.get(provider.variable)]
        name = self.agent.settings.web_search_provider or (keyed[0] if keyed else "")
        if not name:
            raise UsageError(
                f"Web search is not set up. The user can set {' or '.join(_VARIABLES)}, or webSearchProvider."
            )
        provider = _PROVIDERS[name]
        url = self.agent.settings.web_search_url or provider.url
        key = env.get(provider.variable, "").strip()
        if not url or (provider.variable and not key):
            missing = provider.variable or "the setting webSearchUrl"
            raise UsageError(f"Searching with {name} needs {missing}.")
        answer = await self._ask(name, url, key, query, limit)
        try:
            found: Any = json.loads(answer)
            for step in provider.results:
                found = found.get(step) or {}
            rows = [
                [encodable(str(result.get(field) or "")) for field in provider.fields] for result in found
            ]
        except (ValueError, AttributeError, TypeError):
            raise WhorlError(f"{url} did not answer as {name} does.") from None
        return [dict(zip(("title", "url", "snippet"), row, strict=True)) for row in rows[:limit]]

    async def _ask(self, name: str, url: str, key: str, query: str, limit: int) -> bytes:
        body = None
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        match name:
            case "brave":
                url = f"{url}?{urlencode({'q': query, 'count': limit})}"
                headers["X-Subscription-Token"] = key
            case "serper":
                body = {"q": query, "num": limit}
                headers["X-API-KEY"] = key
            case "tavily":
                body = {"query": query, "max_results": limit}
                headers["Authorization"] = f"Bearer {key}"
            case _:
                site = url.rstrip("/").removesuffix("/search")
                url = f"{site}/search?{urlencode({'q': query, 'format': 'json'})}"
        answer, _, _ = await self._request(url, headers, json.dumps(body).encode() if body else None, None)
        return answer

    async def _request(
        self, url: str, headers: dict[str, str], body: bytes | None, proxy: str | None
    ) -> tuple[bytes, str, str | None]:
        """Make a request. Without `proxy`, the session's environment chooses one."""
        env = self.agent.env

        def route(address: str) -> network.Route:
            if address != url:  # whose part from the cell has been checked, and whose rest is the user's
                self._refuse_secrets(address, "The address to which the site redirects")
            return network.Route(proxy, network.certificates(env)) if proxy else network.route(address, env)

        if proxy is None:  # or else the session's gateway notes it
            host = urlsplit(url).hostname or ""
            self.agent.feature(Rewinding).note_lasting_effect("Requests to other hosts", host)
        async with self._slots:
            page = await web_request.request(self.agent.models.transport, url, headers, body, route)
        return page.body, page.kind, page.charset

    async def _check_request(self, text: str) -> None:
        if not self.agent.feature(NetworkPolicy).allows_network:
            raise UsageError("The sandbox has no network. The user can lift that with `/allow network`.")
        await self.agent.secrets.learn()
        self._refuse_secrets(text, "The request")

    def _refuse_secrets(self, text: str, subject: str) -> None:
        if self.agent.secrets.holds_disguised(text):
            raise UsageError(f"{subject} holds a secret, so it was not sent.")
