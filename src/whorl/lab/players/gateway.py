"""Another harness's only way to the model: it adds the key, counts what is spent, and keeps the limits."""

import asyncio
import contextlib
import json
import re
import secrets
from collections.abc import AsyncIterator
from urllib.parse import quote, urlencode

from aiohttp import web

from whorl.core.errors import OverBudget, UsageError
from whorl.core.log.spend import Bill
from whorl.lab.players.context import RolloutContext
from whorl.lab.players.meter import Meter
from whorl.models.adapters.adapter import key_header
from whorl.models.http import HttpClient, Response
from whorl.models.model import Model
from whorl.models.provider_errors import ProviderFault, http_fault
from whorl.models.request import Json
from whorl.models.spec import Access, Api, ModelSpec

_ROUTES: dict[Api, tuple[str, str]] = {
    "openai-completions": (r"/chat/completions", "Authorization"),
    "openai-responses": (r"/responses(?:/compact|/input_tokens)?", "Authorization"),
    "anthropic-messages": (r"/messages(?:/count_tokens)?", "x-api-key"),
    "google-generative-ai": (r":(?:streamGenerateContent|generateContent|countTokens)", "x-goog-api-key"),
}
"""How each protocol's paths end, and where it takes its key. The key opens nothing else."""
_COUNTING = ("/input_tokens", "/count_tokens", ":countTokens")
_KEYS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_HOP = ("host", "connection", "keep-alive", "content-length", "transfer-encoding", "content-encoding")
_NOT_SENT = (*_KEYS, *_HOP, "accept-encoding", "expect", "te", "upgrade", "content-type")
_RETURNED = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_LARGEST_REQUEST = 1 << 28


class Gateway:
    def __init__(self, stage: RolloutContext, model: Model) -> None:
        self._stage, self._model, self._client = stage, model, HttpClient()
        self._settled, self._calls = Bill(), set[Meter]()
        self.token = f"whorl-{secrets.token_hex(16)}"
        self.refusal: asyncio.Future[OverBudget] = asyncio.get_running_loop().create_future()
        """Why the first call that went over a limit was refused."""
        self.fault: str | None = None
        """Of the latest call, if it failed at the provider."""
        self.versions: set[str] = set()

    @property
    def bill(self) -> Bill:
        return sum((each.bill for each in self._calls), self._settled)

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        """Gives the base address, as the SDK of the model's protocol takes it."""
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
        given = [request.query.get("key", ""), *(request.headers.get(name, "") for name in _KEYS)]
        if self.token not in (each.removeprefix("Bearer ") for each in given):
            return _refuse(401, "Give WHORL_EVAL_TOKEN as the key.")
        routes = ((api, re.search(f"{ends}$", request.path)) for api, (ends, _) in _ROUTES.items())
        route = next(((api, found[0]) for api, found in routes if found), None)
        if not route or request.method != "POST":
            return _refuse(404, "Whorl's gateway serves only calls to the model.")
        try:
            body, size = {**json.loads(data := await request.read())}, len(data)
        except (ValueError, TypeError, RecursionError):
            return _refuse(400, "The request is not a JSON object.")
        api, ending = route
        if ending.endswith(_COUNTING):  # which is free
            return await self._forward(request, ending, body, Meter(self._model.spec, api, 0))
        if self.bill.calls:  # The tools that the last reply called have run.
            await self._stage.checkpoint(self.bill)
        if reason := self._stage.exceeded(self.bill):
            if not self.refusal.done():
                self.refusal.set_result(reason)
            return _refuse(402, str(reason))
        self._calls.add(meter := Meter(self._model.spec, api, size))
        try:
            return await self._forward(request, ending, body, meter)
        finally:
            meter.close()
            self._calls.remove(meter)
            self._settled += meter.bill
            self.versions.add(meter.version)
            self.fault = meter.fault

    async def _forward(
        self, request: web.Request, ending: str, body: Json, meter: Meter
    ) -> web.StreamResponse:
        spec, access, reply = self._model.spec, Access(), web.StreamResponse()
        query = urlencode([pair for pair in request.query.items() if pair[0] != "key"])
        url = f"{_address(spec, meter.api, ending)}?{query}".removesuffix("?")
        if meter.api != "google-generative-ai":
            body["model"] = spec.id
        hides_usage = meter.api == "openai-completions" and _ask_for_usage(spec, body)
        data = json.dumps(body).encode()
        try:
            access = await self._model.access()
            for may_renew in (True, False):
                headers = _headers(request, spec, meter.api, access)
                async with self._client.request(
                    url, headers, data, access.route, self._model.idle_timeout
                ) as response:
                    reply.headers.update({n: v for n, v in response.headers.items() if n in _RETURNED})
                    if response.status == 200:
                        await _relay(request, response, reply, meter, hides_usage)
                        return reply
                    text = access.redact(await response.text())
                is_stale = may_renew and response.status == 401
                if not is_stale or access == (access := await self._model.access(refused=access)):
                    break
            meter.fault = http_fault(response.status, text, response.headers).message
            return web.Response(status=response.status, body=text.encode(), headers=reply.headers)
        except (ProviderFault, UsageError) as error:
            meter.fault = access.redact(str(error))
            if not reply.prepared:
                return _refuse(502, meter.fault)
            if request.transport:
                request.transport.close()  # so that it sees a broken stream, as it would without the gateway
            return reply


async def _relay(
    request: web.Request, response: Response, reply: web.StreamResponse, meter: Meter, hides_usage: bool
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
    """Whether the harness had not. Then it may not expect the event with no choices that this adds."""
    options = body.get("stream_options")
    options = options if isinstance(options, dict) else {}
    can_be_asked = body.get("stream") and spec.compat.get("supportsUsageInStreaming", True)
    if is_added := bool(can_be_asked and not options.get("include_usage")):
        body["stream_options"] = options | {"include_usage": True}
    return is_added


def _without_usage(events: list[str]) -> bytes:
    kept = (each for each in events if not re.search(r'"choices":\s*\[\s*]', each))
    return "".join("data: {}\n\n".format(each.replace("\n", "\ndata: ")) for each in kept).encode()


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
    """In a shape that the SDKs of all four protocols read."""
    error = {"type": "whorl_gateway", "code": status, "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)
