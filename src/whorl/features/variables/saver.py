"""Taking a kernel's snapshots, and having them written in order while turns go on."""

import asyncio
import contextlib
import os
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from whorl.core.tasks import Signal, unless
from whorl.kernel.process import Kernel, expect
from whorl.kernel.saved import DROP, GO, LONGEST_PLAIN, Chunk, Taken, Unreadable, pack_chunks
from whorl.kernel.store import Kind, Store, number_of
from whorl.kernel.zygote import KernelError

_PAUSE = 1.0
"""Small snapshots are made durable together, at most this often."""
_MOST_FORKS = 16
_MOST_RETRIES = 10
_MOST_CHUNKS_IN_A_REQUEST = 200
"""A snapshot with more is too large for the next to be written on the spot."""
_WORTH_SHARING = 1 << 20
_TAKE = "whorl.kernel.inside.values.snapshot:take"


class Draft:
    """A file that a kernel writes, and the socket to the fork that does it."""

    def __init__(self, store: Store, kind: Kind) -> None:
        self.path, self._descriptor = store.draft(kind)
        self.number = number_of(self.path)
        self._channel, self._theirs = socket.socketpair()
        self._channel.setblocking(False)
        self.forked = True
        self.is_small = False
        """Whether it is written, and too small for the next to gain by its chunks."""
        self.is_parents = False
        """Whether it holds only what the kernel inherited."""

    def request(
        self, kernel: Kernel, target: str, arguments: dict[str, Any], at_once: bool = False
    ) -> Awaitable[Any]:
        ask = kernel.call_at_once if at_once else kernel.request
        try:
            return ask(target, arguments, (self._descriptor, self._theirs.fileno()))
        finally:
            os.close(self._descriptor)
            self._theirs.close()

    def mark_written(self) -> None:
        """Note that the kernel wrote it on the spot."""
        self.forked = False
        self._channel.close()
        with contextlib.suppress(OSError):
            self.is_small = self.path.stat().st_size < LONGEST_PLAIN // 2

    async def write(self, known: bytes = b"") -> str:
        """Let the fork write, and wait until it has ended. Returns its complaint, if it has one."""
        loop = asyncio.get_running_loop()
        with self._channel, contextlib.suppress(OSError):
            if self.forked:
                await loop.sock_sendall(self._channel, GO + known)
                self._channel.shutdown(socket.SHUT_WR)
                complaint = await loop.sock_recv(self._channel, 1000)
                return complaint.decode("utf-8", "replace")
        return ""

    def drop(self) -> None:
        with self._channel, contextlib.suppress(OSError):
            self._channel.send(DROP)
        with contextlib.suppress(OSError):
            self.path.unlink()


class Saver:
    """Takes snapshots of one agent's kernel, and has them written to disk."""

    def __init__(self, store: Store, patience: float, room: int, warn: Callable[[str], None]) -> None:
        """`room` is how many bytes earlier states may take."""
        self.kernel: Kernel | None = None
        """Set only once it is restored, so that half a namespace can never replace a whole one."""
        self.memory = 0
        """The kernel's resident bytes at its latest snapshot."""
        self.parent: Saver | None = None
        """The saver of the kernel that this one was forked from, until the first snapshot is written."""
        self.pinned: set[int] = set()
        """States that must not be thinned, since the next kernel may load them."""
        self._store = store
        self._patience = patience
        self._room = room
        self._warn = warn
        self._latest = 0
        """The number of the kernel's latest durable state."""
        self._known: list[Chunk] = []
        """The chunks of that state."""
        self._from_children: list[Chunk] = []
        """Chunks of the running cell's variables, which a child that inherited them has saved first."""
        self._waiting: deque[Draft] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()
        self._hurry = Signal()
        self._progress = Signal()
        self._is_hurried = False
        self._newest = self._done = self._retries = 0
        self._ended = self._took = 0.0
        self._is_unsaved = self._may_be_stale = self._warned = False

    async def start(self, kernel: Kernel, state: int) -> None:
        """Begin to save a kernel that has loaded the snapshot `state`, or none if that is 0."""
        self._latest = state
        self._known = await asyncio.to_thread(self._store.reusable, state) if state else []
        self.kernel = kernel

    async def take(self, is_parents: bool = False) -> None:
        """Return once the kernel's state is in a file, or in a fork that outlives the kernel."""
        self._is_hurried = False
        self._retries = 0
        await self._take(is_parents=is_parents)

    async def take_in_cell(self) -> int:
        """Save the state that the running cell has now, and return its number. No restore picks it unasked.

        Raises `KernelError` or `OSError`.
        """
        assert self.kernel
        await self.flush()
        known = pack_chunks(self._known)
        for _ in range(_MOST_RETRIES):  # after a fork has died, the kernel treats its last value differently
            draft = Draft(self._store, "chunks")
            try:
                arguments = {"patience": self._patience}
                if not expect(await draft.request(self.kernel, _TAKE, arguments, at_once=True), Taken).forked:
                    draft.mark_written()
                if complaint := await draft.write(known):
                    raise KernelError(complaint)
                with contextlib.suppress(Unreadable):
                    await asyncio.to_thread(self._store.read, draft.path, sync=True)
                    self.pinned.add(draft.number)
                    draft.path.rename(self._store.path(draft.number, "chunks"))
                    return draft.number
            finally:
                draft.drop()
        raise KernelError("its forks keep dying")

    async def rest(self) -> None:
        """Start writing now. If the last snapshot failed, or may be out of date, take another."""
        slow_and_recent = self._took > _PAUSE > time.monotonic() - self._ended
        try:
            if self._is_unsaved or (self._may_be_stale and not slow_and_recent):
                await self._take(self._patience)
        finally:
            self._is_hurried = True
            self._hurry.fire()

    async def flush(self, until_idle: bool = True) -> None:
        """Return once every snapshot is on disk. Without `until_idle`, only those taken so far count."""
        newest = self._newest
        while self._writer and not self._writer.done() and (until_idle or self._done < newest):
            self._is_hurried = True
            self._hurry.fire()
            await unless(self._progress.next(), asyncio.shield(self._writer))

    async def _take(self, timeout: float | None = None, is_parents: bool = False) -> None:
        if not self.kernel or self.kernel.death:
            return
        self._is_unsaved = True
        try:
            draft = Draft(self._store, "snapshot")
        except OSError as error:
            await self._failed(f"cannot write to {self._store.folder} ({error.strerror})")
            return
        known = pack_chunks(self._known) if len(self._known) <= _MOST_CHUNKS_IN_A_REQUEST else b""
        try:
            answer = draft.request(self.kernel, _TAKE, {"patience": self._patience, "known": known})
            async with asyncio.timeout(timeout or 60 + 3 * self._patience):
                taken = expect(await answer, Taken)
        except BaseException as error:
            draft.drop()
            if not isinstance(error, KernelError | TimeoutError):
                raise
            if isinstance(error, KernelError) and not self.kernel.death:
                await self._failed(str(error))
            return
        self._is_unsaved = False
        self._may_be_stale = taken.has_background_work
        self.memory = taken.memory
        draft.is_parents = is_parents
        if not taken.forked:
            draft.mark_written()
        self._queue(draft)

    def _queue(self, draft: Draft) -> None:
        if draft.number < self._newest:
            draft.drop()
            return
        self._waiting.append(draft)
        self._newest = draft.number
        if draft.forked:
            self._limit_forks()
        if not draft.is_small:
            self._hurry.fire()
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    def _limit_forks(self) -> None:
        """Give up the oldest states that wait in forks, if they would take too long or too much memory."""
        forks = [draft for draft in self._waiting if draft.forked]
        if len(forks) > 1:
            import psutil

            # At worst, each fork comes to hold a whole copy of the kernel's memory.
            in_memory = psutil.virtual_memory().available / 2 / max(self.memory, 1)
            in_time = self._patience / max(self._took, 0.001)
            most = max(1, int(min(_MOST_FORKS, in_memory, in_time)))
            for draft in forks[:-most]:
                self._waiting.remove(draft)
                draft.drop()

    async def _write_all(self) -> None:
        while self._waiting:
            pause = self._ended + _PAUSE - time.monotonic()
            if pause > 0 and not self._is_hurried and all(draft.is_small for draft in self._waiting):
                await unless(self._hurry.next(), asyncio.sleep(pause))
            last = self._newest
            while self._waiting and self._waiting[0].number <= last:
                draft = self._waiting.popleft()
                if await self._write(draft, sync=not draft.is_small or draft.number == last):
                    self._ended = time.monotonic()
                    self._done = draft.number
                    self._progress.fire()
                    if draft.forked:
                        self._limit_forks()

    async def _write(self, draft: Draft, sync: bool) -> bool:
        """Have a snapshot written. Return False if its fork died, and another has been taken."""
        parent = self.parent if draft.forked else None
        if parent:
            await parent.flush(until_idle=False)
        async with (parent or self)._in_turn():
            began = time.monotonic()
            known = self._known + self._from_children
            if parent:
                known += await asyncio.to_thread(self._borrow, parent)
            complaint = await draft.write(pack_chunks(known) if draft.forked else b"")
            try:
                path = await asyncio.to_thread(self._store.commit, draft.path, sync=sync)
            except (Unreadable, OSError) as error:
                failure = error
                await asyncio.to_thread(self._forget_missing_chunks)
            else:
                self._took = time.monotonic() - began
                if sync:
                    await asyncio.to_thread(self._build_on, path, parent if draft.is_parents else None)
                self.parent = None
                self._warned = False
                return True
        if complaint or isinstance(failure, OSError) or self._retries == _MOST_RETRIES:
            self._is_unsaved = True
            cause = str(failure) if isinstance(failure, OSError) else "its forks keep dying"
            await self._failed(complaint or cause)
            return True
        # Chunks were missing, or the fork died. The kernel now treats the value that it was at differently.
        self._retries += 1
        if not self._waiting:
            await self._take()
        return False

    @contextlib.asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        """Let one of a parent and its new children write at a time, so that the others reuse its chunks."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(TimeoutError):  # one that stalls must not stop the others
                async with asyncio.timeout(self._patience):
                    await self._writing.acquire()
                    stack.callback(self._writing.release)
            yield

    def _borrow(self, parent: "Saver") -> list[Chunk]:
        """Link the files that have the parent's chunks, and return those chunks. This blocks."""
        with contextlib.suppress(OSError), parent._store.lock:
            chunks = parent._known + parent._from_children
            self._store.borrow(parent._store, {chunk.file for chunk in chunks})
            here = self._store.paths()
            return [chunk for chunk in chunks if chunk.file in here]
        return []

    def _build_on(self, path: Path, parent: "Saver | None") -> None:
        """Let later snapshots, the `parent`'s too, reuse this one's chunks. Thin old states. This blocks."""
        self._latest = number_of(path)
        self._known = self._store.reusable(self._latest)
        self._from_children = []
        with contextlib.suppress(OSError, Unreadable):
            if parent and path.stat().st_size > _WORTH_SHARING:
                parent._from_children += parent._store.vouch_for(path)
        self._thin()

    def _forget_missing_chunks(self) -> None:
        """Have the next snapshot write again the chunks whose files have been removed. This blocks."""
        with contextlib.suppress(OSError):
            here = self._store.paths()
            self._known = [chunk for chunk in self._known if chunk.file in here]
            self._from_children = [chunk for chunk in self._from_children if chunk.file in here]

    def _thin(self) -> None:
        """Remove the old states that no longer fit. This blocks."""
        with contextlib.suppress(OSError, Unreadable):
            self._store.thin(self._latest, self.pinned, self._room)

    async def _failed(self, reason: str) -> None:
        """Tell the user once, and make room for the next snapshot if the disk is full."""
        if not self._warned:
            self._warn(f"The kernel's variables were not saved: {reason}. The last snapshot is kept.")
        self._warned = True
        await asyncio.to_thread(self._thin)
