"""Converting between a cell as plain text and the JSON arguments that every stored call has.

A model with a freeform tool writes its code unescaped. The log keeps the usual arguments, so that nothing
else depends on which model wrote a call.
"""

import json
import re

from whorl.models import thinking
from whorl.models.spec import ModelSpec

OPENING = '{"code": "'
CLOSING = '"}'
HOW_TO_WRITE = (
    "The input is the cell's code as it is: no JSON, quotes or Markdown fence. "
    "To change when the cell is interrupted (usually after 600 s), make its first line `# timeout: SECONDS`."
)
_TIMEOUT = re.compile(r"\s*# *timeout *[:=] *(\d{1,9}(?:\.\d+)?) *(?:s|seconds)? *\r?\n")


def is_supported(spec: ModelSpec) -> bool:
    return bool(spec.compat.get("supportsFreeformTools", thinking.is_of(r"^gpt-[5-9](?!.*chat)", spec)))


def escaped(piece: str) -> str:
    """Return a piece of code as it stands between `OPENING` and `CLOSING`."""
    return json.dumps(piece, ensure_ascii=False)[1:-1]


def to_arguments(text: str) -> str:
    """Return the arguments for a cell's text. A line that sets the timeout is not part of the code."""
    if line := _TIMEOUT.match(text):
        return json.dumps({"code": text[line.end() :], "timeout": float(line[1])}, ensure_ascii=False)
    return OPENING + escaped(text) + CLOSING


def to_text(arguments: str) -> str | None:
    """Return a call's text, or None if its arguments are not those of a cell."""
    try:
        fields = json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        return None
    match fields:
        case {"code": str(code), "timeout": int(seconds) | float(seconds)} if seconds:
            return f"# timeout: {seconds}".removesuffix(".0") + f"\n{code}"
        case {"code": str(code)}:
            return code
    return None
