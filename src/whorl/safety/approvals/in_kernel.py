"""What the host asks a kernel about a cell that met a refusal."""

from whorl.kernel.inside.shell_commands import failures


def has_failed_command(cell: int) -> bool:
    return failures.latest_cell == cell
