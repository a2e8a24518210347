"""Saving what cells have set in imported modules: attributes that they assigned, and well-known settings.

An installed package changes its own variables all the time, so comparing them would tell nothing. The text of
the cells says which ones a cell meant to set.
"""

import ast
import contextlib
import functools
import importlib
import os
import re
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from whorl.kernel.inside import origins, variables
from whorl.kernel.inside.values import changes
from whorl.kernel.inside.values.changes import Change

_SETS_SOMETHING = re.compile(r"seed|^set|[cC]onfig|^use$|register|filter|patch|disable|enable|^add[A-Z_]")
_MUTATING_METHODS = {"update", "append", "extend", "insert", "add", "clear", "pop", "remove", "setdefault"}
_SAVED_CALLS = re.compile(
    r"(numpy\.)?random\.(seed|set_?state)|numpy\.(set_printoptions|seterr)|pandas\.(re)?set_option"
    r"|matplotlib\.(.*\.)?(style\.use|rcParams\..*|setp)|sys\.path\..*|os\.environ\..*"
)

_Step = str | tuple[Any]
"""The name of an attribute, or an item's key in a tuple."""


class _Place(NamedTuple):
    """A path from a module to something in it, such as `matplotlib.rcParams["font.size"]`."""

    module: str
    steps: tuple[_Step, ...]

    def __str__(self) -> str:
        steps = (f".{step}" if isinstance(step, str) else f"[{step[0]!r}]" for step in self.steps)
        return self.module + "".join(steps)


_assigned: dict[_Place, None] = {}
_unsaved: dict[str, str] = {}
"""Calls and assignments whose result cannot be saved, with the module of each."""


class CellRecorder(ast.NodeTransformer):
    """An IPython syntax transformer that only keeps each cell's tree, for `collect` to read."""

    def __init__(self) -> None:
        self.cells: list[ast.AST] = []

    def visit(self, node: ast.AST) -> ast.AST:
        self.cells.append(node)
        return node


recorder = CellRecorder()


def collect() -> dict[str, Change]:
    """Return the attributes and items that cells have assigned, with the values that they have now."""
    while recorder.cells:
        _read(recorder.cells.pop(0), variables.IMPORTED | variables.own())
    found = {}
    for place in _assigned:
        with contextlib.suppress(Exception):  # the assignment failed, or its module is gone
            owner = _follow(sys.modules[place.module], place.steps[:-1])
            arguments = (*place, _held(owner, place))
            found[changes.name_for(place.module, str(place))] = Change(_assign, arguments, needs_trial=True)
    for text, module in _unsaved.items():
        found[changes.name_for(module, text)] = Change(str, (f"what {text} set is not saved",))
    return found


def settings() -> dict[str, Change]:
    """Return the states of the random generators, and the options that differ from their defaults."""
    found = {}
    for module, part, read in _SETTINGS:
        if module in sys.modules:
            with contextlib.suppress(Exception):  # it is half imported, or a version that differs
                if change := read(sys.modules[module]):
                    found[changes.name_for(module, part)] = change
    return found


def _read(cell: ast.AST, values: dict[str, Any]) -> None:
    """Note what a cell assigns in modules, and the calls that seem to set something there."""
    for node in ast.walk(cell):
        with contextlib.suppress(Exception):
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    _note_assignment(node, values)
                case ast.Call(ast.Name("setattr" | "delattr"), [owner, ast.Constant(str(name)), *_]):
                    _note_assignment(ast.Attribute(owner, name), values)
                case ast.Call(ast.Name("setattr" | "delattr"), [owner, *_]):
                    _note_unsaved(_place(owner, values), "setattr() on {}")
                case ast.Expr(ast.Call(function)):
                    _note_call(function, values)


def _note_assignment(target: ast.Attribute | ast.Subscript, values: dict[str, Any]) -> None:
    owner = _place(target.value, values)
    if owner is None or _value(owner) is os.environ or _value(owner) is sys.path:
        return
    if origins.is_users_name(owner.module) and not isinstance(_value(owner), type | types.ModuleType):
        return  # the data of the user's modules is saved whole
    place = _place(target, values)
    if place is None:
        _note_unsaved(owner, "an assignment to {}")
    elif place not in (("sys", ("stdout",)), ("sys", ("stderr",)), ("sys", ("path",))):
        _assigned[place] = None


def _note_call(function: ast.expr, values: dict[str, Any]) -> None:
    place = _place(function, values)
    if place is None or not place.steps or _SAVED_CALLS.fullmatch(str(place)):
        return
    name = str(place.steps[-1])
    owner = _value(_Place(place.module, place.steps[:-1]))
    if _SETS_SOMETHING.search(name) or (name in _MUTATING_METHODS and isinstance(owner, dict | list | set)):
        _note_unsaved(place, "{}()")


def _note_unsaved(place: _Place | None, wording: str) -> None:
    if place and not origins.is_users_name(place.module):
        _unsaved[wording.format(place)] = place.module


def _place(node: ast.expr, values: dict[str, Any]) -> _Place | None:
    """Return where an expression leads, if it starts from something imported and its keys are constants."""
    step: _Step
    match node:
        case ast.Name(name):
            return _place_of(values.get(name))
        case ast.Attribute(owner, attribute):
            step = attribute
        case ast.Subscript(owner, ast.Constant(key)):
            step = (key,)
        case _:
            return None
    start = _place(owner, values)
    return _Place(start.module, (*start.steps, step)) if start else None


def _place_of(value: Any) -> _Place | None:
    if type(value) is types.ModuleType:
        is_imported = sys.modules.get(value.__name__) is value and value.__name__ != "__main__"
        return _Place(value.__name__, ()) if is_imported else None
    if issubclass(type(value), type | types.FunctionType) and origins.is_importable(value):
        return _Place(value.__module__, tuple(value.__qualname__.split(".")))
    return None


def _value(place: _Place) -> Any:
    return _follow(sys.modules[place.module], place.steps)


def _follow(value: Any, steps: tuple[_Step, ...]) -> Any:
    for step in steps:
        value = getattr(value, step) if isinstance(step, str) else value[step[0]]
    return value


def _held(owner: Any, place: _Place) -> tuple[Any, ...]:
    """Return what `owner` has at the place's last step: one value, or none if it was deleted."""
    step = place.steps[-1]
    try:
        # Through `getattr`, a static method would turn into a plain one.
        return (vars(owner)[str(step)] if isinstance(owner, type) else _follow(owner, (step,)),)
    except (AttributeError, KeyError):
        return ()


def _call(module: str, function: str, *arguments: Any, **options: Any) -> Change:
    return Change(_call_in, (module, function, arguments, options))


def _numpy_generator(random: Any) -> Change:
    kind, keys, *rest = random.get_state()
    return _call("numpy.random", "set_state", (kind, keys.tolist(), *rest))


def _pandas_options(pandas: Any) -> Change | None:
    config = pandas._config.config
    pairs: list[Any] = []
    for name, option in config._registered_options.items():
        value = functools.reduce(dict.__getitem__, name.split("."), config._global_config)
        if value != option.defval:
            pairs += name, value
    return _call("pandas", "set_option", *pairs) if pairs else None


def _matplotlib_parameters(matplotlib: Any) -> Change | None:
    original = dict(dict.items(matplotlib.rcParamsOrig))
    now = dict.items(matplotlib.rcParams)
    changed = {name: value for name, value in now if name != "backend" and value != original.get(name)}
    return _call("matplotlib", "rcParams.update", changed) if changed else None


def _decimal_context(decimal: Any) -> Change | None:
    context, default = decimal.getcontext(), decimal.DefaultContext
    is_default = (context.prec, context.rounding) == (default.prec, default.rounding)
    return None if is_default else _call("decimal", "setcontext", context.copy())


_SETTINGS: tuple[tuple[str, str, Callable[[Any], Change | None]], ...] = (
    ("random", "its seed", lambda random: _call("random", "setstate", random.getstate())),
    ("numpy.random", "its seed", _numpy_generator),
    ("numpy", "its print options", lambda np: _call("numpy", "set_printoptions", **np.get_printoptions())),
    ("numpy", "its error handling", lambda np: _call("numpy", "seterr", **np.geterr())),
    ("pandas", "its options", _pandas_options),
    ("matplotlib", "its rcParams", _matplotlib_parameters),
    ("decimal", "its context", _decimal_context),
)

WITH_SETTINGS = frozenset(module for module, _, _ in _SETTINGS)

# Stored pickles call these by name.


def _call_in(module: str, function: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
    _follow(importlib.import_module(module), tuple(function.split(".")))(*arguments, **options)


def _assign(module: str, steps: tuple[_Step, ...], held: tuple[Any, ...]) -> None:
    owner = _follow(importlib.import_module(module), steps[:-1])
    step = steps[-1]
    if not held:
        with contextlib.suppress(AttributeError, KeyError):
            if isinstance(step, str):
                delattr(owner, step)
            else:
                owner.__delitem__(step[0])
    elif isinstance(step, str):
        setattr(owner, step, held[0])
    else:
        owner[step[0]] = held[0]
    _assigned[_Place(module, steps)] = None
