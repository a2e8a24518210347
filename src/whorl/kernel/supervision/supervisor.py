"""Supervising the processes that share one filter."""

import errno
import os
import pkgutil
import select
import traceback
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from whorl.kernel.supervision import listener as listening
from whorl.kernel.supervision import received, seccomp, write_calls
from whorl.kernel.supervision.enforcer import Answer, Enforcer, Recorder
from whorl.kernel.supervision.libc import call, memory_file
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.policy import Policy

_ADOPT_ORPHANS, _SET_DUMPABLE = 36, 4
_IO_URING_SETUP = 425
_PRCTL = seccomp.number_of(157, 167)


def load_enforcers(policies: Sequence[Policy]) -> list[Enforcer]:
    """Import and construct the enforcers. Do so before confinement, which may hide their source."""
    return [pkgutil.resolve_name(policy.enforcer)(policy.settings) for policy in policies]


def begin(enforcers: Sequence[Enforcer], connection: int) -> None:
    """Have this process's calls paused from now on, and send the listener on that socket."""
    rules = [rule for enforcer in enforcers for rule in enforcer.rules()]
    for number, described in write_calls.BY_NUMBER.items():
        rules.append(seccomp.Rule(number, seccomp.NOTIFY, described.flags, write_calls.WRITING_FLAGS))
    # Its calls would pass unseen. Programs use ordinary ones where it is missing, as it is in Docker.
    rules.append(seccomp.Rule(_IO_URING_SETUP, seccomp.fail_with(errno.ENOSYS)))
    # A process may not hide its memory from the supervisor. The call succeeds, and does nothing.
    rules.append(seccomp.Rule(_PRCTL, seccomp.fail_with(0), 0, values=[_SET_DUMPABLE]))
    for enforcer in enforcers:
        enforcer.restrict_process()
    listening.install(rules, connection)


def adopt_orphans() -> None:
    """Stay the ancestor of a command that was started with `&`."""
    call("prctl", _ADOPT_ORPHANS, 1, 0, 0, 0)


def as_descriptor(value: Sequence[Policy] | str) -> int:
    """Put policies or a recorder's name in a file in memory, for a `Supervisor` in another process."""
    descriptor = memory_file("supervision")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(msgspec.msgpack.encode(value))
    return descriptor


def descriptors_for(listener: int, policies: Sequence[Policy]) -> tuple[int, int, int]:
    """Return the arguments of a `Supervisor`. Whoever keeps copies of them can replace one that dies."""
    return listener, as_descriptor(policies), received.new_file()


def _content_of(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


class Supervisor:
    def __init__(self, listener: int, policies: int, calls: int) -> None:
        """Take over the descriptors, which are from `descriptors_for`."""
        self.descriptors = listener, policies, calls
        self._listener = listener
        self._calls_file = calls
        self._calls = received.ReceivedCalls(listener, calls)
        self._enforcers = load_enforcers(msgspec.msgpack.decode(_content_of(policies), type=list[Policy]))
        self.recorder: Recorder | None = None
        self.has_ended = False

    def start_recorder(self, name: int, *descriptors: int) -> None:
        """Start the recorder whose name is in the file `name`, from `as_descriptor`. It takes the others."""
        recorder = pkgutil.resolve_name(msgspec.msgpack.decode(_content_of(name)))
        os.close(name)
        self.recorder = recorder(*descriptors)

    def waits_for(self) -> dict[int, int]:
        """Return the descriptors to poll, each with its events."""
        wanted = {self._listener: select.POLLIN}
        if self._calls.left_over:
            wanted[self._calls_file] = select.POLLIN  # a file is always ready
        for enforcer in self._enforcers:
            wanted |= enforcer.waits_for()
        return wanted | (self.recorder.waits_for() if self.recorder else {})

    def serve(self, ready: Mapping[int, int]) -> None:
        """Handle the result of a poll, which may have had other descriptors too."""
        for enforcer in self._enforcers:
            if own := ready.keys() & enforcer.waits_for():
                enforcer.serve(own)
        if self.recorder and ready.keys() & self.recorder.waits_for():
            self.recorder.serve_host()
        if self._calls.left_over:
            self._serve_call(self._calls.left_over.pop())
        elif ready.get(self._listener, 0) & select.POLLIN:
            if paused := self._calls.receive():
                self._serve_call(paused)
        elif self._listener in ready:  # its last process has gone
            self.has_ended = True
            if self.recorder:
                self.recorder.end()
            self.close()

    def close(self) -> None:
        for enforcer in self._enforcers:
            enforcer.close()
        if self.recorder:
            self.recorder.close()
        self._calls.close()
        for descriptor in self.descriptors:
            os.close(descriptor)

    def _serve_call(self, paused: Paused) -> None:
        try:
            answer = self._decide(paused)
        except Exception:  # a fault of Whorl's own must not stop the supervision of all others
            traceback.print_exc()
            listening.finish(self._listener, paused.id, error=errno.EIO)
            return
        if self.recorder and paused.number in write_calls.BY_NUMBER:
            self.recorder.serve_call(paused, answer)
        else:
            answer()

    def _decide(self, paused: Paused) -> Answer:
        for enforcer in self._enforcers:
            if answer := enforcer.decide(self._listener, paused):
                return answer
        return lambda: listening.release(self._listener, paused.id)


def poll(supervisors: Iterable[Supervisor], readable: Iterable[int]) -> dict[int, int]:
    """Wait until a supervisor has work or a descriptor can be read. Return each ready one's events."""
    wanted = dict.fromkeys(readable, select.POLLIN)
    for supervisor in supervisors:
        wanted |= supervisor.waits_for()
    waiting = select.poll()
    for descriptor, events in wanted.items():
        waiting.register(descriptor, events)
    return dict(waiting.poll())
