"""The kernel's side of its memory limit: freeing what a cell made, and being killed before the daemon is."""

import contextlib
import ctypes
import gc
import os
import sys
from pathlib import Path

from whorl.kernel import footprint
from whorl.kernel.inside import sizes, variables

_earlier_names: set[str] = set()


def raise_oom_score(score: int) -> None:
    """Have Linux kill this process and its children sooner if memory runs out. At 1000 they go first."""
    with contextlib.suppress(OSError):
        setting = Path("/proc/self/oom_score_adj")
        setting.write_text(str(max(score, int(setting.read_text()))))


def trim() -> None:
    """Give free memory back to the system, where the C library can."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def begin_cell() -> None:
    """Remember the variables that exist already, which `release` must not delete."""
    _earlier_names.clear()
    _earlier_names.update(variables.namespace().copy())


def release(excess: int) -> list[str]:
    """Delete the last cell's largest new variables until `excess` bytes are free, and return their names."""
    wanted_size = footprint.size(os.getpid()) - excess
    new_sizes = {
        name: sizes.estimate(value) for name, value in variables.own().items() if name not in _earlier_names
    }
    large = [name for name, size in new_sizes.items() if size >= footprint.MEGABYTE]
    large.sort(key=new_sizes.__getitem__)
    deleted = []
    for name in ("last_exc", "last_value", "last_traceback"):  # which hold the locals of what was interrupted
        vars(sys).pop(name, None)
    # With a margin, or the next cell would meet the limit at once.
    while _size_once_collected() > wanted_size * 0.9 and large:
        deleted.append(large.pop())
        variables.namespace().pop(deleted[-1], None)
    return deleted


def _size_once_collected() -> int:
    gc.collect()
    trim()
    return footprint.size(os.getpid())
