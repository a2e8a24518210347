"""Running other programs, and ending them together with all that they started.

Every program starts here, and ruff refuses `subprocess` and its like elsewhere. The exceptions are:

- the keeper, a script that may import only the standard library;
- the client's launch of the daemon, since `whorl -p` has no time to import `subprocess`;
- forks and `exec`s (the zygote, a kernel's copies, the sandbox's launcher), which start no separate program.

asyncio is imported on use: a supervisor, which starts with each confined command, needs only what blocks.
"""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, Unpack

if TYPE_CHECKING:
    from asyncio.subprocess import Process

PIPE = subprocess.PIPE
DEVNULL = subprocess.DEVNULL
STDOUT = subprocess.STDOUT

Word = str | bytes | os.PathLike[str]
BlockingProcess = subprocess.Popen[bytes]

_LARGEST_PIPE = 1 << 20


class Options(TypedDict, total=False):
    """How a program starts. By default it has no input, and a process session of its own."""

    cwd: Word | None
    env: Mapping[str, str] | None
    stdin: int | IO[Any] | None
    stdout: int | IO[Any] | None
    stderr: int | IO[Any] | None
    pass_fds: Collection[int]
    preexec_fn: Callable[[], object] | None
    """Runs in the new process, before the program does."""
    leads: Literal["session", "group", "nothing"]
    """With a session of its own, it has no terminal and is out of reach of Ctrl+C. With only a group, it
    ends with the caller's session. With nothing, it gets the caller's signals and may use its terminal."""


class Finished(NamedTuple):
    """The exit code of a program, and what it printed on the streams that were not sent elsewhere."""

    code: int
    stdout: bytes
    stderr: bytes


async def start(
    command: Sequence[Word], longest_line: int = 1 << 16, **options: Unpack[Options]
) -> "Process":
    """Start a program. Raises `OSError` if it cannot start."""
    import asyncio

    creating = asyncio.create_subprocess_exec(*command, limit=longest_line, **_arguments(options))
    starting = asyncio.create_task(creating)
    try:
        return await asyncio.shield(starting)
    except asyncio.CancelledError:  # asyncio itself would kill the program, and not what it has started
        with contextlib.suppress(OSError):
            await end(await starting, patience=0)
        raise


def start_blocking(command: Sequence[Word], **options: Unpack[Options]) -> BlockingProcess:
    """Start a program whose pipes are ordinary files. Raises `OSError` if it cannot start."""
    return subprocess.Popen(command, **_arguments(options))


async def run(
    command: Sequence[Word],
    given: bytes | None = None,
    timeout: float | None = None,
    most_bytes: int | None = None,
    kill_leftovers: bool = False,
    **options: Unpack[Options],
) -> Finished:
    """Run a program until it exits, with `given` as its input. Keep the first `most_bytes` of each stream.

    A timeout or a cancellation kills its whole group. Otherwise what it left in the background lives on,
    unless `kill_leftovers`. Raises `OSError` if it cannot start, and its subclass `TimeoutError`.
    """
    import asyncio

    stdout, stderr = bytearray(), bytearray()

    def collecting(kept: bytearray) -> contextlib.AbstractContextManager[int]:
        def keep(data: bytes) -> None:
            kept.extend(data if most_bytes is None else data[: most_bytes - len(kept)])

        return output_pipe(keep)

    with collecting(stdout) as to_stdout, collecting(stderr) as to_stderr:
        process = await start(command, **(_streams(given, to_stdout, to_stderr) | options))
        try:
            await asyncio.wait_for(process.communicate(given), timeout)
        finally:
            if kill_leftovers or process.returncode is None:
                kill(process)
            code = await process.wait()
    return Finished(code, bytes(stdout), bytes(stderr))


def run_blocking(
    command: Sequence[Word],
    given: bytes | None = None,
    timeout: float | None = None,
    **options: Unpack[Options],
) -> Finished:
    """Run a program as `run` does, but block, and read its output to the end."""
    with start_blocking(command, **(_streams(given, PIPE, PIPE) | options)) as process:
        try:
            stdout, stderr = process.communicate(given, timeout)
        except subprocess.TimeoutExpired:
            kill(process)
            raise TimeoutError(f"{os.fsdecode(command[0])} did not finish in {timeout:g} s") from None
        except BaseException:
            kill(process)
            raise
    return Finished(process.returncode, stdout or b"", stderr or b"")


@contextlib.contextmanager
def output_pipe(take: Callable[[bytes], None]) -> Iterator[int]:
    """Yield a descriptor for a program's output, and pass what is written there to `take`.

    The pipe is not read to its end, since a process in the background may hold it open for days.
    """
    import asyncio

    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            take(os.read(reading, _LARGEST_PIPE))

    os.set_blocking(reading, False)
    loop.add_reader(reading, read)
    try:
        yield writing
    finally:
        loop.remove_reader(reading)
        read()
        os.close(reading)
        os.close(writing)


async def end(process: "Process", patience: float) -> None:
    """Give a program that was asked to exit `patience` seconds to do so, then kill its group."""
    import asyncio

    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), patience)
    finally:
        kill(process)
        await process.wait()


def kill(process: "Process | BlockingProcess") -> None:
    """Kill a program's group, or the program alone if it leads none."""
    if not signal_group(process.pid, signal.SIGKILL):
        with contextlib.suppress(OSError):
            process.kill()


def signal_group(group: int, number: int) -> bool:
    """Send a signal to a process group, or with 0 to the caller's. Return whether any process got it."""
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def kill_session(leader: int) -> None:
    """Kill a process session, except for the caller. Only a program that left it with `setsid` survives."""
    killed = {os.getpid()}
    while alive := session_members([leader]).keys() - killed:
        for pid in sorted(alive, key=lambda pid: pid != leader):  # the leader first, or it would carry on
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed.update(alive)


def session_members(sessions: Collection[int]) -> dict[int, int]:
    """Return the processes of these process sessions, each with its session."""
    found = {pid: session_of(pid) for pid in all_pids()}
    return {pid: session for pid, session in found.items() if session is not None and session in sessions}


def session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


def all_pids() -> list[int]:
    if os.path.isdir("/proc/self"):
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    import psutil

    return psutil.pids()


def _streams(given: bytes | None, stdout: int, stderr: int) -> Options:
    return Options(stdin=DEVNULL if given is None else PIPE, stdout=stdout, stderr=stderr)


def _arguments(options: Options) -> dict[str, Any]:
    """Translate options into the keyword arguments of `subprocess.Popen`."""
    arguments: dict[str, Any] = {"stdin": DEVNULL, **options}
    match arguments.pop("leads", "session"):
        case "session":
            arguments["start_new_session"] = True
        case "group":
            arguments["process_group"] = 0
    return arguments
