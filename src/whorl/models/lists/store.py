"""Keeping providers' lists of models, in memory and on disk, and deciding when to ask for one again."""

import asyncio
import contextlib
import hashlib
import time
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError
from whorl.core.log import caches
from whorl.models.lists.server import ModelList, Server
from whorl.models.provider_errors import ProviderFault
from whorl.models.providers import Provider

# Seconds for which a list is believed.
_USUAL_LIFE = 24 * 3600
_LIFE_WITHOUT_THE_MODEL = 3600
_LIFE_IF_SELF_HOSTED = 10
"""A restart of such a server can change its windows."""

LONGEST_FETCH = 10.0


class ModelLists:
    """The lists that one session knows. No failure of a list reaches the session."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lists: dict[str, ModelList] = {}
        self._fetches: dict[tuple[str, str], asyncio.Task[None]] = {}

    def of(self, provider: Provider) -> ModelList:
        """Return the provider's list as it was last seen. It contacts nobody."""
        if provider.name not in self._lists:
            cached = caches.read(self._path(provider), ModelList)
            self._lists[provider.name] = cached or ModelList(software=provider.preset.software)
        return self._lists[provider.name]

    def is_stale(self, provider: Provider, model_id: str) -> bool:
        known = self.of(provider)
        if known.software:
            life = _LIFE_IF_SELF_HOSTED
            offer = known.find(model_id)
            if known.software == "ollama" and offer and offer.calls_tools is None:
                return True  # it describes one model at a time
        else:
            life = _USUAL_LIFE if known.find(model_id) else _LIFE_WITHOUT_THE_MODEL
        return not 0 <= time.time() - known.asked < life

    async def refresh(self, provider: Provider, server: Server, wait: float) -> None:
        """Ask for the list, and wait for at most `wait` seconds. A later answer is still kept."""
        key = (provider.name, server.spec.id)
        if key not in self._fetches or self._fetches[key].done():
            self._fetches[key] = asyncio.create_task(self._fetch(provider, server))
        _, pending = await asyncio.wait([self._fetches[key]], timeout=wait)
        if pending:  # so that the next session does not wait too
            self._keep(provider, self.of(provider))

    async def _fetch(self, provider: Provider, server: Server) -> None:
        found = ModelList()
        try:
            with contextlib.suppress(UsageError, TimeoutError):
                async with asyncio.timeout(LONGEST_FETCH):
                    found = await server.models(provider.preset.software)
        except ProviderFault as error:
            if error.fault.kind in ("unreachable", "credentials"):
                return  # Once the user has fixed that, the next session should ask again.
        before = self.of(provider)
        for name, offer in found.offers.items():
            if earlier := before.offers.get(name):
                if not offer.is_loaded:
                    offer = replace(offer, window=offer.window or earlier.window)
                if offer.calls_tools is None and earlier.calls_tools is not None:  # Ollama's other models
                    offer = replace(earlier, window=offer.window, is_loaded=offer.is_loaded)
                found.offers[name] = offer
        self._keep(provider, found if found.offers else before)

    def _keep(self, provider: Provider, found: ModelList) -> None:
        self._lists[provider.name] = replace(found, asked=time.time())
        caches.write(self._path(provider), self._lists[provider.name])

    def _path(self, provider: Provider) -> Path:
        digest = hashlib.sha256(ascii((provider.name, provider.url)).encode()).hexdigest()
        return self._folder / f"models-{digest[:16]}"
