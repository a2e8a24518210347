"""The variables in the kernel's namespace: which there are, how large, and when each was last used."""

import json
import os
import re
import types
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from whorl.core.text import encodable
from whorl.kernel.inside import sizes
from whorl.kernel.inside.state import state
from whorl.kernel.saved import Variable

IMPORTED = {"Path": Path, "os": os, "re": re, "json": json}
"""What every kernel starts with. These are not variables, unless a cell gives them other values."""
_IPYTHON_NAMES = re.compile(r"_{1,3}|_i{1,3}|_exit_code|__\w+__")


class StandIn:
    """A placeholder in the namespace for a value that is not in memory."""

    def listed(self, name: str) -> Variable:
        """Describe the real value, as the variable `name`."""
        raise NotImplementedError

    def for_snapshot(self) -> Any:
        """Return what a snapshot must hold in its place."""
        raise NotImplementedError


def namespace() -> dict[str, Any]:
    """Return the global namespace of the cells."""
    names: dict[str, Any] = InteractiveShell.instance().user_ns
    return names


def own() -> dict[str, Any]:
    """Return what cells have defined, without IPython's own names. This loads no evicted value."""
    hidden = InteractiveShell.instance().user_ns_hidden
    found = {}
    for key, value in list(namespace().items()):
        name = str.__str__(key) if isinstance(key, str) else ""
        is_ipythons = _IPYTHON_NAMES.fullmatch(name) or (name in hidden and hidden[name] is value)
        if name and name.isprintable() and not is_ipythons:
            found[name] = value
    return found


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def describe(name: str, value: Any) -> Variable:
    """Return a variable's type, size and idleness."""
    if is_stand_in(value):
        return value.listed(name)  # type: ignore[no-any-return]
    kind = "class" if issubclass(type(value), type) else encodable(type(value).__name__)
    return Variable(name, kind, sizes.estimate(value), idle(name))


def idle(name: str) -> int:
    """Return how many cells have run since one used this variable."""
    return state.cells_run - state.last_use.setdefault(name, state.cells_run)


def listing() -> tuple[int, list[Variable]]:
    """Return how many cells the kernel has run, and its variables."""
    return state.cells_run, [describe(name, value) for name, value in own().items()]


def note_use(names: set[str], values: dict[str, Any]) -> None:
    """Record that a cell starts which uses these names, and the names in any functions among them."""
    state.cells_run += 1
    pending = list(names)
    while pending:
        name = pending.pop()
        if name not in values or state.last_use.get(name) == state.cells_run:
            continue
        state.last_use[name] = state.cells_run
        value = values[name]
        if type(value) is types.FunctionType and value.__globals__ is namespace():
            pending += value.__code__.co_names
    state.last_use = {name: state.last_use.get(name, state.cells_run - 1) for name in values}
