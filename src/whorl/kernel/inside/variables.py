"""What the host may ask about, or put into, the kernel's namespace."""

import re
import types
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from whorl.core.text import scrub
from whorl.kernel.inside import sizes
from whorl.kernel.inside.state import state
from whorl.kernel.saved import Variable

_IPYTHONS = re.compile(r"_{1,3}|_i{1,3}|_exit_code|__\w+__")


class StandIn:
    """In the namespace, it takes the place of a value that is not at hand."""

    def listed(self, name: str) -> Variable:
        raise NotImplementedError

    def for_snapshot(self) -> Any:
        """Return what a snapshot must hold in its place."""
        raise NotImplementedError


def namespace() -> dict[str, Any]:
    names: dict[str, Any] = InteractiveShell.instance().user_ns
    return names


def own() -> dict[str, Any]:
    """What cells have defined, without IPython's own names. This brings no evicted value back."""
    hidden, found = InteractiveShell.instance().user_ns_hidden, {}
    for key, value in list(namespace().items()):
        name = str.__str__(key) if isinstance(key, str) else ""
        ipythons = _IPYTHONS.fullmatch(name) or (name in hidden and hidden[name] is value)
        if name and name.isprintable() and not ipythons:
            found[name] = value
    return found


def is_stand_in(value: Any) -> bool:
    return issubclass(type(value), StandIn)


def describe(name: str, value: Any) -> Variable:
    if is_stand_in(value):
        return value.listed(name)  # type: ignore[no-any-return]
    kind = "class" if issubclass(type(value), type) else scrub(type(value).__name__)
    return Variable(name, kind, sizes.estimate(value), idle(name))


def idle(name: str) -> int:
    return state.cells_run - state.last_use.setdefault(name, state.cells_run)


def listing() -> tuple[int, list[Variable]]:
    return state.cells_run, [describe(name, value) for name, value in own().items()]


def note_use(names: set[str], values: dict[str, Any]) -> None:
    """A cell that has these names in it is starting. It also uses what the functions among them name."""
    state.cells_run += 1
    pending = list(names)
    while pending:
        if (name := pending.pop()) in values and state.last_use.get(name) != state.cells_run:
            state.last_use[name] = state.cells_run
            if type(value := values[name]) is types.FunctionType and value.__globals__ is namespace():
                pending += value.__code__.co_names
    state.last_use = {name: state.last_use.get(name, state.cells_run - 1) for name in values}
