"""SSH's `ProxyCommand` on systems where only the session's proxy leads out of the sandbox."""

import base64
import contextlib
import os
import socket
import sys
import threading
from urllib.parse import urlsplit

_CHUNK_BYTES = 1 << 16


def main() -> None:
    host, port = sys.argv[1:]
    proxy = urlsplit(os.environ["HTTPS_PROXY"])
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    sock = socket.create_connection((proxy.hostname, proxy.port or 80))
    head = [f"CONNECT {target} HTTP/1.1", f"Host: {target}", f"Proxy-Authorization: Basic {login}", "", ""]
    sock.sendall("\r\n".join(head).encode())
    with sock.makefile("rb") as answer:
        status = answer.readline().decode().partition(" ")[2].strip()
        if not status.startswith("200"):
            sys.exit(status)
        while answer.readline().strip():
            pass
        threading.Thread(target=_send_input, args=[sock], daemon=True).start()
        while data := answer.read1(_CHUNK_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def _send_input(sock: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _CHUNK_BYTES):
            sock.sendall(data)
        sock.shutdown(socket.SHUT_WR)
