"""Ending a cell only once the sandbox has judged its writes, so that its result names any refusal."""

import contextlib
import os
from collections.abc import Iterator

from whorl.kernel.inside.cells import hooks


@contextlib.contextmanager
def _wait_for_the_supervisor(code: str) -> Iterator[None]:
    """After the cell, make a harmless supervised call. The supervisor judges all closed drafts before it."""
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.close(os.open(os.devnull, os.O_WRONLY))


hooks.around_cell.append(_wait_for_the_supervisor)
