"""A model server on loopback that says what it is told to, and records what it is asked."""

import contextlib
import itertools
import json
import re
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_call_numbers = itertools.count(1)
_CHANGES = re.compile(r"\n\[Changed (?:files|during|by) ?.*\]$", re.MULTILINE)


@dataclass
class Asked:
    """One request. Its helpers read the chat-completions format."""

    path: str
    headers: Mapping[str, str]
    raw: bytes
    time: float = field(default_factory=time.perf_counter)

    @property
    def body(self) -> Any:
        return json.loads(self.raw)

    @property
    def purpose(self) -> str:
        return self.headers.get("X-Whorl-Purpose", "")

    def texts(self, *roles: str) -> list[str]:
        """Without the lines on changed files that end some results, which `changes` has."""
        return [_CHANGES.sub("", text) for text in self._whole_texts(*roles)]

    @property
    def changes(self) -> list[str]:
        """What each result says of changed files."""
        return ["".join(_CHANGES.findall(text)).strip() for text in self._whole_texts("tool")]

    def _whole_texts(self, *roles: str) -> list[str]:
        contents = [m["content"] or "" for m in self.body["messages"] if not roles or m["role"] in roles]
        return [c if isinstance(c, str) else "\n".join(p.get("text", "") for p in c) for c in contents]

    @property
    def last(self) -> str:
        return self.texts()[-1]

    @property
    def results(self) -> list[str]:
        return self.texts("tool")


@dataclass
class Raw:
    """Bytes to send as they are. With `cut`, the connection breaks after them."""

    chunks: Iterable[bytes]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "text/event-stream"})
    cut: bool = False


@dataclass
class Reply:
    """A chat completion. `calls` holds each call's arguments."""

    text: str = ""
    calls: tuple[str, ...] = ()
    finish: str | None = "stop"
    tool: str = "ipython"
    prompt_tokens: int | None = None
    """By default, a quarter of the request's bytes."""

    def stream(self, asked: Asked) -> Raw:
        deltas: list[dict[str, Any]] = [{"content": piece} for piece in _pieces(self.text)]
        for index, arguments in enumerate(self.calls):
            function = {"name": self.tool, "arguments": ""}
            deltas.append(
                {"tool_calls": [{"index": index, "id": f"call_{next(_call_numbers)}", "function": function}]}
            )
            deltas += [
                {"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in _pieces(arguments)
            ]
        events: list[Any] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if self.finish:
            usage = {"prompt_tokens": self.prompt_tokens or len(asked.raw) // 4, "completion_tokens": 10}
            usage["total_tokens"] = sum(usage.values())
            events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": self.finish}]})
            events.append({"choices": [], "usage": usage})
        return Raw([b"".join(map(sse, events)) + b"data: [DONE]\n\n"])


Step = Reply | Raw | str | Callable[[Asked], "Step"]


def run(*cells: str, timeout: float | None = None, text: str = "") -> Reply:
    """A reply that calls `ipython` once for each cell."""
    extra = {} if timeout is None else {"timeout": timeout}
    return Reply(text, tuple(json.dumps({"code": code, **extra}) for code in cells), "tool_calls")


def error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Raw:
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw([body], status, {"Content-Type": "application/json", **(headers or {})})


def sse(event: Any) -> bytes:
    return f"data: {json.dumps(event)}\n\n".encode()


def _pieces(text: str) -> Iterator[str]:
    size = max(1, -(-len(text) // 3))
    return (text[start : start + size] for start in range(0, len(text), size))


class ScriptedModel:
    """Answers with the steps of `script` in order, and after them with `otherwise`."""

    def __init__(self, port: int = 0) -> None:
        self.requests: list[Asked] = []
        self.otherwise: Step = error(400, "The script has run out.")
        self.pages: dict[str, Any] = {}
        """Answers outside the script, by path: JSON, a `Raw` or a function. Other GETs get an empty list."""
        self.lookups: list[Asked] = []
        """The requests that `pages` answered, and all GETs."""
        self._steps: deque[Step] = deque()
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.model, self._server.connections = self, weakref.WeakSet()
        self.port = self._server.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def script(self, *steps: Step) -> None:
        self._steps.extend(steps)

    def wait_for(self, requests: int, timeout: float = 60) -> Asked:
        with self._changed:
            if not self._changed.wait_for(lambda: len(self.requests) >= requests, timeout):
                raise TimeoutError(f"Only {len(self.requests)} of {requests} requests came.")
            return self.requests[requests - 1]

    def look_up(self, asked: Asked) -> Raw:
        self.lookups.append(asked)
        page = self.pages.get(asked.path.partition("?")[0], {"data": []})
        page = page(asked) if callable(page) else page
        return page if isinstance(page, Raw) else Raw([json.dumps(page).encode()], headers={})

    def answer(self, asked: Asked) -> Raw:
        if asked.path in self.pages:
            return self.look_up(asked)
        with self._changed:
            self.requests.append(asked)
            step = self._steps.popleft() if self._steps else self.otherwise
            self._changed.notify_all()
        while callable(step):
            step = step(asked)
        step = Reply(step) if isinstance(step, str) else step
        return step.stream(asked) if isinstance(step, Reply) else step

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    model: ScriptedModel
    connections: weakref.WeakSet[socket.socket]
    request_queue_size = 1024

    def process_request(self, request: Any, client_address: Any) -> None:
        self.connections.add(request)
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        self._send(self.server.model.look_up(Asked(self.path, dict(self.headers), b"")))

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionError
        self._send(self.server.model.answer(Asked(self.path, dict(self.headers), body)))

    def _send(self, raw: Raw) -> None:
        self.send_response(raw.status)
        for name, value in {**raw.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in filter(None, raw.chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.close_connection = raw.cut
        if not raw.cut:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        pass
