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
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from whorl.core.errors import WhorlError
from whorl.kernel.inside import origins, sizes, variables
from whorl.kernel.inside.state import state
from whorl.kernel.inside.values import (
    buffers,
    bundles,
    changes,
    files,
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
_QUICK_SECONDS, _QUICK_BYTES, _QUICK_MEMORY = 0.004, 1 << 20, 150 << 20
_FORKS_BEFORE_TRYING_AGAIN = 10
_HOOKS = {"__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__", "__getattr__", "__iter__"}
_BLAMES_THE_FORK = re.compile(r"\bfork|\bCUDA\b")
_NEEDS_THE_KERNEL = 4
"""An exit code."""

stranded: dict[str, Variable] = {}
"""What the restore could not load. Snapshots go on pointing to it, until its name is used again."""


class _Lessons:
    """What earlier snapshots of this kernel have shown."""

    def __init__(self) -> None:
        self.forks_to_go = 0
        self.unforkable: set[tuple[str, type]] = set()
        self.hopeless: dict[tuple[str, int], str] = {}
        self.killed_at: set[tuple[str, int]] = set()
        self.hopeless_changes: set[str] = set()

    def learn(self, known: dict[str, tuple[type, int]], code: int, blamed: list[str]) -> None:
        self.hopeless_changes.update(filter(changes.is_change, blamed if code else ()))
        for name in filter(known.__contains__, blamed if code else ()):
            kind, address = known[name]
            if code in (forks.STALLED, _NEEDS_THE_KERNEL):
                self.unforkable.add(_sort(name, kind))
            elif code == forks.OVERDUE:
                self.hopeless[name, address] = "pickling it takes too long"
            elif code != -signal.SIGKILL or (name, address) in self.killed_at:
                self.hopeless[name, address] = "pickling it crashes the process, or runs out of memory"
            else:
                self.killed_at.add((name, address))


_lessons = _Lessons()


def take(output: int, line: int, patience: float) -> Taken:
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
        _lessons.forks_to_go -= 1
        if memory < _QUICK_MEMORY and _lessons.forks_to_go < 0:
            with contextlib.suppress(_NotQuick):
                _write_quickly(values, settings, output)
                return Taken(False, memory, _is_restless())
            _lessons.forks_to_go = _FORKS_BEFORE_TRYING_AGAIN
        _fork(values, settings, output, line, patience)
        return Taken(True, memory, _is_restless())
    except bundles.Abort as error:
        raise WhorlError(str(error)) from None
    finally:
        os.close(output)
        os.close(line)


class _NotQuick(BaseException):
    pass


class _Plain(pickling.Pickler):
    """Runs no code of a cell's or a library's, which might hang or change something."""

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
    return all(
        _HOOKS.isdisjoint(vars(each))
        if origins.is_users_name(each.__module__)
        else (root := str(each.__module__).partition(".")[0]) in sys.stdlib_module_names or root == "whorl"
        for each in kind.__mro__
    )


def _write_quickly(values: dict[str, Any], settings: dict[str, changes.Change], output: int) -> None:
    _Plain.deadline = time.thread_time() + _QUICK_SECONDS
    writer = files.Writer(output, _Plain.check)
    try:
        everything = values | module_state.collect(_Plain.check) | settings
        failures = bundles.dump(everything, writer.file, _Plain, _Plain.check, probe=False)
        # A fork can go deeper, and no thread changes a value under it.
        if any(re.search("recursion|changed size|mutated", reason) for reason in failures.values()):
            raise _NotQuick
        writer.finish(_manifest(values, failures, _Plain.check))
    except _NotQuick:
        writer.truncate()
        raise


def _fork(
    values: dict[str, Any], settings: dict[str, changes.Change], output: int, line: int, patience: float
) -> None:
    known = {name: (type(value), id(value)) for name, value in values.items()}
    unforkable = {name: v for name, v in values.items() if _sort(name, type(v)) in _lessons.unforkable}
    for name, address in list(_lessons.hopeless):
        if name not in known or known[name][1] != address:
            del _lessons.hopeless[name, address]
    parcel, failures = _pickle_here(unforkable, patience) if unforkable else (b"", {})
    failures |= {name: reason for (name, _), reason in list(_lessons.hopeless.items())}

    def work(pulse: forks.Pulse) -> None:
        # Aliases hold only within one stream, so the kernel must pickle these too.
        others = {name: v for name, v in values.items() if name not in unforkable and name not in failures}
        if unforkable and (sharers := sharing.sharers(unforkable, others, pulse.beat)):
            pulse.at(*sharers)
            os._exit(_NEEDS_THE_KERNEL)
        opened = Call(_unpack, parcel)
        ready = {name: Call(_item, opened, name) if name in unforkable else v for name, v in values.items()}
        ready |= module_state.collect(pulse.beat) | settings
        for name in _lessons.hopeless_changes & ready.keys():
            ready[name] = changes.lost("pickling it stalls or crashes")
        writer = files.Writer(output, pulse.beat)
        found = bundles.dump(
            {n: v for n, v in ready.items() if n not in failures}, writer.file, on_value=pulse.at
        )
        if blamed := [name for name, reason in found.items() if _BLAMES_THE_FORK.search(reason)]:
            pulse.at(*blamed)
            os._exit(_NEEDS_THE_KERNEL)
        pulse.at()
        writer.finish(_manifest(values, failures | found, pulse.beat))

    forks.start(work, output, line, patience, functools.partial(_lessons.learn, known))


def _pickle_here(values: dict[str, Any], patience: float) -> tuple[bytes, dict[str, str]]:
    """For what deadlocks in a fork, or lives on a GPU. The turn waits for it, but not for ever."""
    while True:
        hopeful = {name: v for name, v in values.items() if (name, id(v)) not in _lessons.hopeless}
        buffer, reached = io.BytesIO(), [""]
        alarm = threading.Timer(3 * patience, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
        try:
            try:
                alarm.start()
                failures = bundles.dump(hopeful, buffer, on_value=reached.append, probe=False)
                return buffer.getvalue(), failures
            finally:
                alarm.cancel()
                alarm.join()
        except KeyboardInterrupt:
            if (name := reached[-1]) not in hopeful:
                raise
            _lessons.hopeless[name, id(hopeful[name])] = "pickling it takes too long"


def _manifest(values: dict[str, Any], failures: dict[str, str], check: Callable[[], None]) -> Manifest:
    listed = list(stranded.values())
    for name, value in values.items():
        check()
        each = variables.describe(name, value)
        listed.append(replace(each, lost=failures[name]) if name in failures else each)
    return Manifest(state.as_of, tuple(listed), baseline.difference())


def _sort(name: str, kind: type) -> tuple[str, type]:
    """If one of a library's objects cannot be pickled in a fork, none can. That is not so for lists."""
    return name if kind.__module__ == "builtins" else "", kind


def _is_restless() -> bool:
    if any(
        not t.name.startswith("whorl-") for t in threading.enumerate() if t is not threading.main_thread()
    ):
        return True
    return state.loop is not None and bool(asyncio.all_tasks(state.loop))


def _unpack(parcel: bytes) -> tuple[dict[str, Any], dict[str, str]]:
    loaded = loading.load(io.BytesIO(parcel))
    return loaded.values, loaded.failures


def _item(unpacked: tuple[dict[str, Any], dict[str, str]], name: str) -> Any:
    values, failures = unpacked
    if name in failures:
        raise WhorlError(failures[name])
    return values[name]
