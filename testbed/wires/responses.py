"""OpenAI's side of the Responses API."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from openai.types.responses import ResponseErrorEvent, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from testbed.wires import chat_completions
from testbed.wires.said import Said, pieces
from testbed.wires.shapes import require, require_distinct, require_shape

_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_CALLS = ("function_call", "custom_tool_call")
_INCOMPLETE = {"length": "max_output_tokens", "refusal": "content_filter"}
# Each event is checked against the one type that it names, which is far quicker than trying them all.
_EVENTS = {
    get_args(each.model_fields["type"].annotation)[0]: each
    for each in get_args(get_args(ResponseStreamEvent)[0])
}

Json = dict[str, Any]


def check(body: Any) -> None:
    require_shape(body, ResponseCreateParamsStreaming)
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key must be at most 64 characters")
    items = body["input"]
    require(items and items[0].get("role") == "user", "role order: the user must speak first")
    unanswered: dict[str, str] = {}
    for position, item in enumerate(items):
        require("id" not in item or item["id"].startswith(_PREFIXES[item["type"]]), "item id format")
        match item["type"]:
            case "message":
                require(item["content"], "a message must not be empty")
                require(item["role"] == "assistant" or not unanswered, f"calls {unanswered} have no results")
            case "reasoning":
                require(item.get("encrypted_content") or item.get("content"), "reasoning is not stored")
                led_on = any("id" in each for each in items[position + 1 : position + 2])
                require(led_on, "reasoning must be followed by the item that it led to")
            case "function_call" | "custom_tool_call":
                require(0 < len(item["call_id"]) <= 64, f"call id format: {item['call_id']}")
                require(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", item["name"]), "call name format")
                unanswered[item["call_id"]] = item["type"]
            case "function_call_output" | "custom_tool_call_output":
                require(item["call_id"] in unanswered, f"result {item['call_id']} has no call")
                call_type = unanswered.pop(item["call_id"])
                require(item["type"] == f"{call_type}_output", "a result must be of its call's type")
    require(not unanswered, f"calls {unanswered} have no results")
    require_distinct(item["call_id"] for item in items if item["type"] in _CALLS)
    require_distinct(item["id"] for item in items if "id" in item)


def events(said: Said) -> list[Any]:
    numbered = ({**event, "sequence_number": number} for number, event in enumerate(_events(said)))
    return [_EVENTS[event["type"]].model_validate(event, extra="forbid") for event in numbered]


def _events(said: Said) -> Iterator[Json]:
    response = {
        "id": f"resp_{said.number}",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "output": [],
    }
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
    items = list(_items(said))
    for index, (item, at_first, steps) in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item | at_first}
        yield from ({**step, "output_index": index, "item_id": item["id"]} for step in steps)
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    if not said.stop:
        return
    usage = {
        "input_tokens": said.usage.prompt,
        "input_tokens_details": {
            "cached_tokens": said.usage.cache_read,
            "cache_write_tokens": said.usage.cache_write,
        },
        "output_tokens": said.usage.output,
        "output_tokens_details": {"reasoning_tokens": said.usage.output // 2},
        "total_tokens": said.usage.total,
    }
    response |= {"output": [item for item, _, _ in items], "usage": usage, "status": "completed"}
    if said.stop not in ("stop", "tool"):
        reason = _INCOMPLETE.get(said.stop, said.stop)
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    yield {"type": f"response.{response['status']}", "response": response}


def _items(said: Said) -> Iterator[tuple[Json, Json, list[Json]]]:
    """Each finished item, how it differs when it is added, and the events in between."""
    item: Json
    if said.reasoning:
        part: Json = {"type": "summary_text", "text": said.reasoning}
        item = {"type": "reasoning", "id": f"rs_{said.number}", "summary": [part]}
        added = {"type": "response.reasoning_summary_part.added", "part": {**part, "text": ""}}
        steps = [
            {**step, "summary_index": 0}
            for step in (added, *_deltas("reasoning_summary_text", said.reasoning))
        ]
        at_first = {"summary": [], "encrypted_content": said.signature[:8]}
        yield {**item, "encrypted_content": said.signature}, at_first, steps
    if said.text:
        part = {"type": "output_text", "text": said.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{said.number}", "role": "assistant", "content": [part]}
        item |= {"status": "completed", "phase": "commentary" if said.calls else "final_answer"}
        added = {"type": "response.content_part.added", "part": {**part, "text": ""}}
        deltas = ({**delta, "logprobs": []} for delta in _deltas("output_text", said.text))
        steps = [{**step, "content_index": 0} for step in (added, *deltas)]
        yield item, {"content": [], "status": "in_progress"}, steps
    for index, (id, arguments) in enumerate(zip(said.ids, said.calls, strict=True)):
        kind, field = ("custom_tool_call", "input") if said.freeform else ("function_call", "arguments")
        item = {
            "type": kind,
            "id": f"{_PREFIXES[kind]}_{said.number}x{index}",
            "call_id": id,
            "name": "ipython",
        }
        yield {**item, field: arguments}, {field: ""}, _deltas(f"{kind}_{field}", arguments)


def _deltas(kind: str, text: str) -> list[Json]:
    return [{"type": f"response.{kind}.delta", "delta": piece} for piece in pieces(text)]


error = chat_completions.error


def stream_error(message: str) -> Any:
    return ResponseErrorEvent(type="error", code="server_error", message=message, sequence_number=99)
