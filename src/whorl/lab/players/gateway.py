"""Another harness's only way to the model: it adds the key, counts what is spent, and keeps the limits."""

import asyncio
import contextlib
import json
import re
import secrets
from collections.abc import AsyncIterator
from urllib.parse import quote, urlencode

from aiohttp import web
from msgspec.structs import replace

from whorl.core.errors import OverBudget, UsageError
from whorl.core.log.spend import Bill
from whorl.core.messages import Fault
from whorl.lab.players.context import RolloutContext
from whorl.lab.players.meter import CallMeter
from whorl.models.adapters.adapter import key_header
from whorl.models.http import Response
from whorl.models.model import Model
from whorl.models.provider_errors import ProviderFault, http_fault
from whorl.models.request import Json, Post
from whorl.models.spec import Access, Api, ModelSpec
from whorl.models.transport import Transport

_ROUTES: dict[Api, tuple[str, str]] = {
    "openai-completions": (r"/chat/completions", "Authorization"),
    "openai-responses": (r"/responses(?:/compact|/input_tokens)?", "Authorization"),
    "anthropic-messages": (r"/messages(?:/count_tokens)?", "x-api-key"),
    "google-generative-ai": (r":(?:streamGenerateContent|generateContent|countTokens)", "x-goog-api-key"),
}
"""How each protocol's paths end, and where it takes its key. The key opens nothing else."""
_COUNTING = ("/input_tokens", "/count_tokens", ":countTokens")
_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_HOP_BY_HOP = ("host", "connection", "keep-alive", "content-length", "transfer-encoding", "content-encoding")
_NOT_SENT = (*_KEY_HEADERS, *_HOP_BY_HOP, "accept-encoding", "expect", "te", "upgrade", "content-type")
_RETURNED = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_LARGEST_REQUEST = 1 << 28


class Gateway:
    def __init__(self, context: RolloutContext, model: Model) -> None:
        self._context = context
        self._model = model
        self._client = Transport()
        self._finished_calls = Bill()
        self._open_calls: set[CallMeter] = set()
        self.token = f"whorl-{secrets.token_hex(16)}"
        self.refusal: asyncio.Future[OverBudget] = asyncio.get_running_loop().create_future()
        """Why the first call that went over a limit was refused."""
        self.fault: Fault | None = None
        """Why the latest call failed at the provider, if it did."""
        self.versions: set[str] = set()

    @property
    def bill(self) -> Bill:
        return sum((meter.bill for meter in self._open_calls), self._finished_calls)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Serve on a local port, and give the base address as the SDK of the model's protocol takes it."""
        app = web.Application(client_max_size=_LARGEST_REQUEST)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            version = "" if self._model.spec.api == "anthropic-messages" else "/v1"
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{version}"
        finally:
            await runner.cleanup()
            await self._client.close()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        given = [request.query.get("key", ""), *(request.headers.get(name, "") for name in _KEY_HEADERS)]
        if self.token not in (key.removeprefix("Bearer ") for key in given):
            return _refuse(401, "Give WHORL_EVAL_TOKEN as the key.")
        route = _route_of(request.path)
        if not route or request.method != "POST":
            return _refuse(404, "Whorl's gateway serves only calls to the model.")
        try:
            data = await request.read()
            body = {**json.loads(data)}
        except (ValueError, TypeError, RecursionError):
            return _refuse(400, "The request is not a JSON object.")
        api, ending = route
        if ending.endswith(_COUNTING):  # which is free
            return await self._forward(request, ending, body, CallMeter(self._model.spec, api, 0))
        if self.bill.calls:  # The tools that the last reply called have run.
            await self._context.checkpoint(self.bill)
        if reason := self._context.exceeded(self.bill):
            if not self.refusal.done():
                self.refusal.set_result(reason)
            return _refuse(402, str(reason))
        meter = CallMeter(self._model.spec, api, len(data))
        self._open_calls.add(meter)
        try:
            return await self._forward(request, ending, body, meter)
        finally:
            meter.close()
            self._open_calls.remove(meter)
            self._finished_calls += meter.bill
            self.versions.add(meter.version)
            self.fault = meter.fault

    async def _forward(
        self, request: web.Request, ending: str, body: Json, meter: CallMeter
    ) -> web.StreamResponse:
        spec = self._model.spec
        access = Access()
        reply = web.StreamResponse()
        query = urlencode([pair for pair in request.query.items() if pair[0] != "key"])
        url = f"{_address(spec, meter.api, ending)}?{query}".removesuffix("?")
        if meter.api != "google-generative-ai":
            body["model"] = spec.id
        hides_usage = meter.api == "openai-completions" and _ask_for_usage(spec, body)
        try:
            access = await self._model.access()
            for may_renew in (True, False):
                headers = _headers(request, spec, meter.api, access)
                async with self._send(Post(url, headers, body), access) as response:
                    reply.headers.update({n: v for n, v in response.headers.items() if n in _RETURNED})
                    if response.status == 200:
                        await _relay(request, response, reply, meter, hides_usage)
                        return reply
                    text = access.redact(await response.text())
                refused = access
                if may_renew and access.may_be_stale(response.status):
                    access = await self._model.access(refused=refused)
                if access == refused:
                    break
            meter.fault = http_fault(response.status, text, response.headers)
            return web.Response(status=response.status, body=text.encode(), headers=reply.headers)
        except (ProviderFault, UsageError) as error:
            fault = error.fault if isinstance(error, ProviderFault) else Fault("credentials", "")
            meter.fault = replace(fault, message=access.redact(str(error)))
            if not reply.prepared:
                return _refuse(502, meter.fault.message)
            if request.transport:
                request.transport.close()  # so that it sees a broken stream, as it would without the gateway
            return reply

    def _send(self, post: Post, access: Access) -> contextlib.AbstractAsyncContextManager[Response]:
        idle = self._model.idle_timeout
        if access.cloud:
            return self._client.send(post, idle, access)
        return self._client.request(
            post.url, post.headers, json.dumps(post.body).encode(), access.route, idle
        )


def _route_of(path: str) -> tuple[Api, str] | None:
    """Return the protocol that a path belongs to, and the end of the path that says what is asked."""
    for api, (pattern, _) in _ROUTES.items():
        if ending := re.search(f"{pattern}$", path):
            return api, ending[0]
    return None


async def _relay(
    request: web.Request, response: Response, reply: web.StreamResponse, meter: CallMeter, hides_usage: bool
) -> None:
    async def send(data: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the harness's, which is no fault of the provider's
            await reply.prepare(request)
            await reply.write(data)

    hides_usage &= "event-stream" in response.headers.get("content-type", "")
    await send(b"")
    async for chunk in response.chunks:
        events = meter.feed(chunk)
        await send(_without_usage(events) if hides_usage else chunk)
    events = meter.finish()
    await send(_without_usage(events) if hides_usage else b"")


def _ask_for_usage(spec: ModelSpec, body: Json) -> bool:
    """Ask for usage in a stream, and return whether the harness had not, and so may not expect its event."""
    options = body.get("stream_options")
    options = options if isinstance(options, dict) else {}
    can_be_asked = body.get("stream") and spec.compat.get("supportsUsageInStreaming", True)
    if is_added := bool(can_be_asked and not options.get("include_usage")):
        body["stream_options"] = options | {"include_usage": True}
    return is_added


def _without_usage(events: list[str]) -> bytes:
    kept = (event for event in events if not re.search(r'"choices":\s*\[\s*]', event))
    return "".join("data: {}\n\n".format(event.replace("\n", "\ndata: ")) for event in kept).encode()


def _address(spec: ModelSpec, api: Api, ending: str) -> str:
    if api == "google-generative-ai":
        name = spec.id if spec.id.startswith(("models/", "tunedModels/")) else f"models/{spec.id}"
        return f"{spec.base_url}/{quote(name)}{ending}"
    is_versioned = "anthropic-messages" in (api, spec.api)
    return (f"{spec.base_url.removesuffix('/v1')}/v1" if is_versioned else spec.base_url) + ending


def _headers(request: web.Request, spec: ModelSpec, api: Api, access: Access) -> dict[str, str]:
    theirs = {name: value for name, value in request.headers.items() if name.lower() not in _NOT_SENT}
    ours = {"Content-Type": "application/json", **key_header(spec, access, _ROUTES[api][1])}
    return theirs | ours | access.headers


def _refuse(status: int, message: str) -> web.Response:
    """Return an error in a shape that the SDKs of all four protocols read."""
    error = {"type": "whorl_gateway", "code": status, "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)
