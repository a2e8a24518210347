"""The real `whorl` command, with a home and a project of its own and none of this machine's keys.

It can reach only loopback, so a made-up key never goes to a real provider.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from testbed.scripted import ScriptedModel, Step, run

T = TypeVar("T")

COMMAND = str(Path(sys.executable).with_name("whorl"))
KEY = "scripted-key-0123456789"

_refusing = socket.socket()  # It holds a port and never listens.
_refusing.bind(("127.0.0.1", 0))
_OFFLINE = {"ALL_PROXY": f"http://127.0.0.1:{_refusing.getsockname()[1]}", "NO_PROXY": "localhost,127.0.0.1"}
"""Sends whatever is not for loopback to a proxy that refuses it. A test's own proxy takes its place."""
_FOR_DOWNLOADS = (
    *("PIP_", "UV_", "PYENV_ROOT", "HF_HUB_", "HF_ENDPOINT"),
    *("SSL_", "REQUESTS_CA_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)


def download_variables() -> dict[str, str]:
    """This machine's settings for reaching package indexes and the model hub."""
    return {name: value for name, value in os.environ.items() if name.upper().startswith(_FOR_DOWNLOADS)}


class Scratch:
    def __init__(self, root: Path, model: ScriptedModel) -> None:
        self.root, self.model = root, model
        self.command = COMMAND
        user = link.readlink() if (link := root / "user").is_symlink() else link
        self.home, self.project = user / ".whorl", root / "project"
        for folder in (self.home, self.project, root / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(user),
            "WHORL_HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            **_OFFLINE,
        }
        self._started: list[subprocess.Popen[str]] = []
        self.models({"id": "m"})
        self.settings()

    def go_online(self) -> None:
        """Let commands reach other hosts, for a test that downloads or has a network of its own."""
        for name in _OFFLINE:
            del self.env[name]

    def models(self, *models: dict[str, Any], **provider: Any) -> None:
        """Describe the scripted server in `models.json`, as the provider `mine`."""
        mine = {"baseUrl": self.model.url, "api": "openai-completions", "apiKey": KEY, "models": models}
        (self.home / "models.json").write_text(json.dumps({"providers": {"mine": mine | provider}}))

    def settings(self, **settings: Any) -> None:
        """Unless they say otherwise, no refinement runs unasked, to take a step out of the script."""
        (self.home / "settings.json").write_text(json.dumps({"autoRefine": False} | settings))

    def start(self, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.project, "env": self.env, "encoding": "utf-8", **pipes, **options}
        self._started.append(process := subprocess.Popen([self.command, *arguments], **options))
        return process

    def __call__(
        self, *arguments: str, piped: bytes | None = None, timeout: float = 120, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        if piped is not None:
            options |= {"stdin": subprocess.PIPE, "errors": "surrogateescape"}
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(
            (piped or b"").decode("utf-8", "surrogateescape") or None, timeout
        )
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def cells(self, *cells: Step, flags: tuple[str, ...] = ()) -> list[str]:
        """Have the model run these cells, a turn each, and return their results as it saw them."""
        self.model.script(*(run(cell) if isinstance(cell, str) else cell for cell in cells), "done")
        finished = self("-p", *flags, "go")
        if (finished.returncode, finished.stdout) != (0, "done\n"):
            raise AssertionError(finished)
        return self.model.requests[-1].results[-len(cells) :]

    def logs(self) -> list[Path]:
        return sorted((self.home / "sessions").glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns)

    def entries(self, kind: str | None = None) -> list[dict[str, Any]]:
        """Of the newest session."""
        entries = [json.loads(line) for line in self.logs()[-1].read_bytes().split(b"\n")[:-1]]
        return [entry for entry in entries if kind in (None, entry["type"])]

    def close(self) -> None:
        """Kill everything at once, as a power cut would."""
        # The daemon first: its keeper's death orphans its process group, and the system then resumes it.
        for each in (suspended := [*self.processes("daemon"), *self.processes("keeper")]):
            with contextlib.suppress(psutil.Error):
                each.suspend()  # or a daemon would tidy up, and it and its keeper would start each other
        self.kill_clients()
        _kill(suspended)  # a daemon's child that was caught just before its `exec` is not found again
        while processes := self.processes():
            _kill(processes)

    def kill_clients(self) -> None:
        for process in self._started:
            process.kill()
            with process:
                pass

    def json(self, *arguments: str) -> Any:
        finished = self(*arguments, "--json")
        if finished.returncode:
            raise AssertionError(finished)
        return json.loads(finished.stdout)

    def detach(self, *arguments: str, **options: Any) -> str:
        finished = self("--detach", *arguments, **options)
        if finished.returncode:
            raise AssertionError(finished)
        return finished.stdout.strip()

    def daemon(self) -> int:
        """Its process id."""
        return int(self.json("status")["pid"])

    def processes(self, role: str = "") -> list[psutil.Process]:
        """This home's keeper and daemon, or only the one that `role` names."""
        found, homes = [], (str(self.home), self.env.get("WHORL_HOME", ""))  # a test may have moved it
        # Not `process_iter`, which skips a process whose id it has seen reused.
        for pid in filter(_may_be_a_daemon, psutil.pids()):
            with contextlib.suppress(psutil.Error):
                command = (process := psutil.Process(pid)).cmdline()
                kind = "keeper" if "-S" in command else "daemon"
                is_ours = any("daemon.boot" in word for word in command) and role in kind
                if is_ours and process.environ().get("WHORL_HOME") in homes:
                    found.append(process)
        return found


def _kill(processes: list[psutil.Process]) -> None:
    for each in processes:
        with contextlib.suppress(psutil.Error):
            each.kill()
    eventually(lambda: not any(alive(each.pid) for each in processes))


def _may_be_a_daemon(pid: int) -> bool:
    """Several times quicker than asking psutil, where there is a /proc."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
            return b"daemon.boot" in file.read()
    except OSError:
        return True


def eventually(condition: Callable[[], T], timeout: float = 30) -> T:
    """Poll for what gives no signal, such as another process's file or its death."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("The condition never came true.")
        time.sleep(0.01)
    return value


def alive(pid: int) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def written(path: Path) -> str:
    """The content of a file, once something has written it."""
    return eventually(lambda: path.exists() and path.read_text().strip()) or ""
