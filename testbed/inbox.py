"""A notification service on loopback, for Apprise's `json://`."""

import json
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from testbed.scratch import eventually

TOKEN = "hk7Qz2Lw9Rt4Vb8N"


class Inbox:
    def __init__(self) -> None:
        self.messages: list[dict[str, str]] = []
        """Those that it has accepted."""
        self.attempts = 0
        self.status = 200
        self.before_reply: Callable[[], object] = lambda: None
        inbox = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = inbox.status
                if status == 200:
                    inbox.messages.append(message)
                inbox.attempts += 1
                inbox.before_reply()
                self.send_response(status)
                self.end_headers()

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self._server.server_port}/{TOKEN}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def wait_for(self, number: int) -> dict[str, str]:
        eventually(lambda: len(self.messages) >= number, 60)
        return self.messages[number - 1]

    @property
    def titles(self) -> list[str]:
        return [message["title"] for message in self.messages]

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
