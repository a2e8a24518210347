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
from whorl.kernel.inside.values.salvage import Unsavable

NAMESPACE = "__main__:__dict__"
_SINGLETONS = (("matplotlib", "rcParams"), ("numpy.random.mtrand", "_rand"), ("dataclasses", "MISSING"))
_FUNCTION_STATE = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler for a kernel's variables. It saves the `process_objects` by their place in the memo."""

    shares_namespace = True
    """Whether cells' functions will use the globals of the kernel that loads them, and carry none along."""

    def __init__(self, file: Any, process_objects: Mapping[str, Any]) -> None:
        super().__init__(file, protocol=5, buffer_callback=getattr(file, "keeps_inline", None))
        self.met_users_code = False
        self.met_definitions: set[int] = set()
        """The addresses of the classes and functions that it has pickled."""
        self._namespace = process_objects.get(NAMESPACE)
        self._arrays = buffers.Arrays(keeps_views=self.shares_namespace)
        self._singletons = {
            id(getattr(sys.modules[module], name, self)): (module, name)
            for module, name in _SINGLETONS
            if module in sys.modules
        }
        # As persistent ids would, but without a call into Python for every object.
        self.memo = {id(value): (index, value) for index, value in enumerate(process_objects.values())}

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if refusal := refusal_of(kind):
            raise Unsavable(f"it holds {refusal}")
        if kind is types.FunctionType or issubclass(kind, type):
            self.met_definitions.add(id(value))
        if kind is types.FunctionType and value.__globals__ is self._namespace:
            return _reduce_function(value, self._namespace)
        self.met_users_code = self.met_users_code or origins.is_users(value)
        module = _module_of_unimportable(value) if kind is types.FunctionType else None
        if module:
            return _reduce_function(value, Call(vars, module))
        if id(value) in self._singletons:
            return _attribute, self._singletons[id(value)]
        if reducer := _REDUCERS.get(kind):
            return reducer(value)
        match _sharing_family(kind):
            case "array":
                return self._arrays.reduce(value)
            case "pandas":
                return self._arrays.reduce_pandas(value)
            case "ctypes" if not value._b_needsfree_:
                raise Unsavable("it holds a view of shared memory")
        return super().reducer_override(value)


class Portable(Pickler):
    """A pickler for another kernel, in which functions take along the globals that they use."""

    shares_namespace = False


class Call:
    """A placeholder that unpickles as the result of calling the function."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> Any:
        return self._call


@functools.lru_cache(maxsize=1024)
def _sharing_family(kind: type) -> Literal["array", "pandas", "ctypes"] | None:
    """Classify the kinds of value that may share their memory with others."""
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return "array"
    if issubclass(kind, ctypes.Array.__mro__[1]):  # the base of all ctypes data, which has no public name
        return "ctypes"
    is_pandas = origins.package_of(kind) == "pandas"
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
    return "a connection" if any(base.__name__ == "_ConnectionBase" for base in kind.__mro__) else None


def _module_of_unimportable(function: types.FunctionType) -> types.ModuleType | None:
    """Return the module whose globals a lambda, a closure or a patched-over function uses."""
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
    """Save by name a built-in that a patch has replaced. Loading applies patches last, so it is there."""
    module = function.__self__
    if type(module) is not types.ModuleType or origins.is_importable(function) or not function.__module__:
        return NotImplemented
    return _attribute, (function.__module__, function.__name__)


def _reduce_memory_view(view: memoryview) -> Any:
    whole = memoryview(view.obj)
    if not view.c_contiguous or (view.nbytes != whole.nbytes and type(view.obj) is not bytes):
        raise Unsavable("it holds a memoryview of part of a buffer")
    owner = view.tobytes() if type(view.obj) is bytes else view.obj
    return _memory_view, (owner, view.format, view.shape, view.readonly)


def _reduce_dict_view(view: Any) -> Any:
    (mapping,) = gc.get_referents(view)
    return getattr(dict, type(view).__name__.removeprefix("dict_")), (mapping,)


def _reduce_code(code: types.CodeType) -> Any:
    source = linecache.cache.get(code.co_filename) if code.co_filename.startswith("<cell") else None
    futures = code.co_flags & __future__.annotations.compiler_flag
    return _code, (importlib.util.MAGIC_NUMBER, marshal.dumps(code), source, _location(code), futures)


def _location(code: types.CodeType) -> tuple[Any, ...]:
    """Return what tells a code object from the others in its cell."""
    return code.co_qualname, code.co_firstlineno, code.co_freevars


def _compiled_again(source: Any, location: tuple[Any, ...], futures: int) -> types.CodeType:
    """Compile a function again from its cell's text, since bytecode suits only one version of Python."""

    def nested_in(code: types.CodeType) -> Iterator[types.CodeType]:
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                yield constant
                yield from nested_in(constant)

    with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        if source:
            flags = futures | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            _, _, lines, filename = source
            cell = compile("".join(lines), filename, "exec", flags, dont_inherit=True)
            found = [code for code in nested_in(cell) if _location(code) == location]
            if len(found) == 1:
                return found[0]
    raise pickle.UnpicklingError("its code was compiled by another version of Python")


def _reduce_cell(cell: types.CellType) -> Any:
    """Save a closure's cell in two steps, so that closures can share it or refer to themselves."""
    try:
        return _cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:
        return _cell, ()


def _reduce_module(module: types.ModuleType) -> Any:
    name = module.__name__
    if sys.modules.get(name) is not module:
        return NotImplemented
    loaded = list(sys.modules) if "__path__" in vars(module) else ()
    submodules = [other for other in loaded if other.startswith(f"{name}.") and "._" not in other]
    return _module, (name, submodules)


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
    functools.cached_property: lambda cached: (type(cached), (cached.func,), {"attrname": cached.attrname}),
}

# Stored pickles call these by name.


def _function(code: types.CodeType, namespace: dict[str, Any], closure: Any) -> Any:
    return types.FunctionType(code, namespace, closure=closure)


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _code(
    magic: bytes, marshalled: bytes, source: Any, location: tuple[Any, ...] = (), futures: int = 0
) -> Any:
    is_ours = magic == importlib.util.MAGIC_NUMBER
    code = marshal.loads(marshalled) if is_ours else _compiled_again(source, location, futures)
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
    for submodule in submodules:  # `import xml.dom` binds only `xml`
        with contextlib.suppress(Exception):
            importlib.import_module(submodule)
    return module


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
