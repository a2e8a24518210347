"""Writing and reading named values together, so that aliases hold and a bad value loses only itself.

A stream is a header with the names, a prelude that puts the process's own objects (`sys.stdout`, the
namespace) into the memo by name, and then one pickle for each value. They all share that memo.
"""

import builtins
import contextlib
import pickle
import pkgutil
import sys
import types
from collections.abc import Callable, Mapping
from typing import IO, Any, NamedTuple

from whorl.kernel.inside.functions import preloaded
from whorl.kernel.inside.values import changes, former_names
from whorl.kernel.inside.values.pickling import NAMESPACE, Pickler, refusal_of
from whorl.kernel.inside.values.salvage import Salvager, Spoiled, explain

_OWN = ("sys:stdin", "sys:stdout", "sys:stderr", "sys:path", "sys:modules", "os:environ", "random:_inst")

_never_finalized: list[Any] = []


class Abort(BaseException):
    """Ends a whole `dump`, because it is no fault of the value in hand."""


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
) -> dict[str, str]:
    """Write from the start of `file`. Returns why some values were left out, by name.

    A failure spoils the memo and means starting over. `probe` finds most failures ahead, at a small cost.
    """
    own = _own_objects(pickler.live)
    refusals = {name: refusal_of.__wrapped__(type(value)) for name, value in values.items()}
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

    class Unpickler(former_names.Unpickler):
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


class _Enough(BaseException):
    pass


class _Probe:
    """A pickler writes when it has finished, or has 64 KiB. Either is enough."""

    def write(self, data: bytes) -> None:
        raise _Enough


def _own_objects(live: bool) -> dict[str, Any]:
    own = {f"builtins:{name}": vars(builtins).get(name) for name in preloaded.names()}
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
