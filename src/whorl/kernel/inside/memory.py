"""The kernel's part in its memory limit: freeing what a cell made, and dying before the daemon does."""

import contextlib
import ctypes
import gc
import os
import sys
from pathlib import Path

from whorl.kernel import footprint
from whorl.kernel.inside import sizes, variables

_SOONER_THAN_OTHERS = 500

_earlier_names: set[str] = set()


def volunteer() -> None:
    """Have Linux end this process and its children first, if the whole machine runs out of memory."""
    with contextlib.suppress(OSError):
        score = Path("/proc/self/oom_score_adj")
        score.write_text(str(max(_SOONER_THAN_OTHERS, int(score.read_text()))))


def begin_cell() -> None:
    _earlier_names.clear()
    _earlier_names.update(variables.namespace().copy())


def release(excess: int) -> list[str]:
    """Delete the last cell's largest new variables until `excess` bytes are free, and return their names."""
    wanted = footprint.size(os.getpid()) - excess
    new = {
        name: sizes.estimate(value) for name, value in variables.own().items() if name not in _earlier_names
    }
    large = [name for name in sorted(new, key=new.__getitem__) if new[name] >= footprint.MEGABYTE]
    deleted = []
    for name in ("last_exc", "last_value", "last_traceback"):  # which hold the locals of what was interrupted
        vars(sys).pop(name, None)
    # With a margin, or the next cell would meet the limit at once.
    while _size_once_collected() > wanted * 0.9 and large:
        deleted.append(large.pop())
        variables.namespace().pop(deleted[-1], None)
    return deleted


def _size_once_collected() -> int:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return footprint.size(os.getpid())
