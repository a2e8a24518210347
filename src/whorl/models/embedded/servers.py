"""Starts, shares and stops the processes that serve local models. This is the host's side."""

import asyncio
import hashlib
import importlib.util
import os
import signal
from collections.abc import Mapping
from pathlib import Path

import msgspec

from whorl.core import processes
from whorl.core.errors import WhorlError, needs_extra
from whorl.core.events import Emit, Status
from whorl.core.interpreter import python_command
from whorl.core.search_paths import without_projects
from whorl.models.embedded.protocol import Endpoint, Failure, Launch, Report
from whorl.models.embedded.reference import CONNECT, resolve

_EXTRA = ("xllamacpp", "huggingface_hub", "gguf", "numpy")
_REPORTS = msgspec.json.Decoder(Report)

# An allow-list, so that no provider's key reaches code that parses files from the internet.
_PASSED_NAMES = frozenset(
    {"HOME", "PATH", "LANG", "TMPDIR", "XDG_CACHE_HOME", "TRANSFORMERS_OFFLINE"}
    | {"LLAMA_ARG_CTX_SIZE", "LLAMA_ARG_THREADS", "WHORL_LLAMA_SERVER"}
    | {"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
    | {"LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"}
)
_PASSED_PREFIXES = (
    *("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "SSL_CERT_", "LC_"),
    *("GGML_", "OMP_", "GOMP_", "CUDA_", "HIP_", "ROCR_", "VK_"),
)


class LocalServers:
    """The llama.cpp servers of a host: one for each local model in use."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache.absolute()
        self._servers: dict[str, _Server] = {}

    def check(self, reference: str, cwd: Path) -> str:
        """Raises UsageError for what is plainly wrong, and returns the reference to give `endpoint`."""
        if any(importlib.util.find_spec(module) is None for module in _EXTRA):
            raise needs_extra("A local model", "local", f"To use a provider instead, {CONNECT}.")
        return resolve(reference, cwd)

    async def endpoint(self, reference: str, env: Mapping[str, str], emit: Emit) -> Endpoint:
        """Return where the model is served. Ask before each request: a server that died gets a new port.

        `emit` hears the notices of the start-up every time, and its progress while that lasts.
        """
        server = self._servers.get(reference)
        if server is None or server.ended:
            server = self._servers[reference] = _Server(reference, self._cache, env)
        return await server.endpoint(emit)

    async def close(self) -> None:
        closing = [server.close() for server in self._servers.values()]
        self._servers = {}
        await asyncio.gather(*closing)


class _Server:
    """One process, from launch to exit. A task of its own runs it, so no caller's cancellation stops it."""

    def __init__(self, reference: str, cache: Path, env: Mapping[str, str]) -> None:
        self._reference = reference
        self._log = cache / "logs" / f"{hashlib.sha256(os.fsencode(reference)).hexdigest()[:12]}.log"
        self._log_start = 0
        self._notices: list[Status] = []
        self._waiters: list[asyncio.Queue[Report]] = []
        self._outcome: Endpoint | Failure | None = None
        self._task = asyncio.create_task(self._run(cache, _child_environment(env)))
        self._task.add_done_callback(lambda _: self._publish(Failure(f"local/{reference} was shut down.")))

    @property
    def ended(self) -> bool:
        return self._task.done() or isinstance(self._outcome, Failure)

    async def endpoint(self, emit: Emit) -> Endpoint:
        for notice in self._notices:
            emit(notice)
        if isinstance(self._outcome, Endpoint):
            return self._outcome
        reports: asyncio.Queue[Report] = asyncio.Queue()
        self._waiters.append(reports)
        try:
            report = await reports.get()
            while not isinstance(report, Endpoint | Failure):
                emit(report)
                report = await reports.get()
        finally:
            self._waiters.remove(reports)
        if isinstance(report, Failure):
            raise WhorlError(report.message + (self._log_tail() if report.see_log else ""))
        return report

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    def _publish(self, report: Report) -> None:
        if isinstance(report, Status):
            self._notices.append(report)
        elif isinstance(report, Endpoint | Failure):
            self._outcome = report
        for waiter in self._waiters:
            waiter.put_nowait(report)

    async def _run(self, cache: Path, env: Mapping[str, str]) -> None:
        try:
            process = await self._spawn(cache, env)
        except OSError as error:
            self._publish(Failure(f"Cannot start local/{self._reference}: {error}."))
            return
        assert process.stdin and process.stdout
        try:
            process.stdin.write(msgspec.json.encode(Launch(self._reference, str(cache))) + b"\n")
            async for line in process.stdout:
                if line.endswith(b"\n"):  # a crash can leave half a line
                    self._publish(_REPORTS.decode(line))
            ending = _describe_exit(await process.wait())
            self._publish(Failure(f"The server for local/{self._reference} {ending}.", see_log=True))
        finally:
            process.stdin.close()  # The child takes this as the order to clean up and go.
            await processes.end(process, 3)

    async def _spawn(self, cache: Path, env: Mapping[str, str]) -> asyncio.subprocess.Process:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        # Another host may be serving the same model, so the log is appended to, and emptied only when large.
        with self._log.open("ab") as log:
            if log.tell() > 5_000_000:
                log.truncate(0)
            self._log_start = log.seek(0, os.SEEK_END)
            return await processes.start(
                python_command("whorl.models.embedded.child"),
                stdin=processes.PIPE,
                stdout=processes.PIPE,
                stderr=log,
                cwd=cache,
                env=env,
            )

    def _log_tail(self) -> str:
        try:
            lines = self._log.read_bytes()[self._log_start :].decode(errors="replace").splitlines()
        except OSError:
            return ""
        tail = [f"\n  {line[:300]}" for line in lines if line.strip()][-10:]
        return f" {self._log} ends:{''.join(tail)}" if tail else ""


def _child_environment(env: Mapping[str, str]) -> dict[str, str]:
    passed = {
        name: value
        for name, value in env.items()
        if name.upper() in _PASSED_NAMES or name.startswith(_PASSED_PREFIXES)
    }
    # A cell must not be able to put its own `llama-server` on the path.
    return without_projects(passed) | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}


def _describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, perhaps for lack of memory; try a smaller model"
    return f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
