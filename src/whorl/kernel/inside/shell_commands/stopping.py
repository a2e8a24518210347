"""Ending commands together with all that they started."""

import contextlib
import os
import signal
import time
from collections.abc import Collection

from whorl.core import processes

_TIME_TO_TIDY_UP = 0.5


def stop(groups: Collection[int]) -> None:
    """SIGTERM comes first, so that git and the like can remove their lock files."""
    groups = set(groups)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        for group in (groups := _alive(groups)):
            processes.signal_group(group, ending)
        give_up = time.monotonic() + _TIME_TO_TIDY_UP
        while groups and time.monotonic() < give_up:
            time.sleep(0.01)
            groups = _alive(groups)


def _alive(groups: set[int]) -> set[int]:
    """Those that still run, and the groups that their descendants have made, as `timeout` does."""
    import psutil

    parents, group_of, session = {}, {}, os.getsid(0)
    for pid in psutil.pids() if groups else ():
        with contextlib.suppress(OSError, psutil.Error):
            if (
                os.getsid(pid) == session
                and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE
            ):
                parents[pid], group_of[pid] = process.ppid(), os.getpgid(pid)
    found = groups & set(group_of.values())
    while more := {group_of[pid] for pid in group_of if group_of.get(parents[pid]) in found} - found:
        found |= more
    return found - {os.getpgrp()}
