"""Running the `!command` that prints a key."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping
from pathlib import Path

from whorl.core.errors import MissingKey
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip, decode, inert, scrub


async def run(command: str, env: Mapping[str, str], cwd: Path, role: str, timeout: float = 60) -> str:
    """The first line that it prints. An error names the `role`, as the command itself may hold a secret."""
    if "\0" in command or scrub(command) != command:
        raise MissingKey(f"The command for {role} holds a character that no shell takes.")
    with contextlib.ExitStack() as stack:
        # Read once the shell has exited, not to their end: an agent that it started may hold them for days.
        (output, to_output), (errors, to_errors) = pipes = os.pipe(), os.pipe()
        for descriptor in (each for pipe in pipes for each in pipe):
            stack.callback(os.close, descriptor)
        process = await asyncio.create_subprocess_shell(
            command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=to_output,
            stderr=to_errors,
            env=env,
            cwd=cwd,
            start_new_session=True,
        )
        try:
            status = await asyncio.wait_for(process.wait(), timeout)
        except TimeoutError:
            raise MissingKey(f"The command for {role} did not finish in {timeout:g} s.") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        printed, complaints = _lines(output), _lines(errors)
    if status == 0 and printed:
        return printed[0]
    said = Redactor.of(printed).mask_known(f": {complaints[-1]}" if complaints else "")
    ending = f"failed with exit code {status}" if status else "printed nothing"
    raise MissingKey(f"The command for {role} {ending}{clip(inert(said), 300).rstrip('.')}.")


def _lines(descriptor: int) -> list[str]:
    os.set_blocking(descriptor, False)
    try:
        return [line.strip() for line in decode(os.read(descriptor, 1 << 16)).split("\n") if line.strip()]
    except BlockingIOError:
        return []
