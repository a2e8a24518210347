"""What browser sign-ins share: PKCE, the loopback address that the browser returns to, and the exchange."""

import asyncio
import base64
import contextlib
import hashlib
import json
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from whorl.core.errors import WhorlError
from whorl.core.messages import Fault
from whorl.core.tasks import stop
from whorl.models import network
from whorl.models.provider_errors import ProviderFault
from whorl.models.transport import Transport

Visit = Callable[[str], Awaitable[str | None]]
"""Sends the user to an address. It may return the address at which the browser ended, if they paste it.

It is cancelled when the browser comes back by itself.
"""

_TIMEOUT = 600.0


class Callback:
    """One sign-in's secrets, and the port that its browser returns to."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.verifier = secrets.token_urlsafe(48)
        self.state = secrets.token_urlsafe(24)
        self._answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    @property
    def challenge(self) -> dict[str, str]:
        digest = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest())
        return {"code_challenge": digest.decode().rstrip("="), "code_challenge_method": "S256"}

    def accept(self, url: str) -> bool:
        """Take the address as the answer if it has the state, which no other web page has been told."""
        parts = urlsplit(url.strip())
        query = dict(parse_qsl(parts.query))
        if self.state not in (query.get("state"), parts.path.rpartition("/")[2]):
            return False
        if not self._answer.done():
            self._answer.set_result(query)
        return True

    async def answer(self, url: str, visit: Visit) -> dict[str, str]:
        """Send the user to `url`, and return the query that comes back. It has a `code`."""
        visiting: asyncio.Future[Any] = asyncio.ensure_future(visit(url))
        try:
            async with asyncio.timeout(_TIMEOUT):
                await asyncio.wait([visiting, self._answer], return_when=asyncio.FIRST_COMPLETED)
                pasted = None if self._answer.done() else visiting.result()
                if pasted and not self.accept(pasted):
                    raise WhorlError("That is not the address at which this sign-in ended. Try again.")
                query = await self._answer
        except TimeoutError:
            raise WhorlError(f"Nobody finished the sign-in in {_TIMEOUT / 60:g} minutes.") from None
        finally:
            await stop(visiting)
        if "code" not in query:
            reason = query.get("error_description") or query.get("error") or "no code came back"
            raise WhorlError(f"The sign-in was declined: {reason}.")
        return query


@contextlib.asynccontextmanager
async def listening(port: int = 0) -> AsyncIterator[Callback]:
    """Serve a new sign-in's callback on a loopback port."""
    from aiohttp import web  # every daemon's start would pay for it

    async def handle(request: web.BaseRequest) -> web.Response:
        if callback.accept(request.path_qs):
            return web.Response(text="You can close this tab and go back to Whorl.")
        return web.Response(status=404, text="This is not the sign-in that Whorl is waiting for.")

    with socket.create_server(("127.0.0.1", port)) as listener:
        callback = Callback(listener.getsockname()[1])
        runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield callback
        finally:
            await runner.cleanup()


async def exchange(
    transport: Transport, env: Mapping[str, str], url: str, content_type: str, body: str
) -> dict[str, Any]:
    """Post to a sign-in service, and return the JSON object that it answers. Raises `ProviderFault`."""
    headers = {"Content-Type": content_type}
    async with transport.request(url, headers, body.encode(), network.route(url, env), idle=30) as response:
        text = await response.successful_text()
    with contextlib.suppress(ValueError):
        fields = json.loads(text or "{}")
        if isinstance(fields, dict):
            return fields
    raise ProviderFault(Fault("unavailable", f"{network.public(url)} did not answer with a JSON object."))
