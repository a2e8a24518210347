"""The checks of `whorl doctor`. They run in the caller's process, to work when the daemon does not."""

import asyncio
import contextlib
import functools
import os
import shutil
import signal
import sqlite3
import stat
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Literal

import psutil
from msgspec import Struct

from whorl.cli.doctor import sandbox_advice
from whorl.client import blocking, methods
from whorl.client.address import Address
from whorl.client.session_handle import caller
from whorl.core import processes, settings
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.log import index, lines
from whorl.core.log.store import Log, SessionBusy
from whorl.core.text import count, encodable
from whorl.kernel import confined, overlay
from whorl.kernel.frames import Start
from whorl.kernel.process import Kernel
from whorl.kernel.zygote import Zygote
from whorl.models.catalog import Catalog
from whorl.models.embedded.servers import LocalServers
from whorl.models.naming import split_thinking
from whorl.models.transport import Transport
from whorl.safety.sandbox import options, strength
from whorl.safety.sandbox.confinement.abilities import Abilities, abilities
from whorl.safety.sandbox.confinement.rules import HIDE, READ, WRITE
from whorl.safety.sandbox.policy import FilePolicy
from whorl.server.daemon.records import Records

Status = Literal["ok", "note", "problem", "fixed"]
_PATIENCE = 10.0
_LEAST_FREE_BYTES = 100e6


class Finding(Struct, frozen=True):
    check: str
    status: Status
    detail: str
    fixable: bool = False
    command: str = ""
    """What the user can run to put it right."""


class _Result(Struct):
    """A finding as a check yields it, with any way to repair it."""

    status: Status
    detail: str
    repair: Callable[[], Awaitable[object] | object] | None = None
    command: str = ""


async def examine(home: Home, env: dict[str, str], fix: bool) -> list[Finding]:
    """Run every check. With `fix`, repair what can be repaired."""
    doctor = _Doctor(home, env)
    findings = []
    for check in ("home", "settings", "model", "kernel", "sandbox", "locks", "socket", "logs", "index"):
        try:
            async for result in getattr(doctor, check)():
                if fix and result.repair:
                    repairing = result.repair()
                    if isinstance(repairing, Awaitable):
                        await repairing
                    result.status = "fixed"
                fixable = result.repair is not None
                findings.append(
                    Finding(
                        check, result.status, encodable(result.detail), fixable, encodable(result.command)
                    )
                )
        except (WhorlError, OSError) as error:
            findings.append(Finding(check, "problem", encodable(str(error))))
    return findings


class _Doctor:
    def __init__(self, home: Home, env: dict[str, str]) -> None:
        self._home = home
        self._env = env
        self._address = Address(home)
        self._settings = settings.Settings()
        self._cwd = Path(caller()["cwd"])

    async def home(self) -> AsyncIterator[_Result]:
        modes = {self._home.path: 0o700, self._address.path: 0o700, self._home.auth: 0o600}
        loose = {path: mode for path, mode in modes.items() if path.exists() and path.stat().st_mode & 0o077}
        for path, mode in loose.items():
            yield _Result("problem", f"Other users can get at {path}.", functools.partial(path.chmod, mode))
        free = psutil.disk_usage(str(self._home.path)).free
        if free < _LEAST_FREE_BYTES:
            yield _Result("problem", f"Only {free / 1e6:.0f} MB are free in {self._home.path}.")
        elif not loose:
            yield _Result("ok", f"{self._home.path}, with {free / 1e9:,.1f} GB free")

    async def settings(self) -> AsyncIterator[_Result]:
        self._settings = settings.load(self._home, self._cwd, {})
        yield _Result("ok", "They read correctly.")

    async def model(self) -> AsyncIterator[_Result]:
        chosen = self._settings
        transport = Transport()
        wanted = [(chosen.default_model, chosen.default_provider)]
        if chosen.fallback_model:
            wanted.append((chosen.fallback_model, None))
        try:
            models = Catalog(self._home, self._env, transport, LocalServers(self._home.weights), 0)
            for name, provider in wanted:
                model = await models.choose(split_thinking(name)[0], provider, self._cwd)
                if model.startswith("local/"):
                    advice = "`whorl login` connects a strong model."
                    yield _Result("note", f"{model} runs on this machine. {advice}")
                else:
                    yield _Result("ok", f"{model} has an address and what key it needs. It was not called.")
        finally:
            await transport.close()

    async def kernel(self) -> AsyncIterator[_Result]:
        zygote = Zygote(self._settings.fork_kernels)
        began = time.monotonic()
        kernel = Kernel(zygote)
        with tempfile.TemporaryDirectory() as folder:
            try:
                packages = overlay.ensure(Path(folder), Path(folder))
                start = Start(folder, dict(os.environb), str(packages), folder)
                await kernel.start(start, Path(folder), lambda _: None)
                outcome = await kernel.execute(1, "n = 6 * 7\n!echo {n}", timeout=60, limit=1000)
            finally:
                await kernel.close()
                await zygote.close()
        if outcome.text == "42":
            seconds = time.monotonic() - began
            yield _Result("ok", f"It ran Python and a shell command, {seconds:.1f} s from cold.")
        else:
            yield _Result("problem", f"A trial cell gave: {outcome.text or outcome.status}")

    async def sandbox(self) -> AsyncIterator[_Result]:
        offered = abilities()
        means = _means(offered)
        gaps = strength.gaps(offered)
        if offered.confines and self._settings.sandbox == "off":
            yield _Result(
                "note", f"It is off, so cells run with all your rights. This system offers {means}."
            )
            return
        if offered.confines:
            seen = _try_sandbox(offered)
            if seen != "wrote":
                yield _Result(
                    "problem", f"A trial under {means} should have printed `wrote`, and gave: {seen}"
                )
                return
            yield _Result("ok", f"With {means}, a trial could not write outside its folder or read a secret.")
        if gaps:
            yield _Result("note", gaps)
        if gaps and sys.platform == "linux":
            found = sandbox_advice.advise(offered, self._env)
            yield _Result("note", found.cause, command=found.command)
        elif not offered.confines and sys.platform == "darwin":
            yield _Result("note", "A trial of Seatbelt failed, as it does inside another sandbox.")

    async def socket(self) -> AsyncIterator[_Result]:
        with contextlib.closing(blocking.BlockingClient(self._home)) as client:
            try:
                is_running = client.dial(start=False, patience=_PATIENCE)
                status = blocking.run(client.call(methods.status())) if is_running else None
            except WhorlError:
                yield _Result("problem", "A daemon holds the lock, but does not answer.", self._restart)
                return
        if status:
            yield _Result("ok", f"The daemon {status['pid']} answers.")
            for session, problem in status["parked"].items():
                yield _Result("note", f"The session {session} is not running: {problem}")
        elif self._address.socket.exists() and not stat.S_ISSOCK(self._address.socket.stat().st_mode):
            yield _Result("problem", f"{self._address.socket} is not a socket.", self._remove_socket)
        else:
            yield _Result("ok", "No daemon is running. One starts when it is needed.")

    async def locks(self) -> AsyncIterator[_Result]:
        """Check the records of live sessions. The locks themselves end with their process."""
        records = Records(self._address.live)
        recorded = records.all()
        lost = [name for name, record in recorded.items() if not os.path.exists(record.log)]
        lost += [path.stem for path in self._address.live.glob("*.json") if path.stem not in recorded]
        for name in lost:
            detail = f"The session {name} is recorded as live, but its log or its record is gone."
            yield _Result("problem", detail, functools.partial(records.remove, name))
        if not lost:
            holder = "The daemon's lock is held" if self._address.is_taken() else "The daemon's lock is free"
            yield _Result("ok", f"{holder}, with {count(len(recorded), 'session')} recorded as live.")

    async def logs(self) -> AsyncIterator[_Result]:
        paths = sorted(self._home.sessions.glob("*.jsonl"))
        whole = 0
        live = {Path(record.log) for record in Records(self._address.live).all().values()}
        for path in paths:
            try:
                lines.read_header(path)
                with path.open("rb") as file:
                    file.readline()
                    damaged = []
                    last = b"\n"
                    for number, last in enumerate(file, 2):
                        if last.endswith(b"\n") and last.strip() and lines.decode(last) is None:
                            damaged.append(number)
            except (WhorlError, OSError) as error:
                yield _Result("problem", str(error))
                continue
            if damaged:
                numbers = ", ".join(map(str, damaged[:10]))
                yield _Result("note", f"{path} has damaged lines, which are skipped: {numbers}.")
            if not last.endswith(b"\n") and path.resolve() not in live:
                yield _Result("problem", f"{path} ends in half a line.", functools.partial(_mend_log, path))
            elif not damaged:
                whole += 1
        yield _Result("ok", f"{whole:,} of {count(len(paths), 'log')} read whole.")

    async def index(self) -> AsyncIterator[_Result]:
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            has_fts5 = ("ENABLE_FTS5",) in connection.execute("PRAGMA compile_options").fetchall()
        if not has_fts5:
            yield _Result("problem", "This Python's SQLite has no FTS5, so sessions cannot be searched.")
        elif not self._home.index.exists():
            yield _Result("ok", "It is built at the first search.")
        elif index.is_sound(self._home.index):
            yield _Result("ok", "It is sound.")
        else:
            yield _Result(
                "problem", f"{self._home.index} is damaged.", lambda: index.discard(self._home.index)
            )

    async def _restart(self) -> None:
        """End a daemon that does not answer, so that its keeper or the next client starts another."""
        try:
            daemon = psutil.Process(int(self._address.pid.read_text()))
            is_ours = self._home.path.samefile(daemon.environ().get("WHORL_HOME", "/"))
            # Only the end of its module's name, which an earlier version has in common with this one.
            if not (is_ours and "daemon.boot import main" in str(daemon.cmdline())):
                raise ValueError
            is_stuck = _is_silent(self._address)
            daemon.send_signal(signal.SIGKILL if is_stuck else signal.SIGTERM)
        except (ValueError, OSError, psutil.Error):
            raise WhorlError(
                f"Cannot tell which process holds {self._address.lock}. End it by hand."
            ) from None
        await asyncio.sleep(0.2)
        with contextlib.closing(blocking.BlockingClient(self._home)) as client:
            client.dial()

    def _remove_socket(self) -> None:
        path = self._address.socket
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def _means(offered: Abilities) -> str:
    """Return the names of the mechanisms that confine cells here."""
    present = {
        f"Landlock {offered.landlock}": offered.landlock,
        "namespaces": offered.namespaces,
        "supervision": offered.supervision,
        "Seatbelt": offered.seatbelt,
    }
    *others, last = [name for name, is_present in present.items() if is_present] or ["nothing"]
    return f"{', '.join(others)} and {last}" if others else last


def _try_sandbox(offered: Abilities) -> str:
    """Have a confined shell try one allowed thing and several others, and return what it printed."""
    script = "(: >open/f) 2>&- && echo wrote; (: >f) 2>&- && echo escaped; cat secret 2>&-"
    if offered.supervision:  # nothing else on Linux can guard a file that is not there yet
        script += "; (: >open/.git/commondir) 2>&- && echo unsupervised"
    with tempfile.TemporaryDirectory() as made:
        folder = Path(made).resolve()
        for name in ("objects", "refs"):
            (folder / "open/.git" / name).mkdir(parents=True)
        (folder / "open/.git/HEAD").write_text("ref: refs/heads/main\n")
        (folder / "secret").write_text("leaked")
        rules = {str(folder): READ, f"{folder}/open": WRITE, f"{folder}/secret": HIDE}
        confinement = options.confinement(rules, devices=[], network=True, namespaces=offered.namespaces)
        repositories = (bytes(folder / "open"),)
        files = FilePolicy(options.encoded(rules), has_mounts=offered.namespaces, repositories=repositories)
        policies = files.for_supervisor() if offered.supervision else ()
        start = Start(made, {}, "", "", confinement=confinement, policies=policies)
        command, given = confined.command(start, "/bin/sh", "-c", script)
        try:
            trial = processes.run_blocking(command, given, timeout=60, cwd=folder)
        except TimeoutError:
            return "nothing within a minute"
    return (trial.stdout + trial.stderr).decode(errors="replace").strip()


def _is_silent(address: Address) -> bool:
    """Return whether the daemon can be reached, and yet says nothing even to a wrong request."""
    connection = address.connect()
    if connection is None:
        return False
    with contextlib.closing(connection):
        connection.settimeout(1)
        try:
            connection.sendall(b"\n")
            connection.recv(1)
        except TimeoutError:
            return True
    return False


async def _mend_log(path: Path) -> None:
    with contextlib.suppress(SessionBusy):
        await Log(path).close()
