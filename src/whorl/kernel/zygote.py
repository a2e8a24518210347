"""The host's handle on the zygote, the process that forks kernels and cleans up after them."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Sequence

from whorl.core import processes
from whorl.core.errors import WhorlError
from whorl.core.interpreter import python_command
from whorl.kernel import frames
from whorl.kernel.frames import ZYGOTE_RECORD

# The zygote serves every session, so it gets only what the dynamic loader and the locale need.
_INHERITED = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
_HEAD_START = 0.04


class KernelError(WhorlError):
    """A kernel could not start, or could not do what the host asked of it."""


class StartOver(KernelError):
    """Preparing a kernel has ruined it, and the next try will differ. The raiser must limit the tries."""


class Zygote:
    def __init__(self, fork: bool = True, preloads: Sequence[str] = ()) -> None:
        """Without `fork`, each kernel is a fresh process: slower, but safe on macOS.

        `preloads` are modules that it imports once, so that no forked kernel has to.
        """
        self._preloads = preloads
        self._mode = "fork" if fork else "exec"
        self._process: processes.BlockingProcess | None = None
        self._socket: socket.socket | None = None
        self._received = b""
        self._forked: asyncio.Future[int] | None = None
        self._on_exit: Callable[[int], None] | None = None
        self._watched: dict[int, Callable[[int], None]] = {}
        self._supervised: dict[int, tuple[int, ...]] = {}
        self._recorded: dict[int, tuple[int, ...]] = {}
        """These two hold, by a kernel's pid, the descriptors that a new zygote needs if this one dies."""
        self._lock = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None

    def start_soon(self) -> None:
        """Start the zygote shortly, so that IPython loads while the first model request is in flight."""
        if self._socket is None and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_HEAD_START, self.start)

    def start(self) -> None:
        """Start the zygote's process if it is not running, without waiting for it."""
        self._cancel_timer()
        if self._socket:
            return
        self._socket, theirs = socket.socketpair()
        arguments = (self._mode, str(theirs.fileno()), *self._preloads)
        with theirs:
            self._process = processes.start_blocking(
                python_command("whorl.kernel.inside.zygote", *arguments),
                pass_fds=[theirs.fileno()],
                stdout=processes.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
            )
        asyncio.get_running_loop().add_reader(self._socket, self._read)
        for pid in self._watched:
            self._tell(frames.WATCH, pid)
        for kind, by_pid in ((frames.SUPERVISE, self._supervised), (frames.RECORD, self._recorded)):
            for pid, descriptors in by_pid.items():
                self._tell(kind, pid, descriptors)

    async def spawn(self, descriptors: Sequence[int], on_exit: Callable[[int], None]) -> int:
        """Fork a kernel that holds `descriptors`, and return its pid. `on_exit` gets its exit code.

        0 means failure. Do not use the descriptors again then: a zygote that died may have forked with them.
        """
        async with self._lock:
            self.start()
            assert self._socket
            forked: asyncio.Future[int] = asyncio.get_running_loop().create_future()
            self._forked = forked
            self._on_exit = on_exit
            try:
                socket.send_fds(self._socket, [ZYGOTE_RECORD.pack(frames.FORK, 0, 0)], descriptors)
            except OSError:
                self._lost()
            try:
                return await asyncio.shield(forked)
            except asyncio.CancelledError:
                await asyncio.shield(forked)  # since the zygote's answers must be taken in order
                raise

    def watch(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """Have the zygote clean up, if the host dies, after a kernel that it did not fork."""
        self.start()
        self._watched[pid] = on_exit
        self._tell(frames.WATCH, pid)

    def forget(self, pid: int) -> None:
        if self._watched.pop(pid, None):
            self._tell(frames.FORGET, pid)

    def supervise(self, pid: int, descriptors: tuple[int, int, int]) -> None:
        """Have it supervise a kernel, for as long as any of its processes lives. It takes the descriptors."""
        self.start()
        self._end_supervision(pid)  # the pid may be that of a kernel long gone
        self._supervised[pid] = descriptors
        self._tell(frames.SUPERVISE, pid, self._supervised[pid])

    def record(self, pid: int, descriptors: tuple[int, int, int]) -> Callable[[], object]:
        """Have it record a supervised kernel's writes. Call the result before closing a descriptor.

        The descriptors are the arguments of `Supervisor.start_recorder`.
        """
        self._recorded[pid] = descriptors
        self._tell(frames.RECORD, pid, descriptors)
        return lambda: self._recorded.pop(pid, None)

    async def close(self) -> None:
        self._cancel_timer()
        process = self._process
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
            self._socket = None
        if process:
            if not (self._watched or self._supervised):
                process.kill()  # it may still be importing, and has nothing to clean up
            await asyncio.to_thread(process.wait)
        for pid in list(self._supervised):
            self._end_supervision(pid)

    def _end_supervision(self, pid: int) -> None:
        for descriptor in self._supervised.pop(pid, ()):
            os.close(descriptor)

    def _tell(self, kind: bytes, pid: int, descriptors: Sequence[int] = ()) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                socket.send_fds(self._socket, [ZYGOTE_RECORD.pack(kind, pid, 0)], descriptors)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _read(self) -> None:
        assert self._socket
        try:
            data = self._socket.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            self._lost()
            return
        data = self._received + data
        whole = len(data) - len(data) % ZYGOTE_RECORD.size
        self._received = data[whole:]
        for kind, pid, code in ZYGOTE_RECORD.iter_unpack(data[:whole]):
            if kind == frames.FORKED and self._forked and self._on_exit and not self._forked.done():
                if pid:
                    self._watched[pid] = self._on_exit
                self._forked.set_result(pid)
            elif kind == frames.EXITED and pid in self._watched:
                self._watched.pop(pid)(code)
            elif kind == frames.ALL_ENDED:
                self._end_supervision(pid)

    def _lost(self) -> None:
        """Handle the zygote's death. Its kernels work on, and a new zygote will clean up after them."""
        assert self._socket and self._process
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()
        self._process.kill()
        was_killed = self._process.wait() < 0
        self._socket = self._process = None
        self._received = b""
        if self._forked and not self._forked.done():
            self._forked.set_result(0)
        elif (self._watched or self._supervised) and was_killed:
            self.start()
