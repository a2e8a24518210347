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


class Draft:
    """A file that a kernel writes, and the line to the fork that does it."""

    def __init__(self, store: Store, kind: Kind) -> None:
        self.path, self._descriptor = store.draft(kind)
        self._line, self._theirs = socket.socketpair()
        self._line.setblocking(False)
        self.forked = True

    def request(self, kernel: Kernel, target: str, arguments: dict[str, Any]) -> Awaitable[Any]:
        try:
            return kernel.request(target, arguments, (self._descriptor, self._theirs.fileno()))
        finally:
            os.close(self._descriptor)
            self._theirs.close()

    async def write(self) -> str:
        """Let the fork write, and wait until it has ended. Returns its complaint, if it has one."""
        with self._line, contextlib.suppress(OSError):
            if self.forked:
                self._line.send(GO)
                complaint = await asyncio.get_running_loop().sock_recv(self._line, 1000)
                return complaint.decode("utf-8", "replace")
        return ""

    def drop(self, remove: bool = True) -> None:
        with self._line, contextlib.suppress(OSError):
            self._line.send(DROP)
        if remove:
            with contextlib.suppress(OSError):
                self.path.unlink()


class Saver:
    def __init__(self, store: Store, patience: float, warn: Callable[[str], None]) -> None:
        self.kernel: Kernel | None = None
        """Set only once it is restored, so that half a namespace can never replace a whole one."""
        self.memory = 0
        """The kernel's resident bytes at its latest snapshot."""
        self._store, self._patience, self._warn = store, patience, warn
        self._waiting: Draft | None = None
        self._writer: asyncio.Task[None] | None = None
        self._hurry, self._hurried = Signal(), False
        self._newest = self._retries = 0
        self._ended = self._took = 0.0
        self._behind = self._restless = self._warned = False

    async def take(self) -> None:
        """Return once the kernel's state is in a file, or in a fork that outlives the kernel."""
        self._hurried, self._retries = False, 0
        await self._take()

    async def rest(self) -> None:
        """Start writing now. If the last snapshot failed, or may be out of date, take another."""
        slow_and_recent = self._took > _SHORTEST_PAUSE > time.monotonic() - self._ended
        try:
            if self._behind or (self._restless and not slow_and_recent):
                await self._take(self._patience)
        finally:
            self._hurried = True
            self._hurry.fire()

    async def flush(self) -> None:
        """Return once every snapshot that has been taken is on disk."""
        while self._writer and not self._writer.done():
            self._hurried = True
            self._hurry.fire()
            await asyncio.shield(self._writer)

    async def _take(self, timeout: float | None = None) -> None:
        if not self.kernel or self.kernel.death:
            return None
        self._behind = True
        try:
            draft = Draft(self._store, "snapshot")
        except OSError as error:
            return self._failed(f"cannot write to {self._store.folder} ({error.strerror})")
        try:
            answer = draft.request(
                self.kernel, "whorl.kernel.inside.values.snapshot:take", {"patience": self._patience}
            )
            async with asyncio.timeout(timeout or 60 + 3 * self._patience):
                taken = expect(await answer, Taken)
        except BaseException as error:
            draft.drop()
            if not isinstance(error, KernelError | TimeoutError):
                raise
            if isinstance(error, KernelError) and not self.kernel.death:
                self._failed(str(error))
            return None
        self._behind, self._restless, self.memory = False, taken.has_background_work, taken.memory
        draft.forked = taken.forked
        return self._queue(draft)

    def _queue(self, draft: Draft) -> None:
        if number_of(draft.path) < self._newest:
            return draft.drop()
        if older := self._waiting:
            # One that is already written stays until the next commit, in case the newer one's fork fails.
            older.drop(remove=older.forked or not draft.forked)
        self._waiting, self._newest = draft, number_of(draft.path)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        return None

    async def _write_all(self) -> None:
        while self._waiting:
            pause = self._ended + max(_SHORTEST_PAUSE, _PAUSE * self._took) - time.monotonic()
            if pause > 0 and not self._hurried:
                await unless(self._hurry.next(), asyncio.sleep(pause))
            draft, self._waiting = self._waiting, None
            began = time.monotonic()
            if await self._write(draft):
                self._ended = time.monotonic()
                self._took = self._ended - began

    async def _write(self, draft: Draft) -> bool:
        complaint = await draft.write()
        try:
            await asyncio.to_thread(self._store.commit, draft.path)
        except (Unreadable, OSError) as error:
            if complaint or isinstance(error, OSError) or self._retries == _MOST_RETRIES:
                self._behind = True
                self._failed(
                    complaint or (str(error) if isinstance(error, OSError) else "its forks keep dying")
                )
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
