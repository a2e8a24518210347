"""Which `--thinking` levels each model has, and the nearest one to what was asked."""

import re
from typing import cast, get_args

from whorl.core.messages import Thinking
from whorl.models.request import Request
from whorl.models.spec import ModelSpec

_ORDER: tuple[Thinking, ...] = get_args(Thinking)

CLAUDE_WITH_BUDGET = r"claude-(3|4-|[a-z]+-4(?![-.][6-9](?!\d)))"
GEMINI_WITH_BUDGET = r"gemini-2"
GLM_WITH_EFFORT = r"glm-(5\.[3-9]|[6-9](?!\d*b))"
BUDGETS: dict[Thinking, int] = {
    "off": 0,
    "minimal": 1024,
    "low": 4096,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 32_768,
}
"""Tokens, for the models that take a number and not a level."""

# The first match counts. A family's last row also covers its future models, so it has only the safe levels.
_FAMILIES = (
    (CLAUDE_WITH_BUDGET, "off minimal low medium high xhigh max"),
    (r"claude-[a-z]+-4[-.]6", "off low medium high max"),
    (r"claude-(opus-4|(opus|sonnet)-5(?![-.]\d\b)|(sonnet|haiku)-5[-.]5)", "off low medium high xhigh max"),
    (r"claude-", "low medium high xhigh max"),
    (r"gpt-5-pro", "high"),
    (r"gpt-5\.\d-pro", "medium high xhigh"),
    (r"gpt-5(\.1)?-codex(?!-max)", "low medium high"),
    (r"gpt-5\.\d-codex", "low medium high xhigh"),
    (r"gpt-5(?!\.)", "minimal low medium high"),
    (r"gpt-5\.1", "off low medium high"),
    (r"gpt-5\.[2-5]", "off low medium high xhigh"),
    (r"gpt-5\.6|gpt-6-(sol|luna)", "off low medium high xhigh max"),
    (r"gpt-[6-9]", "low medium high xhigh max"),
    (r"gpt-oss|\bo[134]\b", "low medium high"),
    (r"gemini-2\.5-pro", "minimal low medium high xhigh max"),
    (GEMINI_WITH_BUDGET, "off minimal low medium high xhigh"),
    (r"gemini-3-pro|grok-3-mini", "low high"),
    (r"gemini-3(\.[1-6])?-flash", "minimal low medium high"),
    (r"gemini-", "low medium high"),
    (GLM_WITH_EFFORT, "low high max"),
)


def level(spec: ModelSpec, request: Request, usual: str = "low medium high") -> Thinking | None:
    """Return the model's thinking level nearest to the request's, or None to leave it to the provider.

    `usual` lists the levels of a model that is of no known family.
    """
    if request.thinking is None or not spec.reasoning:
        return None
    levels = [name for name in _ORDER if name in (spec.compat.get("thinkingLevels") or ())]
    if not levels:
        known = next((names for family, names in _FAMILIES if is_of(family, spec)), usual)
        levels = cast(list[Thinking], known.split())
    if request.thinking != "off":  # A little thinking is nearer to any other amount than to none.
        levels = [name for name in levels if name != "off"] or levels
    wanted = _ORDER.index(request.thinking)
    return min(reversed(levels), key=lambda name: abs(_ORDER.index(name) - wanted))


def is_of(family: str, spec: ModelSpec) -> bool:
    return re.search(family, spec.id, re.IGNORECASE) is not None
