"""The address that sessions call. It gets each request a slot, and relays it to llama.cpp."""

import contextlib
import re
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp import web

from whorl.models.embedded.engine import Engine
from whorl.models.embedded.slots import Slot, Slots, common_length
from whorl.models.provider_errors import ProviderFault

THINKING_TEMPERATURE = 0.6
"""Small models write better code when cold, but those that think loop if they are too cold."""
_PATH = "/v1/chat/completions"
_TOTAL = re.compile(rb'"total_tokens":(\d+)')


@dataclass(frozen=True)
class Front:
    engine: Engine
    slots: Slots
    window: int

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        """Yield the address, which ends in /v1."""
        app = web.Application(client_max_size=1 << 28)
        app.router.add_post(_PATH, self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {self.engine.key}".encode()):
            return _refuse(401, "The key is wrong.")
        body = await request.json()
        if body.get("chat_template_kwargs", {}).get("enable_thinking"):
            body.setdefault("temperature", THINKING_TEMPERATURE)
        try:
            prompt, base = await self._tokens(body)
            if len(prompt) >= self.window:
                return _refuse(400, f"The request ({len(prompt)} tokens) exceeds the available context size.")
            body["max_tokens"] = min(body.get("max_tokens") or self.window, self.window - len(prompt))
            async with self.slots.holding(prompt, base, len(prompt) + body["max_tokens"]) as slot:
                return await self._relay(request, body, slot)
        except ProviderFault as error:
            return _refuse(error.fault.status or 503, error.fault.said or error.fault.message)

    async def _tokens(self, body: dict[str, Any]) -> tuple[list[int], list[int]]:
        """Return the prompt, and the start of it that is the same in every session."""
        length = body.pop("base_prompt_length", 0)
        prompt = await self._split(await self._render(body))
        if not length:
            return prompt, []
        first = body["messages"][0]
        instructions = first["content"][:length]
        # Without the conversation, which some templates put before the instructions.
        text = await self._render(body | {"messages": [first, {"role": "user", "content": "."}]})
        if instructions not in text:
            return prompt, []
        base = await self._split(text[: text.index(instructions)] + instructions)
        return prompt, prompt[: common_length(base[:-1], prompt)]  # The last token may join what follows it.

    async def _render(self, body: dict[str, Any]) -> str:
        return str((await self.engine.ask("/apply-template", body))["prompt"])

    async def _split(self, text: str) -> list[int]:
        return list((await self.engine.ask("/tokenize", {"content": text, "add_special": True}))["tokens"])

    async def _relay(self, request: web.Request, body: dict[str, Any], slot: Slot) -> web.StreamResponse:
        async with aiohttp.request(
            "POST",
            self.engine.address + _PATH,
            json=body | {"id_slot": slot.number},
            headers={"Authorization": f"Bearer {self.engine.key}"},
            timeout=aiohttp.ClientTimeout(),
        ) as answer:
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            last = b""
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
                last = (last + chunk)[-2000:]
        if total := _TOTAL.search(last):
            slot.size = int(total[1])
        return response


def _refuse(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
