"""Which parts of a value are its alone, so that it can be dropped and loaded again with nobody the wiser."""

import gc
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

from whorl.kernel.inside import origins, sizes, variables


def shared_parts(box: list[Any], beat: Callable[[], None]) -> dict[int, Any]:
    """By address, the outermost parts of `box[0]` that something else holds too, or that must not be dropped.

    As in Python's own collector, an object is held from outside if it has more references than were found.
    """
    references: Counter[int] = Counter()
    inside = _reach([box], beat, references)
    del inside[id(box)]
    unheld = {0: object()}
    (ours,) = _counts(unheld)
    held = [
        value
        for (address, value), count in zip(inside.items(), _counts(inside), strict=True)
        if count - ours > references[address] or _has_finalizer(value)
    ]
    shared = _reach(held, beat, Counter())
    # A copy would no longer follow the array that it is a view of.
    views = [each for each in inside.values() if sizes.is_array(each) and id(each.base) in shared]
    shared |= _reach(views, beat, Counter())
    if any(id(each) in shared or id(each) not in inside for each in weakref.getweakrefs(box[0])):
        return {id(box[0]): box[0]}
    alone = [value for address, value in inside.items() if address not in shared]
    return {id(each): each for each in _referents([box, *alone]) if id(each) in shared or _is_fixed(each)}


def _reach(level: list[Any], beat: Callable[[], None], references: Counter[int]) -> dict[int, Any]:
    reached = {id(each): each for each in level}
    while level:
        beat()
        found = _referents(level)
        references.update(map(id, found))
        fresh = {id(each): each for each in found if id(each) not in reached and not _is_fixed(each)}
        reached |= fresh
        level = list(fresh.values())
    return reached


def _referents(values: list[Any]) -> list[Any]:
    found = gc.get_referents(*values)
    for array in filter(sizes.is_array, values if "numpy" in sys.modules else ()):  # these tell `gc` nothing
        found += array.flat if array.base is None and array.dtype.kind == "O" else [array.base]
    return [each for each in found if type(each) not in sizes.ATOMS]


def _counts(values: dict[int, Any]) -> list[int]:
    return list(map(sys.getrefcount, values.values()))


def _is_fixed(value: Any) -> bool:
    kind = type(value)
    return value is variables.namespace() if kind is dict else issubclass(kind, sizes.DEFINITIONS)


def _has_finalizer(value: Any) -> bool:
    if type(value) in (dict, list, tuple):
        return False
    watchers = (each for each in weakref.getweakrefs(value) if issubclass(type(each), weakref.ref))
    return hasattr(type(value), "__del__") or any(each.__callback__ for each in watchers)


def sharers(some: dict[str, Any], others: dict[str, Any], beat: Callable[[], None]) -> list[str]:
    """The names among `others` whose values have a part that can change in common with `some`."""
    parts = _reach([value for value in some.values() if not _is_fixed(value)], beat, Counter())
    whole = {id(value) for value in some.values()}
    changeable = {address for address, part in parts.items() if address in whole or _can_change(part)}
    return [
        name
        for name, value in others.items()
        if not _is_fixed(value) and not changeable.isdisjoint(_reach([value], beat, Counter()))
    ]


def _can_change(value: Any) -> bool:
    kind = type(value)
    return (
        kind in (list, dict, set, bytearray)
        or sizes.is_array(value)
        or origins.is_users_name(kind.__module__)
    )
