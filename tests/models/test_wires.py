"""The checks that stand in for providers accept a repaired history, and refuse what a provider would."""

import pytest

from testbed.wires import APIS, assert_acceptable, render, spec_for, wire
from whorl.agent.tool import IPYTHON
from whorl.core.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolResult, UserMessage
from whorl.models.request import Request

pytestmark = pytest.mark.xdist_group("sdks")

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS
PICTURE = Image("image/png", "aGVsbG8=")
HISTORY = (
    UserMessage((Text("go"), PICTURE)),
    AssistantMessage((ToolCall("call_1", "ipython", '{"code": "1"}'),), "mine/m", "tool"),
    ToolResult("call_1", (Text("1"),)),
    AssistantMessage((Text("done"),), "mine/m"),
    UserMessage((Text("more"),)),
)
REQUEST = Request(
    HISTORY, "Be brief.", "In /project.", IPYTHON, thinking="high", max_tokens=8000, stop=("END",)
)
GONE = object()


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("author", ["mine/m", "other/model"])
def test_every_slice_of_a_damaged_history_is_repaired_to_an_acceptable_one(api, author):
    calls = (ToolCall("a|b", "no such", "{"), ToolCall("a|b", "", "[1]"), ToolCall("x" * 500, "ipython", ""))
    damaged = (
        *HISTORY,
        ToolResult("stray", (PICTURE,)),
        AssistantMessage((Reasoning("hm"), Text(" "), *calls), author, "tool"),
        UserMessage((Text("a notice"),)),
        ToolResult("a|b", (Text(""), PICTURE), is_error=True),
        AssistantMessage((Reasoning("cut"),), author, "length"),
        AssistantMessage((Text("paused "),), author, "pause"),
        AssistantMessage((), author),
        UserMessage(()),
        *HISTORY[1:],
    )
    for start in range(len(damaged)):
        for end in range(start, len(damaged) + 1):
            assert_acceptable(api, Request(damaged[start:end], tool=IPYTHON, thinking="low"))


@pytest.mark.parametrize(
    ("api", "path", "value", "complaint"),
    [
        (CHAT, "surprise", 1, "unknown key"),
        (CHAT, "messages.1.content.1.image_url.surprise", 1, "image_url.surprise: unknown key"),
        (CHAT, "model", GONE, "missing"),
        (CHAT, "max_tokens", "8000", "max_tokens"),
        (CHAT, "reasoning_effort", "lots", "reasoning_effort"),
        (CHAT, "tools", [], "empty list"),
        (CHAT, "messages.1", GONE, "role order"),
        (CHAT, "messages.2", GONE, "has no call"),
        (CHAT, "messages.3", GONE, "no results"),
        (CHAT, "messages.4.content", None, "empty"),
        (CHAT, "messages.2.tool_calls.0.id", "x" * 41, "id format"),
        (CHAT, "messages.2.tool_calls.0.function.arguments", "{", "JSON object"),
        (RESPONSES, "surprise", 1, "unknown key"),
        (RESPONSES, "input.0.content.1.surprise", 1, "content.1.surprise: unknown key"),
        (RESPONSES, "tools.0.strict", GONE, "missing"),
        (RESPONSES, "reasoning.effort", "off", "effort"),
        (RESPONSES, "input.1", GONE, "has no call"),
        (RESPONSES, "input.2", GONE, "no results"),
        (RESPONSES, "input.1.call_id", "x" * 65, "id format"),
        (RESPONSES, "input.1.id", "toolu_1", "id format"),
        (RESPONSES, "input.3", {"type": "reasoning", "id": "rs_1", "summary": []}, "not stored"),
        (ANTHROPIC, "surprise", 1, "unknown key"),
        (ANTHROPIC, "messages.2.content.0.content.0.surprise", 1, "content.0.surprise: unknown key"),
        (ANTHROPIC, "max_tokens", GONE, "missing"),
        (ANTHROPIC, "messages.0.content.1.source.media_type", "image/tiff", "media_type"),
        (ANTHROPIC, "messages.1.content.0.input", "{}", "input"),
        (ANTHROPIC, "messages.2", GONE, "role order"),
        (ANTHROPIC, "messages.2.content.0.tool_use_id", "other", "followed by results"),
        (ANTHROPIC, "messages.1.content.0.id", "a|b", "id format"),
        (ANTHROPIC, "messages.3.content.0.text", " ", "blank"),
        (ANTHROPIC, "thinking.budget_tokens", 8000, "budget"),
        (GEMINI, "surprise", 1, "Extra inputs"),
        (GEMINI, "contents.1.parts.0.functionCall.surprise", 1, "Extra inputs"),
        (GEMINI, "contents.1.parts.0.functionCall.args", "{}", "args"),
        (GEMINI, "generationConfig.thinkingConfig.thinkingLevel", "LOTS", "not a valid"),
        (GEMINI, "contents.4", GONE, "role order"),
        (GEMINI, "contents.2.parts.0.functionResponse.name", "other", "followed by results"),
        (GEMINI, "contents.3.parts", [], "empty"),
    ],
)
def test_one_wrong_field_fails_the_check(api, path, value, complaint):
    parent = body = render(spec_for(api), REQUEST)
    wire(api).check(body)
    *steps, last = (int(step) if step.isdecimal() else step for step in path.split("."))
    for step in steps:
        parent = parent[step]
    if value is GONE:
        del parent[last]
    else:
        parent[last] = value
    with pytest.raises(AssertionError, match=complaint):
        wire(api).check(body)
