"""Moving a value out of memory, and bringing it back the moment that anything looks its name up.

The name's key in the namespace is swapped for a `_Key`, which loads the value when it is compared. A dict
starts a lookup again if a comparison changes it, so the lookup finds the real value, whatever code made it.
The namespace stays a plain dict, which cells that evict nothing need for their speed.
"""

import ast
import contextlib
import ctypes
import gc
import linecache
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from whorl.kernel import saved
from whorl.kernel.inside import memory, sizes, variables
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values import bundles, files, forks, loading, pickling, reimporting, sharing
from whorl.kernel.inside.values.salvage import explain
from whorl.kernel.inside.values.surroundings import baseline

_WORD = re.compile(r"[^\W\d]\w*")
_WHOLE_NAMESPACE = re.compile(r"\b(?:globals|locals|vars)\(\)(?!\[|\.get\()")
_ALL_GLOBALS = re.compile(r"\bglobals\(\)(?!\[|\.get\()")

_lock = threading.RLock()
_being_written: dict[str, "Evicted"] = {}


class Evicted(variables.StandIn):
    """A value that has left the namespace, under all its names. It stays in `box` until its file is safe."""

    def __init__(self, variable: saved.Variable, shared: dict[int, Any]) -> None:
        self.variable = variable
        self.shared = shared
        self.box: list[Any] = []
        self.descriptor = -1
        self.keys: list[_Key] = []

    def __reduce__(self) -> Any:
        variable = self.variable
        return (
            _reborn,
            (variable.name, variable.type, variable.size, variable.evicted),
            {"shared": self.shared},
        )

    def __repr__(self) -> str:
        return f"<{self.variable.type} on disk; it comes back when its name is used>"

    def listed(self, name: str) -> saved.Variable:
        return replace(self.variable, name=name, idle=variables.idle(name))

    def for_snapshot(self) -> Any:
        return self.box[0] if self.box else self

    def stand_in_for(self, name: str) -> None:
        """Take the place of a variable in the namespace."""
        key = _Key(name)
        names = variables.namespace()
        with _lock, key.distinct():
            key.evicted = self
            self.keys.append(key)
            names[key] = self
            names.pop(name, None)

    def bring_back(self, used: bool = True) -> None:
        """Put the value back under all its names, loading it if it has left memory."""
        with _lock:
            if not self.keys:
                return
            value = self.box[0] if self.box else self._load()
            with state.uninterrupted():
                for key in self.keys[:]:
                    self._restore_name(key, value)
                    if used:
                        state.last_use[str.__str__(key)] = state.cells_run
                self._release()

    def give_up(self, name: str) -> None:
        """Let a cell delete or assign the name, although its value cannot be loaded."""
        with _lock:
            self._restore_name(next(key for key in self.keys if str.__eq__(key, name)), None)

    def _restore_name(self, key: "_Key", value: Any) -> None:
        names = variables.namespace()
        self.keys = [other for other in self.keys if other is not key]
        with key.distinct():
            if key in names:
                names[str.__str__(key)] = value
                del names[key]
            key.evicted = None

    def _release(self) -> None:
        self.box = []
        self.shared = {}
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def _load(self) -> Any:
        try:
            with reimporting.finder_first(reimporting.SourceFinder(baseline.sources)):
                loaded = loading.load(files.reader(self.descriptor), shared=self.shared)
            values = loaded.values
            failures = loaded.failures
        except Exception as error:
            values = {}
            failures = {"": explain(error)}
        for reason in failures.values():
            name = self.variable.name
            raise NameError(f"`{name}` is on disk and cannot be loaded: {reason}. `del {name}` gives it up.")
        (value,) = values.values()
        return value


class _Key(str):
    """A variable's name that brings its evicted value back when a lookup compares it."""

    evicted: Evicted | None = None
    _distinct_for: int | None = None
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        same = str.__eq__(self, other) is True and self._distinct_for != threading.get_ident()
        evicted = self.evicted
        if same and evicted:
            evicted.bring_back()
        return same

    @contextlib.contextmanager
    def distinct(self) -> Iterator[None]:
        """Differ from the plain name for this thread, so that both can be keys. Other threads find one."""
        self._distinct_for = threading.get_ident()
        try:
            yield
        finally:
            self._distinct_for = None

    def __reduce__(self) -> Any:
        return str, (str.__str__(self),)


def before_cell(code: str) -> None:
    """Note what a cell uses, and load what it names, since `!echo {x}` looks in a copy of the namespace."""
    words = set(_WORD.findall(code))
    values = variables.own()
    variables.note_use(words, values)
    reads_all = _WHOLE_NAMESPACE.search(code)
    for name, value in values.items():
        if type(value) is Evicted and (reads_all or name in words):
            try:
                value.bring_back()
            except NameError:  # it is raised again if the cell does use the value
                if re.search(rf"^(del\s+{name}\s*$|{name}\s*=(?!=))", code, re.MULTILINE):
                    value.give_up(name)


def begin(output: int, control: int, name: str, unused_since: int, patience: float) -> list[str]:
    """Take a value out of the namespace, and fork to write it. Return its names, or none if it is in use."""
    try:
        with _lock, state.uninterrupted():
            if names := _take_out(name, unused_since):
                evicted = _being_written[name]
                forks.start(lambda watchdog, _: _write(evicted, output, watchdog), output, control, patience)
            return names
    finally:
        os.close(output)
        os.close(control)


def finish(descriptor: int, name: str, number: int) -> bool:
    """Drop a value whose file is now safe. Return False if it has been used meanwhile, and so stays."""
    with _lock, state.uninterrupted():
        evicted = _being_written.pop(name)
        if not evicted.keys:
            os.close(descriptor)
            return False
        # The fork found these held by parts of the value that nothing else can reach, so they still exist.
        addresses = saved.read_manifest(descriptor, verify=False).shared
        evicted.shared = {address: ctypes.cast(address, ctypes.py_object).value for address in addresses}
        evicted.variable = replace(evicted.variable, evicted=number)
        expected = sizes.resident() - evicted.variable.size // 2
        evicted.descriptor = descriptor
        evicted.box = []
    memory.trim()
    if sizes.resident() > expected:  # it may be made of cycles
        gc.collect()
        memory.trim()
    return True


def cancel(name: str) -> None:
    """Put back a value that could not be written."""
    with state.uninterrupted():
        if evicted := _being_written.pop(name, None):
            evicted.bring_back(used=False)


def _take_out(name: str, unused_since: int) -> list[str]:
    """Put a stand-in under each name of a value, and return those names. Return none if it must stay."""
    values = variables.own()
    if name not in values or variables.is_stand_in(values[name]) or _a_function_reads_all_globals():
        return []
    value = values[name]
    names = [alias for alias, other in values.items() if other is value]
    if any(state.last_use.get(alias, 0) > unused_since for alias in names):
        return []
    _being_written[name] = evicted = Evicted(variables.describe(name, value), {})
    evicted.box = [value]
    for alias in names:
        evicted.stand_in_for(alias)
    return names


def _a_function_reads_all_globals() -> bool:
    """Return whether a function iterates over `globals()`, and so would see stand-ins."""
    cells = ("".join(linecache.getlines(name)) for name in list(linecache.cache) if name.startswith("<cell"))
    for cell in filter(_ALL_GLOBALS.search, cells):
        with contextlib.suppress(SyntaxError):
            for node in ast.walk(ast.parse(cell)):
                is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
                if is_function and _ALL_GLOBALS.search(ast.unparse(node)):
                    return True
    return False


def _write(evicted: Evicted, output: int, watchdog: forks.Watchdog) -> None:
    """In a fork, write the value and check that it loads again."""
    shared = sharing.shared_parts(evicted.box, watchdog.reset)
    if id(evicted.box[0]) in shared:
        raise bundles.Abort("something else holds it too")
    used = {}

    class Pickler(pickling.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if id(value) not in shared:
                return None
            used[id(value)] = value
            return id(value)

    writer = files.Writer(output, watchdog.reset)
    failures = bundles.dump({"value": evicted.box[0]}, writer.file, Pickler, probe=False)
    # What pickles need not unpickle, and then the value would be gone.
    copy = loading.load(files.reader(output, watchdog.reset), on_value=watchdog.reset, shared=used)
    evicted.box.append(copy)  # kept, because no finalizer may run in a fork
    for reason in (failures or copy.failures).values():
        raise bundles.Abort(reason)
    writer.finish(saved.Manifest(variables=(evicted.variable,), shared=tuple(used)))


def _reborn(name: str, kind: str, size: int, number: int) -> Evicted:
    """Return the stand-in that a snapshot holds. Stored pickles call this by name."""
    return Evicted(saved.Variable(name, kind, size, evicted=number), {})


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


hooks.before_cell.append(before_cell)
os.register_at_fork(after_in_child=_reset_lock)
