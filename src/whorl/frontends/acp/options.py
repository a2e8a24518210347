"""The choices that an editor offers for a session: its model, and that model's thinking level."""

from collections.abc import Awaitable, Callable
from typing import Any, get_args

from acp import schema

from whorl.core.errors import UsageError
from whorl.core.messages import Thinking
from whorl.core.stubs import Request
from whorl.features.conversation.stubs import describe_models, glance, search_models, set_model, set_thinking

Ask = Callable[[Request[Any]], Awaitable[Any]]

_UNSET = "default"
"""The level of a session that leaves it to the provider."""


async def current(ask: Ask) -> list[Any]:
    """Return the options. Only models whose provider is ready are offered, and levels only if they apply."""
    facts = await ask(glance())
    models = [found["name"] for found in await ask(search_models()) if found["ready"]]
    options = [_select("model", "Model", facts["model"], models)]
    (spec,) = await ask(describe_models())
    if spec.get("reasoning"):
        options.append(
            _select("thought_level", "Thinking", facts["thinking"] or _UNSET, [*get_args(Thinking)])
        )
    return options


async def choose(ask: Ask, option: str, value: Any) -> None:
    """Set an option. Any name that `/model` takes is a model, even if it was not offered."""
    if option not in ("model", "thought_level"):
        raise UsageError(f"There is no option {option}. There are model and thought_level.")
    if not (isinstance(value, str) and value):
        raise UsageError(f"The value of {option} must be a name.")
    if option == "model":
        await ask(set_model(value))
    elif value != ((await ask(glance()))["thinking"] or _UNSET):
        level: Any = value  # the daemon checks it
        await ask(set_thinking(level))


def _select(category: str, name: str, chosen: str, values: list[str]) -> schema.SessionConfigOptionSelect:
    offered = values if chosen in values else [chosen, *values]
    return schema.SessionConfigOptionSelect(
        id=category,
        category=category,
        name=name,
        current_value=chosen,
        options=[schema.SessionConfigSelectOption(value=value, name=value) for value in offered],
    )
