"""Enforcing the part of the sandbox's rules that mounts and Landlock leave open.

Landlock cannot guard a file inside a writable folder, a file's mode and times, or a socket. A mount can, but
it goes when the user's editor replaces the file.
"""

import contextlib
import errno
import os
import socket
import sys
from functools import partial
from typing import NamedTuple

import msgspec

from whorl.kernel.supervision import arguments, listener, processes, seccomp, write_calls
from whorl.kernel.supervision.enforcer import Answer, Enforcer
from whorl.kernel.supervision.listener import Paused
from whorl.kernel.supervision.write_calls import Action, Write
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE, rule_at
from whorl.safety.sandbox.policy import FilePolicy

_CONNECT = seccomp.number_of(42, 203)
_NO_FOLLOW = 0x100


class _AttributeCall(NamedTuple):
    """A call that changes a file's owner, times or extended attributes, and where its arguments are."""

    x86_64: int
    aarch64: int | None
    path: int | None = None
    folder: int | None = None
    flags: int | None = None
    follows_link: bool = True


_ATTRIBUTE_CALLS = {
    "chown": _AttributeCall(92, None, path=0),
    "fchown": _AttributeCall(93, 55, folder=0),
    "lchown": _AttributeCall(94, None, path=0, follows_link=False),
    "fchownat": _AttributeCall(260, 54, path=1, folder=0, flags=4),
    "utime": _AttributeCall(132, None, path=0),
    "utimes": _AttributeCall(235, None, path=0),
    "futimesat": _AttributeCall(261, None, path=1, folder=0),
    "utimensat": _AttributeCall(280, 88, path=1, folder=0, flags=3),
    "setxattr": _AttributeCall(188, 5, path=0),
    "lsetxattr": _AttributeCall(189, 6, path=0, follows_link=False),
    "fsetxattr": _AttributeCall(190, 7, folder=0),
    "removexattr": _AttributeCall(197, 14, path=0),
    "lremovexattr": _AttributeCall(198, 15, path=0, follows_link=False),
    "fremovexattr": _AttributeCall(199, 16, folder=0),
    "setxattrat": _AttributeCall(463, 463, path=1, folder=0, flags=2),
    "removexattrat": _AttributeCall(466, 466, path=1, folder=0, flags=2),
}
_ATTRIBUTES = {seccomp.number_of(call.x86_64, call.aarch64 or -1): call for call in _ATTRIBUTE_CALLS.values()}
_ATTRIBUTES.pop(-1, None)


class FileEnforcer(Enforcer):
    def __init__(self, settings: bytes) -> None:
        policy = msgspec.msgpack.decode(settings, type=FilePolicy)
        self._rules = {os.fsdecode(path): rule for path, rule in policy.rules.items()}
        self._pinned = set(policy.pinned)
        self._has_mounts = policy.has_mounts

    def rules(self) -> list[seccomp.Rule]:
        numbers = () if self._has_mounts else (_CONNECT, *_ATTRIBUTES)
        return [seccomp.Rule(number, seccomp.NOTIFY) for number in numbers]

    def decide(self, descriptor: int, paused: Paused) -> Answer | None:
        error = 0
        with contextlib.suppress(OSError):  # its arguments are wrong, and the call will say so
            try:
                error = self._error(paused)
            except PermissionError:  # no enforcer can tell which file it is about
                error = errno.EACCES if processes.hides_itself(paused) else 0
        return partial(listener.finish, descriptor, paused.id, error=error) if error else None

    def _error(self, paused: Paused) -> int:
        """Return the `errno` with which to refuse a call, or 0."""
        if paused.number == _CONNECT:
            return errno.EACCES if self._is_hidden_socket(paused) else 0
        if call := _ATTRIBUTES.get(paused.number):
            flags = 0 if call.flags is None else paused.arguments[call.flags]
            follows_link = call.follows_link and not flags & _NO_FOLLOW
            path = arguments.path(paused, call.path, call.folder, follows_link)
            return errno.EROFS if self._is_read_only(path) else 0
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
        return errno.EROFS if write.action == Action.CHANGE_MODE and self._is_read_only(write.path) else 0

    def _is_read_only(self, path: bytes) -> bool:
        """Tell whether it is a file that the sandbox may not change. A terminal or a pipe is none."""
        return self._rule(path) != WRITE and not path.startswith(b"/dev/pts/") and os.path.lexists(path)

    def _is_hidden_socket(self, paused: Paused) -> bool:
        address = arguments.data(paused, 1, min(arguments.integer(paused, 2), 128))
        name = address[2:].partition(b"\0")[0]
        is_path = int.from_bytes(address[:2], sys.byteorder) == socket.AF_UNIX and name
        return bool(is_path) and self._rule(arguments.resolve(paused.pid, name, True)) == HIDE

    def _rule(self, path: bytes) -> str:
        return rule_at(self._rules, os.fsdecode(path))
