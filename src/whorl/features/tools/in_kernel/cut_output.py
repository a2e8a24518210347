"""`read_output()`: showing the lines that were cut from a cell's output."""

import itertools
import os
from typing import Any

from whorl.core.text import count, decode_output
from whorl.features.tools import stubs
from whorl.kernel.inside.functions.calling import Ready, checked, wrong
from whorl.kernel.inside.link import link
from whorl.kernel.spool import KEPT, reading_call


class _Page(Ready, str):
    """Text that shows as it is when it is a cell's last value."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return str, (str(self),)


@checked
def read_output(path: str | os.PathLike[str], start: int = 1, lines: int | None = None, skip: int = 0) -> str:
    """One page of output that was cut. The cut, and each page, give the call for the next.

    `skip` is how many bytes of the first line to pass over. To find a line, search the file.

    Example:
        read_output("cell-7.txt", start=120, lines=40)
    """
    if start < 1 or skip < 0 or (lines is not None and lines < 1):
        raise wrong(read_output, "start and lines count from 1, and skip from 0")
    with open(path, "rb") as file:
        passed = sum(1 for _ in itertools.islice(file, start - 1))
        file.seek(skip, os.SEEK_CUR)
        ahead = file.read(KEPT)
    if not ahead:
        raise ValueError(f"That is past the end of the output, which has {count(passed, 'line')} before it.")
    if lines is not None:
        ahead = ahead.removesuffix(b"".join(ahead.split(b"\n", lines)[lines:]))
    page = ahead[: link.call(stubs.page_length(ahead)).result()]
    text = decode_output(page).removesuffix("\n")
    if len(page) == len(ahead):
        return _Page(text)
    shown = page.count(b"\n")
    skip = len(page.rpartition(b"\n")[2]) + (0 if shown else skip)
    call = reading_call(path, start + shown, lines and lines - shown, skip)
    return _Page(f"{text}\n[... {call} shows more ...]")
