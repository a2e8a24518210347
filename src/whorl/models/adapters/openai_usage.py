"""Token counts and cost as both of OpenAI's protocols give them, and the servers that copy those."""

from whorl.core.messages import Usage
from whorl.models.draft import Draft
from whorl.models.wire import Json, amount, tokens_in


def read_usage(usage: Json | None, draft: Draft) -> None:
    if not usage:
        return
    prompt = tokens_in(usage, "prompt_tokens", "input_tokens")
    output = tokens_in(usage, "completion_tokens", "output_tokens")
    # xAI counts reasoning in the total only.
    output = max(output, tokens_in(usage, "total_tokens") - prompt) if prompt else output
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    read = tokens_in(details, "cached_tokens") or tokens_in(usage, "prompt_cache_hit_tokens", "cached_tokens")
    written = tokens_in(details, "cache_write_tokens") or tokens_in(usage, "cache_creation_input_tokens")
    draft.usage = Usage(max(0, prompt - read - written), output, read, written)
    if (cost := amount(usage.get("cost"))) is not None:
        # With the user's own upstream key, OpenRouter's `cost` is only its fee.
        upstream = usage.get("is_byok") and (usage.get("cost_details") or {}).get("upstream_inference_cost")
        draft.cost = cost + (amount(upstream) or 0)
