"""One call to one model, over whichever protocol it speaks."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from whorl.core.events import Emit
from whorl.core.messages import AssistantMessage, Fault, Stop, Usage, text_of
from whorl.models import fenced_calls, reply_text, tokens
from whorl.models.adapters import anthropic, chat_completions, gemini, responses
from whorl.models.adapters.adapter import Adapter, output_limit
from whorl.models.history import repair
from whorl.models.partial_reply import UNFINISHED, PartialReply
from whorl.models.provider_errors import ProviderFault, stream_fault
from whorl.models.request import Json, Request, Response
from whorl.models.spec import Access, Api, ModelSpec
from whorl.models.transport import Transport

ADAPTERS: dict[Api, Adapter] = {
    "openai-completions": chat_completions,
    "openai-responses": responses,
    "anthropic-messages": anthropic,
    "google-generative-ai": gemini,
}

FindCut = Callable[[Access, Request, int], Awaitable[Fault | None]]
OnCancel = Callable[[Response], None]

# Seconds that a finished reply waits for its token counts and for the server to end the stream.
_LINGER = 5.0


@dataclass
class Model:
    """A model that can be called."""

    spec: ModelSpec
    _access: Access | Callable[[Access | None], Awaitable[Access]]
    """The key and headers, or a function that looks them up for each call."""
    _transport: Transport
    idle_timeout: float
    _find_cut: FindCut | None = None
    """For a server that may drop part of a prompt: given the request and its count, it returns any fault."""

    async def access(self, refused: Access | None = None) -> Access:
        """Return the key and headers for a call. Pass those that were just `refused` to have them renewed."""
        return self._access if isinstance(self._access, Access) else await self._access(refused)

    async def complete(self, request: Request, emit: Emit, on_cancel: OnCancel = lambda _: None) -> Response:
        """Call the model once, or twice if it refuses a key that can be renewed. Raises `MissingKey`.

        Any other failure is a response with a fault. If the call is cancelled, `on_cancel` gets what arrived.
        """
        try:
            access = await self.access()
            response = await self._complete_with(access, request, emit, on_cancel)
            if response.fault and access.may_be_stale(response.fault.status) and not response.usage.total:
                renewed = await self.access(refused=access)
                if renewed != access:
                    return await self._complete_with(renewed, request, emit, on_cancel)
            return response
        except ProviderFault as error:  # The sign-in service is down, which is an outage like any other.
            return Response(AssistantMessage(()), fault=error.fault)

    async def _complete_with(
        self, access: Access, request: Request, emit: Emit, on_cancel: OnCancel
    ) -> Response:
        sent = self._sendable(request)
        response = await self._exchange(access, sent, emit, on_cancel)
        if self._find_cut and not response.fault:
            response = replace(response, fault=await self._find_cut(access, sent, response.usage.prompt))
        is_verbatim = self.spec.compat.get("verbatimReplies")
        if not is_verbatim:
            response = reply_text.with_thoughts_apart(response)
        if not self.spec.native_tools:
            response = fenced_calls.unfence_response(response, request)
        if not is_verbatim:
            response = reply_text.with_written_calls(response, request.tool)
        return _fail_if_empty(response)

    def _sendable(self, request: Request) -> Request:
        """Return the request in a form that this model accepts."""
        if request.repair_cache:
            messages = request.repair_cache.of(request.messages, self.spec)
        else:
            messages = repair(request.messages, self.spec)
        sent = replace(request, messages=messages)
        return sent if self.spec.native_tools else fenced_calls.fence_request(sent)

    async def _exchange(self, access: Access, sent: Request, emit: Emit, on_cancel: OnCancel) -> Response:
        reply = PartialReply(reply_text.LiveThoughts(emit))
        try:
            await self._stream(access, sent, reply)
        except ProviderFault as error:
            # A connection that breaks after the finish reason has taken nothing from the reply.
            if reply.ending is None or error.fault.kind != "incomplete":
                return self._response(access, sent, reply, error.fault)
        except asyncio.CancelledError:
            on_cancel(self._response(access, sent, reply, Fault("cancelled", "The call was cancelled.")))
            raise
        return self._response(access, sent, reply, None)

    async def _stream(self, access: Access, sent: Request, reply: PartialReply) -> None:
        adapter = ADAPTERS[self.spec.api]
        post = adapter.post(self.spec, access, sent)
        given = {**access.headers, "X-Whorl-Purpose": sent.purpose}
        overridden = {name.lower() for name in given}
        headers = {name: value for name, value in post.headers.items() if name.lower() not in overridden}
        post = replace(post, headers=headers | given)
        linger = asyncio.timeout(None)

        def feed(body: Json | list[Json]) -> None:
            for event in body if isinstance(body, list) else (body,):
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise ProviderFault(stream_fault(event))
                adapter.read(event, reply)
                reply.note_version(event)
            if reply.ending and not linger.expired():
                linger.reschedule(asyncio.get_running_loop().time() + _LINGER)

        try:
            async with linger:
                is_done = await self._transport.stream(post, feed, self.idle_timeout, access)
            if is_done and reply.ending is None and reply.parts:
                reply.end(self._ending_without_reason(sent, reply))
        except TimeoutError:
            if not linger.expired():
                raise

    def _ending_without_reason(self, sent: Request, reply: PartialReply) -> Stop:
        """Return how a reply ended that has `[DONE]` but no finish reason. Raises if one was due."""
        if self.spec.compat.get("supportsFinishReason", True):
            raise ProviderFault(replace(UNFINISHED, detail="no_finish_reason"))
        limit = output_limit(self.spec, sent)
        return "length" if limit and reply.usage.output >= limit else "stop"

    def _response(self, access: Access, sent: Request, reply: PartialReply, fault: Fault | None) -> Response:
        """Make a response of what has arrived, estimating the tokens and cost that the provider left out."""
        message, fault = reply.outcome(self.spec.name, fault)
        usage = reply.usage
        was_served = message.content or fault is None or fault.kind == "cancelled"
        if not usage.total and was_served:
            prompt = tokens.estimate_text(sent.system) + tokens.estimate(sent.messages)
            usage = Usage(prompt, tokens.estimate([message]), estimated=True)
        elif reply.ending is None and message.content:
            # The prompt is counted when a stream starts, but the output only when it ends.
            usage = replace(usage, output=max(usage.output, tokens.estimate([message])), estimated=True)
        cost = reply.cost
        if cost is None and self.spec.price:
            cost = self.spec.price.of(usage)
        if fault:
            fault = replace(fault, message=access.redact(fault.message), said=access.redact(fault.said))
        return Response(message, usage, fault, cost, self.spec.version_of(reply.version))


def _fail_if_empty(response: Response) -> Response:
    """Add a fault to a finished reply that has neither an answer nor a call."""
    message = response.message
    if response.fault or message.is_cut or message.calls:
        return response
    if message.stop == "tool":
        return replace(response, fault=Fault("empty", "The model stopped to make a call, but made none."))
    if not text_of(message.content).strip():
        return replace(response, fault=Fault("empty", "The model replied with no text and no call."))
    return response
