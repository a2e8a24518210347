"""Finding the parts of a value that something else holds too, and that a copy would cut off from it."""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from whorl.kernel.inside import origins, sizes, variables


def shared_parts(box: list[Any], on_progress: Callable[[], None]) -> dict[int, Any]:
    """Return, by address, the outermost parts of `box[0]` that others hold or that must not be dropped.

    As in Python's own collector, an object is held from outside if it has more references than were found.
    """
    references: Counter[int] = Counter()
    inside = _reachable([box], on_progress, references)
    del inside[id(box)]
    unheld = {0: object()}  # to learn how many references the counting itself adds
    (own_references,) = _reference_counts(unheld)
    held = [
        value
        for (address, value), count in zip(inside.items(), _reference_counts(inside), strict=True)
        if count - own_references > references[address] or _has_finalizer(value)
    ]
    shared = _reachable(held, on_progress, Counter())
    # A copy would no longer follow the array that it is a view of.
    views = [part for part in inside.values() if sizes.is_array(part) and id(part.base) in shared]
    shared |= _reachable(views, on_progress, Counter())
    if any(id(part) in shared or id(part) not in inside for part in weakref.getweakrefs(box[0])):
        return {id(box[0]): box[0]}
    alone = [value for address, value in inside.items() if address not in shared]
    return {
        id(part): part for part in _referents([box, *alone]) if id(part) in shared or _is_definition(part)
    }


def _reachable(level: list[Any], on_progress: Callable[[], None], references: Counter[int]) -> dict[int, Any]:
    """Return by address all that these objects hold, however deep, and count the `references` to each."""
    reached = {id(part): part for part in level}
    while level:
        on_progress()
        found = _referents(level)
        references.update(map(id, found))
        fresh = {id(part): part for part in found if id(part) not in reached and not _is_definition(part)}
        reached |= fresh
        level = list(fresh.values())
    return reached


def _referents(values: list[Any]) -> list[Any]:
    found = gc.get_referents(*values)
    if "numpy" in sys.modules:  # its arrays tell `gc` nothing
        for array in filter(sizes.is_array, values):
            found += array.flat if array.base is None and array.dtype.kind == "O" else [array.base]
    return [part for part in found if type(part) not in sizes.ATOMS]


def _reference_counts(values: dict[int, Any]) -> list[int]:
    return list(map(sys.getrefcount, values.values()))


def _is_definition(value: Any) -> bool:
    """Return whether a value is a class, function, module or the namespace, where a search stops."""
    kind = type(value)
    return value is variables.namespace() if kind is dict else issubclass(kind, sizes.DEFINITIONS)


def _has_finalizer(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return False
    references = [weak for weak in weakref.getweakrefs(value) if issubclass(type(weak), weakref.ref)]
    return hasattr(type(value), "__del__") or any(reference.__callback__ for reference in references)


def sharers(some: dict[str, Any], others: dict[str, Any], on_progress: Callable[[], None]) -> list[str]:
    """Return the names among `others` whose values have a mutable part in common with `some`."""
    data = [value for value in some.values() if not _is_definition(value)]
    parts = _reachable(data, on_progress, Counter())
    whole = {id(value) for value in some.values()}
    changeable = {address for address, part in parts.items() if address in whole or _can_change(part)}
    return [
        name
        for name, value in others.items()
        if not _is_definition(value)
        and not changeable.isdisjoint(_reachable([value], on_progress, Counter()))
    ]


def _can_change(value: Any) -> bool:
    kind = type(value)
    is_container = kind in (list, dict, set, bytearray) or sizes.is_array(value)
    return is_container or origins.is_users_name(kind.__module__)
