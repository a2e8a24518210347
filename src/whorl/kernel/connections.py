"""The host's ends of a kernel's connections: a channel for frames, one for descriptors, and its output."""

import contextlib
import os
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass

from whorl.kernel.zygote import KernelError, Zygote

CAN_ADOPT = hasattr(socket, "SO_PEERCRED")
_CREDENTIALS = struct.Struct("3i")


@dataclass(eq=False)
class Connections:
    channel: socket.socket
    side: socket.socket
    pipe: int
    pid: int = 0

    @classmethod
    async def spawn(cls, zygote: Zygote, on_exit: Callable[[int], None]) -> "Connections":
        """Have the zygote fork a kernel. Each of the few tries gets new connections."""
        for _ in range(3):
            channel, their_channel = socket.socketpair()
            side, their_side = socket.socketpair()
            pipe, their_pipe = os.pipe()
            connections = cls(channel, side, pipe)
            try:
                with their_channel, their_side:
                    theirs = (their_channel.fileno(), their_side.fileno(), their_pipe)
                    connections.pid = await zygote.spawn(theirs, on_exit)
            finally:
                os.close(their_pipe)
                if not connections.pid:
                    connections.close()
            if connections.pid:
                return connections
        raise KernelError("Cannot start a kernel: the zygote keeps dying, or the system refuses to fork.")

    @classmethod
    def receive(cls, side: socket.socket) -> "Connections":
        """Take the connections that a kernel's fork has sent. The system says which process it is."""
        descriptors: list[int] = []
        with contextlib.suppress(OSError):
            flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
            _, control, _, _ = side.recvmsg(1, socket.CMSG_LEN(_CREDENTIALS.size), flags)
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
