"""How users write a model together with its thinking level."""

from typing import cast, get_args

from whorl.core.messages import Thinking


def split_thinking(model: str | None) -> tuple[str | None, Thinking | None]:
    """Split `provider/id:high` into a model and a thinking level. `ollama/qwen3:4b` is only a model."""
    name, _, level = (model or "").rpartition(":")
    if name and level in get_args(Thinking):
        return name, cast(Thinking, level)
    return model, None
