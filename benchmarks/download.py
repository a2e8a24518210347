"""What the sandbox's proxy adds to a large download."""

import contextlib
import json
import socket
import statistics
import threading

from benchmarks import bench, report
from testbed.proxy import Proxy
from testbed.scratch import Scratch
from testbed.scripted import run

MIB = 1 << 20
SIZE = 256 * MIB
ROUNDS = 15
_CELL = """
import json, os, subprocess
def download(bypassed):
    command = ["curl", "-sSf", "--noproxy", bypassed, "-o", {file!r}, "--cacert", {authority!r}, {url!r}]
    seconds, size, tunnel = subprocess.check_output(
        [*command, "-w", "%{{time_total}} %{{size_download}} %{{http_connect}}"]
    ).split()
    assert (int(size), int(tunnel)) == ({size}, 0 if bypassed else 200)
    os.unlink({file!r})
    return float(seconds)
rounds = []
for number in range({rounds} + 1):
    times = {{bypassed: download(bypassed) for bypassed in (("", "*") if number % 2 else ("*", ""))}}
    rounds.append((times[""], times["*"]))
print(json.dumps(rounds[1:]))
"""


def through_proxy(whorl: Scratch) -> bool:
    """A cell downloads 256 MiB over HTTPS from loopback to a file, with the proxy and without, in turns."""
    with (
        contextlib.closing(Proxy(whorl.model, whorl.root / "certificates")) as authority,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        threading.Thread(target=_serve, args=[listener, authority], daemon=True).start()
        cell = _CELL.format(
            url=f"https://localhost:{listener.getsockname()[1]}/",
            authority=str(authority.authority),
            file=str(whorl.root / "tmp" / "download"),
            size=SIZE,
            rounds=ROUNDS,
        )
        rounds = json.loads(whorl.cells(run(cell, timeout=110))[0])
    report.milliseconds("Through the proxy", [proxied for proxied, _ in rounds])
    report.milliseconds("Directly", [direct for _, direct in rounds])
    ratio = statistics.median(proxied / direct for proxied, direct in rounds)
    return report.target("Through the proxy / directly", ratio, 1.1)


def _serve(listener: socket.socket, authority: Proxy) -> None:
    tls, block = authority.context("localhost"), bytes(MIB)
    with contextlib.suppress(OSError):
        while True:
            with tls.wrap_socket(listener.accept()[0], server_side=True) as line:
                line.recv(MIB)
                line.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % SIZE)
                for _ in range(SIZE // MIB):
                    line.sendall(block)


if __name__ == "__main__":
    bench.main(through_proxy)
