"""Telling the host which folders a cell has worked in, so that their instructions reach the model."""

import contextlib
import os
from collections.abc import Iterator

from whorl.core.secrets.named_files import paths_in
from whorl.core.text import encodable
from whorl.features.orientation import stubs
from whorl.kernel.inside import reached
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state


@contextlib.contextmanager
def reporting_folders(code: str) -> Iterator[None]:
    """Note the paths that a cell spells out, and report all that were noted when it ends."""
    for name in paths_in(code):
        is_path = "/" in name or f'"{name}"' in code or f"'{name}'" in code  # and not a variable's name
        if is_path:
            reached.note_path(name)
    directory = _directory()
    try:
        yield
    finally:
        if _directory() != directory:
            reached.note_path(os.curdir)
        # The model has the first directory's instructions from the start.
        if folders := [folder for folder in reached.take_folders() if folder != state.first_directory]:
            link.tell(stubs.reached([encodable(folder) for folder in folders]))


def _directory() -> str | None:
    with contextlib.suppress(OSError):
        return os.getcwd()
    return None


hooks.around_cell.append(reporting_folders)
