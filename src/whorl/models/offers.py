"""Reading an entry of a provider's list of models, in any of the usual formats.

Nothing in a list is trusted: a value of the wrong type, or one that no model could have, counts as missing.
"""

import contextlib
import re
from typing import Any

import msgspec
from msgspec import Struct

from whorl.models.spec import Price

_WINDOWS = (
    "loaded_instances.0.config.context_length",  # LM Studio
    "meta.n_ctx",  # llama.cpp
    "max_model_len",  # vLLM
    "max_input_tokens",  # Anthropic, LiteLLM
    "inputTokenLimit",  # Gemini
    "capabilities.limits.max_prompt_tokens",  # Copilot
    "context_window",  # Groq, Vercel
    "context_length",  # OpenRouter, Together, Fireworks
    "max_context_length",  # Mistral
)
_OUTPUT_LIMITS = (
    "top_provider.max_completion_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "outputTokenLimit",
    "max_tokens",
)
_SEES = (
    "capabilities.image_input.supported",
    "capabilities.vision",
    "capabilities.supports.vision",
    "supports_image_input",
)
_INPUTS = ("architecture.input_modalities", "input_modalities")
_EFFORTS = ("reasoning.supported_efforts", "reasoning_efforts", "capabilities.reasoning.allowed_options")
_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|whisper|\btts\b|dall-e|moderation|transcribe|realtime|^(gpt-image|sora|davinci|babbage)"
)
_RATES = {
    "input": "prompt",
    "output": "completion",
    "cacheRead": "input_cache_read",
    "cacheWrite": "input_cache_write",
}
_HIGHEST_RATE = 2000
_LONGEST_ID = 300


class Offer(Struct, frozen=True, omit_defaults=True):
    """What a server says about one model. What it does not say is None."""

    id: str = ""
    aliases: tuple[str, ...] = ()
    is_for_chat: bool = True
    window: int | None = None
    is_loaded: bool = True
    """If not, the server has yet to choose the window, and `window` is only the one that it chose before."""
    most_output: int | None = None
    sees: bool | None = None
    reasons: bool | None = None
    calls_tools: bool | None = None
    price: Price | None = None
    compat: dict[str, Any] = {}


def read_offer(entry: object) -> Offer | None:
    """Return what an entry of a list says, or None if it names no model."""
    model_id = first(entry, str, "id", "key") or (first(entry, str, "name") or "").removeprefix("models/")
    if not (0 < len(model_id) <= _LONGEST_ID and model_id.isprintable()):
        return None
    inputs = first(entry, list, *_INPUTS)
    is_loaded = first(entry, list, "loaded_instances") != []
    compat = _claude_thinking(entry) or _thinking_levels(entry)
    return Offer(
        id=model_id,
        aliases=tuple(name for name in first(entry, list, "aliases") or () if isinstance(name, str)),
        is_for_chat=_is_for_chat(entry, model_id),
        window=token_count(entry, *_WINDOWS) if is_loaded else None,
        is_loaded=is_loaded,
        most_output=token_count(entry, *_OUTPUT_LIMITS),
        sees="image" in inputs if inputs else first(entry, bool, *_SEES),
        reasons=True if compat else first(entry, bool, "capabilities.thinking.supported", "thinking"),
        price=_price(entry),
        compat=compat,
    )


def first(data: Any, kind: type, *paths: str) -> Any:
    """Return the first value of a type that is at one of the dotted paths, or None."""
    for path in paths:
        value = data
        with contextlib.suppress(LookupError, TypeError):
            for key in path.split("."):
                value = value[int(key) if key.isdigit() else key]
            if type(value) is kind:
                return value
    return None


def token_count(data: Any, *paths: str) -> int | None:
    """Return the first value at one of the dotted paths that could be a window or an output limit."""
    counts = (first(data, int, path) or 0 for path in paths)
    return next((count for count in counts if 512 <= count <= 100_000_000), None)


def _is_for_chat(entry: object, model_id: str) -> bool:
    methods = first(entry, list, "supportedGenerationMethods")
    return not (
        _NOT_FOR_CHAT.search(model_id)
        or (methods is not None and "generateContent" not in methods)
        or first(entry, bool, "capabilities.completion_chat", "active") is False
        or first(entry, str, "type") in ("embedding", "image", "video", "audio")
        or first(entry, str, "lifecycle") == "retired"
    )


def _thinking_levels(entry: object) -> dict[str, Any]:
    """Return the `compat` for a list of efforts, as OpenRouter, Mistral and LM Studio give it."""
    must_think = first(entry, bool, "reasoning.mandatory")
    efforts = first(entry, list, *_EFFORTS) or (_LEVELS[:-1] if must_think else ())
    levels = [level for level in _LEVELS if level in efforts]
    may_be_off = not must_think and (must_think is False or "none" in efforts or "off" in efforts)
    return {"thinkingLevels": ["off", *levels] if may_be_off else levels} if levels else {}


def _claude_thinking(entry: object) -> dict[str, Any]:
    """Return the `compat` for a model of Anthropic's that takes an effort and not a budget."""

    def supports(capability: str) -> bool:
        return bool(first(entry, bool, f"capabilities.{capability}.supported"))

    levels = [level for level in _LEVELS if supports(f"effort.{level}")]
    if not (levels and supports("thinking.types.adaptive")):
        return {}
    off = next((kind for kind in ("disabled", "between_tools") if supports(f"thinking.types.{kind}")), None)
    levels = ["off", *levels] if off else levels
    return {"forceAdaptiveThinking": True, "thinkingLevels": levels, "thinkingOffType": off}


def _price(entry: object) -> Price | None:
    """Read OpenRouter's form, which is USD for one token, as text. Numbers come in no agreed unit."""
    written = {rate: first(entry, str, f"pricing.{key}") for rate, key in _RATES.items()}
    with contextlib.suppress(ValueError):
        rates = {rate: round(float(text) * 1e6, 9) for rate, text in written.items() if text}
        if all(rate < _HIGHEST_RATE for rate in rates.values()):
            return msgspec.convert(rates, Price)
    return None
