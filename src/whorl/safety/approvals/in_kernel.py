"""What the host asks a kernel about a cell that met a refusal."""

from whorl.kernel.inside.shell_commands import failures, jobs


def has_failed_command(cell: int) -> bool:
    return failures.latest_cell == cell


def failed_jobs() -> list[str]:
    """Return the commands of the background jobs that have failed."""
    return [job._command for job in list(jobs.jobs.values()) if job._has_failed]
