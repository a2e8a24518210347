"""An environment for Harbor that needs no Docker: this machine's programs under a root of its own."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities

_FOR_INSTALLING = ("PIP_", "UV_", "SSL_", "REQUESTS_CA_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Bubble(BaseEnvironment):
    @staticmethod
    def type() -> str:
        return "bubblewrap"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities()

    def _validate_definition(self) -> None:
        """It has no image."""

    async def start(self, force_build: bool) -> None:
        self._root = Path(tempfile.mkdtemp())
        for name in ("app", "tmp", "root", "logs/agent", "logs/verifier", "logs/artifacts"):
            (self._root / name).mkdir(parents=True)

    async def stop(self, delete: bool) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copy(source_path, self._inside(target_path))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self._inside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copy(self._inside(source_path), target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self._inside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """As with `docker exec`, the command goes on if this is cancelled."""
        bwrap = shutil.which("bwrap") or "bwrap"  # the command's own PATH may lack it
        words = [bwrap, "--bind", str(self._root), "/", "--dev", "/dev", "--bind", "/proc", "/proc"]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix):
            words += ["--ro-bind-try", path, path]
        if curl := shutil.which("curl", path="/usr/bin"):  # so that only the package index is ever asked
            words += ["--ro-bind", "/bin/false", curl]
        given = {
            name: value for name, value in os.environ.items() if name.upper().startswith(_FOR_INSTALLING)
        }
        given |= {
            "PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin",
            "HOME": "/root",
            "UV_PYTHON_DOWNLOADS": "never",
            **(self._merge_env(env) or {}),
        }
        process = await asyncio.create_subprocess_exec(
            *words,
            *("--chdir", cwd or "/app", "bash", "-c", command),
            env=given,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        stdout, stderr = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=stdout.decode(), stderr=stderr.decode(), return_code=process.returncode)

    def _inside(self, path: str) -> Path:
        return self._root / path.lstrip("/")
