"""Taking a snapshot: on the spot if the namespace is small and plain, and otherwise in a fork."""

import asyncio
import contextlib
import functools
import io
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Container
from typing import Any

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.kernel.inside import origins, sizes, variables
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values import (
    buffers,
    bundles,
    changes,
    chunks,
    forks,
    loading,
    module_state,
    package_state,
    pickling,
    sharing,
)
from whorl.kernel.inside.values.pickling import Call
from whorl.kernel.inside.values.surroundings import baseline
from whorl.kernel.saved import Manifest, Taken, Variable

# Within these limits, pickling on the spot costs less than a fork and its page faults.
_QUICK_SECONDS = 0.004
_QUICK_BYTES = 1 << 20
_QUICK_MEMORY = 150 << 20
_FORKS_BEFORE_TRYING_AGAIN = 10
_LARGE = 64 << 10
_PICKLING_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__getattr__", "__iter__"}
_PLAIN_PACKAGES = sys.stdlib_module_names | {"whorl"}
_BLAMES_THE_FORK = re.compile(r"\bfork|\bCUDA\b")
_NEEDS_THE_KERNEL = 4
"""The exit code of a fork that met a value which only the kernel itself can pickle."""

stranded: dict[str, Variable] = {}
"""The variables that the restore could not load. Snapshots point to each until its name is used again."""


class _PastFailures:
    """What earlier snapshots of this kernel have shown. A value is known by its name and its address."""

    def __init__(self) -> None:
        self.forks_to_go = 0
        """How many snapshots to take in a fork before trying on the spot again."""
        self.unforkable: set[tuple[str, type]] = set()
        self.unsavable: dict[tuple[str, int], str] = {}
        self.killed_once: set[tuple[str, int]] = set()
        self.unsavable_changes: set[str] = set()

    def learn(self, known: dict[str, tuple[type, int]], exit_code: int, blamed: list[str]) -> None:
        """Note how a fork ended. `known` has the type and address of each variable when it began."""
        if exit_code == 0:
            return
        self.unsavable_changes.update(filter(changes.is_change, blamed))
        for name in known.keys() & blamed:
            kind, address = known[name]
            if exit_code in (forks.STALLED, _NEEDS_THE_KERNEL):
                self.unforkable.add(_unforkable_key(name, kind))
            elif exit_code == forks.OVERDUE:
                self.unsavable[name, address] = "pickling it takes too long"
            elif exit_code != -signal.SIGKILL or (name, address) in self.killed_once:
                self.unsavable[name, address] = "pickling it crashes the process, or runs out of memory"
            else:
                self.killed_once.add((name, address))


_past = _PastFailures()


def take(output: int, control: int, patience: float, known: bytes = b"") -> Taken:
    """Write a snapshot to `output`, or start a fork that will. This closes both descriptors.

    `known` is a table of chunks that need not be written. A fork gets a newer one when it starts to write.
    """
    try:
        values = {
            name: value.for_snapshot() if variables.is_stand_in(value) else value
            for name, value in variables.own().items()
        }
        for name in stranded.keys() & values.keys():
            del stranded[name]
        module_state.note_imports()
        # Before any fork, which gives `random` a new seed.
        settings = package_state.settings() | package_state.collect() | buffers.note_copies(values)
        memory = sizes.resident()
        _past.forks_to_go -= 1
        if memory < _QUICK_MEMORY and _past.forks_to_go < 0:
            with contextlib.suppress(_NotQuick):
                _write_quickly(values, settings, output, known)
                return Taken(False, memory, _has_background_work())
            _past.forks_to_go = _FORKS_BEFORE_TRYING_AGAIN
        _fork(values, settings, output, control, patience)
        return Taken(True, memory, _has_background_work())
    except bundles.Abort as error:
        raise WhorlError(str(error)) from None
    finally:
        os.close(output)
        os.close(control)


class _NotQuick(BaseException):
    pass


class _QuickPickler(pickling.Pickler):
    """A pickler that gives up when it is slow, or before it would run a cell's or a library's code."""

    deadline = 0.0

    @classmethod
    def check(cls, length: object = 0) -> None:
        if time.thread_time() > cls.deadline or (isinstance(length, int) and length > _QUICK_BYTES):
            raise _NotQuick

    def reducer_override(self, value: Any) -> Any:
        self.check()
        kind: type = type(value)
        if not _is_plain(kind):
            raise _NotQuick
        return super().reducer_override(value)


@functools.lru_cache(maxsize=1024)
def _is_plain(kind: type) -> bool:
    """Return whether only code of Python's and of Whorl's runs to pickle the values of a class."""
    for base in kind.__mro__:
        if origins.is_users_name(base.__module__):
            if not _PICKLING_HOOKS.isdisjoint(vars(base)):
                return False
        elif origins.package_of(base) not in _PLAIN_PACKAGES:
            return False
    return True


def _write_quickly(
    values: dict[str, Any], settings: dict[str, changes.Change], output: int, known: bytes
) -> None:
    """Write the snapshot on the spot. Raises `_NotQuick`."""
    _QuickPickler.deadline = time.thread_time() + _QUICK_SECONDS
    writer = chunks.Writer(output, known, _QuickPickler.check)
    try:
        everything = values | module_state.collect(_QuickPickler.check) | settings
        listed = _describe(values, _QuickPickler.check)
        large = _large(listed, values)
        failures = bundles.dump(
            everything, writer.file, _QuickPickler, _QuickPickler.check, probe=False, large=large
        )
        # A fork can go deeper, and no thread changes a value under it.
        if any(re.search("recursion|changed size|mutated", reason) for reason in failures.values()):
            raise _NotQuick
        writer.finish(_manifest(listed, failures))
    except _NotQuick:
        writer.truncate()
        raise


def _fork(
    values: dict[str, Any], settings: dict[str, changes.Change], output: int, control: int, patience: float
) -> None:
    """Start a fork that writes the snapshot. The values that no fork can pickle are pickled here first."""
    known = {name: (type(value), id(value)) for name, value in values.items()}
    unforkable = {
        name: value
        for name, value in values.items()
        if _unforkable_key(name, type(value)) in _past.unforkable
    }
    for name, address in list(_past.unsavable):
        if name not in values or id(values[name]) != address:
            del _past.unsavable[name, address]
    pickled, failures = _pickle_here(unforkable, patience) if unforkable else (b"", {})
    failures |= {name: reason for (name, _), reason in list(_past.unsavable.items())}

    def work(watchdog: forks.Watchdog, known_chunks: bytes) -> None:
        def leave_to_kernel(names: list[str]) -> None:
            if names:
                watchdog.blame(*names)
                os._exit(_NEEDS_THE_KERNEL)

        if unforkable:  # aliases hold only within one stream
            others = _without(values, {*unforkable, *failures})
            leave_to_kernel(sharing.sharers(unforkable, others, watchdog.reset))
        unpacked = Call(_unpack, pickled)
        everything = values | {name: Call(_item, unpacked, name) for name in unforkable}
        everything |= module_state.collect(watchdog.reset) | settings
        for name in _past.unsavable_changes & everything.keys():
            everything[name] = changes.lost("pickling it stalls or crashes")
        listed = _describe(values, watchdog.reset)
        large = _large(listed, values)
        writer = chunks.Writer(output, known_chunks, watchdog.reset)
        found = bundles.dump(
            _without(everything, failures), writer.file, on_value=watchdog.blame, large=large
        )
        leave_to_kernel([name for name, reason in found.items() if _BLAMES_THE_FORK.search(reason)])
        watchdog.blame()
        writer.finish(_manifest(listed, failures | found))

    forks.start(work, output, control, patience, functools.partial(_past.learn, known))


def _without(values: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _pickle_here(values: dict[str, Any], patience: float) -> tuple[bytes, dict[str, str]]:
    """Pickle, within a time limit, values that deadlock in a fork or live on a GPU. The turn waits for it."""
    while True:
        savable = {name: value for name, value in values.items() if (name, id(value)) not in _past.unsavable}
        buffer = io.BytesIO()
        reached = [""]
        alarm = threading.Timer(3 * patience, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
        try:
            try:
                alarm.start()
                failures = bundles.dump(savable, buffer, on_value=reached.append, probe=False)
                return buffer.getvalue(), failures
            finally:
                alarm.cancel()
                alarm.join()
        except KeyboardInterrupt:
            name = reached[-1]
            if name not in savable:
                raise
            _past.unsavable[name, id(savable[name])] = "pickling it takes too long"


def _describe(values: dict[str, Any], check: Callable[[], None]) -> list[Variable]:
    listed = []
    for name, value in values.items():
        check()
        listed.append(variables.describe(name, value))
    return listed


def _large(listed: list[Variable], values: dict[str, Any]) -> list[str]:
    """Return the names of the large variables, in an order that seldom changes.

    A value that gains or loses objects changes the bytes of those after it, unless they are plain blocks of
    memory. So those come last, and before them the largest come first.
    """

    def order(variable: Variable) -> tuple[bool, int]:
        value = values[variable.name]
        is_block = type(value) in (bytes, bytearray, str) or (
            sizes.is_array(value) and not value.dtype.hasobject
        )
        return is_block, -variable.size.bit_length()

    large = [variable for variable in listed if variable.size >= _LARGE and not variable.evicted]
    return [variable.name for variable in sorted(large, key=order)]


def _manifest(listed: list[Variable], failures: dict[str, str]) -> Manifest:
    """Return the list of variables and surroundings that ends a snapshot."""
    marked = (
        replace(variable, lost=failures[variable.name]) if variable.name in failures else variable
        for variable in listed
    )
    return Manifest(state.as_of, (*stranded.values(), *marked), baseline.difference())


def _unforkable_key(name: str, kind: type) -> tuple[str, type]:
    """Return what to remember of a value that no fork can pickle: its class, and for a built-in its name."""
    return (name, kind) if kind.__module__ == "builtins" else ("", kind)


def _has_background_work() -> bool:
    """Return whether threads or tasks of the cells' are running."""
    threads = set(threading.enumerate()) - {threading.main_thread()}
    if any(not thread.name.startswith("whorl-") for thread in threads):
        return True
    return state.loop is not None and bool(asyncio.all_tasks(state.loop))


# Stored pickles call these by name.


def _unpack(pickled: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    loaded = loading.load(io.BytesIO(pickled))
    return loaded.values, loaded.failures


def _item(unpacked: tuple[dict[str, Any], dict[str, str]], name: str) -> Any:
    values, failures = unpacked
    if name in failures:
        raise WhorlError(failures[name])
    return values[name]
