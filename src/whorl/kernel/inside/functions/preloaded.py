"""The functions that cells can call without importing them.

They live in `builtins`, so that a variable of the same name only hides one, and `del` brings it back.
"""

import builtins
import importlib
from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from whorl.kernel.frames import Declaration, KernelCode
from whorl.kernel.inside.functions import commands, helping

_preloaded: dict[str, Any] = {}
_members: dict[str, Any] = {}
"""What has been put on those objects, by dotted name."""
_shadowed: set[str] = set()


def install(code: KernelCode, declarations: Iterable[Declaration]) -> None:
    """Import the features' kernel code, and offer cells its names and the host's commands."""
    modules = {path: importlib.import_module(path) for path in code}
    # Sorted, so that `rlm` is in place before `rlm.harness`.
    for name, path in sorted((name, path) for path, names in code.items() for name in names):
        _add(name, getattr(modules[path], name.rpartition(".")[2]))
    for declaration in declarations:
        _add(declaration.name, commands.function_for(declaration))
    _add("help", helping.Help(ChainMap(_preloaded, _members)))
    vars(builtins).update(_preloaded)


def by_name() -> dict[str, Any]:
    """Return what cells now find under each preloaded name, dotted ones included."""
    return {name: vars(builtins).get(name) for name in _preloaded} | _members


def newly_shadowed(namespace: dict[str, Any]) -> list[str]:
    """Return a note for each preloaded name that the last cell has hidden."""
    now = {name for name, value in _preloaded.items() if namespace.get(name, value) is not value}
    new = sorted(now - _shadowed)
    _shadowed.clear()
    _shadowed.update(now)
    return [
        f"Your variable `{name}` hides the built-in `{name}`. `del {name}` brings it back." for name in new
    ]


def _add(dotted_name: str, value: Any) -> None:
    """Put a value at its dotted name, unless something is there already."""
    *path, last = dotted_name.split(".")
    owner = None
    members = _preloaded
    for depth, part in enumerate(path):
        owner = members.setdefault(part, commands.Group(".".join(path[: depth + 1])))
        members = vars(owner)
    if last in members or hasattr(owner, last):
        return
    members[last] = value
    if path:
        _members[dotted_name] = value
