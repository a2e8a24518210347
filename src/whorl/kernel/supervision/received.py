"""Receiving paused calls in such a way that none is lost if the supervisor dies.

Linux hands each call over only once, and it stays paused until it is answered. So Linux is made to write the
call straight into a file in memory, where the next supervisor finds it.
"""

import ctypes
import fcntl
import mmap
import os
import struct

from whorl.kernel.supervision.libc import libc, memory_file
from whorl.kernel.supervision.listener import Paused

_RECEIVE, _IS_WAITING = 0xC0502100, 0x40082102
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_Slot = ctypes.c_char * _NOTIFICATION.size
_SLOTS = 1024
"""How many calls of one kernel's processes can be kept at once."""
_SIZE = _SLOTS * _NOTIFICATION.size


def new_file() -> int:
    """Return the descriptor of an empty file, which every supervisor of one listener is to be given."""
    descriptor = memory_file("received calls")
    os.ftruncate(descriptor, _SIZE)
    return descriptor


class ReceivedCalls:
    def __init__(self, listener: int, file: int) -> None:
        self._listener = listener
        self._memory = mmap.mmap(file, _SIZE)
        self._offset = 0
        slots = _NOTIFICATION.iter_unpack(os.pread(file, _SIZE, 0))
        self.left_over = [_as_paused(fields) for fields in slots if fields[0] and self._is_waiting(fields[0])]
        """The calls that an earlier supervisor received, and did not live to answer."""

    def receive(self) -> Paused | None:
        """Return the next paused call, or None if a signal has ended it meanwhile."""
        self._find_free_slot()
        slot = _Slot.from_buffer(self._memory, self._offset)
        slot.raw = bytes(_NOTIFICATION.size)  # Linux insists on it
        # Not `fcntl.ioctl`, which would have Linux write to a copy of the slot.
        if libc.ioctl(self._listener, ctypes.c_ulong(_RECEIVE), slot) < 0:
            return None
        return _as_paused(_NOTIFICATION.unpack(slot.raw))

    def close(self) -> None:
        self._memory.close()

    def _find_free_slot(self) -> None:
        """Move past the calls that still wait. If every slot has one, the first of them is overwritten."""
        for _ in range(_SLOTS):
            if not self._is_waiting(_NOTIFICATION.unpack_from(self._memory, self._offset)[0]):
                return
            self._offset = (self._offset + _NOTIFICATION.size) % _SIZE

    def _is_waiting(self, call_id: int) -> bool:
        try:
            fcntl.ioctl(self._listener, _IS_WAITING, struct.pack("Q", call_id))
        except OSError:
            return False
        return True


def _as_paused(fields: tuple[int, ...]) -> Paused:
    call_id, pid, _, number, _, _, *arguments = fields
    return Paused(call_id, pid, number, tuple(arguments))
