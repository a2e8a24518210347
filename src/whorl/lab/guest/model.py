"""Describing a model to the Whorl in a container."""

from typing import Any

from whorl.models.spec import ModelSpec


def provider_for(spec: ModelSpec) -> dict[str, Any]:
    """Return an entry of models.json that has only this model, and no key."""
    described = {
        "id": spec.id,
        "contextWindow": spec.context_window,
        "maxTokens": spec.max_tokens,
        "reasoning": spec.reasoning,
        "input": ["text", "image"] if spec.sees else ["text"],
        "tools": "native" if spec.native_tools else "fenced",
        "cost": spec.price,
    }
    return {"baseUrl": spec.base_url, "api": spec.api, "compat": spec.compat, "models": [described]}
