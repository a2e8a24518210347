"""Starting the record of one kernel's writes, and answering its supervisor. This runs in the host."""

import asyncio
import contextlib
import os
import socket
import stat
import time
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

import msgspec

from whorl.core.processes import session_members
from whorl.core.tasks import TaskSet, stop
from whorl.features.checkpoints.writes import journal
from whorl.features.checkpoints.writes.journal import Ended, Held, Message, Wrote, WroteOutside
from whorl.kernel.process import Kernel
from whorl.kernel.supervision.supervisor import as_descriptor

_RECORDER = "whorl.features.checkpoints.writes.journal_writer:JournalWriter"
_SECONDS_FOR_A_CALL = 0.2


class Watch:
    """The record of one kernel's writes. It lasts as long as any of the kernel's processes."""

    def __init__(
        self,
        kernel: Kernel,
        folder: Path,
        on_hold: Callable[[Held], Awaitable[None]],
        on_write: Callable[[bytes], None],
        on_write_outside: Callable[[bytes], None],
    ) -> None:
        """Start to record a supervised kernel in `folder`. A held call goes on when `on_hold` returns."""
        self._on_hold = on_hold
        self._on_write = on_write
        self._on_write_outside = on_write_outside
        self._resources = contextlib.ExitStack()
        self._answering = TaskSet()
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        descriptors = (as_descriptor(_RECORDER), theirs.detach(), os.open(folder, os.O_PATH))
        for descriptor in descriptors:  # kept for the next zygote, in case this one dies
            self._resources.callback(os.close, descriptor)
        self._resources.enter_context(self._socket)
        self._resources.callback(kernel.zygote.record(kernel.pid, descriptors))
        loop = asyncio.get_running_loop()
        loop.add_reader(self._socket, self._read)
        self._resources.callback(loop.remove_reader, self._socket)
        self.is_open = True

    async def close(self) -> None:
        self._end()
        await stop(*self._answering)

    def _end(self) -> None:
        self.is_open = False
        self._resources.close()

    def _read(self) -> None:
        match msgspec.msgpack.decode(self._socket.recv(journal.LONGEST_MESSAGE), type=Message):
            case Held() as held:
                self._answering.start(self._answer(held))
            case Wrote(path=path):
                self._on_write(path)
            case WroteOutside(path=path):
                self._on_write_outside(path)
            case Ended():
                self._end()

    async def _answer(self, held: Held) -> None:
        try:
            await self._on_hold(held)
        finally:
            with contextlib.suppress(OSError):
                self._socket.send(b"%d" % held.id)


def wait_for_calls(threads: Collection[int]) -> None:
    """Give the calls that were just let go the time to take effect. This blocks.

    A thread that sleeps has finished its call. One that keeps running has too, after a moment.
    """
    deadline = time.monotonic() + _SECONDS_FOR_A_CALL
    while any(map(_is_running, threads)) and time.monotonic() < deadline:
        time.sleep(0.002)


def _is_running(thread: int) -> bool:
    try:
        status = Path(f"/proc/{thread}/task/{thread}/stat").read_bytes()
    except OSError:
        return False
    state = status.rpartition(b") ")[2][:1]
    return state in (b"R", b"D")  # running, or waiting for the disk


def open_for_writing(sessions: Collection[int]) -> set[bytes]:
    """Return the files that these process sessions have open for writing."""
    found = set()
    for pid in session_members(sessions):
        with contextlib.suppress(OSError), os.scandir(b"/proc/%d/fd" % pid) as descriptors:
            for descriptor in descriptors:
                with contextlib.suppress(OSError):
                    # The permissions of this link say how the file was opened.
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        found.add(os.readlink(descriptor.path))
    return found
