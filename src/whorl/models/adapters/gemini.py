"""Google's Gemini API."""

import itertools
import json
from collections.abc import Iterator
from urllib.parse import quote

from msgspec import Raw

from whorl.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Reasoning,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    text_of,
)
from whorl.models import thinking
from whorl.models.adapters.adapter import (
    alternating_turns,
    cached_render,
    key_header,
    output_limit,
    tokens_in,
)
from whorl.models.history import images_after_results
from whorl.models.partial_reply import Kind, PartialReply
from whorl.models.provider_errors import ending
from whorl.models.request import Json, Post, Request
from whorl.models.spec import Access, ModelSpec

_SIGNATURE = "thoughtSignature"
# Google's stand-in for the signature of a call that the model did not make itself.
_UNSIGNED = "skip_thought_signature_validator"


def post(spec: ModelSpec, access: Access, request: Request) -> Post:
    replies = (message for message in request.messages if isinstance(message, AssistantMessage))
    names = {call.id: call.name for reply in replies for call in reply.calls}
    results_hold_images = thinking.is_of(r"gemini-[3-9]", spec)
    messages = request.messages if results_hold_images else images_after_results(request.messages)
    checks_signatures = not thinking.is_of(r"gemini-[12]|gemma", spec)
    render = cached_render(
        spec, request, lambda message: _parts(message, names, checks_signatures, results_hold_images)
    )
    # A turn that holds results may hold nothing else.
    runs = itertools.groupby(messages, key=lambda message: isinstance(message, ToolResult))
    turns = [turn for _, run in runs for turn in alternating_turns(run, render, "model", "parts")]
    body: Json = {"contents": turns}
    if request.system:
        body["systemInstruction"] = {"parts": [{"text": request.system}]}
    if tool := request.tool:
        schema = {"parametersJsonSchema": tool.parameters}
        function = {"name": tool.name, "description": tool.description, **schema}
        body["tools"] = [{"functionDeclarations": [function]}]
    config = {
        "maxOutputTokens": output_limit(spec, request),
        "stopSequences": request.stop,
        "thinkingConfig": spec.reasoning and _thinking(spec, request),
    }
    if config := {name: value for name, value in config.items() if value}:
        body["generationConfig"] = config
    path = quote(spec.id if spec.id.startswith(("models/", "tunedModels/")) else f"models/{spec.id}")
    url = f"{spec.base_url}/{path}:streamGenerateContent?alt=sse"
    return Post(url, key_header(spec, access, "x-goog-api-key"), body)


def _thinking(spec: ModelSpec, request: Request) -> Json:
    level = thinking.level(spec, request)
    if level is None:
        return {"includeThoughts": True}
    if level == "off":
        return {"thinkingBudget": 0}
    if thinking.is_of(thinking.GEMINI_WITH_BUDGET, spec):
        return {"includeThoughts": True, "thinkingBudget": thinking.BUDGETS[level]}
    return {"includeThoughts": True, "thinkingLevel": "XHIGH" if level == "max" else level.upper()}


def _parts(
    message: Message, names: dict[str, str], must_sign: bool, results_hold_images: bool
) -> Iterator[Json]:
    match message:
        case UserMessage():
            for shown in message.content:
                yield _image(shown) if isinstance(shown, Image) else {"text": shown.text}
        case ToolResult():
            response = {"error" if message.is_error else "output": text_of(message.content)}
            call: Json = {"id": message.call_id, "name": names[message.call_id]}
            images = [_image(shown) for shown in message.content if isinstance(shown, Image)]
            if images and results_hold_images:
                call["parts"] = images
            yield {"functionResponse": {**call, "response": response}}
        case AssistantMessage():
            for block in message.content:
                signature = (block.replay or {}).get(_SIGNATURE)
                part: Json
                if isinstance(block, ToolCall):
                    function = {"id": block.id, "name": block.name, "args": Raw(block.arguments)}
                    part = {"functionCall": function}
                    if must_sign and not signature:
                        signature = _UNSIGNED
                    must_sign = False  # of several calls in one reply, only the first is signed
                elif isinstance(block, Reasoning):
                    part = {"text": block.text, "thought": True}
                else:
                    part = {"text": block.text}
                yield part | ({_SIGNATURE: signature} if signature else {})


def _image(image: Image) -> Json:
    return {"inlineData": {"mimeType": image.media_type, "data": image.data}}


def read(event: Json, reply: PartialReply) -> None:
    usage = event.get("usageMetadata") or {}
    if prompt := tokens_in(usage, "promptTokenCount"):
        cached = tokens_in(usage, "cachedContentTokenCount")
        output = tokens_in(usage, "candidatesTokenCount") + tokens_in(usage, "thoughtsTokenCount")
        reply.usage = Usage(max(0, prompt - cached), output, cached)
    if blocked := (event.get("promptFeedback") or {}).get("blockReason"):
        reply.end(ending("refusal", f"the prompt was blocked, {blocked}"))
    for candidate in (event.get("candidates") or ())[:1]:
        for piece in (candidate.get("content") or {}).get("parts") or ():
            _read_part(piece, reply)
        reason = candidate.get("finishReason")
        if reason and reason != "FINISH_REASON_UNSPECIFIED":
            reply.end(ending(reason, candidate.get("finishMessage")))


def _read_part(piece: Json, reply: PartialReply) -> None:
    kind: Kind = "reasoning" if piece.get("thought") else "text"
    if call := piece.get("functionCall"):
        part = reply.open("latest", "arguments")
        part.id = call.get("id") or ""
        part.name = call.get("name") or ""
        part.add(json.dumps(call.get("args") or {}, ensure_ascii=False))
    elif piece.get("text"):
        part = reply.part("latest", kind)
        part.add(piece["text"])
    else:  # A signature can come in an empty part, after the one that it belongs to.
        part = reply.find("latest") or reply.open("latest", "reasoning")
    if signature := piece.get(_SIGNATURE):
        part.replay.setdefault(_SIGNATURE, signature)
