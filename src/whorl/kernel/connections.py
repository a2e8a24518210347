"""The host's ends of a kernel's connections: a channel for frames, one for descriptors, and its output."""

import contextlib
import os
import socket
import struct
from collections.abc import Callable

from whorl.kernel.zygote import KernelError, Zygote

CAN_ADOPT = hasattr(socket, "SO_PEERCRED")
_CREDENTIALS = struct.Struct("3i")


class Connections:
    def __init__(self, channel: socket.socket, side: socket.socket, pipe: int) -> None:
        self.channel, self.side, self.pipe = channel, side, pipe
        self.pid = 0

    @classmethod
    async def spawn(cls, zygote: Zygote, on_exit: Callable[[int], None]) -> "Connections":
        for _ in range(3):
            connections = await cls._attempt(zygote, on_exit)
            if connections.pid:
                return connections
            connections.close()
        raise KernelError("Cannot start a kernel: the zygote keeps dying, or the system refuses to fork.")

    @classmethod
    async def _attempt(cls, zygote: Zygote, on_exit: Callable[[int], None]) -> "Connections":
        channel, their_channel = socket.socketpair()
        side, their_side = socket.socketpair()
        pipe, their_pipe = os.pipe()
        connections = cls(channel, side, pipe)
        try:
            with their_channel, their_side:
                connections.pid = await zygote.spawn(
                    (their_channel.fileno(), their_side.fileno(), their_pipe), on_exit
                )
        except BaseException:
            connections.close()
            raise
        finally:
            os.close(their_pipe)
        return connections

    @classmethod
    def receive(cls, side: socket.socket) -> "Connections":
        """Take the connections that a kernel's fork has sent. The system says which process it is."""
        descriptors: list[int] = []
        with contextlib.suppress(OSError):
            control = side.recvmsg(
                1, socket.CMSG_LEN(_CREDENTIALS.size), socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
            )[1]
            descriptors = [number for *_, data in control for (number,) in struct.iter_unpack("i", data)]
        if len(descriptors) != 3:
            for descriptor in descriptors:
                os.close(descriptor)
            raise KernelError("The kernel's fork did not report.")
        channel, forks_side, pipe = descriptors
        connections = cls(socket.socket(fileno=channel), socket.socket(fileno=forks_side), pipe)
        credentials = connections.channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        connections.pid = _CREDENTIALS.unpack(credentials)[0]
        return connections

    def close(self) -> None:
        """Close the connections. A kernel that has not been started yet then ends by itself."""
        self.channel.close()
        self.side.close()
        os.close(self.pipe)
