"""Anthropic's side of the Messages API."""

import json
import re
from collections.abc import Iterator
from typing import Any

from anthropic import types
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from pydantic import TypeAdapter

from testbed.wires.said import Said, pieces
from testbed.wires.shapes import require, require_distinct, require_shape

_EVENT: TypeAdapter[Any] = TypeAdapter(types.RawMessageStreamEvent)
_STOPS = {"stop": "end_turn", "tool": "tool_use", "length": "max_tokens"}
_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def check(body: Any) -> None:
    require_shape(body, MessageCreateParamsStreaming)
    turns = body["messages"]
    roles = [turn["role"] for turn in turns]
    require(
        roles and roles == [("user", "assistant")[n % 2] for n in range(len(roles))], f"role order: {roles}"
    )
    calls: list[str] = []
    for turn in turns:
        blocks = turn["content"]
        require(blocks, "a message must not be empty")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(calls), f"calls {calls} are followed by results {results}")
        require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), "results must come first")
        require("thinking" not in blocks[-1]["type"], "a message must not end in thinking")
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            _check_block(block)
    require(not calls, f"calls {calls} have no results")
    require_distinct(b["id"] for turn in turns for b in turn["content"] if b["type"] == "tool_use")
    for block in body.get("system", ()):
        _check_block(block)
    if roles[-1] == "assistant":
        text = turns[-1]["content"][-1].get("text", "")
        require(text == text.rstrip(), "a final assistant message must not end in white space")
    require(json.dumps(body).count('"cache_control": {') <= 4, "at most four cache marks")
    lifetimes = re.findall(r'"cache_control": \{(.*?)\}', json.dumps(body))
    require(len(set(lifetimes)) <= 1, "Whorl's marks must agree, as a longer one may not follow a shorter")
    if (budget := body.get("thinking", {}).get("budget_tokens")) is not None:
        require(1024 <= budget < body["max_tokens"], "the budget must be from 1024 to below max_tokens")


def _check_block(block: Any) -> None:
    match block["type"]:
        case "text":
            require(block["text"].strip(), "text must not be blank")
        case "thinking":
            require(block["signature"], "thinking must be signed")
        case "tool_use":
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"call id format: {block['id']}")
        case "tool_result":
            for inner in block["content"]:
                require(inner["type"] == "text" or not block.get("is_error"), "an error must be text only")
                _check_block(inner)


def events(said: Said) -> list[Any]:
    return [_EVENT.validate_python(event, extra="forbid") for event in _events(said)]


def _events(said: Said) -> Iterator[dict[str, Any]]:
    usage: dict[str, Any] = {
        "input_tokens": said.usage.input,
        "output_tokens": 1,
        "cache_read_input_tokens": said.usage.cache_read,
        "cache_creation_input_tokens": said.usage.cache_write,
    }
    if for_an_hour := said.usage.cache_write_1h:
        rest = said.usage.cache_write - for_an_hour
        usage["cache_creation"] = {
            "ephemeral_1h_input_tokens": for_an_hour,
            "ephemeral_5m_input_tokens": rest,
        }
    message = {"id": f"msg_{said.number}", "type": "message", "role": "assistant", "model": "m"}
    yield {"type": "message_start", "message": {**message, "content": [], "usage": usage}}
    for index, (block, deltas) in enumerate(_blocks(said)):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    if said.stop:
        reason = {"stop_reason": _STOPS.get(said.stop, said.stop)}
        yield {"type": "message_delta", "delta": reason, "usage": {"output_tokens": said.usage.output}}
        yield {"type": "message_stop"}


def _blocks(said: Said) -> Iterator[tuple[dict[str, Any], list[dict[str, str]]]]:
    if said.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(said.reasoning)]
        signature = {"type": "signature_delta", "signature": said.signature}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]
        yield {"type": "redacted_thinking", "data": said.signature[::-1]}, []
    if said.text:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(said.text)]
    for id, arguments in zip(said.ids, said.calls, strict=True):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", *pieces(arguments))]
        yield {"type": "tool_use", "id": id, "name": "ipython", "input": {}}, deltas


def error(status: int, message: str) -> Any:
    cause = {"type": _ERRORS.get(status, "api_error"), "message": message}
    return types.ErrorResponse.model_validate({"type": "error", "error": cause})


def stream_error(message: str) -> Any:
    return types.ErrorResponse(
        type="error", error=types.OverloadedError(type="overloaded_error", message=message)
    )
