"""Asking a server which models it has. Servers that users run themselves have extra routes for that."""

import asyncio
import contextlib
import re
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from whorl.models.adapters.adapter import key_header
from whorl.models.http import HttpClient
from whorl.models.offers import Offer, first, read_offer, token_count
from whorl.models.provider_errors import ProviderFault, http_fault
from whorl.models.request import Json
from whorl.models.spec import Access, ModelSpec, Software

_BY_OWNER: dict[str, Software] = {
    "library": "ollama",
    "organization_owner": "lmstudio",
    "vllm": "vllm",
    "llamacpp": "llamacpp",
}
_MOST_BYTES = 16 << 20
_MOST_MODELS = 5000


class ModelList(Struct, frozen=True):
    """A server's models by id, as they were at the time `asked`."""

    offers: dict[str, Offer] = {}
    software: Software | None = None
    asked: float = 0

    def find(self, model_id: str) -> Offer | None:
        if self.software == "llamacpp" and len(self.offers) == 1:  # it answers to any id
            return next(iter(self.offers.values()))
        by_alias = (offer for offer in self.offers.values() if model_id in offer.aliases)
        return self.offers.get(model_id) or self.offers.get(f"{model_id}:latest") or next(by_alias, None)


@dataclass
class Server:
    """The server of one model. Its methods raise `ProviderFault` if a connection or the key fails."""

    spec: ModelSpec
    access: Access
    client: HttpClient
    idle: float

    async def models(self, software: Software | None) -> ModelList:
        """Return the list, which is empty if there is none. `software` is what a preset expects."""
        status, page = await self.ask(self._list_url())
        if status == 401:
            raise ProviderFault(http_fault(status, "", {}))
        entries = _entries(page)
        owners = (first(entry, str, "owned_by") for entry in entries)
        software = next((_BY_OWNER[owner] for owner in owners if owner in _BY_OWNER), software)
        if software == "lmstudio":
            _, page = await self.ask(f"{self.root}/api/v1/models")
            entries = _entries(page) or entries
        offers = await asyncio.to_thread(lambda: list(filter(None, map(read_offer, entries))))
        found = ModelList({offer.id: offer for offer in offers}, software)
        if software == "ollama":
            await self._add_ollamas_details(found)
        elif software == "llamacpp" and len(offers) == 1:
            _, properties = await self.ask(f"{self.root}/props")
            window = token_count(properties, "default_generation_settings.n_ctx") or offers[0].window
            sees = first(properties, bool, "modalities.vision")
            found.offers[offers[0].id] = replace(offers[0], window=window, sees=sees)
        return found

    @property
    def root(self) -> str:
        return self.spec.base_url.removesuffix("/v1")

    async def ask(self, url: str, body: Json | None = None) -> tuple[int, Any]:
        """Return an answer's status, and its JSON or None."""
        data = None if body is None else msgspec.json.encode(body)
        async with self.client.request(url, self._headers(), data, self.access.route, self.idle) as response:
            text = await response.read(_MOST_BYTES)
        with contextlib.suppress(ValueError, RecursionError):
            return response.status, msgspec.json.decode(text)
        return response.status, None

    def _list_url(self) -> str:
        match self.spec.api:
            case "anthropic-messages":
                return f"{self.root}/v1/models?limit=1000"
            case "google-generative-ai":
                return f"{self.spec.base_url}/models?pageSize=1000"
        return f"{self.spec.base_url}/models"

    def _headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        match self.spec.api:
            case "anthropic-messages":
                headers["anthropic-version"] = "2023-06-01"
                headers |= key_header(self.spec, self.access, "x-api-key")
            case "google-generative-ai":
                headers |= key_header(self.spec, self.access, "x-goog-api-key")
            case _:
                headers |= key_header(self.spec, self.access)
        return headers | self.access.headers

    async def _add_ollamas_details(self, found: ModelList) -> None:
        """Add the chosen model's abilities, and the windows of the models that are loaded."""
        found.offers.update({name: replace(offer, is_loaded=False) for name, offer in found.offers.items()})
        if chosen := found.find(self.spec.id):
            _, shown = await self.ask(f"{self.root}/api/show", {"model": chosen.id})
            found.offers[chosen.id] = _as_shown(chosen, shown)
        _, running = await self.ask(f"{self.root}/api/ps")
        for entry in _entries(running):
            offer = found.offers.get(first(entry, str, "name"))
            window = token_count(entry, "context_length")
            if offer and window:
                found.offers[offer.id] = replace(offer, window=window, is_loaded=True)


def _entries(page: object) -> list[object]:
    entries = page if isinstance(page, list) else first(page, list, "data", "models")
    return (entries or [])[:_MOST_MODELS]


def _as_shown(offer: Offer, shown: object) -> Offer:
    """Return an offer with what Ollama's `/api/show` says."""
    if abilities := first(shown, list, "capabilities"):
        sees, reasons, calls_tools = (name in abilities for name in ("vision", "thinking", "tools"))
        offer = replace(offer, sees=sees, reasons=reasons, calls_tools=calls_tools)
    if offer.id.endswith("cloud"):  # Ollama passes it on to a service that has the model's whole window
        facts = first(shown, dict, "model_info") or {}
        lengths = [value for key, value in facts.items() if key.endswith(".context_length")]
        return replace(offer, window=token_count(lengths, "0"), is_loaded=True)
    written = re.findall(r"^num_ctx +(\d{1,9})$", first(shown, str, "parameters") or "", re.MULTILINE)
    return replace(offer, window=token_count([*map(int, written)], "0"))
