"""Serves rollouts' model calls from the model that is being trained, and keeps the tokens of each.

To a session it is the embedded model. The embedded runtime itself turns messages into tokens, so the
prompts are those that the result will get.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from aiohttp import web
from msgspec.structs import replace

from whorl.core.events import Emit
from whorl.core.tasks import Signal
from whorl.lab.train.tree import Call
from whorl.models.embedded.protocol import Endpoint
from whorl.models.embedded.server_query import ask_server
from whorl.models.embedded.servers import LocalServers
from whorl.models.provider_errors import ProviderFault

_GATHERING = 0.25
"""Seconds to wait for one more call before starting, since a batch costs little more than one call."""


class Sampler(Protocol):
    endings: set[int]

    def text(self, tokens: list[int]) -> str: ...

    def advance(self, calls: list[Call]) -> None: ...


@dataclass
class _OpenCall:
    call: Call
    most: int
    stops: list[str]
    reply: asyncio.Future[tuple[str, str]]
    """The text, and why it ended."""


class RolloutModels(LocalServers):
    """One rollout's embedded models. Its key to the model in training tells whose a call is."""

    def __init__(self, server: "Server") -> None:
        super().__init__(Path())
        self._server = server
        self.key = secrets.token_urlsafe(32)
        self.calls: list[Call] = []

    async def endpoint(self, reference: str, env: Mapping[str, str], emit: Emit) -> Endpoint:
        real = await self._server.runtime.endpoint(reference, env, emit)
        if reference != self._server.reference:
            return real
        weights = f"{real.weights} in training step {self._server.step}"
        return replace(real, base_url=self._server.url, api_key=self.key, weights=weights)


@dataclass(eq=False, repr=False)
class Server:
    """Answers the model calls of one training step over HTTP."""

    sampler: Sampler
    runtime: LocalServers
    reference: str
    step: int
    env: Mapping[str, str]
    url: str = ""

    def __post_init__(self) -> None:
        self._rollouts: dict[str, RolloutModels] = {}
        self._open_calls: list[_OpenCall] = []
        self._arrival = Signal()

    def add_rollout(self) -> RolloutModels:
        rollout = RolloutModels(self)
        self._rollouts[f"Bearer {rollout.key}"] = rollout
        return rollout

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/v1/chat/completions", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            yield
        finally:
            await runner.cleanup()

    async def sample(self) -> None:
        """Sample for the open calls, until cancelled. A new call joins the batch at the next token."""
        while True:
            if not self._open_calls:
                await self._arrival.next()
                with contextlib.suppress(TimeoutError):
                    while True:
                        await asyncio.wait_for(self._arrival.next(), _GATHERING)
                continue
            batch = list(self._open_calls)
            await asyncio.to_thread(self.sampler.advance, [open_call.call for open_call in batch])
            for open_call in batch:
                if open_call.reply.done():
                    continue
                if reply := self._reply(open_call):
                    open_call.reply.set_result(reply)
            self._open_calls = [open_call for open_call in self._open_calls if not open_call.reply.done()]

    def _reply(self, open_call: _OpenCall) -> tuple[str, str] | None:
        sampled = open_call.call.sampled
        text = self.sampler.text(sampled)
        if cuts := [text.index(stop) for stop in open_call.stops if stop in text]:
            return text[: min(cuts)], "stop"
        if sampled[-1] in self.sampler.endings:
            return self.sampler.text(sampled[:-1]), "stop"
        return (text, "length") if len(sampled) >= open_call.most else None

    async def _handle(self, request: web.Request) -> web.Response:
        rollout = self._rollouts.get(request.headers.get("Authorization", ""))
        if not rollout:
            return _refuse(401, "The key is not a rollout's.")
        body = await request.json()
        real = await self.runtime.endpoint(self.reference, self.env, lambda _: None)
        try:
            shown = await _ask(real, "/apply-template", body)
            split = await _ask(real, "/tokenize", {"content": shown["prompt"], "add_special": True})
        except ProviderFault as error:
            status = 400 if error.fault.status else 503
            return _refuse(status, f"llama.cpp did not render the prompt: {error.fault.message}")
        call = Call(split["tokens"])
        room = real.context_window - len(call.prompt)
        if room <= 0:
            return _refuse(400, "The request exceeds the available context size.")
        most = min(room, body.get("max_tokens", room))
        reply = asyncio.get_running_loop().create_future()
        self._open_calls.append(_OpenCall(call, most, body.get("stop", []), reply))
        self._arrival.fire()
        text, reason = await reply
        rollout.calls.append(call)  # not one that was cancelled, which had no effect on the reward
        return web.json_response(
            {
                "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": reason}],
                "usage": {"prompt_tokens": len(call.prompt), "completion_tokens": len(call.sampled)},
            }
        )


async def _ask(runtime: Endpoint, path: str, body: object) -> Any:
    return await ask_server(runtime.engine_url + path, runtime.api_key, body, idle=300)


def _refuse(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
