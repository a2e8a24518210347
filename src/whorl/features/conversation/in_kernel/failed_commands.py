"""Telling the host that a cell's shell command has failed, which does not fail the cell."""

import contextlib
from collections.abc import Iterator

from whorl.features.conversation import stubs
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.link import link
from whorl.kernel.inside.shell_commands import failures
from whorl.kernel.inside.state import state


@contextlib.contextmanager
def reporting_failed_commands(code: str) -> Iterator[None]:
    try:
        yield
    finally:
        if failures.latest_cell == state.cell:
            link.tell(stubs.command_failed())


hooks.around_cell.append(reporting_failed_commands)
