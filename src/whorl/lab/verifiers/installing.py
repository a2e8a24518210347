"""Getting Whorl into a runtime. Even on this machine it needs a Python of its own, with a newer mcp."""

import asyncio
import functools
import os
import shlex
import tempfile
from pathlib import Path

from verifiers.v1 import Runtime
from verifiers.v1.harnesses.utils.install import ensure_installed

from whorl.lab.guest import installer
from whorl.lab.rollouts.manifest import source_digest

_version = functools.cache(source_digest)


def python(runtime: Runtime) -> str:
    return f"{_folder(runtime)}/venv/bin/python"


async def install(runtime: Runtime) -> None:
    """Install Whorl, once for all the rollouts that share the runtime's files."""
    folder = await asyncio.to_thread(_folder, runtime)
    ready = f"test -f {shlex.quote(folder)}/ready"
    if (await runtime.run(["sh", "-c", ready], {})).exit_code == 0:
        return
    root = runtime.with_user(None)
    sent = f"{folder}/sent-{os.urandom(6).hex()}"
    try:
        for name, data in (await asyncio.to_thread(_files)).items():
            await root.write(f"{sent}/{name}", data)
        steps = (
            f'cd {shlex.quote(folder)} && rm -rf venv && mv {shlex.quote(sent)}/* . && sh "$PWD/install.sh"'
        )
        script = f"{steps} && rmdir home && touch ready"
        # The task's own offline setting is for the agent.
        env = {"UV_OFFLINE": "false", "UV_COMPILE_BYTECODE": "1"}
        await ensure_installed(runtime, directory=folder, install=script, env=env, label="Whorl", ready=ready)
    finally:
        await root.run(["rm", "-rf", sent], {})


def _folder(runtime: Runtime) -> str:
    return f"{runtime.scripts_dir}-whorl/{_version()}"


@functools.cache
def _files() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as temp:
        installer.write(Path(temp))
        return {path.name: path.read_bytes() for path in Path(temp).iterdir()}
