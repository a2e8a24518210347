"""What local and compatible servers send that their protocol does not allow."""

import json
import re
from pathlib import Path

import pytest

from testbed.scripted import Raw, Reply, sse
from testbed.wires.line import Line
from whorl.core.messages import Reasoning, Text, text_of
from whorl.models.config import ProviderConfig
from whorl.models.provider_errors import http_fault
from whorl.models.providers import presets

CELL = '{"code": "print({1: 2})"}'
CALL = f'{{"name": "ipython", "arguments": {CELL}}}'
END = sse({"choices": [{"delta": {}, "finish_reason": "stop"}]})


@pytest.fixture
async def line(model):
    line = Line("openai-completions", model)
    yield line
    await line.transport.close()


def deltas(*each):
    return Raw([b"".join(sse({"choices": [{"delta": delta}]}) for delta in each) + END])


@pytest.mark.parametrize(
    "pieces",
    [
        list(CELL),
        [CELL[:end] for end in range(1, len(CELL) + 1)],
        ["{}", '{"code": "pri"}', CELL],
        [CELL[:9], CELL[9:], CELL],
    ],
    ids=["true deltas", "all so far", "closed each time", "whole at the end"],
)
async def test_a_call_is_read_whether_or_not_its_chunks_repeat_earlier_ones(line, pieces):
    calls = ({"index": 0, "id": "a", "function": {"name": "ipython", "arguments": each}} for each in pieces)
    response = await line.ask(deltas(*({"tool_calls": [call]} for call in calls)))
    assert [call.arguments for call in response.message.calls] == [CELL]


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (f"<tool_call>{CALL}</tool_call>", 1),
        (f"<think>Hm.</think>Running.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>\n{CALL}", 2),
        (f"[TOOL_CALLS][{CALL}]", 1),
        (f'<|python_tag|>{{"name": "ipython", "parameters": {CELL}}}', 1),
        (CALL, 1),
        (f"```json\n{CALL}\n```", 1),
        (f"Let me run it:<tool_call>\n{CALL}\n</tool_call>", 1),
        (f"Like this:\n```json\n{CALL}\n```", 0),
        ('```json\n{"name": "ipython", "version": "9"}\n```', 0),
        (f"It writes `<tool_call>{CALL}</tool_call>`.", 0),
        (f"Like this:\n```xml\n<tool_call>{CALL}</tool_call>\n```", 0),
        (f"<think>\n<tool_call>{CALL}</tool_call>\n</think>No need.", 0),
        ('{"name": "ipython", "version": "9"}', 0),
    ],
)
async def test_a_call_written_as_text_runs_unless_it_is_quoted(line, native, text, calls):
    line.spec = {"native_tools": native}
    response = await line.ask(Reply(text))
    assert response.fault is None and [call.arguments for call in response.message.calls] == [CELL] * calls
    assert not calls or "ipython" not in text_of(response.message.content)


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call>\n<function=ipython>\n<parameter=code>1</parameter>\n</function>\n</tool_call>",
        '<tool_call>{"name": "ipython", "arguments": {"code": "1}</tool_call>',
        f"<tool_call>{CALL}</tool_call>\nThe output was 7.",
        '<function_calls>\n<invoke name="ipython">\n<parameter name="code">1</parameter>\n</invoke>',
        '<minimax:tool_call>\n<invoke name="ipython">\n<parameter name="code">1</parameter></invoke>',
        f"<\uff5ctool▁calls▁begin\uff5c><\uff5ctool▁call▁begin\uff5c>ipython<\uff5ctool▁sep\uff5c>{CELL}",
    ],
)
async def test_a_written_call_that_cannot_be_read_is_no_answer(line, text):
    fault = (await line.ask(Reply(text))).fault
    assert fault.kind == "empty" and '"tools": "fenced"' in fault.message


async def test_think_tags_hold_reasoning_however_they_are_split(line):
    response = await line.ask(deltas(*({"content": each} for each in "\n<think>Hmm, <b>.</think>42 <think>")))
    assert response.message.content == (Reasoning("Hmm, <b>."), Text("42 <think>"))
    assert ("".join(line.streamed("reasoning")), "".join(line.streamed("text"))) == (
        "Hmm, <b>.",
        "42 <think>",
    )


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>\n```python\nprint(1)\n```\n</think>\n\nNo need.", "No need."),
        ("```python\nprint(1)\n```\n</think>\nNo need.", "No need."),
        ("Well.\n<think>\n```python\nprint(1)\n```\n</think>\nNo need.", "Well.\nNo need."),
        ("```python\nprint(1)\n```\nOr not.</think>No need.", "No need."),
        ("Strip `<think>` and `</think>`.", "Strip `<think>` and `</think>`."),
        ("```text\n<think>a\n</think>\n```", "```text\n<think>a\n</think>\n```"),
    ],
)
async def test_code_in_a_thought_never_runs_and_quoted_tags_stay(line, text, answer):
    line.spec = {"native_tools": False}
    message = (await line.ask(Reply(text))).message
    assert (message.calls, text_of(message.content)) == ((), answer)


async def test_a_thought_that_never_ends_is_no_answer(line):
    line.spec = {"native_tools": False}
    assert (await line.ask(Reply("<think>\n```python\nprint(1)\n```"))).fault.kind == "empty"


async def test_a_call_that_groq_could_not_parse_is_a_useless_reply(line):
    body = {
        "code": "tool_use_failed",
        "message": "Failed to call a function.",
        "failed_generation": "rate limit",
    }
    event = {"error": body | {"type": "invalid_request_error", "status_code": 400}}
    for step in (Raw([json.dumps(event).encode()], 400), Raw([sse(event)])):
        fault = (await line.ask(step)).fault
        assert fault.kind == "empty" and "models.json" not in fault.message


async def test_done_can_stand_for_a_finish_reason_but_a_bare_close_cannot(line):
    line.spec = {"compat": {"supportsFinishReason": False}}
    assert (await line.ask(Reply(calls=(CELL,), finish=None))).message.stop == "tool"
    half = sse({"choices": [{"delta": {"content": "Half"}}], "usage": {"completion_tokens": 5}})
    assert (await line.ask(Raw([half]))).fault.kind == "incomplete"
    assert (await line.ask(Raw([half, b"data: [DONE]"]), max_tokens=5)).message.is_cut


@pytest.mark.parametrize(
    ("error", "kind", "wait"),
    [
        (
            {"code": "1310", "message": "Weekly Limit Exhausted. It will reset at 2026-07-01 22:00:00"},
            "quota",
            7200,
        ),
        ({"message": "Monthly quota used. Resets at 2026-07-01T13:00:00Z"}, "quota", 3600),
        ({"code": "subscription_sharing_usage_limit_exceeded"}, "quota", None),
        ({"type": "usage_limit_reached", "resets_in_seconds": 9000}, "quota", 9000),
        ({"message": "Rate limit reached on tokens per day (TPD). Try again in 6m."}, "quota", 360),
        ({"details": [{"quotaId": "RequestsPerDayPerProject"}, {"retryDelay": "9s"}]}, "quota", 9),
        ({"details": [{"quotaId": "RequestsPerMinutePerProject"}, {"retryDelay": "9s"}]}, "unavailable", 9),
        ({"message": "Over 20 requests per minute. The monthly plan has more."}, "unavailable", None),
    ],
)
def test_a_spent_quota_is_told_from_a_rate_limit(error, kind, wait):
    fault = http_fault(429, json.dumps({"error": error}), {"Date": "Wed, 01 Jul 2026 12:00:00 GMT"})
    assert (fault.kind, fault.retry_after) == (kind, wait)


@pytest.mark.warm
def test_an_unknown_compat_key_is_reported_with_the_nearest_and_the_run_goes_on(whorl, model):
    whorl.models({"id": "m", "compat": {"maxTokenField": "max_tokens"}}, compat={"supportsStore": False})
    model.script("done")
    finished = whorl("-p", "go")
    assert finished.stdout == "done\n" and "supportsStore" not in finished.stderr
    assert "'maxTokenField' is unknown, and is ignored. Did you mean maxTokensField?" in finished.stderr


def test_every_compat_key_of_the_manual_and_the_presets_is_known():
    page = (Path(__file__).parents[2] / "docs/models/protocols.md").read_text()
    table = page.partition("## Servers that differ")[2].partition("| Key |")[2].partition("\n\n")[0]
    documented = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    keys = [*documented, *(key for preset in presets().values() for key in preset.compat)]
    assert "maxTokensField" in documented
    assert ProviderConfig(compat=dict.fromkeys(keys)).compat_problems() == []
