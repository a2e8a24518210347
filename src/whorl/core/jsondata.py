"""Reading JSON from outside, so that whatever is taken in can be written out again."""

import itertools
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
    """Parse JSON that is not too deeply nested. Raises only `ValueError`."""
    try:
        value = json.loads(text, **options)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    may_be_deep = isinstance(text, bytes) or text.count("{") + text.count("[") > DEEPEST
    if may_be_deep and is_too_deep(value):
        raise ValueError(TOO_DEEP)
    return value


def strict(text: str | bytes, **options: Any) -> Any:
    """Parse as `loads` does, but refuse NaN and the infinities, which Python takes and JSON does not."""
    return loads(text, parse_float=_finite, parse_constant=_finite, **options)


def is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(DEEPEST):
        contents = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [inner for inner in itertools.chain.from_iterable(contents) if type(inner) in (dict, list)]
        if not level:
            break
    return bool(level)


def _finite(written: str) -> float:
    number = float(written)
    if not math.isfinite(number):
        raise NotFinite(written)
    return number
