"""Running the `!command` that prints a key."""

from collections.abc import Mapping
from pathlib import Path

from whorl.core import processes
from whorl.core.errors import MissingKey
from whorl.core.search_paths import without_projects
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip, decode, encodable, escaped_controls

_LONGEST_OUTPUT = 1 << 16


async def run(command: str, env: Mapping[str, str], cwd: Path, role: str, timeout: float = 60) -> str:
    """Return the first line that a command prints. Errors name `role`, as the command may hold a secret."""
    if "\0" in command or encodable(command) != command:
        raise MissingKey(f"The command for {role} holds a character that no shell takes.")
    env = without_projects(env)
    try:
        status, stdout, stderr = await processes.run(
            ["/bin/sh", "-c", command], timeout=timeout, most_bytes=_LONGEST_OUTPUT, env=env, cwd=cwd
        )
    except TimeoutError:
        raise MissingKey(f"The command for {role} did not finish in {timeout:g} s.") from None
    printed = _lines(stdout)
    complaints = _lines(stderr)
    if status == 0 and printed:
        return printed[0]
    said = Redactor.of(printed).mask_known(f": {complaints[-1]}" if complaints else "")
    ending = f"failed with exit code {status}" if status else "printed nothing"
    raise MissingKey(f"The command for {role} {ending}{clip(escaped_controls(said), 300).rstrip('.')}.")


def _lines(output: bytes) -> list[str]:
    return [line.strip() for line in decode(output).split("\n") if line.strip()]
