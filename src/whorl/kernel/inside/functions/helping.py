"""`help()` for Whorl's own functions and objects, which is much shorter than Python's."""

import builtins
import inspect
import operator
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from whorl.kernel.inside.functions.calling import usage

_EXAMPLE = re.compile(r"(?m)^Example:\n(?: {4}.*\n?)+")
_PYTHONS_HELP = builtins.help


class Help:
    """Explains a function or an object. `help()` lists Whorl's.

    Example:
        help(bash)
    """

    def __init__(self, preloaded: Mapping[str, Any]) -> None:
        self._preloaded = preloaded

    def __call__(self, thing: Any = None) -> None:
        if isinstance(thing, str) and thing.partition(".")[0] in self._preloaded:
            thing = operator.attrgetter(thing)(builtins)
        if thing is None:
            names = sorted(name for name in self._preloaded if "." not in name)
            print(f"help(name) explains each of these: {', '.join(names)}")
        elif _is_whorls(thing):
            print(_explain(self._name_of(thing), thing))
        else:
            _PYTHONS_HELP(thing)

    def _name_of(self, thing: Any) -> str:
        """Return the name by which a cell reaches something."""
        if inspect.ismethod(thing):
            return f"{self._name_of(thing.__self__)}.{thing.__name__}"
        for name, value in self._preloaded.items():
            if value is thing:
                return name
        return thing.__name__ if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing).__name__


def _is_whorls(thing: Any) -> bool:
    """Tell whether Whorl defines something. A skill's module and a plain value in a subclass do not count."""
    if isinstance(thing, ModuleType | str | bytes | int | float | list):
        return False
    return str(getattr(thing, "__module__", "")).startswith("whorl.")


def _explain(name: str, thing: Any) -> str:
    """Return how to call something, its docstring, and a line for each of its members."""
    is_function = callable(thing) and not inspect.isclass(thing)
    members = _members(thing)
    doc = _doc(thing)
    rows = [_row(f"{name}.{member}", value) for member, value in members.items()]
    if rows:
        rows.append("help() of each has its details.")
    # A group of commands has no docstring of its own, so it borrows an example.
    examples = [] if doc else _EXAMPLE.findall("\n".join(map(_doc, members.values())))
    parts = (usage(thing, name) if is_function else name, doc, "\n".join(rows), *examples[:1])
    return "\n\n".join(part.strip() for part in parts if part)


def _members(thing: Any) -> dict[str, Any]:
    """Return the public methods, properties and parts that Whorl gave an object. No property is run."""
    kinds = (thing if inspect.isclass(thing) else type(thing)).__mro__
    members: dict[str, Any] = {}
    for owner in filter(_is_whorls, (*kinds, thing)):
        for name, value in getattr(owner, "__dict__", {}).items():
            is_documented = (isinstance(value, property) or _is_whorls(value)) and _doc(value)
            is_alias = any(value is known for known in members.values())
            if is_documented and not (is_alias or name.startswith("_")):
                members.setdefault(name, value)
    return members


def _row(name: str, member: Any) -> str:
    """Return a member's required arguments, and the first sentence of its docstring."""
    if inspect.isfunction(member):
        name = re.sub(r"(?:\*|\b\w+=).*", "...)", usage(member, name))
    first_paragraph = " ".join(_doc(member).partition("\n\n")[0].split())
    sentence = "".join(first_paragraph.partition(". ")[:2]).strip()
    return sentence if sentence.startswith("`") else f"`{name}`: {sentence}"


def _doc(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__ or "")
