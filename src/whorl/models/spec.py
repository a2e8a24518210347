"""What Whorl knows about one model, and how to reach it."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.core.messages import Usage
from whorl.core.secrets.redactor import Redactor
from whorl.models.network import Route

Api = Literal["openai-completions", "openai-responses", "anthropic-messages", "google-generative-ai"]
Cloud = Literal["bedrock", "bedrock-mantle", "vertex", "foundry", "azure"]
Software = Literal["ollama", "lmstudio", "vllm", "llamacpp"]
Rate = Annotated[float, Meta(ge=0, le=1e9)]


class Rates(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """USD per million tokens. Cached tokens cost as much as fresh ones unless they have a price."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None


class Tier(Rates, frozen=True, kw_only=True):
    above: int
    """A prompt of more tokens than this puts the whole call at these rates."""


class Price(Rates, frozen=True):
    tiers: tuple[Tier, ...] = ()

    def of(self, usage: Usage) -> float:
        """Return what a call with this usage costs, in USD."""
        reached = [tier for tier in self.tiers if usage.prompt > tier.above]
        rates: Rates = max(reached, key=lambda tier: tier.above) if reached else self
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        fresh = usage.input * rates.input + usage.output * rates.output
        for_an_hour = min(usage.cache_write_1h, usage.cache_write)
        written = (usage.cache_write - for_an_hour) * write + for_an_hour * 2 * rates.input
        return (fresh + usage.cache_read * read + written) / 1e6


FREE = Price(0, 0)


class ModelSpec(Struct, frozen=True, kw_only=True):
    """What a model can do and what it costs. It holds no key."""

    provider: str
    id: str
    api: Api = "openai-completions"
    base_url: str
    context_window: int = 128_000
    max_tokens: int | None = None
    most_output: int | None = None
    """The highest output limit that the model accepts. Unlike `max_tokens`, it is not sent unasked."""
    thinking_room: int = 0
    """Tokens that are added to `max_tokens` when a request asks the model to think."""
    reasoning: bool = False
    sees: bool = False
    native_tools: bool = True
    price: Price | None = None
    compat: dict[str, Any] = {}
    """How this server departs from its protocol. Each adapter documents the keys that it reads."""
    weights: str = ""
    """A digest of the model's weights, if they are on this machine."""

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"

    def version_of(self, served: str) -> str:
        """Return what tells this model from others of its name, or "". `served` is its name in a reply."""
        return self.weights or ("" if served == self.id else served)


class Credentials(Struct, frozen=True, tag=True):
    """What a cloud's library found. AWS gives a secret and its id, and the others give only a token."""

    token: str = ""
    secret: str = ""
    key_id: str = ""
    expires: float | None = None
    region: str = ""
    project: str = ""
    quota_project: str = ""

    def __repr__(self) -> str:
        return "Credentials(...)"


class CloudAccess(Struct, frozen=True):
    """Where in a cloud a call goes."""

    name: Cloud
    region: str = ""
    project: str = ""
    credentials: Credentials | None = None
    """From the cloud's own sign-in, unless the user gave a key."""


class Access(Struct, frozen=True):
    """The secrets of a call. They are kept apart from the spec so that nothing logs them by accident."""

    key: str | None = None
    headers: dict[str, str] = {}
    route: Route = Route()
    is_bearer: bool = False
    """The key goes in `Authorization`, whichever header the protocol has for keys."""
    cloud: CloudAccess | None = None

    @property
    def sent(self) -> list[str]:
        """The values that a server gets, and may refuse or quote."""
        found = self.cloud and self.cloud.credentials
        signed_with = (found.token, found.secret) if found else ()
        return list(filter(None, (self.key, *self.headers.values(), *signed_with)))

    def may_be_stale(self, status: int | None) -> bool:
        """Return whether renewing the secrets could help. AWS answers 403 to those that have expired."""
        return status == 401 or (status == 403 and bool(self.cloud and self.cloud.credentials))

    def __repr__(self) -> str:
        return "Access(...)"

    def redact(self, text: str) -> str:
        """Mask this call's secrets in a text. Servers quote a refused key, and faults are logged."""
        return Redactor.of(value.removeprefix("Bearer ") for value in self.sent).mask_known(text)
