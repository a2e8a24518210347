"""One caller's catalog in the test's own process, and the plainest answer in each protocol."""

import json
from typing import Any

from testbed.scratch import Scratch
from testbed.scripted import Asked, Raw, Reply
from whorl.core.home import Home
from whorl.core.messages import Text, UserMessage
from whorl.models.catalog import Catalog
from whorl.models.embedded.servers import LocalServers
from whorl.models.request import Request, Response
from whorl.models.transport import Transport


class Caller:
    def __init__(self, scratch: Scratch, transport: Transport, env: dict[str, str]) -> None:
        home, self._cwd = Home(scratch.home), scratch.project
        self.catalog = Catalog(home, scratch.env | env, transport, LocalServers(home.weights), 30)

    async def choose(
        self, name: str | None = None, provider: str | None = None, key: str | None = None
    ) -> str:
        return await self.catalog.choose(name, provider, self._cwd, key)

    async def ask(self, name: str | None = None, **request: Any) -> Response:
        model = await self.catalog.open(await self.choose(name), lambda _: None)
        return await model.complete(Request((UserMessage((Text("hi"),)),), **request), lambda _: None)


def as_json(body: Any, status: int = 200) -> Raw:
    return Raw([json.dumps(body).encode()], status, {"Content-Type": "application/json"})


def hello(asked: Asked) -> Raw | Reply:
    """In the protocol that the path asks for."""
    if asked.path.endswith("/messages"):
        usage = {"input_tokens": 1000, "output_tokens": 100}
        usage |= {"cache_read_input_tokens": 20_000, "cache_creation_input_tokens": 3000}
        content = [{"type": "text", "text": "hello"}]
        return as_json({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage})
    if asked.path.endswith("/responses"):
        message = {"type": "message", "content": [{"type": "output_text", "text": "hello"}]}
        return as_json({"status": "completed", "output": [message]})
    if ":streamGenerateContent" in asked.path:
        return as_json({"candidates": [{"content": {"parts": [{"text": "hello"}]}, "finishReason": "STOP"}]})
    return Reply("hello")
