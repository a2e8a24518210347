"""`websearch`. The host makes the request, so that the provider's key stays out of the kernel."""

import asyncio
import json
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlencode, urlsplit

from msgspec import Meta

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.errors import UsageError, WhorlError
from whorl.models import network
from whorl.text import scrub


class _Provider(NamedTuple):
    variable: str
    url: str
    results: tuple[str, ...]
    """The way to the list in its answer."""
    fields: tuple[str, str, str]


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
    "tavily": _Provider(
        "TAVILY_API_KEY", "https://api.tavily.com/search", ("results",), ("title", "url", "content")
    ),
    "searxng": _Provider("", "", ("results",), ("title", "url", "content")),
}
_VARIABLES = [each.variable for each in _PROVIDERS.values() if each.variable]


class Web(Feature):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        agent.models.key_variables.update(_VARIABLES)
        agent.models.secrets.update(filter(None, map(agent.env.get, _VARIABLES)))

    @command("web.reader", hidden=True)
    async def reader(self) -> str:
        return self.agent.settings.web_fetch_url or "{url}"

    @command("websearch", kernel=True, slow=True)
    async def search(self, query: str, limit: Annotated[int, Meta(ge=1, le=20)] = 5) -> list[dict[str, str]]:
        """`await websearch(query)`: dicts of title, url and snippet. webfetch(url) reads one."""
        agent, settings = self.agent, self.agent.settings
        if not all(feature.allows_network for feature in agent.features):
            raise UsageError("The sandbox has no network. The user can lift that with `/allow network`.")
        keyed = [name for name, each in _PROVIDERS.items() if agent.env.get(each.variable)]
        if not (name := settings.web_search_provider or (keyed[0] if keyed else "")):
            raise UsageError(
                f"Web search is not set up. The user can set {' or '.join(_VARIABLES)}, or webSearchProvider."
            )
        provider = _PROVIDERS[name]
        url, key = settings.web_search_url or provider.url, agent.env.get(provider.variable, "").strip()
        if not url or (provider.variable and not key):
            raise UsageError(
                f"Searching with {name} needs {provider.variable or 'the setting webSearchUrl'}."
            )
        answer = await asyncio.to_thread(self._ask, name, url, key, query, limit)
        try:
            found: Any = json.loads(answer)
            for step in provider.results:
                found = found.get(step) or {}
            rows = [[scrub(str(each.get(field) or "")) for field in provider.fields] for each in found]
        except (ValueError, AttributeError, TypeError):
            raise WhorlError(f"{url} did not answer as {name} does.") from None
        return [dict(zip(("title", "url", "snippet"), row, strict=True)) for row in rows[:limit]]

    def _ask(self, name: str, url: str, key: str, query: str, limit: int) -> bytes:
        from whorl import web

        route, body = network.route(url, self.agent.env), None
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        match name:
            case "brave":
                url, headers["X-Subscription-Token"] = f"{url}?{urlencode({'q': query, 'count': limit})}", key
            case "serper":
                body, headers["X-API-KEY"] = {"q": query, "num": limit}, key
            case "tavily":
                body, headers["Authorization"] = {"query": query, "max_results": limit}, f"Bearer {key}"
            case _:
                site = url.rstrip("/").removesuffix("/search")
                url = f"{site}/search?{urlencode({'q': query, 'format': 'json'})}"
        proxies = {urlsplit(url).scheme: route.proxy} if route.proxy else {}
        tls = network.trust(route.certificates) if url.startswith("https") else None
        return web.request(url, headers, json.dumps(body).encode() if body else None, proxies, tls).body
