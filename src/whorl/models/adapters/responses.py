"""OpenAI's Responses API, used without state on the server: each request carries the whole history."""

from collections.abc import Iterator

from whorl.core.messages import (
    AssistantMessage,
    Content,
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    text_of,
)
from whorl.core.text import encodable
from whorl.models import thinking
from whorl.models.adapters import freeform
from whorl.models.adapters.adapter import cached_render, key_header, output_limit
from whorl.models.adapters.openai_shared import cache_fields, cache_header, read_usage
from whorl.models.partial_reply import Kind, Part, PartialReply
from whorl.models.provider_errors import ProviderFault, ending, stream_fault
from whorl.models.request import Json, Post, Request, Tool
from whorl.models.spec import Access, ModelSpec

_LOWEST_LIMIT = 16
_ITEMS: dict[str, Kind] = {
    "message": "text",
    "reasoning": "reasoning",
    "function_call": "arguments",
    "custom_tool_call": "arguments",
}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "arguments",
}


def post(spec: ModelSpec, access: Access, request: Request) -> Post:
    is_freeform = freeform.is_supported(spec)
    items = _input(spec, request, is_freeform)
    body: Json = {"model": spec.id, "input": items, "stream": True, "store": False}
    if request.system:
        body["instructions"] = request.system
    if tool := request.tool:
        body["tools"] = [_tool(tool, is_freeform)]
        if spec.compat.get("toolsAsInput"):
            items.insert(0, {"type": "additional_tools", "role": "developer", "tools": body.pop("tools")})
    limit = output_limit(spec, request)
    if limit and spec.compat.get("supportsMaxOutputTokens", True):
        body["max_output_tokens"] = max(limit, _LOWEST_LIMIT)
    body |= cache_fields(spec, request, usually_supported=True)
    if spec.reasoning:
        body["include"] = ["reasoning.encrypted_content"]
    level = thinking.level(spec, request)
    if level and spec.compat.get("supportsReasoningEffort", True):
        body["reasoning"] = {"effort": "none" if level == "off" else level}
        if level != "off" and spec.compat.get("supportsReasoningSummary", True):
            body["reasoning"]["summary"] = "auto"
    return Post(f"{spec.base_url}/responses", key_header(spec, access) | cache_header(spec, request), body)


def _tool(tool: Tool, is_freeform: bool) -> Json:
    if is_freeform:
        return {
            "type": "custom",
            "name": tool.name,
            "description": f"{tool.description} {freeform.HOW_TO_WRITE}",
        }
    # Left out, `strict` is on, and the model must then fill in every optional parameter.
    schema = {"parameters": tool.parameters, "strict": False}
    return {"type": "function", "name": tool.name, "description": tool.description, **schema}


def _input(spec: ModelSpec, request: Request, is_freeform: bool) -> list[Json]:
    call_types: dict[str, str] = {}
    render = cached_render(spec, request, lambda message: _items(message, is_freeform, call_types))
    items = []
    for message in request.messages:
        for item in render(message):
            items.append(item)
            if item["type"].endswith("_call"):
                call_types[item["call_id"]] = item["type"]
    return items


def _items(message: Message, is_freeform: bool, call_types: dict[str, str]) -> Iterator[Json]:
    match message:
        case UserMessage():
            yield {"type": "message", "role": "user", "content": _parts(message.content)}
        case ToolResult():
            has_image = any(isinstance(block, Image) for block in message.content)
            output = _parts(message.content) if has_image else text_of(message.content)
            yield {
                "type": f"{call_types[message.call_id]}_output",
                "call_id": message.call_id,
                "output": output,
            }
        case AssistantMessage():
            yield from _output(message, is_freeform)


def _parts(content: Content) -> list[Json]:
    return [
        {"type": "input_text", "text": block.text}
        if isinstance(block, Text)
        else {"type": "input_image", "image_url": block.url, "detail": "auto"}
        for block in content
    ]


def _output(message: AssistantMessage, is_freeform: bool) -> Iterator[Json]:
    # An item's id ties it to the reasoning before it, and is refused when that reasoning is missing.
    # So a freeform call that now goes as a function, and loses its id, takes the reasoning with it.
    keeps_ids = is_freeform or not any((call.replay or {}).get("freeform") for call in message.calls)
    tied = keeps_ids
    for block in message.content:
        replay = block.replay or {}
        id = {"id": replay["id"]} if tied and replay.get("id") else {}
        match block:
            case Reasoning() if keeps_ids and "item" in replay:
                tied = True
                yield replay["item"]
            case Reasoning():
                tied = False
            case Text():
                item: Json = {"type": "message", "role": "assistant", "content": block.text}
                if id:
                    content = [{"type": "output_text", "text": block.text, "annotations": []}]
                    item |= {**id, "status": "completed", "content": content}
                yield item | ({"phase": replay["phase"]} if replay.get("phase") else {})
            case ToolCall():
                yield _call(block, id, is_freeform)


def _call(call: ToolCall, id: Json, is_freeform: bool) -> Json:
    """Render a call in the tool's present form. An item's id is refused on an item of the other form."""
    named = {"call_id": call.id, "name": call.name}
    is_tied_to_function = id and not (call.replay or {}).get("freeform")
    text = freeform.to_text(call.arguments) if is_freeform and not is_tied_to_function else None
    if text is not None:
        return {"type": "custom_tool_call", **id, **named, "input": encodable(text)}
    return {"type": "function_call", **id, **named, "arguments": call.arguments}


def read(event: Json, reply: PartialReply) -> None:
    kind = event.get("type")
    if kind in _DELTAS:
        _part(event.get("item_id"), event.get("output_index"), _DELTAS[kind], reply).add(event.get("delta"))
    elif kind == "response.custom_tool_call_input.delta":
        part = _part(event.get("item_id"), event.get("output_index"), "arguments", reply)
        _add_code(part, event.get("delta") or "")
    elif kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
        _part(event.get("item_id"), event.get("output_index"), "reasoning", reply).add("\n\n")
    elif kind in ("response.output_item.added", "response.output_item.done"):
        _read_item(event["item"], event.get("output_index"), reply, done=kind.endswith("done"))
    elif kind in ("response.completed", "response.incomplete", "response.failed", "response.done"):
        _read_response({"status": kind.removeprefix("response."), **event["response"]}, reply)
    elif kind is None and "output" in event:
        _read_response(event, reply)


def _part(id: str | None, index: int | None, kind: Kind, reply: PartialReply) -> Part:
    """Return an item's part. Some gateways change its id with every event, and llama.cpp gives no index."""
    return reply.part(id if index is None else index, kind)


def _read_item(item: Json, index: int | None, reply: PartialReply, done: bool) -> None:
    if item.get("type") not in _ITEMS:
        return
    part = _part(item.get("id"), index, _ITEMS[item["type"]], reply)
    content = item.get("content") or ()
    if part.kind == "reasoning":
        # The encrypted content of an item that is not done is itself unfinished.
        if done and (item.get("encrypted_content") or content):
            kept = {key: item[key] for key in ("id", "content", "encrypted_content") if item.get(key)}
            part.replay = {"item": {"type": "reasoning", "summary": item.get("summary") or [], **kept}}
        elif done:  # It cannot go back, but what follows it has to know that it was there.
            part.replay = {"id": item.get("id")}
        whole = "\n\n".join(piece["text"] for piece in item.get("summary") or content)
    else:
        part.replay |= {key: item[key] for key in ("id", "phase") if item.get(key)}
        part.id = item.get("call_id") or part.id
        part.name = item.get("name") or part.name
        whole = item.get("arguments") or "".join(piece.get("text", "") for piece in content)
    if done and item["type"] == "custom_tool_call":
        _end_code(part, item)
    elif done:
        part.complete(whole)
        for refusal in (piece["refusal"] for piece in content if piece.get("type") == "refusal"):
            reply.end(ending("refusal", refusal))


def _add_code(part: Part, piece: str) -> None:
    """Add plain code to a call. Front ends see it arrive as they see any other call's arguments."""
    part.add(("" if part.pieces else freeform.OPENING) + freeform.escaped(piece))


def _end_code(part: Part, item: Json) -> None:
    part.replay["freeform"] = True
    if not part.pieces:
        _add_code(part, item.get("input") or "")
    part.add(freeform.CLOSING)
    if whole := item.get("input"):
        part.pieces = [encodable(freeform.to_arguments(whole))]


def _read_response(response: Json, reply: PartialReply) -> None:
    read_usage(response.get("usage"), reply)
    if response.get("error") or response.get("status") == "failed":
        raise ProviderFault(stream_fault({"error": response.get("error") or "The response failed."}))
    output = response.get("output") or ()
    if not reply.parts:
        for index, item in enumerate(output):
            _read_item(item, index, reply, done=True)
    reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status") or "completed"
    if reason == "completed" and any(item.get("status") == "incomplete" for item in output):
        reason = "max_output_tokens"
    reply.end(ending(reason))
