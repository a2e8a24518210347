"""Telling the user's code from that of Python, of installed packages and of Whorl."""

import copyreg
import functools
import operator
import os
import sys
import types
from typing import Any

import whorl

LRU_CACHE = type(functools.cache(len))

_NOT_THE_USERS = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(whorl.__file__) + os.sep)
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


@functools.cache
def is_users_file(path: str) -> bool:
    """Return whether a module's file is the user's: in the project, on `PYTHONPATH`, or editable."""
    if path.startswith(_NOT_THE_USERS) or os.sep not in path:
        return False
    return _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


def names_of(module: types.ModuleType) -> dict[str, Any]:
    """Return a module's namespace. Unlike `vars`, this does not make a lazy module load."""
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def is_users_module(module: Any) -> bool:
    if not issubclass(type(module), types.ModuleType):
        return False
    path = names_of(module).get("__file__")
    return isinstance(path, str) and is_users_file(path)


def users_modules() -> set[str]:
    """Return the names of the user's modules that are imported now."""
    return {name for name, module in list(sys.modules.items()) if is_users_module(module)}


def package_of(kind: type) -> str:
    """Return the top-level package that defines a class."""
    return str(kind.__module__).partition(".")[0]


def is_users_name(name: object) -> bool:
    """Return whether a `__module__` stands for the cells or for one of the user's modules."""
    return isinstance(name, str) and (name == "__main__" or is_users_module(sys.modules.get(name)))


def importing(frame: types.FrameType | None) -> list[types.FrameType]:
    """Return the frames of the modules whose top level is running, innermost first."""
    found = []
    while frame:
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            found.append(frame)
        frame = frame.f_back
    return found


def is_users(value: Any) -> bool:
    """Return whether loading a value runs code of the user's."""
    kind: Any = type(value)
    if issubclass(kind, types.ModuleType):
        return is_users_module(value)
    if issubclass(kind, type | types.FunctionType | types.BuiltinFunctionType | LRU_CACHE):
        return is_users_name(getattr(value, "__module__", None))
    if kind in copyreg.dispatch_table and is_users(copyreg.dispatch_table[kind]):
        return True
    return _is_users_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_users_class(kind: type) -> bool:
    return is_users_name(kind.__module__)


def is_importable(definition: Any) -> bool:
    """Return whether a function or a class can be found by its module and its name."""
    module = definition.__module__
    try:
        found = operator.attrgetter(definition.__qualname__)(sys.modules[module])
    except (KeyError, AttributeError):
        return False
    return module != "__main__" and found is definition
