"""Running a gate's command, in a kernel that runs nothing else."""

from whorl.kernel.api.shell import run_attached
from whorl.text import clip_middle, plain, scrub


def run(command: str, timeout: float, limit: int) -> tuple[int, bool, str]:
    """Its exit code, whether it timed out, and its output."""
    # A cached module would be stale if the agent's fix came within the same second.
    result = run_attached(command, echo=False, timeout=timeout, env={"PYTHONDONTWRITEBYTECODE": "1"})
    return result.exit_code, result.timed_out, scrub(clip_middle(plain(result.output).strip(), limit))
