"""What this system offers for confining a kernel."""

import asyncio
import sys
import threading
from typing import NamedTuple

from whorl.core import processes
from whorl.core.interpreter import python_command
from whorl.safety.sandbox.confinement import landlock


class Abilities(NamedTuple):
    landlock: int = 0
    """Its version, or 0."""
    namespaces: bool = False
    supervision: bool = False
    """Whether a supervisor can decide on a process's system calls."""
    seatbelt: bool = False
    """Whether this is macOS, and it enforces Whorl's profile."""

    @property
    def confines(self) -> bool:
        """Whether there is any sandbox."""
        return bool(self.landlock or self.namespaces or self.seatbelt)

    @property
    def can_cut_network(self) -> bool:
        return self.namespaces or self.seatbelt


_found: Abilities | None = None
_finding = threading.Lock()


def abilities() -> Abilities:
    """Find out what this system offers. The first call blocks while it does."""
    global _found
    with _finding:
        if _found is None:
            _found = _probe()
        return _found


async def abilities_soon() -> Abilities:
    """Return `abilities()`, and let the event loop run meanwhile."""
    return _found or await asyncio.to_thread(abilities)


def _probe() -> Abilities:
    """Try each means out in a process, since some systems grant a namespace and no rights in it."""
    if sys.platform == "darwin":
        return Abilities(seatbelt=_start_trial("whorl.safety.sandbox.confinement.seatbelt").wait() == 0)
    if sys.platform != "linux":
        return Abilities()
    mounts = _start_trial("whorl.safety.sandbox.confinement.mounts")
    seccomp = _start_trial("whorl.kernel.supervision.seccomp")
    return Abilities(landlock.version(), namespaces=mounts.wait() == 0, supervision=seccomp.wait() == 0)


def _start_trial(module: str) -> processes.BlockingProcess:
    command = python_command(module, site=False)
    return processes.start_blocking(command, stdout=processes.DEVNULL, stderr=processes.DEVNULL)
