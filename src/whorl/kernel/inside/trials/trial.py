"""Trying code in a fork that cannot affect the outside world, to learn whether it would."""

import _thread
import asyncio
import contextlib
import gc
import os
import resource
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import NoReturn

import msgspec
from msgspec import Struct

from whorl.core.text import clip, encodable
from whorl.kernel.inside import descriptors, origins
from whorl.kernel.inside.state import state
from whorl.kernel.inside.trials import effects, syscalls

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.05


class Effect(Struct, frozen=True, tag=True):
    """The trial was about to change something outside its process."""

    action: str
    """Completes "it would ..."."""
    modules: list[str]
    """The user's modules that were being imported."""


class Needs(Struct, frozen=True, tag=True):
    """The trial needs installed modules imported first. They may write caches, which a trial forbids."""

    modules: list[str]


class Passed(Struct, frozen=True, tag=True):
    pass


class Died(Struct, frozen=True):
    code: int


class _Reached(Struct, frozen=True, tag=True):
    step: str


Verdict = Effect | Needs | Passed | Died

_pipe: int | None = None
"""In a trial, the pipe to its parent."""


def run(work: Callable[[], object], on_step: Callable[[str], None], keep: list[int]) -> tuple[Verdict, str]:
    """Try `work` in a fork. Return how it ended, and the last step that it reached.

    `on_step` is called often meanwhile. Of the kernel's descriptors, `work` can rely only on those in `keep`.
    """
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as pipe:
        try:
            with warnings.catch_warnings(action="ignore"):  # Python warns of forking with threads
                pid = os.fork()
            if pid == 0:
                _run_fork(work, writing, keep)
        finally:
            os.close(writing)
        try:
            verdict, step = _await_verdict(pipe.fileno(), on_step)
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            code = 1
            with contextlib.suppress(ChildProcessError):  # a cell may have set SIGCHLD to be ignored
                code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return verdict or Died(code), step


def reach(step: str) -> None:
    """In a trial, say what is to blame if it ends now."""
    _send(_Reached(step))


def end(verdict: Effect | Needs | Passed) -> NoReturn:
    """In a trial, report the verdict and exit."""
    try:
        _send(verdict)
    finally:
        os._exit(0)


def effect_here(action: str) -> Effect:
    """Describe an action as an effect of the code that is running now."""
    frames = origins.importing(sys._getframe())
    users = [frame for frame in frames if origins.is_users_file(str(frame.f_globals["__file__"]))]
    return Effect(
        encodable(clip(action, 120)), [encodable(str(frame.f_globals.get("__name__"))) for frame in users]
    )


def _run_fork(work: Callable[[], object], pipe: int, keep: list[int]) -> NoReturn:
    global _pipe

    def stop(action: str) -> NoReturn:
        end(effect_here(action))

    try:
        _pipe, effects.in_trial = pipe, True
        gc.freeze()  # the finalizers of the kernel's garbage are not on trial
        signal.set_wakeup_fd(-1)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        descriptors.release_all(keep=(pipe, *keep))
        # Without seccomp, this still stops C code from writing to a file.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        for limit in (resource.RLIMIT_FSIZE, resource.RLIMIT_CORE):
            resource.setrlimit(limit, (0, 0))
        _forbid_later_work(stop)
        syscalls.forbid_effects(stop, writable=[1, 2, pipe])
        with effects.watching(stop):
            work()
            gc.collect()
        end(Passed())
    finally:
        os._exit(1)


def _forbid_later_work(stop: Callable[[str], NoReturn]) -> None:
    """Stop at any thread or task, which could act after the trial. Not every Python audits them."""

    def start_thread(*_: object, **__: object) -> NoReturn:
        stop("start a thread")

    def start_task(*_: object, **__: object) -> NoReturn:
        stop("start a task")

    threading.Thread.start = start_thread  # type: ignore[method-assign]
    vars(_thread).update(start_new_thread=start_thread)
    if state.loop:
        asyncio.set_event_loop(state.loop)
        vars(state.loop).update(call_soon=start_task, call_at=start_task, call_soon_threadsafe=start_task)


def _send(message: Struct) -> None:
    assert _pipe is not None
    data = msgspec.json.encode(message) + b"\n"
    while data:
        data = data[os.write(_pipe, data) :]


def _await_verdict(pipe: int, on_step: Callable[[str], None]) -> tuple[Verdict | None, str]:
    decoder = msgspec.json.Decoder(Effect | Needs | Passed | _Reached)
    step, unread = "", b""
    while True:
        on_step(step)
        if not descriptors.is_readable_within(pipe, _SECONDS_BETWEEN_SIGNS_OF_LIFE):
            continue
        data = os.read(pipe, 1 << 16)
        if not data:
            return None, step
        *messages, unread = (unread + data).split(b"\n")
        for message in map(decoder.decode, messages):
            if not isinstance(message, _Reached):
                return message, step
            step = message.step
