"""Passing the environment of the command that starts a daemon to that daemon, in memory and only once.

After a reboot it may hold values that sessions need. It goes through a pipe, which is the standard input of
the keeper and so of the daemon.
"""

from __future__ import annotations

import contextlib
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

IS_ON_STDIN = "WHORL_STARTER_IS_ON_STDIN"
"""A keeper from before an upgrade has no such pipe."""


def pipe(env: Mapping[str, str]) -> int:
    """Return the reading end of a pipe that holds `env`, less the longest values if it does not fit."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    lines = sorted((json.dumps(pair) for pair in env.items()), key=len)
    with contextlib.suppress(BlockingIOError):
        os.write(writing, "".join(f"{line}\n" for line in lines).encode())
    os.close(writing)
    return reading


def environment() -> dict[str, str]:
    """Return what is in the pipe. It is empty for every daemon after a keeper's first."""
    if IS_ON_STDIN not in os.environ:
        return {}
    with open(0, "rb", closefd=False) as lines:
        return dict(json.loads(line) for line in lines if line.endswith(b"\n"))
