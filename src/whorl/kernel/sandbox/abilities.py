"""What this system offers for confining a kernel."""

import functools
import subprocess
import sys
from typing import NamedTuple

from whorl.interpreter import python_command
from whorl.kernel.sandbox import landlock


class Abilities(NamedTuple):
    landlock: int = 0
    """Its version, or 0."""
    namespaces: bool = False
    supervision: bool = False
    """Whether a supervisor can decide on a process's system calls."""

    @property
    def confines(self) -> bool:
        """Whether there is any sandbox."""
        return bool(self.landlock or self.namespaces)


@functools.cache
def abilities() -> Abilities:
    """This blocks, once. A process tries it out, since some systems grant a namespace and no rights in it."""
    if sys.platform != "linux":
        return Abilities()
    trials = [_try(module) for module in ("whorl.kernel.sandbox.mounts", "whorl.kernel.sandbox.seccomp")]
    return Abilities(landlock.version(), *(trial.wait() == 0 for trial in trials))


def _try(module: str) -> subprocess.Popen[bytes]:
    command, quiet = python_command(module), subprocess.DEVNULL
    return subprocess.Popen([command[0], "-S", *command[1:]], stdin=quiet, stdout=quiet, stderr=quiet)
