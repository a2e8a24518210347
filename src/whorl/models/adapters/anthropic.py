"""Anthropic's Messages API."""

import json
from collections.abc import Iterator

from msgspec import Raw
from msgspec.structs import replace

from whorl.core.messages import AssistantMessage, Image, Message, Reasoning, Text, ToolCall, ToolResult
from whorl.models import thinking
from whorl.models.adapters import claude_cache
from whorl.models.adapters.adapter import (
    alternating_turns,
    cached_render,
    key_header,
    output_limit,
    tokens_in,
)
from whorl.models.partial_reply import PartialReply
from whorl.models.provider_errors import ending
from whorl.models.request import Json, Post, Request
from whorl.models.spec import Access, ModelSpec

_LOWEST_BUDGET = 1024
_LONGEST_USUAL_OUTPUT = 64_000
_OUTPUT_LIMITS = (
    (r"claude-3-(haiku|sonnet|opus)", 4096),
    (r"claude-3[-.]5", 8192),
    (thinking.CLAUDE_WITH_BUDGET, 32_000),
    (r"claude-", _LONGEST_USUAL_OUTPUT),
    (r"", 16_384),
)
_COUNTS = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_input_tokens": "cache_read",
    "cache_creation_input_tokens": "cache_write",
}


def post(spec: ModelSpec, access: Access, request: Request) -> Post:
    render = cached_render(spec, request, lambda message: _blocks(message, spec))
    turns = alternating_turns(request.messages, render, "assistant", "content")
    usual = next(limit for family, limit in _OUTPUT_LIMITS if thinking.is_of(family, spec))
    usual = min(spec.most_output, _LONGEST_USUAL_OUTPUT) if spec.most_output else usual
    limit = output_limit(spec, request) or max(1, min(usual, spec.context_window // 4))
    cached = claude_cache.mark(spec, request)
    body: Json = {"model": spec.id, "max_tokens": limit, "messages": turns, "stream": True}
    # The instructions have a mark of their own, so that every session reads them from one cache entry.
    system = [text for text in (request.instructions, request.preamble) if text.strip()]
    if system:
        body["system"] = [{"type": "text", "text": text, **cached} for text in system]
    if request.ends_in_side_question:
        _mark_last_but_one(turns, cached)
    else:
        body |= cached
    if tool := request.tool:
        declared: Json = {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        # Otherwise a long cell arrives in one piece, after a silence that can pass for a dead stream.
        if spec.compat.get("supportsEagerToolInputStreaming", "//api.anthropic.com" in spec.base_url):
            declared["eager_input_streaming"] = True
        body["tools"] = [declared]
    if request.stop:
        body["stop_sequences"] = request.stop
    body |= _thinking(spec, request, limit, turns)
    headers = {"anthropic-version": "2023-06-01", **key_header(spec, access, "x-api-key")}
    return Post(f"{spec.base_url.removesuffix('/v1')}/v1/messages", headers, body)


def _mark_last_but_one(turns: list[Json], mark: Json) -> None:
    """Mark the block before the last. It is replaced, since later requests share the rendered one."""
    places = [(turn["content"], at) for turn in turns[-2:] for at in range(len(turn["content"]))]
    for blocks, at in places[-2:-1]:
        blocks[at] = blocks[at] | mark


def _thinking(spec: ModelSpec, request: Request, limit: int, turns: list[Json]) -> Json:
    level = thinking.level(spec, request, "off minimal low medium high xhigh max")
    if level is None:
        return {}
    if level == "off":
        off = "between_tools" if thinking.is_of(r"claude-sonnet-5[-.][5-9]\b", spec) else "disabled"
        return {"thinking": {"type": spec.compat.get("thinkingOffType") or off}}
    adaptive = thinking.is_of("claude-", spec) and not thinking.is_of(thinking.CLAUDE_WITH_BUDGET, spec)
    if spec.compat.get("forceAdaptiveThinking", adaptive):
        effort = {"effort": "low" if level == "minimal" else level}
        return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": effort}
    budget = min(thinking.BUDGETS[level], limit * 3 // 4)
    if budget < _LOWEST_BUDGET or (thinking.is_of("claude-", spec) and _began_without_thinking(turns)):
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _began_without_thinking(turns: list[Json]) -> bool:
    """Claude takes no budget in the middle of a run of calls that did not open with a thinking block."""
    first_of_run = None
    for turn in reversed(turns):
        first = turn["content"][0]["type"]
        if turn["role"] == "assistant":
            first_of_run = first
        elif first != "tool_result":
            break
    return first_of_run in ("text", "tool_use")


def _blocks(message: Message, spec: ModelSpec) -> Iterator[Json]:
    if isinstance(message, ToolResult):
        content = [_content_block(block) for block in message.content]
        # The API allows only text in an error. Beside an image, the traceback has to speak for itself.
        only_text = all(isinstance(block, Text) for block in message.content)
        failed = {"is_error": True} if message.is_error and only_text else {}
        yield {"type": "tool_result", "tool_use_id": message.call_id, "content": content, **failed}
        return
    paused = isinstance(message, AssistantMessage) and message.stop == "pause"
    for block in message.content:
        match block:
            case ToolCall():
                yield {"type": "tool_use", "id": block.id, "name": block.name, "input": Raw(block.arguments)}
            case Reasoning(replay={"redacted": data}):
                yield {"type": "redacted_thinking", "data": data}
            case Reasoning():
                signature = (block.replay or {}).get("signature", "")
                if signature or spec.compat.get("allowEmptySignature"):
                    yield {"type": "thinking", "thinking": block.text, "signature": signature}
            case Text() if paused and block is message.content[-1]:
                yield _content_block(Text(block.text.rstrip()))  # A request may not end in white space.
            case _:
                yield _content_block(block)


def _content_block(block: Text | Image) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    return {"type": "image", "source": {"type": "base64", "media_type": block.media_type, "data": block.data}}


def read(event: Json, reply: PartialReply) -> None:
    match event.get("type"):
        case "content_block_delta":
            _read_block(event["index"], event["delta"], reply)
        case "content_block_start":
            _read_block(event["index"], event["content_block"], reply)
        case "message_start":
            _read_message(event["message"], reply)
        case "message_delta":
            _read_message({**event["delta"], "usage": event.get("usage")}, reply)
        case "message":
            _read_message(event, reply)


def _read_message(message: Json, reply: PartialReply) -> None:
    usage = message.get("usage") or {}
    # The counts are running totals, and an event may leave out or zero those that have not changed.
    counts = {ours: tokens_in(usage, theirs) for theirs, ours in _COUNTS.items()}
    counts["cache_write_1h"] = tokens_in(usage.get("cache_creation") or {}, "ephemeral_1h_input_tokens")
    reply.usage = replace(reply.usage, **{name: count for name, count in counts.items() if count})
    for index, block in enumerate(message.get("content") or ()):
        _read_block(index, block, reply)
    if reason := message.get("stop_reason"):
        details = message.get("stop_details") or {}
        reply.end(ending(reason, details.get("explanation") or details.get("category")))


def _read_block(index: int, block: Json, reply: PartialReply) -> None:
    """Read a whole block, its start or a delta, all of which name their fields alike."""
    match block.get("type"):
        case "text" | "text_delta":
            reply.part(index, "text").add(block.get("text"))
        case "thinking" | "thinking_delta" | "signature_delta":
            part = reply.part(index, "reasoning")
            part.add(block.get("thinking"))
            if block.get("signature"):
                part.replay["signature"] = block["signature"]
        case "redacted_thinking":
            reply.open(index, "reasoning").replay["redacted"] = block["data"]
        case "tool_use":
            part = reply.open(index, "arguments")
            part.id = block.get("id") or ""
            part.name = block.get("name") or ""
            if block.get("input"):
                part.add(json.dumps(block["input"], ensure_ascii=False))
        # A tool that the server runs itself streams its input in the same way, and is no call of ours.
        case "input_json_delta":
            if call := reply.find(index):
                call.add(block.get("partial_json"))
