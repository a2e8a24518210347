"""From a model's name to a model that can be called."""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError, suggest
from whorl.core.events import Emit, Event, Status
from whorl.core.home import Home
from whorl.models import network
from whorl.models.credentials.keyring import Keyring
from whorl.models.embedded.servers import LocalServers
from whorl.models.model import Model
from whorl.models.prices import Listed, price_book
from whorl.models.providers import Provider, Providers
from whorl.models.search import FoundModel, matching_models, price_table
from whorl.models.spec import Access, ModelSpec, Price
from whorl.models.transport import Transport

# Tokens. A small model can ramble until its window is full, and a CPU writes a few tokens a second.
_LOCAL_REPLY, _LOCAL_REASONED_REPLY = 1024, 4096


class Catalog:
    """The models that one session can use, given its caller's environment and flags."""

    def __init__(
        self,
        home: Home,
        env: Mapping[str, str],
        transport: Transport,
        local: LocalServers,
        idle_timeout: float,
    ) -> None:
        self._home, self._env, self.transport, self._local = home, env, transport, local
        self._idle_timeout = idle_timeout
        self._providers = Providers(home.models, env)
        self._keys = Keyring(home, env, self._providers, transport)
        self.secrets: set[str] = self._keys.secrets
        """Every key that this session could meet, kept up to date, for the log to leave out."""
        self.key_variables: set[str] = self._keys.variables
        """The names of the variables that hold providers' keys, whether they are set or not."""
        self._local_windows: dict[str, int] = {}
        self.loaded: dict[str, str] = {}
        """For each embedded model that has been opened, the hub repo or the path behind its name."""
        self._told: set[Status] = set()
        self._listed: dict[tuple[str, str], Listed | None] = {}

    async def choose(self, name: str | None, provider: str | None, cwd: Path, key: str | None = None) -> str:
        """The full `provider/id` that the user means, checked as far as it can be without a call.

        Raises `UsageError`, which is a `MissingKey` if only the key is lacking.
        """
        if provider and name and not name.startswith(f"{provider}/"):
            name = f"{provider}/{name}"
        name = name or self._default(provider, key)
        provider, _, model_id = name.partition("/")
        if self.is_embedded(provider):
            self._local_cap()
            return f"local/{self._local.check(model_id or 'default', cwd)}"
        if provider not in self._providers or not model_id:
            provider, _, model_id = (await self._by_id(name)).partition("/")
        chosen = self._providers[provider]
        if key is not None:
            self._keys.give(chosen, key)
        access = await self._keys.access(chosen, model_id, renew=False)
        await asyncio.gather(
            self.transport.prepare(chosen.url, access.route), self._look_up(chosen, model_id)
        )
        return f"{provider}/{model_id}"

    def give(self, provider: str, key: str) -> None:
        if provider in self._providers:
            self._keys.give(self._providers[provider], key)

    def is_priced(self, name: str) -> bool:
        """Of a model that has been chosen."""
        provider, _, model_id = name.partition("/")
        return self.is_embedded(provider) or self._spec(self._providers[provider], model_id).price is not None

    def describe(self, name: str) -> ModelSpec:
        """With nothing secret in it."""
        provider, _, model_id = name.partition("/")
        if self.is_embedded(provider):
            return ModelSpec(
                provider=provider,
                id=model_id,
                base_url="",
                context_window=self.window(name),
                price=Price(0, 0),
            )
        spec = self._spec(self._providers[provider], model_id)
        return replace(spec, base_url=network.public(spec.base_url))

    def window(self, name: str) -> int:
        """The context window in tokens: a guess until the model is chosen or, if it is embedded, opened."""
        provider, _, model_id = name.partition("/")
        if self.is_embedded(provider):
            return self._local_windows.get(model_id, 8192)
        return self._spec(self._providers[provider], model_id).context_window

    async def open(self, name: str, emit: Emit) -> Model:
        """For the embedded model, this downloads and starts it if need be."""
        provider, _, model_id = name.partition("/")
        if not self.is_embedded(provider):
            chosen = self._providers[provider]
            await self._look_up(chosen, model_id)
            access = functools.partial(self._keys.access, chosen, model_id)
            return Model(self._spec(chosen, model_id), access, self.transport, self._idle_timeout)

        def tell_once(event: Event) -> None:
            if event not in self._told:
                emit(event)
            if isinstance(event, Status):
                self._told.add(event)

        endpoint = await self._local.endpoint(model_id, self._env, tell_once)
        self._local_windows[model_id], self.loaded[name] = endpoint.context_window, endpoint.name
        spec = ModelSpec(
            provider="local",
            id=model_id,
            base_url=endpoint.base_url,
            context_window=endpoint.context_window,
            max_tokens=self._local_cap() or (_LOCAL_REASONED_REPLY if endpoint.reasons else _LOCAL_REPLY),
            native_tools=endpoint.native_tools,
            price=Price(0, 0),
            weights=endpoint.weights,
        )
        # A CPU can read a long prompt for many minutes before the first token.
        return Model(spec, Access(endpoint.api_key), self.transport, idle_timeout=3600)

    async def search(self, query: str = "") -> list[FoundModel]:
        """The models whose names hold every word of `query`, the ready ones first. It contacts nobody.

        With no words, a provider that is not ready shows only its default and what `models.json` names.
        """
        words = query.casefold().split()
        ready = {name: each.has_url and self._keys.is_ready(each) for name, each in self._providers.items()}

        def matching() -> list[FoundModel]:
            book, found = price_book(self._home.cache), list[FoundModel]()
            for name, provider in self._providers.items():
                # Whoever chooses a provider whose address is wrong will hear of it.
                with contextlib.suppress(UsageError):
                    found += matching_models(provider, book, ready[name], words)
            return sorted(found, key=lambda offer: not offer.ready)

        return await asyncio.to_thread(matching)

    def is_embedded(self, provider: str) -> bool:
        return provider == "local" and provider not in self._providers

    def _local_cap(self) -> int | None:
        cap = self._env.get("LLAMA_ARG_N_PREDICT", "").strip()
        if cap and not re.fullmatch(r"[1-9][0-9]{0,8}", cap):
            raise UsageError(f"LLAMA_ARG_N_PREDICT is {cap!r}. Set it to a number of tokens, such as 2048.")
        return int(cap) if cap else None

    def _default(self, name: str | None, key: str | None) -> str:
        if name and self.is_embedded(name):
            return "local/default"
        provider = self._providers[name] if name else self._usual(key)
        if provider is None:
            return "local/default"
        if not provider.default_model:
            fix = f"Name one with --model {provider.name}/ID. {provider.preset.naming}"
            raise UsageError(f"The provider {provider.name} has no default model. {fix}".strip())
        return f"{provider.name}/{provider.default_model}"

    def _usual(self, key: str | None) -> Provider | None:
        """The first that `models.json` has models for; else one with a key, and a stored key first."""
        if listing := next((each for each in self._providers.values() if each.config.models), None):
            return listing
        if key is not None:
            raise UsageError("--api-key needs --model or --provider, to say whose key it is.")
        keyed = [
            ((not each.default_model, source.place == "environment"), each)
            for each in self._providers.values()
            if not each.preset.self_hosted and (source := self._keys.source(each))
        ]
        return min(keyed, key=lambda pair: pair[0])[1] if keyed else self._withheld()

    def _withheld(self) -> Provider | None:
        """One whose stored key is for another address: the user should hear that, not get the local model."""
        stored = (self._providers.get(name) for name in self._keys.stored)
        return next((each for each in stored if each and not each.preset.self_hosted), None)

    async def _by_id(self, model_id: str) -> str:
        """A name that does not start with a provider."""
        if (provider := model_id.removesuffix("/")) in self._providers:
            named = any(provider in each.named_models for each in self._providers.values())
            if not named:
                return self._default(provider, None)
        configured = [
            (name, model.id) for name, each in self._providers.items() for model in each.config.models
        ]
        matches = [f"{name}/{each}" for name, each in configured if each == model_id]
        known = [f"{name}/{each}" for name, each in configured]
        if not matches and any(
            each.preset.name and self._keys.source(each) for each in self._providers.values()
        ):
            offers = [offer for offer in await self.search() if offer.ready]
            matches = [offer.name for offer in offers if offer.id == model_id]
            known = [offer.name for offer in offers]
        if len(matches) == 1:
            return matches[0]
        if not matches and "/" in model_id.strip("/"):
            raise self._providers.unknown(model_id.partition("/")[0])
        hint = suggest(model_id, matches or known)
        raise UsageError(f"Cannot tell which model {model_id!r} is: write it as provider/id.{hint}")

    async def _look_up(self, provider: Provider, model_id: str) -> None:
        if (provider.name, model_id) in self._listed:
            return

        def find() -> Listed | None:
            book = price_book(self._home.cache)
            return book.find(price_table(provider, book), model_id)

        stated = provider.fields(model_id)
        may_be_listed = provider.config.prices or provider.preset.prices or provider.url.startswith("https:")
        is_needed = may_be_listed and not (stated.cost and stated.context_window)
        self._listed[provider.name, model_id] = await asyncio.to_thread(find) if is_needed else None

    def _spec(self, provider: Provider, model_id: str) -> ModelSpec:
        if listed := self._listed.get((provider.name, model_id)):
            return provider.spec(model_id, listed.context_window, listed.price(time.time()))
        return provider.spec(model_id, None, None)
