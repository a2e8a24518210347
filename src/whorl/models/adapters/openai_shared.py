"""What OpenAI's two protocols have in common: prompt caching, token counts and cost."""

from whorl.core.messages import Usage
from whorl.models import thinking
from whorl.models.adapters.adapter import amount, tokens_in
from whorl.models.partial_reply import PartialReply
from whorl.models.request import Json, Request
from whorl.models.spec import ModelSpec

_BILLS_FOR_WRITES = r"^(openai/)?gpt-(5\.[6-9]|[6-9])"
_CACHE_READS = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")


def read_usage(usage: Json | None, reply: PartialReply) -> None:
    """Record in `reply` the token counts and the cost in a `usage` object."""
    if not usage:
        return
    prompt = tokens_in(usage, "prompt_tokens", "input_tokens")
    output = tokens_in(usage, "completion_tokens", "output_tokens")
    # xAI counts reasoning in the total only.
    output = max(output, tokens_in(usage, "total_tokens") - prompt) if prompt else output
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    read = tokens_in(details, "cached_tokens") or tokens_in(usage, *_CACHE_READS)
    written = tokens_in(details, "cache_write_tokens") or tokens_in(usage, "cache_creation_input_tokens")
    reply.usage = Usage(max(0, prompt - read - written), output, read, written)
    cost = amount(usage.get("cost"))
    if cost is not None:
        # With the user's own upstream key, OpenRouter's `cost` is only its fee.
        upstream = usage.get("is_byok") and (usage.get("cost_details") or {}).get("upstream_inference_cost")
        reply.cost = cost + (amount(upstream) or 0)


def cache_fields(spec: ModelSpec, request: Request, usually_supported: bool) -> Json:
    """Return the request's fields for prompt caching, which is on unless they say otherwise."""
    has_key = spec.compat.get("supportsPromptCacheKey", usually_supported)
    key_field = spec.compat.get("cacheKeyField") or ("prompt_cache_key" if has_key else None)
    fields: Json = {key_field: request.cache_key[:64]} if key_field and request.cache_key else {}
    has_options = spec.compat.get("supportsPromptCacheOptions", has_key)
    if has_options and not request.is_worth_caching and thinking.is_of(_BILLS_FOR_WRITES, spec):
        fields["prompt_cache_options"] = {"mode": "explicit"}  # With no block marked, nothing is written.
    return fields


def cache_header(spec: ModelSpec, request: Request) -> dict[str, str]:
    """Return the header that routes a conversation to its cache, for a server that has one."""
    name = spec.compat.get("cacheKeyHeader")
    return {name: request.cache_key} if name and request.cache_key else {}
