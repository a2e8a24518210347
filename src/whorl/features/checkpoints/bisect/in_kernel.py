"""Running a check, in a kernel that runs nothing else."""

import contextlib

from whorl.core.text import as_shown, clip_middle, encodable
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.shell_commands.jobs import run_attached


def run(command: str, timeout: float, output_limit: int) -> tuple[int, bool, str]:
    """Return a command's exit code, whether it timed out, and its output."""
    with contextlib.ExitStack() as stack:
        for hook in hooks.around_check:
            stack.enter_context(hook(command))
        result = run_attached(command, echo=False, timeout=timeout)
    output = encodable(clip_middle(as_shown(result.output).strip(), output_limit))
    return result.exit_code, result.timed_out, output
