"""Estimating the memory that a value takes, from a sample and in bounded time."""

import gc
import itertools
import mmap
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any

ATOMS = {str, bytes, int, float, complex, bool, type(None)}
DEFINITIONS = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType)
_FEW = 32
"""Up to this many items are all measured. Of more, only `_SAMPLE` are."""
_SAMPLE = 8
_MOST_VISITS = 200
_DEEPEST = 10


def resident() -> int:
    """Return the bytes of memory that the whole kernel has resident."""
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        import psutil

        return psutil.Process().memory_info().rss


def estimate(value: Any) -> int:
    """Return about how many bytes a value takes, with all that it holds."""
    try:
        return int(_estimate(value, {}, _DEEPEST))
    except Exception:  # a thread changed it meanwhile, say
        return object.__sizeof__(value)


def is_array(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def _estimate(value: Any, seen: dict[int, Any], depth: int) -> float:
    kind = type(value)
    if id(value) in seen or issubclass(kind, DEFINITIONS):
        return 0
    seen[id(value)] = value
    if kind in ATOMS:
        return sys.getsizeof(value)
    has_python_sizeof = isinstance(kind.__sizeof__, types.FunctionType)
    own_size = object.__sizeof__(value) if has_python_sizeof else sys.getsizeof(value)
    if isinstance(getattr(kind, "nbytes", None), types.GetSetDescriptorType):
        own_size = max(own_size, value.nbytes)
    elif kind.__module__.startswith("polars.") and hasattr(kind, "estimated_size"):  # its data is in Rust
        own_size = value.estimated_size()
    count, items = _items(value)
    sizes = [
        sum(_estimate(part, seen, depth - 1) for part in item)
        for item in itertools.islice(items, count if count <= _FEW else _SAMPLE)
        if depth and len(seen) < _MOST_VISITS
    ]
    typical = sizes[1:] or sizes or [0]  # the first carries what they all share, such as their keys
    return own_size + sum(sizes) + sum(typical) / len(typical) * (count - len(sizes))


def _items(value: Any) -> tuple[int, Iterable[Iterable[Any]]]:
    """Return how many items a value has, and the parts of each. An object's attributes are one item."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.__len__(value), dict.items(value)
    for container in (list, tuple, set, frozenset, deque):
        if issubclass(kind, container):
            return container.__len__(value), zip(container.__iter__(value))
    if is_array(value):
        return (value.size, zip(value.flat)) if value.dtype.kind == "O" else (0, ())
    return 1, [gc.get_referents(value)[:_FEW]]
