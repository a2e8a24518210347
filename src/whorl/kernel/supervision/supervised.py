"""Supervising the processes that share one filter."""

import errno
import os
import select
import traceback
from collections.abc import Mapping
from typing import Protocol

import msgspec

from whorl.kernel.sandbox import seccomp
from whorl.kernel.sandbox.system import call
from whorl.kernel.supervision import listener as listening
from whorl.kernel.supervision.git.judge import GitJudge
from whorl.kernel.supervision.judge import Answer, Judge
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.policy import Policy, Reporter
from whorl.kernel.supervision.walls import Walls
from whorl.kernel.writes import calls

_ADOPT_ORPHANS, _SET_DUMPABLE = 36, 4
_IO_URING_SETUP = 425


class Recorder(Protocol):
    """What hears of each call that changes a file, before the call is answered."""

    def serve_call(self, paused: Paused, answer: Answer) -> None: ...
    def waits_for(self) -> dict[int, int]: ...
    def serve_host(self) -> None: ...
    def lose_host(self) -> None: ...
    def end(self) -> None: ...
    def close(self) -> None: ...


def judges(policy: Policy) -> list[Judge]:
    found: list[Judge] = []
    if policy.files:
        found += [GitJudge(policy.files, Reporter(policy)), Walls(policy.files)]
    return found


def begin(policy: Policy, line: int) -> None:
    """Have this process's calls paused from now on, and send the listener on the socket `line`."""
    rules = [rule for judge in judges(policy) for rule in judge.rules()]
    for number, described in calls.BY_NUMBER.items():
        rules.append(seccomp.Rule(number, seccomp.NOTIFY, described.flags, calls.WRITING_FLAGS))
    # Its calls would pass unseen. Programs use ordinary ones where it is missing, as it is in Docker.
    rules.append(seccomp.Rule(_IO_URING_SETUP, seccomp.fail_with(errno.ENOSYS)))
    # A process may not hide its memory from the supervisor. The call succeeds, and does nothing.
    rules.append(seccomp.Rule(seccomp.number_of(157, 167), seccomp.fail_with(0), 0, values=[_SET_DUMPABLE]))
    listening.install(rules, line)


def adopt_orphans() -> None:
    """Stay the ancestor of a command that was started with `&`."""
    call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)


def as_descriptor(policy: Policy) -> int:
    """A file in memory that holds the policy, for another process to read."""
    descriptor = os.memfd_create("policy")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(msgspec.msgpack.encode(policy))
    return descriptor


class Supervised:
    def __init__(self, listener: int, policy: int) -> None:
        """It takes over both descriptors. `policy` is from `as_descriptor`."""
        self.descriptors = listener, policy
        self._listener = listener
        data = os.pread(policy, os.fstat(policy).st_size, 0)
        self._judges = judges(msgspec.msgpack.decode(data, type=Policy))
        self.recorder: Recorder | None = None
        self.has_ended = False

    def waits_for(self) -> dict[int, int]:
        """The descriptors to poll, each with its events."""
        wanted = {self._listener: select.POLLIN}
        for judge in self._judges:
            wanted |= judge.waits_for()
        return wanted | (self.recorder.waits_for() if self.recorder else {})

    def serve(self, ready: Mapping[int, int]) -> None:
        """`ready` is the result of a poll, which may have had other descriptors too."""
        for judge in self._judges:
            if own := ready.keys() & judge.waits_for():
                judge.serve(own)
        if self.recorder and ready.keys() & self.recorder.waits_for():
            self.recorder.serve_host()
        if ready.get(self._listener, 0) & select.POLLIN:
            if paused := listening.receive(self._listener):
                self._serve_call(paused)
        elif self._listener in ready:  # its last process has gone
            self.has_ended = True
            if self.recorder:
                self.recorder.end()
            self.close()

    def close(self) -> None:
        for judge in self._judges:
            judge.close()
        if self.recorder:
            self.recorder.close()
        for descriptor in self.descriptors:
            os.close(descriptor)

    def _serve_call(self, paused: Paused) -> None:
        try:
            answer = self._decide(paused)
        except Exception:  # a fault of Whorl's own must not stop the supervision of all others
            traceback.print_exc()
            listening.finish(self._listener, paused.id, error=errno.EIO)
            return
        if self.recorder and paused.number in calls.BY_NUMBER:
            self.recorder.serve_call(paused, answer)
        else:
            answer()

    def _decide(self, paused: Paused) -> Answer:
        for judge in self._judges:
            if answer := judge.decide(self._listener, paused):
                return answer
        return lambda: listening.release(self._listener, paused.id)


def poll(wanted: Mapping[int, int]) -> dict[int, int]:
    """Wait until one of the descriptors is ready. Returns those that are, each with its events."""
    waiting = select.poll()
    for descriptor, events in wanted.items():
        waiting.register(descriptor, events)
    return dict(waiting.poll())
