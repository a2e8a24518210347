"""The shape of `models.json`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.core import jsonfile
from whorl.core.errors import UsageError, suggest
from whorl.core.urls import is_valid_url
from whorl.models.network import public
from whorl.models.spec import Api, Price

Tokens = Annotated[int, Meta(gt=0)]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_COMPAT_KEYS = """
    allowEmptySignature authHeader cacheControlFormat cacheKeyField cacheKeyHeader forceAdaptiveThinking
    maxTokensField openRouterRouting reasoningEffortMap requiresAlternatingRoles
    requiresAssistantAfterToolResult requiresReasoningContentOnAssistantMessages supportsCacheControl
    supportsDeveloperRole supportsEagerToolInputStreaming supportsFinishReason supportsFreeformTools
    supportsLongCacheRetention supportsMaxOutputTokens supportsPromptCacheKey supportsPromptCacheOptions
    supportsReasoningEffort supportsReasoningSummary supportsUsageInStreaming thinkingFormat thinkingLevels
    thinkingOffType toolCallIdFormat toolsAsInput verbatimReplies
"""
_PRIME_AGENTS_COMPAT_KEYS = """
    requiresThinkingAsText requiresToolResultName sendSessionAffinityHeaders sendSessionIdHeader
    supportsStore supportsStrictMode vercelGatewayRouting zaiToolStream
"""
"""Whorl does not read these, but they are no mistake."""


class ConfigStruct(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A part of a configuration file: its keys are in camelCase, and an unknown one is an error."""


class ModelFields(ConfigStruct, frozen=True, kw_only=True):
    name: str | None = None
    api: Api | None = None
    context_window: Tokens | None = None
    max_tokens: Tokens | None = None
    reasoning: bool | None = None
    input: tuple[Literal["text", "image"], ...] | None = None
    tools: Literal["native", "fenced"] | None = None
    cost: Price | None = None
    headers: dict[str, str] = {}
    compat: dict[str, Any] = {}


class ModelConfig(ModelFields, frozen=True):
    id: Annotated[str, Meta(min_length=1)]


class ProviderConfig(ConfigStruct, frozen=True):
    name: str | None = None
    base_url: str | None = None
    api: Api | None = None
    api_key: str | None = None
    auth_header: bool | str | None = None
    prices: str | None = None
    headers: dict[str, str] = {}
    compat: dict[str, Any] = {}
    models: tuple[ModelConfig, ...] = ()
    model_overrides: dict[str, ModelFields] = {}

    @property
    def all_headers(self) -> list[tuple[str, str]]:
        models = (*self.models, *self.model_overrides.values())
        return [*self.headers.items(), *(header for model in models for header in model.headers.items())]

    def compat_problems(self) -> list[str]:
        """Return a sentence about each key of a `compat` that Whorl does not know."""
        compats = [self.compat, *(model.compat for model in (*self.models, *self.model_overrides.values()))]
        known = _COMPAT_KEYS.split()
        unknown = {key for compat in compats for key in compat} - {
            *known,
            *_PRIME_AGENTS_COMPAT_KEYS.split(),
        }
        return [
            f"the compat key {key!r} is unknown, and is ignored.{suggest(key, known)}"
            for key in sorted(unknown)
        ]


class _File(ConfigStruct, frozen=True):
    providers: dict[str, Any] = {}


def read_providers(path: Path) -> dict[str, ProviderConfig]:
    providers = {}
    file = jsonfile.convert(jsonfile.read_object(path), _File, str(path))
    for name, fields in file.providers.items():
        source = f"{path}, provider {name!r}"
        if not name or "/" in name:
            raise UsageError(f"{source}: a provider's name cannot be empty or hold a slash.")
        providers[name] = provider = jsonfile.convert(fields, ProviderConfig, source)
        if provider.base_url is not None:
            check_url(provider.base_url, f"{source}: baseUrl")
        for header, _ in provider.all_headers:
            if not _HEADER_NAME.fullmatch(header):
                raise UsageError(f"{source}: {header.partition(':')[0]!r} is not the name of a header alone.")
    return providers


def check_url(url: str, source: str) -> None:
    if not is_valid_url(url.strip()):
        raise UsageError(f"{source} must be an http:// or https:// address, not {public(url)!r}.")
