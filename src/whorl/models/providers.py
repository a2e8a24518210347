"""The providers that a caller can use: the presets, changed by its environment and its `models.json`."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from whorl.core.errors import UsageError, suggest
from whorl.models import variables
from whorl.models.config import ConfigStruct, ModelFields, ProviderConfig, check_url, read_providers
from whorl.models.network import is_loopback
from whorl.models.offers import Offer
from whorl.models.spec import FREE, Api, Cloud, ModelSpec, Price, Software
from whorl.models.variables import first_set, is_on

_USUAL_WINDOW = 128_000


class Preset(ConfigStruct, frozen=True):
    """An entry of `presets.json`. In a list of variables, the first that is set counts."""

    name: str = ""
    base_url: str | None = None
    api: Api = "openai-completions"
    api_elsewhere: Api | None = None
    """The protocol once the address is another server's."""
    apis: dict[str, Api] = {}
    """The protocol of the models whose ids match a pattern. The first match counts."""
    api_paths: dict[Api, str] = {}
    """What follows the address, for each protocol."""
    cloud: Cloud | None = None
    """Whose sign-in is used when there is no key. `clouds.calls.address` fills in the address's braces."""
    use_variable: str | None = None
    """Claude Code's switch, which makes this the default provider."""
    skip_auth_variable: str | None = None
    """Claude Code's switch for a gateway that signs in to the cloud itself."""
    self_hosted: bool = False
    """It needs no key, and is never chosen unasked."""
    software: Software | None = None
    key_variables: tuple[str, ...] = ()
    bearer_variables: tuple[str, ...] = ()
    """Those of `key_variables` that hold a bearer token."""
    shared_variables: tuple[str, ...] = ()
    """Hold a key that other programs use too. They never choose the provider, and cells keep them."""
    url_variables: tuple[str, ...] = ()
    url_path: str = ""
    """Completes an address from a variable that does not end in a version."""
    header_variables: dict[str, str] = {}
    takes_custom_headers: bool = False
    """Whether ANTHROPIC_CUSTOM_HEADERS applies."""
    model_variables: tuple[str, ...] = ()
    default_model: str | None = None
    naming: str = ""
    """How to find a model's id, where there is no default."""
    sign_in: Literal["openrouter", "chatgpt"] | None = None
    note: str = ""
    """For someone who is about to log in."""
    prices: str | None = None
    """The provider's id in genai-prices."""
    lists: str = ""
    """A pattern for the ids in that table that this address serves."""
    reasons: str | None = None
    """A pattern for the ids of the models that take a thinking level."""
    sees: str | None = None
    """A pattern for the ids of the models that take images."""
    context_window: int | None = None
    """To assume for a model that is in no table."""
    compat: dict[str, Any] = {}


@functools.cache
def presets() -> Mapping[str, Preset]:
    return msgspec.json.decode(Path(__file__).with_name("presets.json").read_bytes(), type=dict[str, Preset])


class Provider(Struct, frozen=True):
    """One provider: its preset, with what the environment and `models.json` say about it."""

    name: str
    preset: Preset
    config: ProviderConfig
    env: Mapping[str, str]
    source: Path

    def __repr__(self) -> str:
        return f"Provider({self.name!r})"

    @property
    def url_variable(self) -> str | None:
        """The variable that gives the address, if one does."""
        return None if self.config.base_url else first_set(self.preset.url_variables, self.env)

    @property
    def written_url(self) -> str:
        """The address as the user wrote it in `models.json` or a variable, if they did."""
        return self.config.base_url or self.env.get(self.url_variable or "", "")

    @property
    def has_url(self) -> bool:
        return bool(self.config.base_url or self.url_variable or self.preset.base_url or self._is_a_resource)

    @property
    def is_switched_on(self) -> bool:
        return is_on(self.preset.use_variable, self.env)

    @property
    def skips_sign_in(self) -> bool:
        return is_on(self.preset.skip_auth_variable, self.env)

    @property
    def custom_headers(self) -> dict[str, str]:
        return variables.custom_headers(self.env) if self.preset.takes_custom_headers else {}

    @property
    def _is_a_resource(self) -> bool:
        return self.preset.cloud == "foundry" and bool(first_set(["ANTHROPIC_FOUNDRY_RESOURCE"], self.env))

    @property
    def url(self) -> str:
        """The base address. A wrong one raises `UsageError` only here, so it breaks no other provider."""
        if variable := self.url_variable:
            return self._url_from(variable)
        if url := self.config.base_url or self.preset.base_url:
            return url.strip().rstrip("/")
        if self._is_a_resource:
            return f"https://{variables.foundry_resource(self.env)}.services.ai.azure.com/anthropic"
        if self.preset.url_variables:
            resource = "ANTHROPIC_FOUNDRY_RESOURCE or " if self.preset.cloud == "foundry" else ""
            raise UsageError(f"{self.name} needs an address: set {resource}{self.preset.url_variables[0]}.")
        raise UsageError(f"{self.source}: the provider {self.name!r} needs a baseUrl.")

    @property
    def is_moved(self) -> bool:
        """Whether the address is on another server than the one that the preset was written for."""
        own = self.preset.base_url
        if own is None or self.preset.self_hosted:
            return False
        # Regions are subdomains, as in eu.api.openai.com.
        return not f".{urlsplit(self.url).hostname}".endswith(f".{urlsplit(own).hostname}")

    @property
    def has_list(self) -> bool:
        """Whether to ask the address for its models. The clouds list theirs through other services."""
        return self.preset.sign_in != "chatgpt" and not self.preset.cloud

    @property
    def is_users_own(self) -> bool:
        return self.preset.self_hosted or is_loopback(self.url)

    @property
    def default_model(self) -> str | None:
        if self.config.models:
            return self.config.models[0].id
        if variable := first_set(self.preset.model_variables, self.env):
            return self.env[variable].strip()
        if not (self.preset.cloud and self.preset.default_model):
            return self.preset.default_model
        usual = variables.nearby(self.preset.default_model, self.env)
        return variables.claude_code_model(self.env, usual) if self.is_switched_on else usual

    @property
    def named_models(self) -> list[str]:
        named = (*(model.id for model in self.config.models), *self.config.model_overrides)
        return list(dict.fromkeys(filter(None, (self.default_model, *named))))

    def fields(self, model_id: str) -> ModelFields:
        """Return what `models.json` says about a model: its entry in `models`, with its overrides."""
        listed = next((model for model in self.config.models if model.id == model_id), ModelFields())
        override = self.config.model_overrides.get(model_id, ModelFields())
        changes = {key: value for key, value in asdict(override).items() if value is not None}
        changes |= {"headers": listed.headers | override.headers, "compat": listed.compat | override.compat}
        return replace(listed, **changes)

    def headers(self, model_id: str) -> dict[str, str]:
        """Return a model's headers as they are written, so they may still name variables and commands."""
        named = self.preset.header_variables.items()
        usual = {header: f"${{{variable}}}" for header, variable in named if self.env.get(variable)}
        return usual | self.config.headers | self.fields(model_id).headers

    def price(self, model_id: str, listed: Price | None) -> Price | None:
        # A local Ollama passes the models whose ids end in "cloud" on to a paid service.
        is_free = self.preset.self_hosted and is_loopback(self.url) and not model_id.endswith("cloud")
        return self.fields(model_id).cost or listed or (FREE if is_free else None)

    def window(self, model_id: str, offer: Offer, table_window: int | None) -> int | None:
        return self.fields(model_id).context_window or offer.window or table_window

    def spec(self, model_id: str, offer: Offer, table_window: int | None, price: Price | None) -> ModelSpec:
        """Describe a model. `models.json` comes first, then the server's `offer`, then the patterns."""
        preset = self.preset
        model = self.fields(model_id)
        usual_api = preset.api_elsewhere if preset.api_elsewhere and self.is_moved else preset.api
        own_api = next((api for ids, api in preset.apis.items() if _matches(ids, model_id)), usual_api)
        api = model.api or self.config.api or own_api
        auth = {"authHeader": self.config.auth_header} if self.config.auth_header else {}
        reasons = _matches(preset.reasons, model_id) if offer.reasons is None else offer.reasons
        sees = _matches(preset.sees, model_id) if offer.sees is None else offer.sees
        window = self.window(model_id, offer, table_window)
        return ModelSpec(
            provider=self.name,
            id=model_id,
            api=api,
            base_url=self.url + preset.api_paths.get(api, ""),
            context_window=window or preset.context_window or _USUAL_WINDOW,
            max_tokens=model.max_tokens,
            most_output=offer.most_output,
            reasoning=reasons if model.reasoning is None else model.reasoning,
            sees=sees if model.input is None else "image" in model.input,
            native_tools=model.tools == "native" if model.tools else offer.calls_tools is not False,
            price=self.price(model_id, price or offer.price),
            compat=preset.compat | offer.compat | auth | self.config.compat | model.compat,
        )

    def _url_from(self, variable: str) -> str:
        url = self.env[variable].strip().rstrip("/")
        path = self.preset.url_path
        if self.preset.self_hosted and "://" not in url:  # OLLAMA_HOST is a host, a port or both
            own = urlsplit(self.preset.base_url or "")
            host, port, rest = re.split(r"(:\d+)?(?=/|$)", url, maxsplit=1)
            url = f"http://{host or own.hostname}{port or f':{own.port}'}{rest}"
        check_url(url, variable)
        if self.preset.cloud == "bedrock-mantle":  # its variable holds the address for Claude
            return url.removesuffix("/anthropic")
        parts = urlsplit(url)
        if not path or re.search(r"/v\d\w*$", parts.path):
            return url
        # Azure's portal shows an address that goes on to a deployment and an API version.
        prefix = parts.path.partition(f"/{path.split('/')[1]}")[0] if path.count("/") > 1 else parts.path
        return f"{parts.scheme}://{parts.netloc}{prefix}{path}"


class Providers(dict[str, Provider]):
    """All providers by name: first those of `models.json` in its order, then the other presets."""

    def __init__(self, path: Path, env: Mapping[str, str]) -> None:
        self._path = path
        configured = read_providers(path)
        for name in {**configured, **presets()}:
            config = configured.get(name, ProviderConfig())
            preset = presets().get(name, Preset())
            if config.base_url and preset.use_variable:  # the user's own server, under a cloud's name
                preset = Preset()
            self[name] = Provider(name, preset, config, env, path)

    def __missing__(self, name: str) -> Provider:
        raise self.unknown(name)

    def unknown(self, name: str) -> UsageError:
        titled = (known for known in self if name.lower() in self[known].preset.name.lower().split())
        hint = suggest(next(titled, name), [*self, "local"]) or f" Describe it in {self._path}."
        return UsageError(f"Unknown provider {name!r}.{hint}")


def _matches(pattern: str | None, model_id: str) -> bool:
    return pattern is not None and re.search(pattern, model_id, re.IGNORECASE) is not None
