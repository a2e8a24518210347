"""Ending commands together with all that they started."""

import contextlib
import os
import signal
import time
from collections.abc import Collection

from whorl.core import processes

_TIME_TO_TIDY_UP = 0.5


def stop(groups: Collection[int]) -> None:
    """End process groups. SIGTERM comes first, so that git and the like can remove their lock files."""
    groups = set(groups)
    leaders = frozenset(groups)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        groups = set(members(groups, leaders).values())
        for group in groups:
            processes.signal_group(group, ending)
        give_up = time.monotonic() + _TIME_TO_TIDY_UP
        while groups and time.monotonic() < give_up:
            time.sleep(0.01)
            groups = set(members(groups, leaders).values())


def members(groups: set[int], leaders: Collection[int]) -> dict[int, int]:
    """Return the live processes of these groups, and of those that their descendants made, as `timeout` does.

    Each comes with its group. A job among `leaders` may have a terminal, and so a session of its own.
    """
    import psutil

    if not groups:
        return {}
    parents, group_of = {}, {}
    for pid in processes.session_members([os.getsid(0), *leaders]):
        with contextlib.suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                parents[pid], group_of[pid] = process.ppid(), os.getpgid(pid)
    found = groups & set(group_of.values())
    while more := {group_of[pid] for pid in group_of if group_of.get(parents[pid]) in found} - found:
        found |= more
    return {pid: group for pid, group in group_of.items() if group in found and group != os.getpgrp()}
