"""Putting secrets back into a file that a cell has rewritten with the marker in their place.

The host refuses a cell whose own code would do that. This catches a marker that came as data, such as
a sub-agent's answer.
"""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from whorl.core.errors import WhorlError
from whorl.core.secrets import named_files
from whorl.core.secrets.marker import MARKER
from whorl.core.text import decode, encoding_of
from whorl.kernel.inside.cells import hooks
from whorl.kernel.inside.link import link
from whorl.kernel.inside.state import state
from whorl.kernel.inside.variables import namespace
from whorl.safety.masking import stubs

_MOST_BYTES = 4 << 20
_LONGEST_PATH = 1000


@contextlib.contextmanager
def kept_out_of_files(code: str) -> Iterator[None]:
    """Guard the directory's `.env` files, and the files that a cell names, itself or through a variable."""
    before = _contents(code, namespace())
    try:
        yield
    finally:
        for path, content in before.items():
            with contextlib.suppress(OSError, WhorlError):
                _restore(path, content)


def _contents(code: str, variables: Mapping[str, object]) -> dict[str, bytes]:
    """Read the files to guard, by path."""
    names = named_files.paths_in(code)
    words = {name.partition(".")[0] for name in names}
    # No name is looked up, since that would load an evicted value. Its key is not a plain string.
    values = [value for name, value in list(variables.items()) if type(name) is str and name in words]
    names += tuple(str(value) for value in values if _could_be_path(value))
    contents = {}
    size = 0
    with contextlib.suppress(OSError):  # the directory may be gone
        for path in named_files.existing([*glob.glob(".env*"), *names], os.getcwd()):
            if size < _MOST_BYTES:
                contents[path] = named_files.read_small(path)
                size += len(contents[path])
    return contents


def _could_be_path(value: object) -> bool:
    """Judge a value by its type alone, since `isinstance` could run a proxy object's code."""
    return issubclass(type(value), PurePath) or (type(value) is str and len(value) < _LONGEST_PATH)


def _restore(path: str, before: bytes) -> None:
    """Put the secrets back in a file that has gained markers, or undo its change if they are not known."""
    after = named_files.read_small(path)
    marker = MARKER.encode()
    if after.count(marker) <= before.count(marker) or encoding_of(before) is None:
        return
    # Latin-1 gives every byte back as it was.
    meanings = link.call(stubs.marker_meanings(decode(before), after.decode("latin-1"))).result()
    if meanings is None:
        return
    known = [meaning for meaning in meanings if meaning is not None]
    if len(known) < len(meanings):
        Path(path).write_bytes(before)
        state.notes.append(
            f"The change to {path} was undone: it put the marker where the file held a secret. Use edit()."
        )
        return
    first, *rest = after.split(marker)
    pieces = (meaning.encode() + piece for meaning, piece in zip(known, rest, strict=True))
    Path(path).write_bytes(first + b"".join(pieces))
    state.notes.append(f"The cell wrote markers to {path}. The real secrets were put back in their place.")


hooks.around_cell.append(kept_out_of_files)
