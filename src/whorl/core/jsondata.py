"""Reading JSON from outside, so that whatever is taken in can be written out again."""

import json
import math
from typing import Any

DEEPEST = 100
"""Far below the depth at which an encoder fails, which depends on its caller's stack."""
TOO_DEEP = f"it nests over {DEEPEST} levels deep"


class NotFinite(ValueError):
    def __init__(self, written: str) -> None:
        super().__init__(f"{written[:20]} is not a finite number")
        self.written = written


def loads(text: str | bytes, **options: Any) -> Any:
    """Raises only `ValueError`."""
    try:
        value = json.loads(text, **options)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    may_be = isinstance(text, bytes) or text.count("{") + text.count("[") > DEEPEST
    if may_be and is_too_deep(value):
        raise ValueError(TOO_DEEP)
    return value


def strict(text: str | bytes, **options: Any) -> Any:
    """Without NaN and the infinities, which Python takes and JSON does not."""
    return loads(text, parse_float=_finite, parse_constant=_finite, **options)


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [each for items in inside for each in items if type(each) in (dict, list)]):
            break
    return bool(level)


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise NotFinite(written)
    return number
