"""The part of the sandbox's rules that mounts and Landlock leave open.

Landlock cannot guard a file inside a writable folder, a file's mode and times, or a socket. A mount can, but
it goes when the user's editor replaces the file.
"""

import errno
import os
import socket
import sys

import msgspec

from whorl.kernel.supervision import arguments, listener, processes, seccomp, write_calls
from whorl.kernel.supervision.enforcer import Answer, Enforcer
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.write_calls import Action, Write
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE, at
from whorl.safety.sandbox.policy import FilePolicy

_CONNECT = seccomp.number_of(42, 203)
_NO_FOLLOW = 0x100
# The numbers on x86 and Arm, then the positions of the path, of the folder and of the flags.
_ATTRIBUTE_CALLS = {
    "chown": (92, None, 0, None, None),
    "fchown": (93, 55, None, 0, None),
    "lchown": (94, None, 0, None, True),
    "fchownat": (260, 54, 1, 0, 4),
    "utime": (132, None, 0, None, None),
    "utimes": (235, None, 0, None, None),
    "futimesat": (261, None, 1, 0, None),
    "utimensat": (280, 88, 1, 0, 3),
    "setxattr": (188, 5, 0, None, None),
    "lsetxattr": (189, 6, 0, None, True),
    "fsetxattr": (190, 7, None, 0, None),
    "removexattr": (197, 14, 0, None, None),
    "lremovexattr": (198, 15, 0, None, True),
    "fremovexattr": (199, 16, None, 0, None),
    "setxattrat": (463, 463, 1, 0, 2),
    "removexattrat": (466, 466, 1, 0, 2),
}
"""In place of the position of the flags, True is for a call that never follows a link."""
_ATTRIBUTES = {seccomp.number_of(row[0], row[1] or -1): row[2:] for row in _ATTRIBUTE_CALLS.values()}
_ATTRIBUTES.pop(-1, None)


class FileEnforcer(Enforcer):
    def __init__(self, settings: bytes) -> None:
        policy = msgspec.msgpack.decode(settings, type=FilePolicy)
        self._rules = {os.fsdecode(path): rule for path, rule in policy.rules.items()}
        self._pinned, self._has_mounts = set(policy.pinned), policy.has_mounts

    def rules(self) -> list[seccomp.Rule]:
        numbers = () if self._has_mounts else (_CONNECT, *_ATTRIBUTES)
        return [seccomp.Rule(number, seccomp.NOTIFY) for number in numbers]

    def decide(self, descriptor: int, paused: Paused) -> Answer | None:
        try:
            error = self._error_if_known(paused)
        except OSError:  # its arguments are wrong, and the call will say so
            return None
        return (lambda: listener.finish(descriptor, paused.id, error=error)) if error else None

    def _error_if_known(self, paused: Paused) -> int:
        try:
            return self._error(paused)
        except PermissionError:  # no judge can tell which file it is about
            return errno.EACCES if processes.hides_itself(paused) else 0

    def _error(self, paused: Paused) -> int:
        if paused.number == _CONNECT:
            return errno.EACCES if self._is_hidden_socket(paused) else 0
        if paused.number in _ATTRIBUTES:
            name, folder, flags = _ATTRIBUTES[paused.number]
            stays = flags is True or (flags is not None and paused.arguments[flags] & _NO_FOLLOW)
            return errno.EROFS if self._is_fixed(arguments.path(paused, name, folder, not stays)) else 0
        if paused.number not in write_calls.BY_NUMBER:
            return 0
        source = write_calls.linked_file(paused)
        if source and self._rule(source) == GUARD:
            return errno.EXDEV
        return max(map(self._error_of, write_calls.writes_of(paused)), default=0)

    def _error_of(self, write: Write) -> int:
        if self._rule(write.path) == GUARD:
            exists = os.path.lexists(write.path)
            can_only_fail = write.action == (Action.CREATE if exists else Action.REMOVE)
            return 0 if can_only_fail else errno.EROFS
        if self._has_mounts:
            return 0
        if write.action in (Action.MOVE, Action.REMOVE) and write.path in self._pinned:
            return errno.EBUSY
        return errno.EROFS if write.action == Action.CHANGE_MODE and self._is_fixed(write.path) else 0

    def _is_fixed(self, path: bytes) -> bool:
        """Whether it is a file that the sandbox may not change. A terminal or a pipe is none."""
        return self._rule(path) != WRITE and not path.startswith(b"/dev/pts/") and os.path.lexists(path)

    def _is_hidden_socket(self, paused: Paused) -> bool:
        address = arguments.data(paused, 1, min(arguments.integer(paused, 2), 128))
        name = address[2:].partition(b"\0")[0]
        is_path = int.from_bytes(address[:2], sys.byteorder) == socket.AF_UNIX and name
        return bool(is_path) and self._rule(arguments.resolve(paused.pid, name, True)) == HIDE

    def _rule(self, path: bytes) -> str:
        return at(self._rules, os.fsdecode(path))
