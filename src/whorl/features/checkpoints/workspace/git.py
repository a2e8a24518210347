"""Running git on a store, unaffected by the user's settings, in work that can be cancelled."""

import asyncio
import contextlib
import hashlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import IO, TypeVar

from whorl.core import processes
from whorl.core.git import Git, GitError
from whorl.features.checkpoints.workspace.errors import StoreError

T = TypeVar("T")

_LOWEST_PRIORITY = 19


class StoreGit:
    """The git processes of one piece of work on a store. Every method but `work` blocks."""

    def __init__(self, store: Path, search_path: str, is_upkeep: bool = False) -> None:
        """Upkeep runs at a low priority, and goes on when nobody waits for it."""
        self._is_upkeep = is_upkeep
        self.store = store
        self.lock: tuple[int, ...] = ()
        """Children inherit the store's lock, so that one that outlives a killed host still holds it."""
        self._search_path = search_path
        self._running: set[processes.BlockingProcess] = set()
        self._stopped = False

    async def work(self, function: Callable[[], T]) -> T:
        """Run the work on a new thread, and kill its git processes if the caller stops waiting.

        The shared pool is not used, since a slow disk would use up the threads that logs are written in.
        """
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def run() -> None:
            try:
                outcome.set_result(function())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="workspace", daemon=True).start()
        try:
            return await asyncio.wrap_future(outcome)
        finally:
            if not self._is_upkeep:
                self._stopped = True
                for process in list(self._running):
                    _kill(process)

    def raise_if_stopped(self) -> None:
        """Raise `StoreError` if nobody waits for the work any more. Long loops call this."""
        if self._stopped:
            raise StoreError("it was stopped")

    def program(self) -> str:
        """Return the path of git."""
        if found := shutil.which("git", path=self._search_path):
            return found
        raise StoreError("git is not installed, or not on PATH")

    def run(
        self,
        *arguments: str | bytes,
        tree: bytes | None = None,
        repository: bytes = b"",
        index: Path | None = None,
        given: bytes = b"",
    ) -> bytes:
        """Return the output of a command that reads all of `given` before it prints."""
        with self.start(*arguments, tree=tree, repository=repository, index=index) as (stdin, stdout):
            stdin.write(given)
            stdin.close()
            return stdout.read()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[bytes], bytes]]:
        """Yield a function that returns the content of a blob, and raises `OSError` if the store lacks it."""
        with self.start("cat-file", "--batch") as (stdin, stdout):

            def content(name: bytes) -> bytes:
                stdin.write(name + b"\n")
                stdin.flush()
                header = stdout.readline().split()
                if not header:
                    raise EOFError
                if header[1] != b"blob":
                    raise OSError("its saved copy is damaged")
                return stdout.read(int(header[2]) + 1)[:-1]

            yield content

    @contextlib.contextmanager
    def start(
        self,
        *arguments: str | bytes,
        tree: bytes | None = None,
        repository: bytes = b"",
        index: Path | None = None,
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the input and output of a command on the store, or on `repository`. Raises `GitError`."""
        where = [b"--git-dir", repository or bytes(self.store)]
        if tree:
            where += [b"--work-tree", tree]
        env = {"PATH": self._search_path, "GIT_FLUSH": "1", "LC_ALL": "C"}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        folder = Path(os.fsdecode(tree or self.store))
        git = Git(folder, env, self.program(), ignore_user_settings=True, avoid_side_effects=True)
        with tempfile.TemporaryFile(dir=self.store) as stderr:
            process = git.start_blocking(
                *where,
                *arguments,
                stdin=processes.PIPE,
                stdout=processes.PIPE,
                stderr=stderr,
                pass_fds=self.lock,
            )
            assert process.stdin and process.stdout
            self._running.add(process)
            if self._is_upkeep:
                with contextlib.suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, _LOWEST_PRIORITY)
            was_cut_off = False
            try:
                self.raise_if_stopped()
                yield process.stdin, process.stdout
            except (BrokenPipeError, EOFError):
                was_cut_off = True
            except BaseException:
                _kill(process)
                raise
            finally:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
                process.stdout.close()
                status = process.wait()
                self._running.discard(process)
            self.raise_if_stopped()
            was_read_enough = status == -signal.SIGPIPE
            is_an_answer = status == 1 and "--no-index" in arguments  # nothing is ignored, or files differ
            if was_cut_off or not (status == 0 or was_read_enough or is_an_answer):
                stderr.seek(0)
                said = stderr.read(500).decode(errors="replace").strip().partition("\n")[0]
                raise GitError(f"git failed on {self.store} ({said or f'status {status}'})")


def blob_id(data: bytes) -> bytes:
    """Return the id that git gives to this content."""
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest().encode()


def streamed_blob_id(file: IO[bytes], size: int) -> bytes:
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest().encode()


def _kill(process: processes.BlockingProcess) -> None:
    if process.returncode is None:
        processes.kill(process)
