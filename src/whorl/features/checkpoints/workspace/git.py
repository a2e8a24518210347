"""Running git so that nothing of the user's can affect it, in work that can be stopped from outside."""

import asyncio
import contextlib
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import IO, TypeVar

from whorl.core import git, processes
from whorl.core.errors import WhorlError

T = TypeVar("T")


class StoreError(WhorlError):
    """The message is a clause that says why, for the caller to build a sentence on."""


class GitFailed(StoreError):
    pass


class Git:
    """The git processes of one piece of work on a store. All but `work` blocks."""

    def __init__(self, store: Path, search_path: str) -> None:
        self.store = store
        self.lock: tuple[int, ...] = ()
        """Children inherit the store's lock, so that one that outlives a killed host still holds it."""
        self._search_path = search_path
        self._running: set[processes.BlockingProcess] = set()
        self._stopped = False

    async def work(self, function: Callable[[], T]) -> T:
        """On a thread of its own: a slow disk must not use up the pool that logs are written in."""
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
            self._stopped = True
            for process in list(self._running):
                _kill(process)

    def check(self) -> None:
        """Long loops call this, so that they end when nobody waits for them any more."""
        if self._stopped:
            raise StoreError("it was stopped")

    def program(self) -> str:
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
        """The output of a command that reads all of `given` before it prints."""
        with self.start(*arguments, tree=tree, repository=repository, index=index) as (questions, answers):
            questions.write(given)
            questions.close()
            return answers.read()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Callable[[bytes], bytes]]:
        """A function that gives the content of a blob, and raises `OSError` if the store lacks it."""
        with self.start("cat-file", "--batch") as (questions, answers):

            def content(name: bytes) -> bytes:
                questions.write(name + b"\n")
                questions.flush()
                about = answers.readline().split()
                if not about:
                    raise EOFError
                if about[1] != b"blob":
                    raise OSError("its saved copy is damaged")
                return answers.read(int(about[2]) + 1)[:-1]

            yield content

    @contextlib.contextmanager
    def start(
        self,
        *arguments: str | bytes,
        tree: bytes | None = None,
        repository: bytes = b"",
        index: Path | None = None,
    ) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The input and output of a command on the store, or on `repository`."""
        where = [b"--git-dir", repository or bytes(self.store), *([b"--work-tree", tree] if tree else [])]
        env = {"PATH": self._search_path, "GIT_FLUSH": "1", "LC_ALL": "C"}
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        folder = Path(os.fsdecode(tree or self.store))
        isolated = git.Git(folder, env, self.program(), ignore_user_settings=True, avoid_side_effects=True)
        with tempfile.TemporaryFile(dir=self.store) as complaints:
            process = isolated.start_blocking(
                *where,
                *arguments,
                stdin=processes.PIPE,
                stdout=processes.PIPE,
                stderr=complaints,
                pass_fds=self.lock,
            )
            assert process.stdin and process.stdout
            self._running.add(process)
            cut = False
            try:
                self.check()
                yield process.stdin, process.stdout
            except (BrokenPipeError, EOFError):
                cut = True
            except BaseException:
                _kill(process)
                raise
            finally:
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
                process.stdout.close()
                status = process.wait()
                self._running.discard(process)
            self.check()
            nothing_ignored = status == 1 and "check-ignore" in arguments
            if cut or not (status in (0, -signal.SIGPIPE) or nothing_ignored):  # SIGPIPE: we had read enough
                complaints.seek(0)
                said = complaints.read(500).decode(errors="replace").strip().partition("\n")[0]
                raise GitFailed(f"git failed on {self.store} ({said or f'status {status}'})")


def _kill(process: processes.BlockingProcess) -> None:
    if process.returncode is None:
        processes.kill(process)
