"""Pickling named values together, so that aliases hold, in such a way that a bad value loses only itself.

A stream is a header with the names, a prelude that puts the process's own objects (`sys.stdout`, the
namespace) into the memo by name, and then one pickle for each value. They all share that memo.
"""

import __future__

import ast
import builtins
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
import pkgutil
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, Literal, NamedTuple, NewType

import cloudpickle

from whorl.kernel import api
from whorl.kernel.api.pending import Pending
from whorl.kernel.inside import buffers, changes, origins, sizes
from whorl.kernel.inside.salvage import Refused, Salvager, Spoiled, explain

NAMESPACE = "__main__:__dict__"
_OWN = ("sys:stdin", "sys:stdout", "sys:stderr", "sys:path", "sys:modules", "os:environ", "random:_inst")
_OWN_OF_PACKAGES = (("matplotlib", "rcParams"), ("numpy.random.mtrand", "_rand"), ("dataclasses", "MISSING"))
_FUNCTION_STATE = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")

_never_finalized: list[Any] = []


class Abort(BaseException):
    """Ends a whole `dump`, because it is no fault of the value in hand."""


class Header(NamedTuple):
    names: list[str]
    has_users_code: bool
    """Whether loading may run code of the user's, or repeat an assignment of a cell's."""
    has_module_state: bool = True
    """The earliest streams have only a list of names for a header, and nothing that cells set in modules."""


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
        if refusal := _refusal(kind):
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


def dump(
    values: Mapping[str, Any],
    file: IO[bytes],
    pickler: type[Pickler] = Pickler,
    on_value: Callable[[str], None] = lambda name: None,
    probe: bool = True,
) -> dict[str, str]:
    """Write from the start of `file`. Returns why some values were left out, by name.

    A failure spoils the memo and means starting over. `probe` finds most failures ahead, at a small cost.
    """
    own = _own_objects(pickler.live)
    refusals = {name: _refusal.__wrapped__(type(value)) for name, value in values.items()}
    failures = {name: f"it is {refusal}" for name, refusal in refusals.items() if refusal}
    has_users_code = any(type(value) is changes.Change and value.needs_trial for value in values.values())

    def pickled(name: str, using: Pickler) -> bool:
        """Whether the stream is still good."""
        nonlocal has_users_code
        on_value(name)
        foreseen = has_users_code
        try:
            using.dump((_or_its_loss(name, values[name], failures),))
        except (Exception, SystemExit) as error:
            if name in failures:
                raise
            failures[name] = explain(error)
            return False
        finally:
            has_users_code = has_users_code or using.met_users_code
        return has_users_code == foreseen

    for name in values.keys() - failures.keys() if probe else ():
        with contextlib.suppress(_Enough):
            pickled(name, pickler(_Probe(), own))
    while True:
        names = [name for name in values if name not in failures or changes.is_change(name)]
        names.sort(key=lambda name: _rank(values[name]))
        file.seek(0)
        file.truncate()
        file.write(pickle.dumps((names, has_users_code)) + _prelude(own))
        joint = pickler(file, own)
        if all(pickled(name, joint) for name in names):
            return {name: reason for name, reason in failures.items() if not changes.is_change(name)}


def read_header(file: IO[bytes]) -> Header:
    header = pickle.load(file)
    return Header(header, True, has_module_state=False) if isinstance(header, list) else Header(*header)


def load(
    file: IO[bytes],
    wanted: set[str] | None = None,
    shunned: Mapping[str, str] = {},
    on_value: Callable[[str], None] = lambda name: None,
    shared: Mapping[int, Any] = {},
    is_copy: bool = False,
) -> tuple[dict[str, Any], dict[str, str]]:
    """The values, and why some are not among them. No code runs for a name in `shunned`, which gives why.

    `shared` has the objects for which the pickler gave persistent ids. If the values are copies of ones that
    live on, they are never finalized. Nothing here stops an effect: `loading.load` does.
    """
    names = read_header(file).names
    while wanted is not None and names and names[-1] not in wanted:
        names.pop()

    def find(reference: str | int) -> Any:
        if isinstance(reference, int):
            return shared[reference]
        with contextlib.suppress(AttributeError):
            return pkgutil.resolve_name(reference)

    class Unpickler(pickle.Unpickler):
        persistent_load = staticmethod(find)

    fast, slow = Unpickler(file), None
    last = fast.load()
    values, failures = {}, {}
    for name in names:
        on_value(name)
        start = file.tell()
        if slow is None and name not in shunned:
            with contextlib.suppress(Exception, SystemExit):
                (values[name],) = last = fast.load()
                continue
        if slow is None:
            file.seek(start)
            slow = Salvager(file, fast.memo.copy(), last, find)
        try:
            (values[name],) = slow.salvage(shunned.get(name))
        except Spoiled as error:
            failures[name] = str(error)
    # What is dropped here is loaded again later, and must find its files as they were.
    drops_some = bool(failures) or (wanted is not None and not wanted.issuperset(values))
    if is_copy or drops_some:
        made: list[Any] = [*fast.memo.copy().values(), *(slow.memo.values() if slow else ())]
        _never_finalized.extend(value for value in made if hasattr(type(value), "__del__"))
    if wanted is None:
        return values, failures
    return {n: v for n, v in values.items() if n in wanted}, {
        n: v for n, v in failures.items() if n in wanted
    }


def never_finalize(value: Any) -> None:
    """Keep a value that a load made but nobody gets, since its `__del__` would be an effect of the load."""
    _never_finalized.append(value)


def _or_its_loss(name: str, value: Any, failures: Mapping[str, str]) -> Any:
    """The manifest lists the variables that are lost. A lost change to a module says so itself."""
    return changes.lost(failures[name]) if name in failures else value


@functools.lru_cache(maxsize=1024)
def _family(kind: type) -> Literal["array", "pandas", "ctypes"] | None:
    """For the kinds of values that may share their memory with others."""
    if issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ())):
        return "array"
    if issubclass(kind, ctypes.Array.__mro__[1]):
        return "ctypes"
    is_pandas = str(kind.__module__).partition(".")[0] == "pandas"
    return "pandas" if is_pandas and not issubclass(kind, sizes.DEFINITIONS) else None


class _Enough(BaseException):
    pass


class _Probe:
    """A pickler writes when it has finished, or has 64 KiB. Either is enough."""

    def write(self, data: bytes) -> None:
        raise _Enough


def _own_objects(live: bool) -> dict[str, Any]:
    own = {f"builtins:{name}": vars(builtins).get(name) for name in api.preloaded()}
    for reference in (*_OWN, *[NAMESPACE] * live):
        module, _, attribute = reference.partition(":")
        own[reference] = getattr(sys.modules.get(module), attribute, None)
    return dict({id(value): (name, value) for name, value in own.items() if value is not None}.values())


def _prelude(own: Mapping[str, Any]) -> bytes:
    named = b"".join(pickle.PERSID + name.encode() + b"\n" + pickle.MEMOIZE for name in own)
    return named + pickle.STOP


def _rank(value: Any) -> int:
    """Definitions first, so that none is lost along with a value that uses it. Nothing needs the modules."""
    kind = type(value)
    if kind is changes.Change:
        return 3
    return 0 if issubclass(kind, type | types.FunctionType) else 2 if kind is types.ModuleType else 1


@functools.lru_cache(maxsize=1024)
def _refusal(kind: Any) -> str | None:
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
    module = importlib.import_module(name)
    for each in submodules:  # `import xml.dom` binds only `xml`
        with contextlib.suppress(Exception):
            importlib.import_module(each)
    return module


def _cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
