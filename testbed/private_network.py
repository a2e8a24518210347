"""A network namespace in which every address is local and nothing is routed out, with test hosts in it.

A small process holds the namespace and hands out sockets, so the servers are threads of the test.
"""

import contextlib
import ctypes
import http.server
import os
import socket
import ssl
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel

NAME_SERVER = "192.0.2.53"

_SET_UP = """
ip link set lo up && ip route add local default dev lo || exit
for name in resolv.conf hosts nsswitch.conf; do mount --bind "$1/$name" "/etc/$name" || exit; done
[ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd
exec "$2" -S -c '
import socket
line = socket.socket(fileno=0)
while kind := line.recv(1):
    with socket.socket(type=kind[0]) as made:
        socket.send_fds(line, [b"."], [made.fileno()])
'
"""


class PrivateNetwork:
    def __init__(self, folder: Path) -> None:
        self.names: dict[str, str] = {}
        """The name server's records."""
        self.looked_up: list[str] = []
        self.requests: list[str] = []
        """The head of each HTTP request that has reached a site."""
        self.hosts_file = folder / "hosts"
        folder.mkdir()
        self.hosts_file.write_text("127.0.0.1 localhost\n")
        (folder / "resolv.conf").write_text(f"nameserver {NAME_SERVER}\nsearch office.test\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        self._line, theirs = socket.socketpair()
        self._sockets = [self._line]
        with theirs:
            command = ["unshare", "-Urnm", "sh", "-c", _SET_UP, "sh", str(folder), sys.executable]
            self._holder = subprocess.Popen(command, stdin=theirs.fileno())
        self.serve_datagrams((NAME_SERVER, 53), self._answer_query)

    def enter(self) -> None:
        """For `preexec_fn`."""
        folder, libc = os.getcwd(), ctypes.CDLL(None)
        for place in [os.open(f"/proc/{self._holder.pid}/ns/{kind}", 0) for kind in ("user", "net", "mnt")]:
            if libc.setns(place, 0):
                os._exit(99)
        os.chdir(folder)

    def serve(self, address: tuple[str, int], handle: Callable[[socket.socket, Any], object]) -> None:
        """Give each TCP connection to `handle`, in a thread of its own."""
        listener = self._bound(socket.SOCK_STREAM, address)
        listener.listen(128)

        def accept_all() -> None:
            while True:
                _in_thread(handle, *listener.accept())

        _in_thread(accept_all)

    def serve_datagrams(self, address: tuple[str, int], answer: Callable[[bytes], bytes]) -> None:
        line = self._bound(socket.SOCK_DGRAM, address)

        def answer_all() -> None:
            while (received := line.recvfrom(1 << 16))[1]:
                line.sendto(answer(received[0]), received[1])

        _in_thread(answer_all)

    def serve_site(self, address: tuple[str, int], tls: ssl.SSLContext | None = None) -> None:
        """Answer `hello` and the request's body, or redirect to the query's `to`."""

        def handle(line: socket.socket, peer: Any) -> None:
            with tls.wrap_socket(line, True) if tls else line as link:
                _Site(link, peer, self)  # type: ignore[arg-type]

        self.serve(address, handle)

    def close(self) -> None:
        for each in self._sockets:
            with each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._holder.wait()

    def _bound(self, kind: int, address: tuple[str, int]) -> socket.socket:
        self._line.send(bytes([kind]))
        made = socket.socket(fileno=socket.recv_fds(self._line, 1, 1)[1][0])
        self._sockets.append(made)
        made.bind(address)
        return made

    def _answer_query(self, packet: bytes) -> bytes:
        labels, position = [], 12
        while size := packet[position]:
            labels.append(packet[position + 1 : position + 1 + size].decode())
            position += size + 1
        self.looked_up.append(name := ".".join(labels))
        record = b""
        if name in self.names and packet[position + 2] == 1:
            record = struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(self.names[name])
        header = struct.pack("!5H", 0x8180 if name in self.names else 0x8183, 1, bool(record), 0, 0)
        return packet[:2] + header + packet[12 : position + 5] + record


class ScratchInNetwork(Scratch):
    """Every command, and so the daemon and its kernels, runs in the network."""

    def __init__(self, root: Path, model: ScriptedModel, network: PrivateNetwork) -> None:
        super().__init__(root, model)
        self.go_online()
        self.limit: Callable[[], None] = lambda: None
        """Called in each command's process, to take something from the system."""
        self._network = network
        network.serve(("127.0.0.1", model.port), model._server.process_request)

    def start(self, *arguments: str, **options: Any) -> subprocess.Popen[str]:
        def prepare() -> None:
            self._network.enter()
            self.limit()

        return super().start(*arguments, preexec_fn=prepare, **options)


class _Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: PrivateNetwork  # type: ignore[assignment]

    def do_GET(self) -> None:
        self.server.requests.append(f"{self.requestline}\n{self.headers}")
        body = b"hello" + self.rfile.read(int(self.headers.get("Content-Length", 0)))
        elsewhere = parse_qs(urlsplit(self.path).query).get("to")
        self.send_response(302 if elsewhere else 200)
        if elsewhere:
            self.send_header("Location", "".join(elsewhere))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _in_thread(work: Callable[..., object], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(OSError):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
