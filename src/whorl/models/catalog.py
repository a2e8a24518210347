"""From a model's name to a model that can be called."""

import asyncio
import contextlib
import functools
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.events import Emit, Event, Status
from whorl.core.home import Home
from whorl.models import network
from whorl.models.credentials.keyring import Keyring
from whorl.models.embedded.servers import LocalServers
from whorl.models.lists.server import ModelList, Server
from whorl.models.lists.store import LONGEST_FETCH, ModelLists
from whorl.models.lists.windows import ServerWindow
from whorl.models.model import Model
from whorl.models.offers import Offer
from whorl.models.prices import Listed, price_book
from whorl.models.provider_errors import ProviderFault
from whorl.models.providers import Provider, Providers
from whorl.models.search import FoundModel, matching_models, price_table
from whorl.models.spec import FREE, Access, ModelSpec
from whorl.models.transport import Transport

# Tokens. A small model can ramble until its window is full, and a CPU writes a few tokens a second.
_LOCAL_REPLY = 1024
_LOCAL_REASONED_REPLY = 4096
_LOCAL_WINDOW_GUESS = 8192
# Seconds. A slower list is used once it comes.
_WAIT_FOR_A_LIST = 1.0
_WAIT_IF_ASKED_FOR = 5.0


@dataclass(eq=False, repr=False)
class Catalog:
    """The models that one session can use, given its caller's environment and flags."""

    _home: Home
    _env: Mapping[str, str]
    transport: Transport
    _local: LocalServers
    idle_timeout: float

    def __post_init__(self) -> None:
        self._providers = Providers(self._home.models, self._env)
        self._keys = Keyring(self._home, self._env, self._providers, self.transport)
        self.secrets: set[str] = self._keys.secrets
        """Every key that this session could meet, kept up to date, for the log to leave out."""
        self.key_variables: set[str] = self._keys.variables
        """The names of the variables that hold providers' keys, whether they are set or not."""
        self._local_windows: dict[str, int] = {}
        self.loaded: dict[str, str] = {}
        """For each embedded model that has been opened, the hub repo or the path behind its name."""
        self._told: set[Status] = set()
        self._listed: dict[tuple[str, str], Listed | None] = {}
        self._lists = ModelLists(self._home.cache)
        self._opened: set[tuple[str, str]] = set()

    async def locate_keys(self, name: str) -> None:
        """Add the keys of the model `provider/id` to `secrets` and `key_variables`, if it has any."""
        provider, _, model_id = name.partition("/")
        if provider in self._providers and not self.is_embedded(provider):
            with contextlib.suppress(UsageError):
                await self._keys.access(self._providers[provider], model_id, renew=False)

    async def choose(self, name: str | None, provider: str | None, cwd: Path, key: str | None = None) -> str:
        """Return the full `provider/id` that the user means, checked as far as it can be without a call.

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
        loading_certificates = self.transport.prepare(chosen.url, access.route)
        await asyncio.gather(loading_certificates, self._look_up(chosen, model_id))
        if chosen.is_users_own:  # Its window may be small, and the first message must fit it.
            await self._read_list(chosen, model_id, self._patience(chosen, model_id))
        return f"{provider}/{model_id}"

    async def read_list(self, name: str) -> None:
        """Ask for a provider's list of models, unless a recent one is cached. `name` may go on to a model."""
        provider, _, model_id = name.partition("/")
        if provider in self._providers:
            with contextlib.suppress(UsageError):
                chosen = self._providers[provider]
                await self._read_list(chosen, model_id or chosen.default_model or "", _WAIT_IF_ASKED_FOR)

    def usual_provider(self) -> str | None:
        """Return the name of the provider that is used when the user names none."""
        provider = self._usual_provider(None)
        return provider.name if provider else None

    def give(self, provider: str, key: str) -> None:
        """Use a key from the command line for this provider."""
        if provider in self._providers:
            self._keys.give(self._providers[provider], key)

    def problems(self, name: str) -> list[str]:
        """Return warnings about what `models.json` says of a model's provider."""
        provider = self._providers.get(name.partition("/")[0])
        if provider is None:
            return []
        source = f"{provider.source}, provider {provider.name!r}"
        return [f"{source}: {problem}" for problem in provider.config.compat_problems()]

    def is_priced(self, name: str) -> bool:
        """Return whether the price of a model that has been chosen is known."""
        provider, _, model_id = name.partition("/")
        return self.is_embedded(provider) or self._spec(self._providers[provider], model_id).price is not None

    def describe(self, name: str) -> ModelSpec:
        """Return a model's spec, with no password in its address."""
        provider, _, model_id = name.partition("/")
        if self.is_embedded(provider):
            window = self._local_windows.get(model_id, _LOCAL_WINDOW_GUESS)
            return ModelSpec(provider=provider, id=model_id, base_url="", context_window=window, price=FREE)
        spec = self._spec(self._providers[provider], model_id)
        return replace(spec, base_url=network.public(spec.base_url))

    def window(self, name: str) -> int:
        """Return the context window in tokens. It is a guess until the model is chosen (if local, opened)."""
        return self.describe(name).context_window

    async def settle_window(self, name: str, emit: Emit) -> None:
        """Start an embedded model whose window is still a guess. A failure is left for its next call."""
        provider, _, model_id = name.partition("/")
        if self.is_embedded(provider) and model_id not in self._local_windows:
            with contextlib.suppress(WhorlError):
                await self.open(name, emit)

    async def open(self, name: str, emit: Emit) -> Model:
        """Return a model that can be called. An embedded one is downloaded and started if need be."""
        provider, _, model_id = name.partition("/")

        def tell_once(event: Event) -> None:
            if event not in self._told:
                emit(event)
            if isinstance(event, Status):
                self._told.add(event)

        if not self.is_embedded(provider):
            return await self._open_served(self._providers[provider], model_id, tell_once)
        endpoint = await self._local.endpoint(model_id, self._env, tell_once)
        self._local_windows[model_id] = endpoint.context_window
        self.loaded[name] = endpoint.name
        cap = self._local_cap()
        spec = ModelSpec(
            provider="local",
            id=model_id,
            base_url=endpoint.base_url,
            context_window=endpoint.context_window,
            max_tokens=cap or (_LOCAL_REASONED_REPLY if endpoint.reasons else _LOCAL_REPLY),
            thinking_room=_LOCAL_REASONED_REPLY - _LOCAL_REPLY if endpoint.can_think and not cap else 0,
            reasoning=endpoint.can_think,
            compat={"thinkingFormat": "qwen-chat-template"},
            native_tools=endpoint.native_tools,
            price=FREE,
            weights=endpoint.weights,
        )
        # A CPU can read a long prompt for many minutes before the first token.
        return Model(spec, Access(endpoint.api_key), self.transport, idle_timeout=3600)

    async def search(self, query: str = "") -> list[FoundModel]:
        """Find the models whose names hold every word of `query`, the ready ones first. It contacts nobody.

        With no words, a provider that is not ready shows only its default and what `models.json` names.
        """
        words = query.casefold().split()
        ready = {
            name: provider.has_url and self._keys.is_ready(provider)
            for name, provider in self._providers.items()
        }

        def matching() -> list[FoundModel]:
            book = price_book(self._home.cache)
            found: list[FoundModel] = []
            for name, provider in self._providers.items():
                # Whoever chooses a provider whose address is wrong will hear of it.
                with contextlib.suppress(UsageError):
                    served = self._lists.of(provider) if ready[name] else ModelList()
                    found += matching_models(provider, book, served, ready[name], words)
            return sorted(found, key=lambda model: not model.ready)

        return await asyncio.to_thread(matching)

    def is_embedded(self, provider: str) -> bool:
        return provider == "local" and provider not in self._providers

    async def _open_served(self, provider: Provider, model_id: str, tell: Emit) -> Model:
        await self._look_up(provider, model_id)
        if (provider.name, model_id) not in self._opened:
            await self._read_list(provider, model_id, self._patience(provider, model_id))
            self._opened.add((provider.name, model_id))
        spec = self._spec(provider, model_id)
        window = ServerWindow(self._lists, provider, spec, self.transport, tell, self.idle_timeout)
        window.warn_if_small()
        access = functools.partial(self._keys.access, provider, model_id)
        return Model(spec, access, self.transport, self.idle_timeout, window.find_cut)

    def _patience(self, provider: Provider, model_id: str) -> float:
        """Return how long a session waits for a list. A hosted provider's old list will do meanwhile."""
        known = self._lists.of(provider)
        return 0 if known.find(model_id) and not known.software else _WAIT_FOR_A_LIST

    async def _read_list(self, provider: Provider, model_id: str, wait: float) -> None:
        if not (provider.has_list and self._lists.is_stale(provider, model_id)):
            return
        with contextlib.suppress(UsageError, ProviderFault):  # The call itself reports a missing key.
            access = await self._keys.access(provider, model_id, renew=False)
            server = Server(self._spec(provider, model_id), access, self.transport, LONGEST_FETCH)
            await self._lists.refresh(provider, server, wait)

    def _local_cap(self) -> int | None:
        cap = self._env.get("LLAMA_ARG_N_PREDICT", "").strip()
        if cap and not re.fullmatch(r"[1-9][0-9]{0,8}", cap):
            raise UsageError(f"LLAMA_ARG_N_PREDICT is {cap!r}. Set it to a number of tokens, such as 2048.")
        return int(cap) if cap else None

    def _default(self, name: str | None, key: str | None) -> str:
        if name and self.is_embedded(name):
            return "local/default"
        provider = self._providers[name] if name else self._usual_provider(key)
        if provider is None:
            return "local/default"
        if not provider.default_model:
            fix = f"Name one with --model {provider.name}/ID. {provider.preset.naming}"
            raise UsageError(f"The provider {provider.name} has no default model. {fix}".strip())
        return f"{provider.name}/{provider.default_model}"

    def _usual_provider(self, key: str | None) -> Provider | None:
        """Return the provider to use when the user names none, or None for the embedded model."""
        for provider in self._providers.values():
            if provider.config.models:
                return provider
        if key is not None:
            raise UsageError("--api-key needs --model or --provider, to say whose key it is.")
        hosted = {
            name: provider for name, provider in self._providers.items() if not provider.preset.self_hosted
        }
        ranks = {}  # with a default model first; then a stored key, a cloud's switch, a key variable
        for name, provider in hosted.items():
            source = self._keys.source(provider)
            if source or provider.is_switched_on:
                is_stored = source is not None and source.place != "environment"
                ranks[name] = (not provider.default_model, not is_stored, not provider.is_switched_on)
        if ranks:
            return hosted[min(ranks, key=ranks.__getitem__)]
        # A stored key may be for another address. The user should hear that, and not get the local model.
        return next((hosted[name] for name in self._keys.stored if name in hosted), None)

    async def _by_id(self, model_id: str) -> str:
        """Return the full name for one that lacks its provider, or that is only a provider."""
        providers = self._providers.values()
        bare = model_id.removesuffix("/")
        if bare in self._providers and not any(bare in provider.named_models for provider in providers):
            return self._default(bare, None)
        known = [f"{provider.name}/{model.id}" for provider in providers for model in provider.config.models]
        matches = [name for name in known if name.partition("/")[2] == model_id]
        if not matches and any(
            provider.is_switched_on or (provider.preset.name and self._keys.source(provider))
            for provider in providers
        ):
            known = [model.name for model in await self.search() if model.ready]
            matches = [name for name in known if name.partition("/")[2] == model_id]
        if len(matches) == 1:
            return matches[0]
        if not matches and "/" in model_id.strip("/"):
            raise self._providers.unknown(model_id.partition("/")[0])
        hint = suggest(model_id, matches or known)
        raise UsageError(f"Cannot tell which model {model_id!r} is: write it as provider/id.{hint}")

    async def _look_up(self, provider: Provider, model_id: str) -> None:
        """Find a model's list price and context window, for `_spec` to use without blocking."""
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
        offer = self._lists.of(provider).find(model_id) or Offer()
        if listed := self._listed.get((provider.name, model_id)):
            return provider.spec(model_id, offer, listed.context_window, listed.price(time.time()))
        return provider.spec(model_id, offer, None, None)
