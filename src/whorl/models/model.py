"""One call to one model, over whichever protocol it speaks."""

import asyncio
import importlib
from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from whorl.core.events import Emit, Status
from whorl.core.messages import Fault, Usage, text_of
from whorl.models import tokens
from whorl.models.adapters.adapter import Adapter
from whorl.models.draft import Draft
from whorl.models.faults import blames_reasoning, stream_fault
from whorl.models.history import repair
from whorl.models.request import Request, Response
from whorl.models.spec import Access, Api, ModelSpec
from whorl.models.transport import Transport
from whorl.models.wire import Json, ProviderFault

_ADAPTERS: dict[Api, str] = {
    "openai-completions": "chat_completions",
    "openai-responses": "responses",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "gemini",
}

# Seconds that a finished reply waits for its token counts and for the server to end the stream.
_LINGER = 5.0


def adapter_for(api: Api) -> Adapter:
    """Loaded on first use, as is all that a daemon's first request may do without."""
    return cast(Adapter, importlib.import_module(f"whorl.models.adapters.{_ADAPTERS[api]}"))


class Model:
    def __init__(self, spec: ModelSpec, access: Access, transport: Transport, idle_timeout: float) -> None:
        self.spec = spec
        self._access, self._transport, self.idle_timeout = access, transport, idle_timeout

    async def access(self, refused: Access | None = None) -> Access:
        """As `RemoteModel.access`, but it never changes."""
        return self._access

    async def complete(
        self, request: Request, emit: Emit, on_cancel: Callable[[Response], None] = lambda _: None
    ) -> Response:
        """One attempt. It raises only if it is cancelled, and then `on_cancel` learns what was spent."""
        sent = self._sendable(request)
        response = await self._exchange(sent, emit, on_cancel)
        refused = response.fault and blames_reasoning(response.fault)
        if refused and (bare := self._sendable(request, afresh=True)) != sent:
            emit(Status(f"{self.spec.name} refused its earlier reasoning. Going on without it."))
            response = await self._exchange(bare, emit, on_cancel)
            response = replace(response, message=replace(response.message, afresh=True))
        if not self.spec.native_tools:
            from whorl.models import fenced

            response = fenced.unfence_response(response, request)
        return _checked(response)

    def _sendable(self, request: Request, afresh: bool = False) -> Request:
        if request.repairs and not afresh:
            sent = replace(request, messages=request.repairs.of(request.messages, self.spec))
        else:
            sent = replace(request, messages=repair(request.messages, self.spec, afresh))
        if self.spec.native_tools:
            return sent
        from whorl.models import fenced

        return fenced.fence_request(sent)

    async def _exchange(self, sent: Request, emit: Emit, on_cancel: Callable[[Response], None]) -> Response:
        draft, fault = Draft(emit), None
        try:
            await self._stream(sent, draft)
        except ProviderFault as error:
            # A connection that breaks after the finish reason has taken nothing from the reply.
            if draft.ending is None or error.fault.kind != "incomplete":
                fault = error.fault
        except asyncio.CancelledError:
            on_cancel(self._response(draft, Fault("cancelled", "The call was cancelled."), sent))
            raise
        return self._response(draft, fault, sent)

    async def _stream(self, sent: Request, draft: Draft) -> None:
        adapter = adapter_for(self.spec.api)
        post = adapter.post(self.spec, self._access, sent)
        given = {**self._access.headers, "X-Whorl-Purpose": sent.purpose}
        overridden = {name.lower() for name in given}
        headers = {name: value for name, value in post.headers.items() if name.lower() not in overridden}
        linger = asyncio.timeout(None)

        def feed(body: Json | list[Json]) -> None:
            for event in body if isinstance(body, list) else (body,):
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise ProviderFault(stream_fault(event))
                adapter.read(event, draft)
                draft.note_version(event)
            if draft.ending and not linger.expired():
                linger.reschedule(asyncio.get_running_loop().time() + _LINGER)

        try:
            async with linger:
                post = replace(post, headers=headers | given)
                await self._transport.stream(post, feed, self.idle_timeout, self._access)
        except TimeoutError:
            if not linger.expired():
                raise

    def _response(self, draft: Draft, fault: Fault | None, sent: Request) -> Response:
        response = draft.response(self.spec.name, fault)
        usage, cost, fault = response.usage, response.cost, response.fault
        was_served = response.message.content or fault is None or fault.kind == "cancelled"
        if not usage.total and was_served:
            prompt = tokens.estimate_text(sent.system) + tokens.estimate(sent.messages)
            usage = Usage(prompt, tokens.estimate([response.message]), estimated=True)
        elif draft.ending is None and response.message.content:
            # The prompt is counted when a stream starts, but the output only when it ends.
            output = max(usage.output, tokens.estimate([response.message]))
            usage = replace(usage, output=output, estimated=True)
        if cost is None and self.spec.price:
            cost = self.spec.price.of(usage)
        fault = fault and replace(fault, message=self._access.redact(fault.message))
        return Response(response.message, usage, fault, cost, self.spec.version_of(draft.version))


def _checked(response: Response) -> Response:
    """A reply that claims to be over, but can neither pass as an answer nor be run, becomes a fault."""
    message = response.message
    if response.fault or message.stop in ("length", "pause") or message.calls:
        return response
    if message.stop == "tool":
        return replace(response, fault=Fault("empty", "The model stopped to make a call, but made none."))
    if not text_of(message.content).strip():
        return replace(response, fault=Fault("empty", "The model replied with no text and no call."))
    return response
