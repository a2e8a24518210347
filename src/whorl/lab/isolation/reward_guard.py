"""Keeping the processes of the code under test from a grader's reward files.

The supervisor sees each file that a process opens or runs. A process that loads code from the workspace or a
temp folder is the work's from then on, and so is each process that it starts. The exception is a process
that runs one of the grader's programs, which may import the code under test and still write its reward.
"""

import contextlib
import errno
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from whorl.kernel.supervision import arguments, processes, write_calls
from whorl.kernel.supervision import listener as listening
from whorl.kernel.supervision.enforcer import Answer, Enforcer
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.policy import Policy
from whorl.kernel.supervision.seccomp import NOTIFY, Rule, fail_with, number_of

_OPENS = [number for number, call in write_calls.BY_NUMBER.items() if call.flags is not None]
_EXECUTE, _EXECUTE_AT = number_of(59, 221), number_of(322, 281)
_CLONE, _CLONE3, _AS_SIBLING = number_of(56, 220), 435, 0x8000
_TRACE, _ATTACHING = number_of(101, 117), (16, 0x4206)
_WRITE_MEMORY, _TAKE_DESCRIPTOR = number_of(311, 271), 438
_DATA = re.compile(rb"(?<!/package)\.(ini|toml|cfg|conf|txt|jsonl?|[ct]sv|log|xml|md|ya?ml|in|out|lock)$")
_SOURCE = re.compile(rb"\.(pyc?|so|[cm]?[jt]s|node|sh|bash|rb|p[lm])$")
_INTERPRETER = re.compile(rb"(.*/)?(python[\d.]*|node|ruby|perl|(ba|da)?sh)")
_GRADERS_COMMAND = re.compile(rb"\$\{?TESTS|REWARD_FILE|reward\.(?:txt|json)")
_REFUSED, _FIRST = "refused", "first"


class _Settings(Struct, frozen=True):
    rewards: list[bytes]
    work: tuple[bytes, ...]
    trusted: tuple[bytes, ...]
    programs: dict[bytes, bytes]
    notes: bytes


class _Process(NamedTuple):
    id: int
    began: int
    """Which tells it from a later process with the same id."""


def policy(
    rewards: Iterable[Path],
    work: Iterable[Path],
    programs: Iterable[Path],
    notes: Path,
    trusted: Iterable[Path],
) -> Policy:
    """Return the policy for one run of a grader.

    `work` are the folders that can hold the work's code, but for the read-only ones in them that are
    `trusted`. `programs` are the grader's files that may write a reward. `notes` is an empty folder that
    the grader cannot reach.
    """
    by_name = {os.fsencode(path.name): bytes(path) for path in programs}
    settings = _Settings(
        list(map(bytes, rewards)), _prefixes(work), _prefixes(trusted), by_name, bytes(notes)
    )
    return Policy.of(f"{__name__}:Guard", settings)


def _prefixes(folders: Iterable[Path]) -> tuple[bytes, ...]:
    return tuple(os.fsencode(f"{os.path.realpath(folder)}/") for folder in folders)


def has_refused(notes: Path) -> bool:
    """Tell whether the work tried to change a reward."""
    return (notes / _REFUSED).exists()


class Guard(Enforcer):
    def __init__(self, settings: bytes) -> None:
        self._settings = msgspec.msgpack.decode(settings, type=_Settings)
        self._notes = Path(os.fsdecode(self._settings.notes))
        self._graders: set[_Process] = set()
        """Those that have read a program of the grader's since they last ran a new one."""
        self._works: set[_Process] = set()
        self._importers: set[_Process] = set()
        """Those of the grader's that have loaded the work's code. Their children are the work's."""

    def rules(self) -> list[Rule]:
        return [
            *(Rule(number, NOTIFY) for number in (*_OPENS, _EXECUTE, _EXECUTE_AT, _WRITE_MEMORY)),
            Rule(_TRACE, NOTIFY, 0, values=_ATTACHING),
            Rule(_TAKE_DESCRIPTOR, fail_with(errno.EPERM)),
            # No process may give its child another parent. Without `clone3`, programs use `clone`.
            Rule(_CLONE, fail_with(errno.EPERM), 0, _AS_SIBLING),
            Rule(_CLONE3, fail_with(errno.ENOSYS)),
        ]

    def decide(self, listener: int, paused: Paused) -> Answer | None:
        with contextlib.suppress(OSError):  # the process has gone, or the call will fail by itself
            if self._is_forbidden(paused):
                (self._notes / _REFUSED).touch()
                return partial(listening.finish, listener, paused.id, error=errno.EACCES)
        return None

    def _is_forbidden(self, paused: Paused) -> bool:
        if paused.number in (_EXECUTE, _EXECUTE_AT):
            self._note_program(paused)
        elif paused.number in (_TRACE, _WRITE_MEMORY):
            target = arguments.integer(paused, 1 if paused.number == _TRACE else 0)
            return not self._may_reward(processes.process_id(paused)) and self._may_reward(target)
        elif paused.number in write_calls.BY_NUMBER:
            if write_calls.open_flags(paused) & write_calls.WRITING_FLAGS:
                return self._is_forgery(paused)
            self._note_reading(paused)
        return False

    def _is_forgery(self, paused: Paused) -> bool:
        """Tell whether a call changes a reward for the work: in its process, or through a link of its."""
        rewards = self._settings.rewards
        writes = write_calls.writes_of(paused)
        paths = {write.path for write in writes} | {write_calls.linked_file(paused)}
        if paths.isdisjoint(rewards):
            locks_logs = writes[0].action is write_calls.Action.CHANGE_MODE and self._is_logs(writes[0].path)
            return locks_logs and not self._may_reward(processes.process_id(paused))
        if paused.number in _OPENS and _opened(paused, follows_link=False) not in rewards:
            return True
        return not self._may_reward(processes.process_id(paused))

    def _is_logs(self, folder: bytes) -> bool:
        is_workspace = folder + b"/" in self._settings.work
        return not is_workspace and folder in map(os.path.dirname, self._settings.rewards)

    def _note_program(self, paused: Paused) -> None:
        process = _process(processes.process_id(paused))[0]
        with contextlib.suppress(FileExistsError):  # kept on disk, for a supervisor that takes over
            (self._notes / _FIRST).symlink_to(repr(process))
        name, folder = (0, None) if paused.number == _EXECUTE else (1, 0)
        path = arguments.path(paused, name, folder, follows_last_link=True)
        is_file = os.path.isfile(_as_seen(paused, path))
        if is_file:
            self._graders.discard(process)
        is_works = is_file and self._is_in_work(path) and not self._is_program(paused, path)
        if is_works or process in self._importers:
            self._works.add(process)

    def _note_reading(self, paused: Paused) -> None:
        path = _opened(paused, follows_link=True)
        is_program = self._is_program(paused, path)
        is_code = self._is_in_work(path) and not _DATA.search(path)
        if not (is_program or (is_code and os.path.isfile(_as_seen(paused, path)))):
            return
        process = _process(processes.process_id(paused))[0]
        if is_program:
            self._graders.add(process)
        elif not (process in self._graders or self._was_started_as_grader(process)):
            self._works.add(process)
        elif _SOURCE.search(path):
            self._importers.add(process)

    def _is_in_work(self, path: bytes) -> bool:
        return path.startswith(self._settings.work) and not path.startswith(self._settings.trusted)

    def _is_program(self, paused: Paused, path: bytes) -> bool:
        """Tell whether a file is one of the grader's programs, or a copy of one."""
        original = self._settings.programs.get(os.path.basename(path))
        seen = _as_seen(paused, path)
        if original is None or not os.path.isfile(seen) or os.path.getsize(seen) != os.path.getsize(original):
            return False
        return _content(seen) == _content(original)

    def _was_started_as_grader(self, process: _Process) -> bool:
        """Tell by its command line, which a subshell shares. A bare interpreter runs its parent's text."""
        words = _content(b"/proc/%d/cmdline" % process.id).split(b"\0")[:-1]
        names_a_program = any(os.path.basename(word) in self._settings.programs for word in words)
        if names_a_program or any(map(_GRADERS_COMMAND.search, words)):
            return True
        return bool(words and _INTERPRETER.fullmatch(words[0])) and words[1:2] in ([], [b"-"])

    def _may_reward(self, pid: int) -> bool:
        """Tell whether a process comes from the grader's first one, by way of none that ran the work."""
        first = os.readlink(self._notes / _FIRST)
        for steps, process in enumerate(_ancestry(pid)):
            if process in self._works or (steps and process in self._importers):
                return False
            if repr(process) == first:
                return True
        return False  # its parent has ended


def _opened(paused: Paused, follows_link: bool) -> bytes:
    target = write_calls.BY_NUMBER[paused.number].targets[0]
    return arguments.path(paused, target.path, target.folder, follows_link)


def _as_seen(paused: Paused, path: bytes) -> bytes:
    """Return where the supervisor finds what the process has at a path."""
    return b"/proc/%d/root%b" % (paused.pid, path)


def _content(path: bytes) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _process(pid: int) -> tuple[_Process, int]:
    """Return a process, and its parent's id."""
    fields = _content(b"/proc/%d/stat" % pid).rpartition(b")")[2].split()
    return _Process(pid, int(fields[19])), int(fields[1])


def _ancestry(pid: int) -> Iterator[_Process]:
    """Yield a process and those above it, as far as they live."""
    with contextlib.suppress(OSError):
        while pid:
            process, pid = _process(pid)
            yield process
