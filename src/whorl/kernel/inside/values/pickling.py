"""The pickler, and how it saves the kinds of value that `pickle` alone would lose or get wrong."""

import __future__

import ast
import contextlib
import ctypes
import functools
import gc
import importlib
import importlib.util
import io
import linecache
import marshal
import pickle
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NewType

import cloudpickle

from whorl.kernel.inside import origins, sizes
from whorl.kernel.inside.functions.pending import Pending
from whorl.kernel.inside.values import buffers
from whorl.kernel.inside.values.former_names import present_module
from whorl.kernel.inside.values.salvage import Refused

NAMESPACE = "__main__:__dict__"
_OWN_OF_PACKAGES = (("matplotlib", "rcParams"), ("numpy.random.mtrand", "_rand"), ("dataclasses", "MISSING"))
_FUNCTION_STATE = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    live = True
    """Whether cells' functions will see the globals of the kernel that loads them, and carry none along."""

    def __init__(self, file: Any, own: Mapping[str, Any]) -> None:
        super().__init__(file, protocol=5)
        self.met_users_code = False
        self._namespace = own.get(NAMESPACE)
        self._arrays = buffers.Arrays(keeps_views=self.live)
        self._own_of_packages = {
            id(getattr(sys.modules[module], name, self)): (module, name)
            for module, name in _OWN_OF_PACKAGES
            if module in sys.modules
        }
        # As persistent ids would, but without a call into Python for every object.
        self.memo = {id(value): (index, value) for index, value in enumerate(own.values())}

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if refusal := refusal_of(kind):
            raise Refused(f"it holds {refusal}")
        if kind is types.FunctionType and value.__globals__ is self._namespace:
            return _reduce_function(value, self._namespace)
        self.met_users_code = self.met_users_code or origins.is_users(value)
        if kind is types.FunctionType and (module := _home_of_unnamed(value)):
            return _reduce_function(value, Call(vars, module))
        if id(value) in self._own_of_packages:
            return _attribute, self._own_of_packages[id(value)]
        if reducer := _REDUCERS.get(kind):
            return reducer(value)
        match _family(kind):
            case "array":
                return self._arrays.reduce(value)
            case "pandas":
                return self._arrays.reduce_pandas(value)
            case "ctypes" if not value._b_needsfree_:
                raise Refused("it holds a view of shared memory")
        return super().reducer_override(value)


class Portable(Pickler):
    """For another kernel: functions take along the globals that they use."""

    live = False


class Call:
    """Unpickles as what the function returns."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


@functools.lru_cache(maxsize=1024)
def _family(kind: type) -> Literal["array", "pandas", "ctypes"] | None:
    """For the kinds of values that may share their memory with others."""
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return "array"
    if issubclass(kind, ctypes.Array.__mro__[1]):
        return "ctypes"
    is_pandas = str(kind.__module__).partition(".")[0] == "pandas"
    return "pandas" if is_pandas and not issubclass(kind, sizes.DEFINITIONS) else None


@functools.lru_cache(maxsize=1024)
def refusal_of(kind: Any) -> str | None:
    """Say what the values of a kind are, if they must never be saved."""
    if issubclass(kind, io.IOBase) and not issubclass(kind, io.StringIO | io.BytesIO):
        return "a file object"
    if issubclass(kind, Pending):
        return "a job or a pending call"
    if kind.__module__ == "multiprocessing.shared_memory":
        return "shared memory"
    # It would pickle as a bare descriptor number, and close whatever has that number later.
    return "a connection" if any(each.__name__ == "_ConnectionBase" for each in kind.__mro__) else None


def _home_of_unnamed(function: types.FunctionType) -> types.ModuleType | None:
    """The module of a lambda, a closure or a function that a patch has replaced. It keeps those globals."""
    name = function.__globals__.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) and name != "__main__" else None
    if type(module) is not types.ModuleType or vars(module) is not function.__globals__:
        return None
    return None if origins.is_importable(function) else module


def _reduce_function(function: types.FunctionType, namespace: Any) -> Any:
    # From Python 3.14, reading `__annotations__` evaluates them.
    annotations = "__annotate__" if getattr(function, "__annotate__", None) else "__annotations__"
    state = {name: getattr(function, name) for name in (*_FUNCTION_STATE, annotations, "__dict__")}
    arguments = (function.__code__, namespace, function.__closure__)
    return _function, arguments, state, None, None, _set_attributes


def _reduce_builtin(function: Any) -> Any:
    """One that a patch has replaced is still under its name when it loads, since patches are applied last."""
    module = function.__self__
    if type(module) is not types.ModuleType or origins.is_importable(function) or not function.__module__:
        return NotImplemented
    return _attribute, (function.__module__, function.__name__)


def _reduce_memory_view(view: memoryview) -> Any:
    whole = memoryview(view.obj)
    if not view.c_contiguous or (view.nbytes != whole.nbytes and type(view.obj) is not bytes):
        raise Refused("it holds a memoryview of part of a buffer")
    owner = view.tobytes() if type(view.obj) is bytes else view.obj
    return _memory_view, (owner, view.format, view.shape, view.readonly)


def _reduce_dict_view(view: Any) -> Any:
    (mapping,) = gc.get_referents(view)
    return getattr(dict, type(view).__name__.removeprefix("dict_")), (mapping,)


def _reduce_code(code: types.CodeType) -> Any:
    source = linecache.cache.get(code.co_filename) if code.co_filename.startswith("<cell") else None
    futures = code.co_flags & __future__.annotations.compiler_flag
    return _code, (importlib.util.MAGIC_NUMBER, marshal.dumps(code), source, _place(code), futures)


def _place(code: types.CodeType) -> tuple[Any, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _compiled_again(source: Any, place: tuple[Any, ...], futures: int) -> types.CodeType:
    """Bytecode is for one version of Python, and a cell's text for any."""

    def inside(code: types.CodeType) -> Iterator[types.CodeType]:
        for each in code.co_consts:
            if isinstance(each, types.CodeType):
                yield from (each, *inside(each))

    with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        if source:
            flags = futures | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            cell = compile("".join(source[2]), source[3], "exec", flags, dont_inherit=True)
            if len(found := [each for each in inside(cell) if _place(each) == place]) == 1:
                return found[0]
    raise pickle.UnpicklingError("its code was compiled by another version of Python")


def _reduce_cell(cell: types.CellType) -> Any:
    """In two steps, so that closures which share a variable, or refer to themselves, still do."""
    try:
        return _cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:
        return _cell, ()


def _reduce_module(module: types.ModuleType) -> Any:
    name = module.__name__
    if sys.modules.get(name) is not module:
        return NotImplemented
    prefix, loaded = f"{name}.", list(sys.modules) if "__path__" in vars(module) else ()
    return _module, (name, [each for each in loaded if each.startswith(prefix) and "._" not in each])


def _reduce_cache(cached: Any) -> Any:
    if cached.__module__ != "__main__":
        return NotImplemented
    return _cache, (cached.__wrapped__, cached.cache_parameters())


def _reduce_new_type(kind: Any) -> Any:
    if kind.__module__ != "__main__":
        return NotImplemented
    return type(kind), (kind.__name__, kind.__supertype__), vars(kind)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((type({}.keys()), type({}.values()), type({}.items())), _reduce_dict_view),
    memoryview: _reduce_memory_view,
    types.BuiltinFunctionType: _reduce_builtin,
    types.CodeType: _reduce_code,
    types.CellType: _reduce_cell,
    types.ModuleType: _reduce_module,
    origins.LRU_CACHE: _reduce_cache,
    NewType: _reduce_new_type,
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
}

# Stored pickles call these by name.


def _function(code: types.CodeType, namespace: dict[str, Any], closure: Any) -> Any:
    return types.FunctionType(code, namespace, closure=closure)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _code(magic: bytes, marshalled: bytes, source: Any, place: tuple[Any, ...] = (), futures: int = 0) -> Any:
    is_ours = magic == importlib.util.MAGIC_NUMBER
    code = marshal.loads(marshalled) if is_ours else _compiled_again(source, place, futures)
    if source:
        linecache.cache.setdefault(code.co_filename, source)
    return code


def _attribute(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _memory_view(owner: Any, item_format: Any, shape: Any, readonly: bool) -> memoryview:
    view = memoryview(owner)
    if (view.format, view.shape) != (item_format, shape):
        view = view.cast("B").cast(item_format, shape)
    return view.toreadonly() if readonly else view


def _cell() -> types.CellType:
    return types.CellType()


def _module(name: str, submodules: list[str]) -> types.ModuleType:
    module = importlib.import_module(present_module(name))
    for each in submodules:  # `import xml.dom` binds only `xml`
        with contextlib.suppress(Exception):
            importlib.import_module(each)
    return module


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
