"""One event as one line."""

import json
from typing import Any


def encode(event: dict[str, Any]) -> str:
    """In ASCII, so that no reader can take U+2028 for the end of it."""
    return json.dumps(event, separators=(",", ":")) + "\n"
