"""OpenAI's chat completions, and the many servers that copy it."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from whorl.core.messages import (
    AssistantMessage,
    Content,
    Fault,
    Image,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    text_of,
)
from whorl.models import thinking
from whorl.models.adapters import claude_cache
from whorl.models.adapters.adapter import cached_render, key_header, output_limit
from whorl.models.adapters.openai_shared import cache_fields, cache_header, read_usage
from whorl.models.history import images_after_results
from whorl.models.partial_reply import Part, PartialReply
from whorl.models.provider_errors import ProviderFault, ending, stream_fault
from whorl.models.request import Json, Post, Request
from whorl.models.spec import Access, ModelSpec

_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_AFTER_RESULTS = AssistantMessage((Text("I have the results."),))
_REFUSAL_PIECES = 600
"""As many as a fault's message has room for."""
_USUAL_LEVELS = {
    "openrouter": "off minimal low medium high xhigh",
    "deepseek": "off high max",
    "zai": "off high",
    "qwen": "off high",
    "qwen-chat-template": "off high",
}


def post(spec: ModelSpec, access: Access, request: Request) -> Post:
    compat = spec.compat
    messages = _messages(spec, request)
    if mark := claude_cache.mark(spec, request):
        last = -2 if request.ends_in_side_question and len(messages) > 1 else -1
        messages[last] = _marked_for_cache(messages[last], mark)
        if request.system:
            messages[0] = _marked_for_cache(messages[0], mark)
    body: Json = {"model": spec.id, "messages": messages, "stream": True, **_thinking(spec, request)}
    if compat.get("supportsUsageInStreaming", True):
        body["stream_options"] = {"include_usage": True}
    if tool := request.tool:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        body["tools"] = [{"type": "function", "function": function}]
    if limit := output_limit(spec, request):
        body[compat.get("maxTokensField") or "max_tokens"] = limit
    if request.stop:
        body["stop"] = request.stop
    if spec.weights and request.purpose == "turn":  # The embedded server keeps its work on these on disk.
        body["base_prompt_length"] = len(request.instructions)
    if routing := compat.get("openRouterRouting"):
        body["provider"] = routing
    body |= cache_fields(spec, request, usually_supported=False)
    headers = key_header(spec, access) | cache_header(spec, request)
    return Post(f"{spec.base_url}/chat/completions", headers, body)


def _thinking(spec: ModelSpec, request: Request) -> Json:
    form = str(spec.compat.get("thinkingFormat"))
    level = thinking.level(spec, request, _USUAL_LEVELS.get(form, "low medium high"))
    if level is None:
        return {}
    on = level != "off"
    effort = (spec.compat.get("reasoningEffortMap") or {}).get(level, level if on else "none")
    graded = {"reasoning_effort": effort} if spec.compat.get("supportsReasoningEffort", True) else {}
    switch = {"thinking": {"type": "enabled" if on else "disabled"}}
    match form:
        case "openrouter":
            return {"reasoning": {"effort": effort}}
        case "deepseek":
            return switch | graded if on else switch
        case "zai":
            return switch | graded if on and thinking.is_of(thinking.GLM_WITH_EFFORT, spec) else switch
        case "qwen":
            return {"enable_thinking": on}
        case "qwen-chat-template":
            return {"chat_template_kwargs": {"enable_thinking": on}}
    return graded


def _marked_for_cache(message: Json, mark: Json) -> Json:
    content = message["content"]
    if content is None:
        return message
    *before, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*before, last | mark]}


def _messages(spec: ModelSpec, request: Request) -> list[Json]:
    role = "developer" if spec.compat.get("supportsDeveloperRole") else "system"
    rendered: list[Json] = [{"role": role, "content": request.system}] if request.system else []
    render = cached_render(spec, request, lambda message: _message(message, spec))
    must_alternate = spec.compat.get("requiresAlternatingRoles")
    needs_reply_after_results = must_alternate or spec.compat.get("requiresAssistantAfterToolResult")
    messages = images_after_results(request.messages)
    for message in _with_inputs_joined(messages) if must_alternate else messages:
        if (
            needs_reply_after_results
            and isinstance(message, UserMessage)
            and rendered
            and rendered[-1]["role"] == "tool"
        ):
            rendered += render(_AFTER_RESULTS)
        rendered += render(message)
    return rendered


def _with_inputs_joined(messages: Iterable[Message]) -> list[Message]:
    joined: list[Message] = []
    for message in messages:
        match joined[-1:], message:
            case [UserMessage() as last], UserMessage():
                joined[-1] = UserMessage((*last.content, *message.content))
            case _:
                joined.append(message)
    return joined


def _message(message: Message, spec: ModelSpec) -> Iterator[Json]:
    match message:
        case UserMessage():
            yield {"role": "user", "content": _parts(message.content)}
        case AssistantMessage():
            yield _assistant(message, spec)
        case ToolResult():
            text = text_of(message.content) or "(see the image below)"
            yield {"role": "tool", "tool_call_id": message.call_id, "content": text}


def _parts(content: Content) -> str | list[Json]:
    if not any(isinstance(block, Image) for block in content):
        return text_of(content)
    return [
        {"type": "text", "text": block.text}
        if isinstance(block, Text)
        else {"type": "image_url", "image_url": {"url": block.url}}
        for block in content
    ]


def _assistant(message: AssistantMessage, spec: ModelSpec) -> Json:
    rendered: Json = {"role": "assistant", "content": text_of(message.content) or None}
    needs_content = spec.compat.get("requiresReasoningContentOnAssistantMessages")
    if needs_content:
        rendered["reasoning_content"] = ""
    for block in message.content:
        if isinstance(block, ToolCall):
            function = {"name": block.name, "arguments": block.arguments}
            call = {"id": block.id, "type": "function", "function": function}
            if extra := (block.replay or {}).get("extra_content"):
                call["extra_content"] = extra
            rendered.setdefault("tool_calls", []).append(call)
        elif isinstance(block, Reasoning):
            replay = block.replay or {}
            if details := replay.get("reasoning_details"):
                rendered["reasoning_details"] = details
            if needs_content:
                rendered["reasoning_content"] = block.text
            elif replay.get("field") and not details:
                rendered[replay["field"]] = block.text
    return rendered


def read(event: Json, reply: PartialReply) -> None:
    read_usage(event.get("usage") or (event.get("x_groq") or {}).get("usage"), reply)
    for choice in (event.get("choices") or ())[:1]:
        if choice.get("error"):
            raise ProviderFault(stream_fault({"error": choice["error"]}))
        read_usage(choice.get("usage"), reply)
        delta = choice.get("delta") or choice.get("message") or {}
        _read_reasoning(delta, reply)
        _read_content(delta.get("content"), reply)
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            _read_call(piece.get("index", position), piece, reply)
        if refusal := delta.get("refusal"):
            part = reply.part("refusal", "text")
            part.add(refusal)
            reply.end(ending("refusal", "".join(part.pieces[:_REFUSAL_PIECES])))
        if reason := choice.get("finish_reason"):
            reply.end(ending(reason))
            # OpenRouter calls some of its providers' failures and cut replies a stop.
            native = ending(choice.get("native_finish_reason") or "stop")
            if native == "length" or (isinstance(native, Fault) and native.kind != "incomplete"):
                reply.end(native)


def _read_content(content: Any, reply: PartialReply) -> None:
    if not isinstance(content, list):
        content = [{"text": content}]
    for chunk in content:  # Mistral's reasoning models send lists.
        for thought in chunk.get("thinking") or ():
            _reasoning(reply).add(thought.get("text"))
        if chunk.get("text"):
            reply.part("text", "text").add(chunk["text"])


def _reasoning(reply: PartialReply) -> Part:
    """Return the reasoning part, which comes first even when its signature is the last thing to arrive."""
    part = reply.part("reasoning", "reasoning")
    if reply.parts[0] is not part:
        reply.parts.insert(0, reply.parts.pop())
    return part


def _read_reasoning(delta: Json, reply: PartialReply) -> None:
    field = next((name for name in _REASONING_FIELDS if delta.get(name)), None)
    if field:
        _reasoning(reply).replay["field"] = field
        _reasoning(reply).add(delta[field])
    for detail in delta.get("reasoning_details") or ():
        reply.grow(_merge_detail(_reasoning(reply).replay.setdefault("reasoning_details", []), detail))
        if not field:
            _reasoning(reply).add(detail.get("text") or detail.get("summary"))


def _merge_detail(details: list[Json], piece: Json) -> int:
    """Join a piece of reasoning to its block, which is signed whole. Return the characters added."""
    last = details[-1] if details else {}
    text_field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    is_same_block = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if text_field and is_same_block and not last.get("signature"):
        joined = (last.get(text_field) or "") + (piece.get(text_field) or "")
        last |= {key: value for key, value in piece.items() if value} | {text_field: joined}
        return len(piece.get(text_field) or "")
    details.append(piece)
    return len(str(piece))


def _read_call(index: int | None, piece: Json, reply: PartialReply) -> None:
    call = reply.part(index, "arguments")
    function = piece.get("function") or {}
    # Some servers number every call 0, so that only a new id and a name show where the next one starts.
    if call.name and function.get("name") and piece.get("id") not in (None, "", call.id):
        call = reply.open(index, "arguments")
    call.id = call.id or piece.get("id") or ""
    call.name = call.name or function.get("name") or ""
    if extra := piece.get("extra_content"):  # Gemini's thought signature
        call.replay["extra_content"] = extra
    arguments = function.get("arguments")
    call.add_arguments(json.dumps(arguments) if isinstance(arguments, dict) else arguments)
