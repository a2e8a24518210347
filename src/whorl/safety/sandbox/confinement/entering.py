"""The hook that puts a process, and all that it will start, in the sandbox."""

import ctypes
import os
import struct
import sys
from collections.abc import Sequence

from whorl.kernel.supervision.libc import call, forbid_new_privileges
from whorl.safety.sandbox.confinement import joining, landlock, mounts, seatbelt
from whorl.safety.sandbox.confinement.rules import WRITE

_CAPABILITIES_VERSION = 0x20080522
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE: none gets past a mount.
_ROOT_KEEPS = sum(1 << number for number in (0, 1, 3, 4, 5, 6, 7, 10))


def enter(
    rules: dict[bytes, str],
    pinned: list[bytes],
    devices: list[str],
    network: bool,
    namespaces: bool,
    binds: dict[str, str] | None = None,
    view: int | None = None,
    loopback_only: bool = False,
    repositories: Sequence[bytes] = (),
    git_folders: Sequence[bytes] = (),
    allowed_in_git: Sequence[str] = (),
) -> None:
    """Confine this process, which must have one thread. If this raises, it must not go on.

    `view` is a process that has a private copy mounted, which this one is to see too.
    The options from `loopback_only` on are Seatbelt's. On Linux the supervisor does their work.
    """
    decoded = {os.fsdecode(path): rule for path, rule in rules.items()}
    if sys.platform == "darwin":
        profile = seatbelt.Profile(
            decoded,
            _as_text(pinned),
            devices,
            network,
            loopback_only,
            _as_text(repositories),
            _as_text(git_folders),
            allowed_in_git,
        )
        seatbelt.restrict(profile)
        return
    if view:
        joining.join(view)
    if namespaces:
        mounts.enter_namespaces(network)
        mounts.apply_rules(decoded, _as_text(pinned), binds or {})
    forbid_new_privileges()
    # The first Landlock forbids every move between folders, so it serves only for want of anything else.
    if not namespaces or landlock.version() >= 2:
        landlock.restrict(decoded | dict.fromkeys(binds or (), WRITE), devices, without_mounts=not namespaces)
    _drop_capabilities(_ROOT_KEEPS if os.geteuid() == 0 else 0)


def _as_text(paths: Sequence[bytes]) -> list[str]:
    return [os.fsdecode(path) for path in paths]


def _drop_capabilities(kept: int) -> None:
    """Drop all but the `kept` capabilities. With no new privileges, not even root gets them back."""
    header = struct.pack("Ii", _CAPABILITIES_VERSION, 0)
    held = ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept &= struct.unpack("6I", held.raw)[1]
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))
