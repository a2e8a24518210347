"""Saving the variables of the user's modules and of their classes, which a new import would reset.

An import gives back a module's functions and classes. Its data is saved by value, in one stream with the
kernel's variables so that aliases hold, and replaces what the import made.
"""

import enum
import functools
import gc
import hashlib
import os
import sys
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from whorl.kernel.inside import origins, sizes
from whorl.kernel.inside.values import bundles, changes, moved_paths
from whorl.kernel.inside.values.changes import Change

_DATA_PACKAGES = {
    *("builtins", "collections", "array", "datetime", "decimal", "fractions", "pathlib", "uuid", "random"),
    *("itertools", "argparse", "configparser", "types", "_io", "numpy", "pandas", "scipy", "torch"),
}
"""A copy of one of their objects serves as well as the original. That is not so for an engine or an app."""
_STATELESS_PACKAGES = {
    *("typing", "typing_extensions", "__future__", "re", "logging", "_thread", "functools", "operator"),
    *("os", "zoneinfo", "_struct", "string", "whorl"),
}
"""An import makes their objects as they were."""
_WRAPPERS = (staticmethod, classmethod, types.MethodType)


class _ImportTimes:
    """An import hook that finds nothing, and notes when each module was looked for."""

    def __init__(self) -> None:
        self.times: dict[str, int] = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        self.times[name] = time.time_ns()


_imports = _ImportTimes()
_digests: dict[str, tuple[int | None, str]] = {}
"""For each of the user's modules: when it was imported, and the digest of its file at that time."""
_not_users: set[str] = set()


def watch() -> None:
    """Begin to note when each module is imported."""
    sys.meta_path.insert(0, _imports)


def pass_over_loaded() -> None:
    """Treat no module that is loaded now as the user's, so that no fork copies their pages to look."""
    _not_users.update(sys.modules)


def note_imports() -> None:
    """Find the user's modules among those that are new, before their files change."""
    for name in (sys.modules.keys() - _not_users) | _digests.keys():
        module = sys.modules.get(name)
        if not origins.is_users_module(module):
            _digests.pop(name, None)
            if module is not None:
                _not_users.add(name)
            continue
        imported = _imports.times.get(name)
        if name not in _digests or _digests[name][0] != imported:
            _digests[name] = imported, _digest(sys.modules[name], imported)


def collect(check: Callable[[], None] = lambda: None) -> dict[str, Change]:
    """Return the state of the modules that `note_imports` found. `check` is called for each module."""
    found = {}
    for name, (_, digest) in list(_digests.items()):
        check()
        module = sys.modules.get(name)
        if module is None or origins.names_of(module).get("__name__") != name or name == "__main__":
            continue
        simple, present, unsaved = {}, {}, []
        for holder_name, holder in _holders(module).items():
            attributes = _attributes(holder)
            present[holder_name] = list(attributes)
            for attribute, value in attributes.items():
                label = f"{holder_name}.{attribute}".lstrip(".")
                if type(value) in sizes.ATOMS:
                    simple[holder_name, attribute] = value
                elif _is_saved(value, holder, attribute):
                    arguments = name, holder_name, attribute, value
                    found[changes.name_for(name, f"its {label}")] = Change(_replace, arguments)
                elif _has_state(value, holder):
                    unsaved.append(label)
        whole = module, digest, simple, present, unsaved
        found[changes.name_for(name, "the module")] = Change(_restore_module, whole)
    return found


def _digest(module: types.ModuleType, imported: int | None = None) -> str:
    """Return the digest of a module's file, or "" if it is gone or was written after the time `imported`."""
    try:
        with open(origins.names_of(module)["__file__"], "rb") as file:
            if imported and imported < os.fstat(file.fileno()).st_mtime_ns <= time.time_ns():
                return ""
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _holders(module: types.ModuleType) -> dict[str, Any]:
    """Return the module, under the empty name, and the classes that it defines."""
    holders: dict[str, Any] = {"": module}
    for name, value in list(origins.names_of(module).items()):
        is_class = issubclass(type(value), type)
        if is_class and value.__module__ == module.__name__ and value.__qualname__ == name:
            holders[name] = value
    return holders


def _attributes(holder: Any) -> dict[str, Any]:
    """Return a holder's attributes, without those of Python and `enum` unless a cell has replaced them."""

    def is_internal(name: str) -> bool:
        is_enums = isinstance(holder, type) and name.startswith("_") and name.endswith("_")
        return is_enums or name.startswith("__") or name == "_abc_impl"

    attributes = list(vars(holder).items())
    return {name: value for name, value in attributes if _is_from_a_cell(value) or not is_internal(name)}


def _is_from_a_cell(value: Any) -> bool:
    if type(value) in _WRAPPERS:
        value = value.__func__
    elif type(value) is property:
        value = value.fget
    elif type(value) is functools.partial:
        value = value.func
    if type(value) is types.FunctionType:
        return bool(value.__globals__.get("__name__") == "__main__")
    return issubclass(type(value), type) and value.__module__ == "__main__"


def _is_saved(value: Any, holder: Any, attribute: str) -> bool:
    """Return whether an attribute is saved by value, to replace what a new import makes."""
    kind = type(value)
    if _is_from_a_cell(value):
        return True
    if issubclass(kind, types.ModuleType):
        return str(origins.names_of(value).get("__name__")).rpartition(".")[2] != attribute
    if issubclass(kind, type | types.FunctionType | types.BuiltinFunctionType):
        # One that is under another name may have been put there later, and is saved by reference.
        return bool(value.__name__ != attribute) and origins.is_importable(value)
    if issubclass(kind, enum.Enum):
        return kind is not holder
    if hasattr(kind, "__get__") or kind in (types.GenericAlias, types.UnionType):
        return False
    return origins.is_users_name(kind.__module__) or origins.package_of(kind) in _DATA_PACKAGES


def _has_state(value: Any, holder: Any) -> bool:
    """Return whether an attribute that is not saved may have changed since the import."""
    kind = type(value)
    if issubclass(kind, (*sizes.DEFINITIONS, enum.Enum, types.GenericAlias, types.UnionType)):
        return False
    if hasattr(kind, "__get__") or origins.package_of(kind) in _STATELESS_PACKAGES:
        return False
    # A framework keeps its own records on the classes that derive from it.
    bases = holder.__mro__ if isinstance(holder, type) else ()
    return all(origins.is_users_name(base.__module__) or base is object for base in bases)


def _functions(holder: Any) -> Iterator[types.FunctionType]:
    for value in list(vars(holder).values()):
        function = value.__func__ if type(value) in _WRAPPERS else value
        seen = set()
        while type(function) is types.FunctionType and function not in seen:
            yield function
            seen.add(function)
            function = vars(function).get("__wrapped__")


def _redirect(module: types.ModuleType, old: Any, new: Any) -> None:
    """Make the defaults and closures that hold `old` hold `new`, as in `def f(config=CONFIG)`."""
    for holder in _holders(module).values():
        for function in _functions(holder):
            defaults = function.__defaults__ or ()
            if any(value is old for value in defaults):
                function.__defaults__ = tuple(new if value is old else value for value in defaults)
            keywords = function.__kwdefaults__ or {}
            keywords.update({name: new for name, value in keywords.items() if value is old})
            for cell in function.__closure__ or ():
                if any(value is old for value in gc.get_referents(cell)):
                    cell.cell_contents = new


# Stored pickles call these by name.


def _replace(name: str, holder_name: str, attribute: str, value: Any) -> None:
    """Put a saved value in place of the one that the new import made."""
    if name not in sys.modules:  # the change for the module itself says why
        return
    module = sys.modules[name]
    holder = getattr(module, holder_name) if holder_name else module
    old = vars(holder).get(attribute)
    value = moved_paths.update(value, old)
    if old is value:
        return
    setattr(holder, attribute, value)
    if type(old) not in sizes.ATOMS and not isinstance(old, sizes.DEFINITIONS):
        _redirect(module, old, value)
        if origins.package_of(type(old)) not in ("numpy", "pandas"):
            bundles.never_finalize(old)


def _restore_module(
    module: types.ModuleType,
    digest: str,
    simple: dict[tuple[str, str], Any],
    present: dict[str, list[str]],
    unsaved: list[str],
) -> str | None:
    """Restore a module's simple values, and delete what cells deleted. Return how it still differs."""
    holders = _holders(module)
    for (holder_name, attribute), value in simple.items():
        if holder_name not in holders:
            continue
        fresh = vars(holders[holder_name]).get(attribute, ...)
        if type(fresh) is not type(value) or fresh != moved_paths.update(value, fresh):
            bundles.never_finalize(fresh)
            setattr(holders[holder_name], attribute, value)
    if digest != _digest(module):
        return "its file has changed, so it has the new code with the old variables until it is reloaded"
    for holder_name in present.keys() & holders.keys():
        attributes = _attributes(holders[holder_name])
        for attribute in attributes.keys() - present[holder_name]:
            bundles.never_finalize(attributes[attribute])
            delattr(holders[holder_name], attribute)
    return f"importing it made {', '.join(unsaved)} anew" if unsaved else None
