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
    return f"{_place(runtime)}/venv/bin/python"


async def install(runtime: Runtime) -> None:
    """Once for all the rollouts that share the runtime's files."""
    place = await asyncio.to_thread(_place, runtime)
    ready = f"test -f {shlex.quote(place)}/ready"
    if (await runtime.run(["sh", "-c", ready], {})).exit_code == 0:
        return
    root, sent = runtime.with_user(None), f"{place}/sent-{os.urandom(6).hex()}"
    try:
        for name, data in (await asyncio.to_thread(_files)).items():
            await root.write(f"{sent}/{name}", data)
        steps = (
            f'cd {shlex.quote(place)} && rm -rf venv && mv {shlex.quote(sent)}/* . && sh "$PWD/install.sh"'
        )
        script = f"{steps} && rmdir home && touch ready"
        # The task's own offline setting is for the agent.
        env = {"UV_OFFLINE": "false", "UV_COMPILE_BYTECODE": "1"}
        await ensure_installed(runtime, directory=place, install=script, env=env, label="Whorl", ready=ready)
    finally:
        await root.run(["rm", "-rf", sent], {})


def _place(runtime: Runtime) -> str:
    return f"{runtime.scripts_dir}-whorl/{_version()}"


@functools.cache
def _files() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as temp:
        installer.write(Path(temp))
        return {each.name: each.read_bytes() for each in Path(temp).iterdir()}
