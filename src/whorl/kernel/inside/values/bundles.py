"""Writing and reading named values together, so that aliases hold and a bad value loses only itself.

A stream is a header with the names, a prelude that puts the process's own objects (`sys.stdout`, the
namespace) into the memo by name, and then one pickle for each value. They all share that memo.
"""

import contextlib
import pickle
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from whorl.kernel.inside.functions import preloaded
from whorl.kernel.inside.values import changes, former_names
from whorl.kernel.inside.values.pickling import NAMESPACE, Pickler, refusal_of
from whorl.kernel.inside.values.salvage import Salvager, Unloadable, explain

_BY_NAME = ("sys:stdin", "sys:stdout", "sys:stderr", "sys:path", "sys:modules", "os:environ", "random:_inst")

_never_finalized: list[Any] = []


class Abort(BaseException):
    """Ends a whole `dump`, for a fault that is not the current value's."""


class Header(NamedTuple):
    names: list[str]
    has_users_code: bool
    """Whether loading may run code of the user's, or repeat an assignment of a cell's."""
    has_module_state: bool = True
    """The earliest streams have only a list of names for a header, and nothing that cells set in modules."""


def dump(
    values: Mapping[str, Any],
    file: IO[bytes],
    pickler: type[Pickler] = Pickler,
    on_value: Callable[[str], None] = lambda name: None,
    probe: bool = True,
    large: Sequence[str] = (),
) -> dict[str, str]:
    """Write the values from the start of `file`, and return by name why some were left out.

    A failure ruins the pickler's memo and means starting over. `probe` finds most failures ahead, at a small
    cost.

    A pickle refers to earlier objects by their place in the memo, so its bytes depend on all before it.
    The `large` values therefore go first, in the given order, after only the definitions that they use.
    """
    process_objects = _process_objects(pickler.shares_namespace)
    refusals = {name: refusal_of.__wrapped__(type(value)) for name, value in values.items()}
    failures = {name: f"it is {refusal}" for name, refusal in refusals.items() if refusal}
    has_users_code = any(type(value) is changes.Change and value.needs_trial for value in values.values())
    places = {name: place for place, name in enumerate(large)}
    definitions = {name: id(value) for name, value in values.items() if _rank(value) == 0}

    def write(name: str, using: Pickler) -> bool:
        """Pickle one value. Return False if the stream must be started over."""
        nonlocal has_users_code
        on_value(name)
        said_in_header = has_users_code
        placed = len(places)
        # The manifest lists the variables that are lost, but a lost change to a module must say so itself.
        value = changes.lost(failures[name]) if name in failures else values[name]
        try:
            using.dump((value,))
        except (Exception, SystemExit) as error:
            if name in failures:
                raise
            failures[name] = explain(error)
            return False
        finally:
            has_users_code = has_users_code or using.met_users_code
            if name in large:
                used = [other for other, address in definitions.items() if address in using.met_definitions]
                places.update(dict.fromkeys(used, -1))
        return has_users_code == said_in_header and len(places) == placed

    if probe:
        for name in values.keys() - failures.keys():
            with contextlib.suppress(_ProbePassed):
                write(name, pickler(_Probe(), process_objects))
    while True:
        names = [name for name in values if name not in failures or changes.is_change(name)]
        names.sort(key=lambda name: (places.get(name, len(large)), _rank(values[name])))
        file.seek(0)
        file.truncate()
        file.write(pickle.dumps((names, has_users_code)) + _prelude(process_objects))
        for_all = pickler(file, process_objects)
        for name in names:
            if name in large:
                file.flush()
            if not write(name, for_all):
                break
            if name in large:
                file.flush()
        else:
            return {name: reason for name, reason in failures.items() if not changes.is_change(name)}


def read_header(file: IO[bytes]) -> Header:
    header = pickle.load(file)
    return Header(header, True, has_module_state=False) if isinstance(header, list) else Header(*header)


def load(
    file: IO[bytes],
    wanted: set[str] | None = None,
    skipped: Mapping[str, str] = {},
    on_value: Callable[[str], None] = lambda name: None,
    shared: Mapping[int, Any] = {},
    is_copy: bool = False,
) -> tuple[dict[str, Any], dict[str, str]]:
    """Load the `wanted` values, or all. Return them, and by name why some could not be loaded.

    No code runs for a name in `skipped`, which gives the reason. `shared` has the objects for which the
    pickler gave persistent ids. With `is_copy`, the originals live on, so the values are never finalized.
    Nothing here stops an effect on the outside world: `loading.load` does that.
    """
    names = read_header(file).names
    while wanted is not None and names and names[-1] not in wanted:
        names.pop()

    def find(reference: str | int) -> Any:
        if isinstance(reference, int):
            return shared[reference]
        with contextlib.suppress(AttributeError):
            return pkgutil.resolve_name(reference)

    class Unpickler(former_names.Unpickler):
        persistent_load = staticmethod(find)

    loaders = getattr(file, "arrays", ())
    arrays_loaded = 0

    def arrays() -> Iterator[memoryview]:
        """Yield the memory of the large arrays, which a snapshot keeps outside its pickles."""
        nonlocal arrays_loaded
        for load_array in loaders[arrays_loaded:]:
            arrays_loaded += 1
            yield load_array()

    fast = Unpickler(file, buffers=arrays())
    slow = None
    last = fast.load()  # the prelude
    values, failures = {}, {}
    for name in names:
        on_value(name)
        start = file.tell()
        arrays_before = arrays_loaded
        if slow is None and name not in skipped:
            with contextlib.suppress(Exception, SystemExit):
                (values[name],) = last = fast.load()
                continue
        if slow is None:
            file.seek(start)
            arrays_loaded = arrays_before
            slow = Salvager(file, fast.memo.copy(), last, find, arrays())
        try:
            (values[name],) = slow.salvage(skipped.get(name))
        except Unloadable as error:
            failures[name] = str(error)
    # What is dropped here is loaded again later, and must find its files as they were.
    drops_some = bool(failures) or (wanted is not None and not wanted.issuperset(values))
    if is_copy or drops_some:
        made: list[Any] = [*fast.memo.copy().values(), *(slow.memo.values() if slow else ())]
        _never_finalized.extend(value for value in made if hasattr(type(value), "__del__"))
    if wanted is not None:
        values = {name: value for name, value in values.items() if name in wanted}
        failures = {name: reason for name, reason in failures.items() if name in wanted}
    return values, failures


def never_finalize(value: Any) -> None:
    """Keep a value that a load made but nobody gets, since its `__del__` would be an effect of the load."""
    _never_finalized.append(value)


class _ProbePassed(BaseException):
    pass


class _Probe:
    """A file that stops the pickler at its first write, which comes when it has finished or has 64 KiB."""

    def write(self, data: bytes) -> None:
        raise _ProbePassed


def _process_objects(with_namespace: bool) -> dict[str, Any]:
    """Return the objects that are saved by name, since the process that loads them has its own."""
    objects = {f"builtins:{name}": value for name, value in preloaded.by_name().items()}
    for reference in (*_BY_NAME, NAMESPACE) if with_namespace else _BY_NAME:
        module, _, attribute = reference.partition(":")
        objects[reference] = getattr(sys.modules.get(module), attribute, None)
    # The memo holds an object once, so each keeps only one of its names.
    by_address = {id(value): (name, value) for name, value in objects.items() if value is not None}
    return dict(by_address.values())


def _prelude(process_objects: Mapping[str, Any]) -> bytes:
    named = b"".join(pickle.PERSID + name.encode() + b"\n" + pickle.MEMOIZE for name in process_objects)
    return named + pickle.STOP


def _rank(value: Any) -> int:
    """Order definitions first, so that none is lost along with a value that uses it, and modules late."""
    kind = type(value)
    if issubclass(kind, type | types.FunctionType):
        return 0
    if kind is changes.Change:
        return 3
    return 2 if kind is types.ModuleType else 1
