"""What only some protocols, models and servers do."""

import json

import pytest

from testbed import wires
from testbed.scripted import Raw, sse
from testbed.wires import APIS, frames, render, spec_for, wire
from testbed.wires.line import GO, Line
from testbed.wires.said import Said
from whorl.core.messages import AssistantMessage, Image, Text, Thinking, ToolCall, ToolResult, Usage, text_of
from whorl.models.provider_errors import http_fault
from whorl.models.request import Request

pytestmark = pytest.mark.xdist_group("sdks")

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS
CELL = '{"code": "1"}'
CALLED = (AssistantMessage((ToolCall("a|b", "ipython", CELL),), "other/m"), ToolResult("a|b", (Text("1"),)))


@pytest.fixture
async def line(api, model):
    line = Line(api, model)
    yield line
    await line.transport.close()


def adaptive(effort):
    return {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": effort}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def effort(word):
    return {"reasoning": {"effort": word, "summary": "auto"}}


def thoughts(**config):
    return {"generationConfig": {"thinkingConfig": {"includeThoughts": True, **config}}}


def added_by(level, api, **fields):
    body, bare = (render(spec_for(api, **fields), Request((GO,), thinking=each)) for each in (level, None))
    return {key: value for key, value in body.items() if value != bare.get(key)}


@pytest.mark.parametrize(
    ("api", "id", "level", "sent"),
    [
        (ANTHROPIC, "claude-haiku-4-5-20251001", "low", budget(4096)),
        (ANTHROPIC, "claude-sonnet-4-20250514", "max", budget(24_000)),
        (ANTHROPIC, "claude-opus-4-5", "off", {"thinking": {"type": "disabled"}}),
        (ANTHROPIC, "claude-opus-4-6", "minimal", adaptive("low")),
        (ANTHROPIC, "claude-opus-4-6", "xhigh", adaptive("max")),
        (ANTHROPIC, "claude-opus-4-8", "xhigh", adaptive("xhigh")),
        (ANTHROPIC, "claude-sonnet-5-5", "off", {"thinking": {"type": "between_tools"}}),
        (ANTHROPIC, "claude-fable-5", "off", adaptive("low")),
        (ANTHROPIC, "kimi-k2", "medium", budget(8192)),
        (RESPONSES, "gpt-5", "off", effort("minimal")),
        (RESPONSES, "gpt-5", "max", effort("high")),
        (RESPONSES, "gpt-5.1", "minimal", effort("low")),
        (RESPONSES, "gpt-5.2", "off", {"reasoning": {"effort": "none"}}),
        (RESPONSES, "gpt-5.2-pro", "low", effort("medium")),
        (RESPONSES, "gpt-5.6-sol", "max", effort("max")),
        (CHAT, "o3", "xhigh", {"reasoning_effort": "high"}),
        (CHAT, "gpt-5.4", "off", {"reasoning_effort": "none"}),
        (CHAT, "unknown", "off", {"reasoning_effort": "low"}),
        (GEMINI, "gemini-2.5-flash", "off", {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}),
        (GEMINI, "gemini-2.5-flash", "max", thoughts(thinkingBudget=24_576)),
        (GEMINI, "gemini-2.5-pro", "off", thoughts(thinkingBudget=1024)),
        (GEMINI, "gemini-3-pro-preview", "medium", thoughts(thinkingLevel="HIGH")),
        (GEMINI, "gemini-3-flash-preview", "off", thoughts(thinkingLevel="MINIMAL")),
    ],
)
def test_a_thinking_level_becomes_the_nearest_that_the_model_has(api, id, level, sent):
    assert added_by(level, api, id=id) == sent


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("max_tokens", [None, 1, 1500])
def test_every_level_is_acceptable_for_every_family(api, max_tokens):
    for id in (
        "claude-haiku-4-5",
        "claude-sonnet-5-5",
        "gpt-5",
        "gpt-6-sol",
        "gemini-2.5-pro",
        "gemini-4",
        "m",
    ):
        for compat in ({}, {"thinkingLevels": list(Thinking.__args__)}):
            for level in Thinking.__args__:
                request = Request((GO,), thinking=level, max_tokens=max_tokens)
                wire(api).check(render(spec_for(api, id=id, compat=compat), request))


@pytest.mark.parametrize(
    ("form", "high", "off"),
    [
        ("openrouter", {"reasoning": {"effort": "high"}}, {"reasoning": {"effort": "none"}}),
        (
            "deepseek",
            {"thinking": {"type": "enabled"}, "reasoning_effort": "high"},
            {"thinking": {"type": "disabled"}},
        ),
        ("zai", {"thinking": {"type": "enabled"}}, {"thinking": {"type": "disabled"}}),
        ("qwen", {"enable_thinking": True}, {"enable_thinking": False}),
    ],
)
def test_compatible_servers_get_thinking_in_their_own_form(form, high, off):
    assert [added_by(level, CHAT, compat={"thinkingFormat": form}) for level in ("high", "off")] == [
        high,
        off,
    ]


@pytest.mark.parametrize(
    ("level", "sent"), [("off", "low"), ("low", "low"), ("medium", "high"), ("high", "high"), ("max", "max")]
)
def test_glm_5_3_always_thinks_and_is_told_how_hard(level, sent):
    added = added_by(level, CHAT, id="glm-5.3", compat={"thinkingFormat": "zai"})
    assert added == {"thinking": {"type": "enabled"}, "reasoning_effort": sent}


@pytest.mark.parametrize(
    ("id", "rest"),
    [("gemini-2.5-pro", [["text", "inlineData", "text"]]), ("gemini-3.8-flash", [["text"]])],
)
def test_geminis_results_have_a_turn_of_their_own(id, rest):
    shown = ToolResult("a|b", (Text("1"), Image("image/png", "aGVsbG8=")))
    wire(GEMINI).check(body := render(spec_for(GEMINI, id=id), Request((GO, CALLED[0], shown, GO))))
    _, _, results, *later = body["contents"]
    [result] = (part["functionResponse"] for part in results["parts"])
    assert [[next(iter(part)) for part in turn["parts"]] for turn in later] == rest
    inside = [{"inlineData": {"mimeType": "image/png", "data": "aGVsbG8="}}]
    assert result.get("parts") == (inside if id == "gemini-3.8-flash" else None)


def test_claude_gets_no_budget_in_a_run_of_calls_that_began_without_thinking():
    spec = spec_for(ANTHROPIC, id="claude-haiku-4-5")
    assert "thinking" not in render(spec, Request((GO, *CALLED), thinking="low"))
    answered = (GO, *CALLED, AssistantMessage((Text("1"),)), GO)
    assert "thinking" in render(spec, Request(answered, thinking="low"))


def test_claude_on_openrouter_gets_cache_marks():
    spec = spec_for(CHAT, provider="openrouter", id="anthropic/claude-opus-4.6")
    messages = render(spec, Request((GO, *CALLED), "Be brief."))["messages"]
    assert ["cache_control" in json.dumps(message) for message in messages] == [True, False, False, True]


def test_mistral_gets_its_own_ids_and_never_a_user_straight_after_a_result():
    compat = {"toolCallIdFormat": "mistral", "requiresAssistantAfterToolResult": True}
    wire(CHAT).check(body := render(spec_for(CHAT, compat=compat), Request((GO, *CALLED, GO))))
    assert [message["role"] for message in body["messages"]] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    id = body["messages"][2]["tool_call_id"]
    assert len(id) == 9 and id.isalnum()


def chunks(*deltas, finish="tool_calls", **last):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return Raw(
        [sse(event) for event in (*events, {"choices": [{"delta": {}, "finish_reason": finish}], **last})]
    )


def call(id, **fields):
    return {
        "tool_calls": [{"index": 0, "id": id, "function": {"name": "ipython", "arguments": CELL}, **fields}]
    }


@pytest.mark.parametrize("api", [CHAT])
class TestCompatibleServers:
    async def test_deepseek_has_reasoning_content_on_every_assistant_turn(self, line):
        line.spec = {"compat": {"requiresReasoningContentOnAssistantMessages": True}}
        usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_cache_hit_tokens": 64}
        response = await line.ask(chunks({"reasoning_content": "Hm."}, call("c"), usage=usage), *CALLED)
        assert response.usage == Usage(36, 5, 64)
        await line.ask(Said("done"), *CALLED, response.message, ToolResult("c", (Text("1"),)))
        wires.check(line.server.requests[-1])
        assert [m["reasoning_content"] for m in line.body["messages"] if m["role"] == "assistant"] == [
            "",
            "Hm.",
        ]

    async def test_mistrals_count_of_cache_reads(self, line):
        usage = {"prompt_tokens": 100, "completion_tokens": 5, "num_cached_tokens": 64}
        assert (await line.ask(chunks(call("c"), usage=usage))).usage == Usage(36, 5, 64)

    async def test_calls_that_are_all_numbered_zero_stay_apart(self, line):
        message = (await line.ask(chunks(call("a"), call("b"), finish="stop"))).message
        assert (message.stop, [(c.id, c.arguments) for c in message.calls]) == (
            "tool",
            [("a", CELL), ("b", CELL)],
        )

    async def test_a_gateway_passes_on_geminis_signature(self, line):
        extra = {"google": {"thought_signature": "c2VhbA=="}}
        await line.ask(Said("done"), (await line.ask(chunks(call("a", extra_content=extra)))).message)
        assert line.body["messages"][2]["tool_calls"][0]["extra_content"] == extra

    async def test_a_gateways_own_cost_wins(self, line):
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "cost": 0.25}
        assert (await line.ask(chunks({"content": "ok"}, finish="stop", usage=usage))).cost == 0.25

    async def test_a_character_split_between_deltas_is_joined(self, line):
        response = await line.ask(chunks({"content": "a\ud83c"}, {"content": "\udf00"}, finish="stop"))
        assert text_of(response.message.content) == "a🌀" and response.usage.estimated

    @pytest.mark.parametrize("native", ["length", "MAX_TOKENS"])
    async def test_a_cut_reply_that_a_gateway_calls_finished_is_still_cut(self, line, native):
        choice = {"delta": call("a"), "finish_reason": "tool_calls", "native_finish_reason": native}
        assert (await line.ask(Raw([sse({"choices": [choice]})]))).message.stop == "length"

    async def test_overflow_as_a_finish_reason(self, line):
        response = await line.ask(chunks({"content": "So"}, finish="model_context_window_exceeded"))
        assert response.fault.kind == "overflow"


@pytest.mark.parametrize("api", [ANTHROPIC])
async def test_a_paused_turn_is_sent_back_with_no_word_from_the_user(line):
    response = await line.ask(Said("Searching. ", stop="pause_turn"))
    assert (response.fault, response.message.stop) == (None, "pause")
    await line.ask(Said("Found."), response.message)
    assert line.body["messages"][-1] == {
        "role": "assistant",
        "content": [{"type": "text", "text": "Searching."}],
    }


@pytest.mark.parametrize("api", [ANTHROPIC])
async def test_a_signature_that_comes_twice_goes_back_once(line):
    events = wire(ANTHROPIC).events(said := Said("42", reasoning="Hm."))
    events[1].content_block.signature = said.signature
    await line.ask(Said("ok"), (await line.ask(Raw(frames(ANTHROPIC, events)))).message, GO)
    assert line.body["messages"][1]["content"][0]["signature"] == said.signature


@pytest.mark.parametrize("api", [RESPONSES])
async def test_items_lose_their_ids_when_the_reasoning_before_them_cannot_go_back(line):
    events = wire(RESPONSES).events(Said("Running.", (CELL,), "Hm.", "tool"))
    events = [event for event in events if "summary" not in event.type]
    for item in (event.item for event in events if "output_item" in event.type and event.output_index == 0):
        item.encrypted_content, item.summary = None, []
    await line.ask(Said("done"), (await line.ask(Raw(frames(RESPONSES, events)))).message)
    wires.check(line.server.requests[-1])
    assert len(line.body["input"]) == 4 and not [item for item in line.body["input"] if "id" in item]


@pytest.mark.parametrize("api", [GEMINI])
async def test_a_blocked_prompt_is_a_refusal(line):
    fault = (await line.ask(Raw([sse({"promptFeedback": {"blockReason": "JAILBREAK"}})]))).fault
    assert fault.kind == "refusal" and "JAILBREAK" in fault.message


WHOLE = {
    CHAT: {"choices": [{"message": {"content": "whole"}, "finish_reason": "stop"}]},
    RESPONSES: {"status": "completed", "output": [{"type": "message", "content": [{"text": "whole"}]}]},
    ANTHROPIC: {"type": "message", "content": [{"type": "text", "text": "whole"}], "stop_reason": "end_turn"},
    GEMINI: [{"candidates": [{"content": {"parts": [{"text": "whole"}]}, "finishReason": "STOP"}]}],
}


@pytest.mark.parametrize("api", APIS)
async def test_a_server_that_does_not_stream_is_understood(line, api):
    response = await line.ask(
        Raw([json.dumps(WHOLE[api]).encode()], 200, {"Content-Type": "application/json"})
    )
    assert (response.fault, text_of(response.message.content)) == (None, "whole")


@pytest.mark.parametrize(
    ("status", "words", "kind"),
    [
        (400, "the request exceeds the available context size, try increasing it", "overflow"),
        (
            400,
            "This endpoint's maximum context length is 32768 tokens. You requested about 40000",
            "overflow",
        ),
        (400, "Please reduce the length of the messages or completion.", "overflow"),
        (
            400,
            "Prompt contains 140000 tokens, too large for model with 131072 maximum context length",
            "overflow",
        ),
        (400, "input length and `max_tokens` exceed context limit: 190000 + 21333 > 200000", "overflow"),
        (500, "litellm.ContextWindowExceededError: Input is too long for requested model.", "overflow"),
        (
            429,
            "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.",
            "overflow",
        ),
        (
            429,
            "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 4000.",
            "unavailable",
        ),
        (429, "Too many tokens, please wait before trying again.", "unavailable"),
        (429, "You exceeded your current quota, please check your plan and billing details.", "credentials"),
        (400, "Your credit balance is too low to access the Anthropic API.", "credentials"),
        (400, "API key not valid. Please pass a valid API key.", "credentials"),
        (400, "max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens", "rejected"),
    ],
)
def test_an_error_is_known_by_its_words(status, words, kind):
    assert http_fault(status, json.dumps({"error": {"message": words}}), {}).kind == kind


NOW = {"Date": "Wed, 01 Jul 2026 12:00:00 GMT"}


@pytest.mark.parametrize(
    ("headers", "body", "wait"),
    [
        ({"retry-after-ms": "1500", "Retry-After": "2"}, "", 1.5),
        ({**NOW, "Retry-After": "Wed, 01 Jul 2026 12:01:30 GMT"}, "", 90),
        ({**NOW, "anthropic-ratelimit-tokens-reset": "2026-07-01T12:00:20Z"}, "", 20),
        ({"x-ratelimit-reset-tokens": "6m12s", "x-ratelimit-remaining-tokens": "0"}, "", 372),
        ({"x-ratelimit-reset-tokens": "6m12s", "x-ratelimit-remaining-tokens": "9"}, "", None),
        ({}, '{"error": {"details": [{"retryDelay": "31s"}]}}', 31),
        ({}, "Please try again in 1.5s.", 1.5),
        ({"Retry-After": "soon"}, "", None),
        ({"Retry-After": "inf"}, "", None),
        ({"Retry-After": "-5"}, "", 0),
    ],
)
def test_a_reset_is_read_however_it_is_given(headers, body, wait):
    assert http_fault(429, body, headers).retry_after == wait


def test_openrouters_routing_rules_are_sent():
    spec = spec_for(CHAT, compat={"openRouterRouting": {"zdr": True}})
    assert render(spec, Request((GO,)))["provider"] == {"zdr": True}
