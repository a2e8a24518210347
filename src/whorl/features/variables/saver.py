"""Taking a kernel's snapshots and pacing them: one is being written, and at most one newer one waits."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

from whorl.core.tasks import Signal, unless
from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import DROP, GO, Taken, Unreadable
from whorl.kernel.store import Kind, Store, number_of
from whorl.kernel.zygote import KernelError

_PAUSE = 4
"""Between two snapshots, as a multiple of the time that the first took: they get a fifth of a core."""
_SHORTEST_PAUSE = 1.0
_MOST_RETRIES = 10
_TAKE = "whorl.kernel.inside.values.snapshot:take"


class Draft:
    """A file that a kernel writes, and the socket to the fork that does it."""

    def __init__(self, store: Store, kind: Kind) -> None:
        self.path, self._descriptor = store.draft(kind)
        self._channel, self._theirs = socket.socketpair()
        self._channel.setblocking(False)
        self.forked = True

    def request(self, kernel: Kernel, target: str, arguments: dict[str, Any]) -> Awaitable[Any]:
        try:
            return kernel.request(target, arguments, (self._descriptor, self._theirs.fileno()))
        finally:
            os.close(self._descriptor)
            self._theirs.close()

    async def write(self) -> str:
        """Let the fork write, and wait until it has ended. Returns its complaint, if it has one."""
        with self._channel, contextlib.suppress(OSError):
            if self.forked:
                self._channel.send(GO)
                complaint = await asyncio.get_running_loop().sock_recv(self._channel, 1000)
                return complaint.decode("utf-8", "replace")
        return ""

    def drop(self, remove: bool = True) -> None:
        with self._channel, contextlib.suppress(OSError):
            self._channel.send(DROP)
        if remove:
            with contextlib.suppress(OSError):
                self.path.unlink()


class Saver:
    """Takes snapshots of one agent's kernel, and has them written to disk."""

    def __init__(self, store: Store, patience: float, warn: Callable[[str], None]) -> None:
        self.kernel: Kernel | None = None
        """Set only once it is restored, so that half a namespace can never replace a whole one."""
        self.memory = 0
        """The kernel's resident bytes at its latest snapshot."""
        self._store = store
        self._patience = patience
        self._warn = warn
        self._waiting: Draft | None = None
        self._writer: asyncio.Task[None] | None = None
        self._hurry = Signal()
        self._is_hurried = False
        self._newest = self._retries = 0
        self._ended = self._took = 0.0
        self._is_unsaved = self._may_be_stale = self._warned = False

    async def take(self) -> None:
        """Return once the kernel's state is in a file, or in a fork that outlives the kernel."""
        self._is_hurried = False
        self._retries = 0
        await self._take()

    async def rest(self) -> None:
        """Start writing now. If the last snapshot failed, or may be out of date, take another."""
        slow_and_recent = self._took > _SHORTEST_PAUSE > time.monotonic() - self._ended
        try:
            if self._is_unsaved or (self._may_be_stale and not slow_and_recent):
                await self._take(self._patience)
        finally:
            self._is_hurried = True
            self._hurry.fire()

    async def flush(self) -> None:
        """Return once every snapshot that has been taken is on disk."""
        while self._writer and not self._writer.done():
            self._is_hurried = True
            self._hurry.fire()
            await asyncio.shield(self._writer)

    async def _take(self, timeout: float | None = None) -> None:
        if not self.kernel or self.kernel.death:
            return
        self._is_unsaved = True
        try:
            draft = Draft(self._store, "snapshot")
        except OSError as error:
            self._failed(f"cannot write to {self._store.folder} ({error.strerror})")
            return
        try:
            answer = draft.request(self.kernel, _TAKE, {"patience": self._patience})
            async with asyncio.timeout(timeout or 60 + 3 * self._patience):
                taken = expect(await answer, Taken)
        except BaseException as error:
            draft.drop()
            if not isinstance(error, KernelError | TimeoutError):
                raise
            if isinstance(error, KernelError) and not self.kernel.death:
                self._failed(str(error))
            return
        self._is_unsaved = False
        self._may_be_stale = taken.has_background_work
        self.memory = taken.memory
        draft.forked = taken.forked
        self._queue(draft)

    def _queue(self, draft: Draft) -> None:
        if number_of(draft.path) < self._newest:
            draft.drop()
            return
        if older := self._waiting:
            # One that is already written stays until the next commit, in case the newer one's fork fails.
            older.drop(remove=older.forked or not draft.forked)
        self._waiting = draft
        self._newest = number_of(draft.path)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while self._waiting:
            pause = self._ended + max(_SHORTEST_PAUSE, _PAUSE * self._took) - time.monotonic()
            if pause > 0 and not self._is_hurried:
                await unless(self._hurry.next(), asyncio.sleep(pause))
            draft = self._waiting
            self._waiting = None
            began = time.monotonic()
            if await self._write(draft):
                self._ended = time.monotonic()
                self._took = self._ended - began

    async def _write(self, draft: Draft) -> bool:
        """Have a snapshot written. Return False if its fork died, and another has been taken."""
        complaint = await draft.write()
        try:
            await asyncio.to_thread(self._store.commit, draft.path)
        except (Unreadable, OSError) as error:
            if complaint or isinstance(error, OSError) or self._retries == _MOST_RETRIES:
                self._is_unsaved = True
                cause = str(error) if isinstance(error, OSError) else "its forks keep dying"
                self._failed(complaint or cause)
                return True
            # The fork died. The kernel has seen which value it was at, and treats that one differently now.
            self._retries += 1
            if not self._waiting:
                await self._take()
            return False
        self._warned = False
        return True

    def _failed(self, reason: str) -> None:
        if not self._warned:
            self._warn(f"The kernel's variables were not saved: {reason}. The last snapshot is kept.")
        self._warned = True
