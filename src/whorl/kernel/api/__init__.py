"""The functions that cells can call without importing them.

They live in `builtins`, so that a variable of the same name only hides one, and `del` brings it back.
"""

# ruff: noqa: F401 (`PRELOADED` names them)

import builtins
from collections.abc import Iterable
from typing import Any

from whorl.kernel.api import commands
from whorl.kernel.api.editing import edit
from whorl.kernel.api.history import history
from whorl.kernel.api.pictures import attach_image
from whorl.kernel.api.queries import QueryFailed, llm_query, llm_query_batched
from whorl.kernel.api.recursion import ChildFailed, rlm
from whorl.kernel.api.shell import bash
from whorl.kernel.api.web import webfetch
from whorl.kernel.frames import Declaration
from whorl.kernel.names import PRELOADED

_preloaded: dict[str, Any] = {name: globals()[name] for name in PRELOADED}
_shadowed: set[str] = set()


def install(declarations: Iterable[Declaration]) -> None:
    for declaration in declarations:
        commands.add(_preloaded, declaration)
    vars(builtins).update(_preloaded)


def preloaded() -> list[str]:
    return list(_preloaded)


def newly_shadowed(namespace: dict[str, Any]) -> list[str]:
    """A note for each name that the last cell has hidden."""
    now = {name for name, value in _preloaded.items() if namespace.get(name, value) is not value}
    new = sorted(now - _shadowed)
    _shadowed.clear()
    _shadowed.update(now)
    return [
        f"Your variable `{name}` hides the built-in `{name}`. `del {name}` brings it back." for name in new
    ]
