"""The model's one tool, and the base prompt that teaches it."""

import json
import math
from pathlib import Path

from msgspec import Struct

from whorl.core.errors import UsageError
from whorl.core.messages import ToolCall
from whorl.core.text import encodable
from whorl.models.request import Tool

BASE_PROMPT = (Path(__file__).parent / "prompts" / "base.md").read_text("utf-8").strip()

IPYTHON = Tool(
    "ipython",
    "Run a cell in your persistent IPython kernel and return its output.",
    {
        "type": "object",
        "properties": {
            "code": {"type": "string"},
            "timeout": {
                "type": "number",
                "description": "Seconds before the cell is interrupted (usually 600)",
            },
        },
        "required": ["code"],
    },
)

_HOW_TO_CALL = 'Nothing ran. Call ipython with {"code": "..."} and, if you like, "timeout" in seconds.'


class Cell(Struct, frozen=True):
    code: str
    timeout: float | None = None


def parse(call: ToolCall) -> Cell:
    """Return the cell that a call asks for. Raises `UsageError` with words for the model."""
    if call.name != IPYTHON.name:
        raise UsageError(f"There is no tool named {call.name!r}. {_HOW_TO_CALL}")
    try:
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The arguments are not valid JSON: {error}. {_HOW_TO_CALL}") from None
    if not isinstance(arguments, dict) or not isinstance(arguments.get("code"), str):
        raise UsageError(f'The arguments have no "code" string. {_HOW_TO_CALL}')
    timeout = arguments.get("timeout")
    try:
        seconds = float(timeout or 0)
    except (TypeError, ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise UsageError(f"The timeout {timeout!r} is not a positive number. {_HOW_TO_CALL}")
    return Cell(encodable(arguments["code"]), seconds or None)
