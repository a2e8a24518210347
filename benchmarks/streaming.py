"""Whether the daemon stays responsive while many agents stream."""

import contextlib
import itertools
import json
import random
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import bench, report
from testbed.scratch import Scratch, eventually
from testbed.scripted import sse

AGENTS = 200
RATE = 40
"""Events a second, to each."""
ROUNDS, CALLS = 5, 8
_GROUPS = 10


class Fountain:
    """A model server that streams one endless reply to everyone, from one thread so as to cost little."""

    def __init__(self) -> None:
        self._server = socket.create_server(("127.0.0.1", 0), backlog=AGENTS)
        self._port = self._server.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}/v1"
        self.listeners: list[socket.socket] = []
        self.sent = 0
        self._is_on = threading.Event()
        for work in (self._admit, self._pour):
            threading.Thread(target=work, daemon=True).start()

    @contextlib.contextmanager
    def flowing(self) -> Iterator[None]:
        self._is_on.set()
        yield
        self._is_on.clear()

    @property
    def unread(self) -> float:
        """Events that wait in the listeners' sockets."""
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        waiting = sum(int(row[4].split(":")[1], 16) for row in rows if row[2].endswith(f":{self._port:04X}"))
        return waiting / len(_chunk({"delta": {"content": " 0000"}}))

    def finish(self) -> None:
        for listener in self.listeners:
            listener.sendall(_chunk({"delta": {}, "finish_reason": "stop"}) + b"0\r\n\r\n")

    def _admit(self) -> None:
        while True:
            listener, _ = self._server.accept()
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if listener.recv(1 << 20).startswith(b"GET"):  # for the list of models
                with listener:
                    listener.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                continue
            listener.sendall(
                b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            )
            self.listeners.append(listener)

    def _pour(self) -> None:
        chance, due = random.Random(0), 0.0
        for group in itertools.cycle(range(_GROUPS)):
            self._is_on.wait()
            due = max(due + 1 / RATE / _GROUPS, time.perf_counter() - 0.1)
            time.sleep(max(0, due - time.perf_counter()))
            event = _chunk({"delta": {"content": f" {chance.randrange(16**4):04x}"}})
            for listener in self.listeners[group::_GROUPS]:
                with contextlib.suppress(OSError):
                    listener.sendall(event)
                    self.sent += 1


def _chunk(choice: dict[str, object]) -> bytes:
    event = sse({"choices": [{"index": 0, **choice}]})
    return b"%x\r\n%b\r\n" % (len(event), event)


def status(whorl: Scratch) -> bool:
    """`whorl status` while 200 agents stream, beside an idle daemon's"""

    def timed(home: Scratch) -> float:
        began = time.perf_counter()
        finished = home("status", "--json")
        assert json.loads(finished.stdout)["pid"]
        return time.perf_counter() - began

    whorl.models({"id": "m"}, baseUrl=(fountain := Fountain()).url)
    for _ in range(AGENTS):
        whorl.detach("Count.")
    eventually(lambda: len(fountain.listeners) == AGENTS)
    idle, busy, flowed, unread = [], [], 0.0, 0.0
    with bench.scratch() as other:
        other.cells("1")
        for _ in range(ROUNDS):
            time.sleep(0.5)
            idle += [timed(other) for _ in range(CALLS)]
            began = time.perf_counter()
            with fountain.flowing():
                time.sleep(0.5)
                busy += [timed(whorl) for _ in range(CALLS)]
                unread = max(unread, fountain.unread)
            flowed += time.perf_counter() - began
    assert len(fountain.listeners) == AGENTS == sum(each["state"] == "running" for each in whorl.json("list"))
    fountain.finish()
    eventually(lambda: all(each["state"] != "running" for each in whorl.json("list")))
    entries = (json.loads(line) for log in whorl.logs() for line in log.read_bytes().splitlines())
    replies = (each["message"]["content"][0]["text"] for each in entries if each["type"] == "reply")
    assert sum(len(each.split()) for each in replies) == fountain.sent, "events were dropped"
    print(f"They took {fountain.sent / flowed:,.0f} events a second; at most {unread:,.0f} waited unread.")
    return report.target(
        "Ratio", report.milliseconds("Streaming", busy) / report.milliseconds("Idle", idle), 2
    )


if __name__ == "__main__":
    bench.main(status)
