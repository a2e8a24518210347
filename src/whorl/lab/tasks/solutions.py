"""A folder task's reference solution: the script `solve.sh`, or else files to lay over the workspace."""

import asyncio
import os
import tempfile
from pathlib import Path

from whorl.core.text import clip_middle
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks import archives
from whorl.lab.tasks.grading import scripts
from whorl.lab.tasks.task import ReferenceFailure

SCRIPT = "solve.sh"
_LAY_OVER = 'tar -cf - -C "$SOLUTION" . | tar -xmf -'


async def apply(packed: bytes, sandbox: RolloutSandbox, seconds: float) -> None:
    """Put the solution in the tar archive `packed` into the workspace. Raises `ReferenceFailure`."""
    with tempfile.TemporaryDirectory(dir=sandbox.scratch, ignore_cleanup_errors=True) as temp:
        folder = Path(temp, "solution")
        await asyncio.to_thread(archives.unpack, packed, folder)
        command = _prepared(folder / SCRIPT) if (folder / SCRIPT).is_file() else _LAY_OVER
        try:
            code, output = await sandbox.run(command, {"SOLUTION": str(folder)}, seconds, readable=[folder])
        except TimeoutError:
            raise ReferenceFailure(f"It took over {seconds:g} s.") from None
    if code:
        raise ReferenceFailure(f"It exited with code {code}: {clip_middle(output, 600)}")


def _prepared(script: Path) -> str:
    """Adapt the script to this machine, and return the command that runs it."""
    script.write_bytes(os.fsencode(scripts.with_folder(scripts.text_of(script), "/solution", script.parent)))
    return scripts.command_for(script)
