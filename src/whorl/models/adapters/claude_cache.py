"""Claude's prompt cache, which holds only what comes before a mark, on either protocol that reaches it."""

from whorl.models import thinking
from whorl.models.request import Json, Request
from whorl.models.spec import ModelSpec

USUAL_LIFETIME = 300
LONG_LIFETIME = 3600
"""Seconds from the start of the latest request that wrote or read an entry."""


def takes_marks(spec: ModelSpec) -> bool:
    if spec.api == "anthropic-messages":
        return bool(spec.compat.get("supportsCacheControl", True))
    if spec.api != "openai-completions":
        return False
    if "cacheControlFormat" in spec.compat:
        return bool(spec.compat["cacheControlFormat"] == "anthropic")
    routed = "openrouter" in (spec.provider, spec.compat.get("thinkingFormat"))
    return (routed or "//openrouter.ai/" in spec.base_url) and "anthropic/" in spec.id


def lifetime(spec: ModelSpec, has_long_waits: bool) -> int:
    """Return for how many seconds Whorl asks this model to keep a prompt."""
    is_offered = spec.compat.get("supportsLongCacheRetention", thinking.is_of("claude-(?!3)", spec))
    return LONG_LIFETIME if has_long_waits and is_offered else USUAL_LIFETIME


def mark(spec: ModelSpec, request: Request) -> Json:
    """Return the field that marks the end of what to cache, or nothing if this request has no marks."""
    if not (request.is_worth_caching and takes_marks(spec)):
        return {}
    is_long = lifetime(spec, request.has_long_waits) == LONG_LIFETIME
    return {"cache_control": {"type": "ephemeral", **({"ttl": "1h"} if is_long else {})}}


def can_renew(spec: ModelSpec, level: str | None) -> bool:
    """Return whether sending a request again, with room for one token of reply, would renew its cache.

    A thinking budget needs more room than that, and leaving the budget out would miss the cache.
    """
    is_adaptive = spec.compat.get(
        "forceAdaptiveThinking", not thinking.is_of(thinking.CLAUDE_WITH_BUDGET, spec)
    )
    has_budget = spec.reasoning and level not in (None, "off") and not is_adaptive
    return takes_marks(spec) and thinking.is_of("claude-", spec) and not has_budget
