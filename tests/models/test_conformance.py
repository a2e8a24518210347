"""What every adapter must do, over real sockets. Each request is checked as its provider would check it."""

import asyncio
import json
import threading

import pytest

from testbed import wires
from testbed.scratch import KEY
from testbed.scripted import Raw
from testbed.wires import APIS, frames, refuse, stream, wire
from testbed.wires.line import GO, Line
from testbed.wires.said import Said
from whorl.core.messages import (
    AssistantMessage,
    Image,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
    text_of,
)
from whorl.models.request import Request
from whorl.models.spec import Price

pytestmark = pytest.mark.xdist_group("sdks")

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS
CELLS = ('{"code": "print(\\"naïve 🌀\\")\\nx = 1"}', '{"code": "x + 1", "timeout": 5}', '{"code": "3"}')
PICTURE = Image("image/png", "aGVsbG8=")
MARK = {"type": "ephemeral"}


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture
async def line(api, model):
    line = Line(api, model)
    yield line
    await line.transport.close()
    for asked in model.requests:
        wires.check(asked)


def results(message):
    return [ToolResult(call.id, (Text(f"result {n}"),)) for n, call in enumerate(message.calls)]


def turns(body):
    return body.get("messages") or body.get("input") or body["contents"]


async def test_text_streams_piece_by_piece(line):
    text = "Ünïcode 🌀, a line break\u2028and\r\ndata: [DONE]\n\nall stay text."
    response = await line.ask(Said(text))
    assert (response.fault, response.message.stop, text_of(response.message.content)) == (None, "stop", text)
    assert "".join(line.streamed("text")) == text and len(line.streamed("text")) > 5


async def test_a_request_has_the_key_the_purpose_the_prompt_and_the_limits(line, api):
    await line.ask(Said("ok"), purpose="summary", max_tokens=777, stop=("END",))
    asked = line.server.requests[0]
    name, value = {ANTHROPIC: ("x-api-key", KEY), GEMINI: ("x-goog-api-key", KEY)}.get(
        api, ("Authorization", f"Bearer {KEY}")
    )
    assert (asked.headers[name], asked.purpose) == (value, "summary") and KEY not in asked.path
    limits = {
        CHAT: {"max_tokens": 777, "stop": ["END"]},
        RESPONSES: {"max_output_tokens": 777, "store": False},
        ANTHROPIC: {"max_tokens": 777, "stop_sequences": ["END"]},
        GEMINI: {"maxOutputTokens": 777, "stopSequences": ["END"]},
    }[api]
    assert any(limits.items() <= each.items() for each in line.objects)
    assert all(words in asked.raw for words in (b"Be brief.", b"In /project.", b'"required":["code"]'))


async def test_a_bare_request_has_no_empty_fields(line):
    line.spec = {"reasoning": False}
    await line.ask(Said("ok"), instructions="", preamble="", tool=None, thinking="high")
    assert not [key for each in line.objects for key, value in each.items() if value in ("", [], {}, None)]
    assert not {"tools", "thinking", "reasoning", "reasoning_effort", "generationConfig"} & line.body.keys()


async def test_reasoning_streams_apart_from_the_answer(line):
    response = await line.ask(Said("42", reasoning="Six times seven, surely."))
    first = response.message.content[0]
    assert isinstance(first, Reasoning) and first.text == "Six times seven, surely."
    assert "".join(line.streamed("reasoning")) == first.text
    assert text_of(response.message.content) == "".join(line.streamed("text")) == "42"


async def test_several_calls_come_in_order_and_each_gets_its_own_result(line, api):
    said = Said("Running.", CELLS, stop="tool")
    message = (await line.ask(said)).message
    assert message.stop == "tool" and [(c.id, c.name) for c in message.calls] == [
        (i, "ipython") for i in said.ids
    ]
    assert [json.loads(call.arguments) for call in message.calls] == [json.loads(cell) for cell in CELLS]
    assert "".join(line.streamed("arguments")) == "".join(call.arguments for call in message.calls)
    await line.ask(Said("done"), message, *reversed(results(message)))
    expected = [
        {
            CHAT: {"role": "tool", "tool_call_id": id, "content": text},
            RESPONSES: {"type": "function_call_output", "call_id": id, "output": text},
            ANTHROPIC: {
                "type": "tool_result",
                "tool_use_id": id,
                "content": [{"type": "text", "text": text}],
            },
            GEMINI: {"id": id, "name": "ipython", "response": {"output": text}},
        }[api]
        for id, text in zip(said.ids, ("result 0", "result 1", "result 2"), strict=True)
    ]
    assert [each for each in line.objects if each in expected] == expected


@pytest.mark.parametrize("id_format", ["", "same"])
async def test_calls_with_no_id_or_the_same_id_are_told_apart(line, id_format):
    message = (await line.ask(Said(calls=CELLS, stop="tool", id_format=id_format))).message
    assert len({call.id for call in message.calls} - {""}) == 3
    assert not (await line.ask(Said("done"), message, *results(message))).fault


@pytest.mark.parametrize("source", ["user", "result", "failed result"])
@pytest.mark.parametrize("sees", [True, False])
async def test_an_image_reaches_a_model_that_sees_and_is_named_to_one_that_does_not(line, api, source, sees):
    line.spec = {"sees": sees}
    history = [UserMessage((Text("Look."), PICTURE))]
    if source != "user":
        message = (await line.ask(Said(calls=CELLS[:2], stop="tool"))).message
        shown = ToolResult(message.calls[0].id, (Text("Look."), PICTURE), source == "failed result")
        history = [message, shown, results(message)[1]]
    await line.ask(Said("A picture."), *history)
    image = {
        CHAT: {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGVsbG8="}},
        RESPONSES: {"type": "input_image", "image_url": "data:image/png;base64,aGVsbG8=", "detail": "auto"},
        ANTHROPIC: {"type": "base64", "media_type": "image/png", "data": "aGVsbG8="},
        GEMINI: {"inlineData": {"mimeType": "image/png", "data": "aGVsbG8="}},
    }[api]
    raw = line.server.requests[-1].raw
    assert line.objects.count(image) == raw.count(b"aGVsbG8=") == sees
    assert b"Look." in raw and (b"cannot see images" in raw) != sees


async def test_reasoning_goes_back_unchanged_and_ahead_of_its_calls(line, api):
    thought = "  First this,\n\nthen that. "
    said = Said("Running.", CELLS[:2], thought, "tool")
    message = (await line.ask(said, thinking="low")).message
    await line.ask(Said("done"), message, *results(message), thinking="low")
    sealed = said.signature
    if api == CHAT:
        details = [{"type": "reasoning.text", "index": 0, "text": thought, "signature": sealed}]
        assert line.body["messages"][2]["reasoning_details"] == details
    elif api == RESPONSES:
        output = wire(api).events(said)[-1].response.output
        assert line.body["input"][1:5] == [item.model_dump(exclude_unset=True) for item in output]
        assert line.body["input"][2]["phase"] == "commentary"
        assert line.body["include"] == ["reasoning.encrypted_content"]
    elif api == ANTHROPIC:
        assert line.body["thinking"]["type"] == "enabled" and line.body["messages"][1]["content"][:3] == [
            {"type": "thinking", "thinking": thought, "signature": sealed},
            {"type": "redacted_thinking", "data": sealed[::-1]},
            {"type": "text", "text": "Running."},
        ]
    else:
        parts = line.body["contents"][1]["parts"]
        assert parts[:2] == [{"text": thought, "thought": True}, {"text": "Running."}]
        assert [part.get("thoughtSignature") for part in parts[2:]] == [sealed, None]


async def test_the_seal_of_a_plain_answer_goes_back_too(line):
    said = Said("42", reasoning="Hm.")
    await line.ask(Said("ok"), (await line.ask(said)).message, GO)
    assert sum(said.signature in each.values() for each in line.objects) == 1


async def test_caching_is_on_and_each_request_extends_the_last(line, api):
    history = []
    for said in (Said("", CELLS, "Hm.", "tool"), Said("Next.", CELLS[:1], "Ah.", "tool"), Said("done")):
        message = (await line.ask(said, *history, cache_key="session-1")).message
        history += [message, *results(message)]
    first, second, third = bodies = [asked.body for asked in line.server.requests]
    for earlier, later in ((first, second), (second, third)):
        assert turns(later)[: len(turns(earlier))] == turns(earlier) != turns(later)
    for body in bodies:
        turns(body).clear()
    assert first == second == third
    if api == ANTHROPIC:
        assert first["cache_control"] == MARK and [b["cache_control"] for b in first["system"]] == [MARK] * 2
    assert first.get("prompt_cache_key") == ("session-1" if api == RESPONSES else None)


@pytest.mark.parametrize("one_off", ["query", "summary", "refine", "tidy"])
async def test_a_one_off_request_does_not_pay_to_write_a_cache(line, api, one_off):
    line.spec = {"id": "gpt-5.6-sol", "compat": {"supportsPromptCacheKey": True}}
    for purpose in ("turn", one_off):
        await line.ask(Said("ok"), purpose=purpose)
    turn, query = (asked.body for asked in line.server.requests)
    assert "prompt_cache_options" not in turn and "cache_control" not in json.dumps(query)
    assert query.get("prompt_cache_options") == ({"mode": "explicit"} if api in (CHAT, RESPONSES) else None)


async def test_usage_keeps_fresh_read_and_written_tokens_apart(line, api):
    line.spec = {"price": Price(input=10, output=50, cache_read=1, cache_write=12.5)}
    usage = Usage(100, 41, 5000, 0 if api == GEMINI else 800)  # Gemini does not bill its implicit writes.
    response = await line.ask(Said("ok", reasoning="Hm.", usage=usage))
    assert response.usage == usage
    assert response.cost == pytest.approx(0.00805 if api == GEMINI else 0.01805)


async def test_an_unknown_price_is_not_zero(line):
    assert (await line.ask(Said("ok"))).cost is None


@pytest.mark.parametrize("cut", [False, True])
async def test_a_stream_that_stops_anywhere_before_its_finish_reason_is_incomplete(line, api, cut):
    chunks = frames(api, wire(api).events(Said("Running.", CELLS[1:], "Hm.", stop=None)))
    for count in range(len(chunks) + 1):
        for half in (b"", b"".join(chunks[count : count + 1])[:-9]):
            response = await line.ask(Raw([b"".join(chunks[:count]) + half], cut=cut))
            assert response.fault.kind == "incomplete", count
    assert response.usage.estimated and response.usage.output > 0, "what arrived is still paid for"


async def test_a_connection_that_breaks_after_the_finish_reason_loses_nothing(line, api):
    response = await line.ask(Raw(stream(api, Said("whole")).chunks, cut=True))
    assert (response.fault, text_of(response.message.content)) == (None, "whole")


async def test_an_error_in_mid_stream_is_a_passing_fault(line, api):
    events = [*wire(api).events(Said("Half", CELLS[:1], stop=None)), wire(api).stream_error("We fell over")]
    fault = (await line.ask(Raw(frames(api, events)))).fault
    assert (fault.kind, fault.message) == ("unavailable", "We fell over")


@pytest.mark.parametrize("junk", [b"{not json", b"7", b"[[]]"])
async def test_a_garbled_event_spoils_the_reply(line, api, junk):
    first, *rest = frames(api, wire(api).events(Said("An answer with a hole")))
    assert (await line.ask(Raw([first, b"data: %b\n\n" % junk, *rest]))).fault.kind == "incomplete"


@pytest.mark.parametrize("said", [Said(), Said(" \n"), Said(reasoning="Only a thought."), Said(stop="tool")])
async def test_a_stop_with_nothing_to_show_or_run_is_a_fault(line, said):
    assert (await line.ask(said)).fault.kind == "empty"


@pytest.mark.parametrize("said", [Said("And th"), Said(calls=CELLS[:1]), Said(reasoning="Long thou"), Said()])
async def test_a_reply_cut_at_the_output_limit_says_so_and_can_be_sent_back(line, said):
    said.stop = "length"
    response = await line.ask(said)
    assert (response.fault, response.message.stop) == (None, "length")
    assert not (await line.ask(Said("en."), response.message, *results(response.message), GO)).fault


async def test_a_refusal_is_no_answer(line):
    assert (await line.ask(Said("I was going to", CELLS[:1], stop="refusal"))).fault.kind == "refusal"


@pytest.mark.parametrize("api", [CHAT, RESPONSES, ANTHROPIC])  # Gemini parses the arguments itself.
@pytest.mark.parametrize("arguments", ['{"code": "x', "", "[1]", '{"code": NaN}', '{"code": "\\ud800"}'])
async def test_arguments_that_are_not_valid_json_are_kept_and_leave_the_history_sendable(line, arguments):
    message = (await line.ask(Said(calls=(arguments,), stop="tool"))).message
    assert message.calls[0].arguments == arguments
    assert not (await line.ask(Said("Sorry."), message, *results(message))).fault


@pytest.mark.parametrize(
    "mangle",
    [
        lambda data: [data.replace(b"\n", b"\r\n")],
        lambda data: [data.replace(b"data: [DONE]\n\n", b"").rstrip()],
        lambda data: [
            b": keep-alive\n\n" + data.replace(b"\n\n", b'\n\nevent: ping\ndata: {"type": "ping"}\n\n')
        ],
        lambda data: [bytes([byte]) for byte in data.replace(b"\n", b"\r\n")],
    ],
    ids=["CRLF", "no last blank line", "pings", "byte by byte"],
)
async def test_any_framing_gives_the_same_reply(line, api, mangle):
    said = Said("Running 🌀.", CELLS[:1], "Hm.", "tool")
    plain = await line.ask(said)
    assert await line.ask(Raw(mangle(b"".join(stream(api, said).chunks)))) == plain and not plain.fault


@pytest.mark.parametrize("stop", [None, "stop"])
async def test_a_silent_stream_times_out_and_counts_only_if_it_had_finished(line, api, stop):
    released, chunks = threading.Event(), stream(api, Said("So far", stop=stop)).chunks

    def stalling():
        yield b"".join(chunks).replace(b"data: [DONE]\n\n", b"")
        released.wait()

    line.idle_timeout = 1
    response = await line.ask(Raw(stalling()))
    released.set()
    assert response.fault is None if stop else response.fault.kind == "incomplete"


async def test_a_cancelled_call_reports_what_it_spent(line, api):
    released, chunks, spent = threading.Event(), stream(api, Said("So far", stop=None)).chunks, []

    def stalling():
        yield from chunks
        released.wait()

    line.server.script(Raw(stalling()))
    call = asyncio.create_task(line.model.complete(Request((GO,)), lambda _: call.cancel(), spent.append))
    with pytest.raises(asyncio.CancelledError):
        await call
    released.set()
    (response,) = spent
    assert response.fault.kind == "cancelled" and response.usage.prompt and response.usage.output


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (429, {"Retry-After": "7"}, 7),
        (429, {"Retry-After": "360000"}, 360_000),
        (500, {}, None),
        (529, {}, None),
    ],
)
async def test_throttling_and_outages_can_be_waited_out(line, api, status, headers, wait):
    fault = (await line.ask(refuse(api, status, "Not now", headers))).fault
    assert (fault.kind, fault.status, fault.retry_after) == ("unavailable", status, wait)
    assert "Not now" in fault.message


async def test_no_connection_is_a_fault_that_names_the_address(line):
    line.server.close()
    fault = (await line.ask(Said("never"))).fault
    assert fault.kind == "unreachable" and str(line.server.port) in fault.message


@pytest.mark.parametrize(
    ("status", "kind", "fix"), [(400, "rejected", "models.json"), (401, "credentials", "whorl login")]
)
async def test_a_bad_request_or_key_names_the_cause_and_the_fix_but_not_the_key(line, api, status, kind, fix):
    fault = (await line.ask(refuse(api, status, f"No good: {KEY}"))).fault
    assert (fault.kind, len(line.server.requests)) == (kind, 1)
    assert "No good" in fault.message and fix in fault.message and KEY not in fault.message


async def test_overflow_is_known_by_its_status_or_by_the_providers_words(line, api):
    words = {
        CHAT: "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000.",
        RESPONSES: "Your input exceeds the context window of this model. Please adjust your input and try again.",
        ANTHROPIC: "prompt is too long: 210000 tokens > 200000 maximum",
        GEMINI: "The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).",
    }[api]
    page = Raw([b"<html><title>413</title></html>"], 413, {"Content-Type": "text/html"})
    for step in (refuse(api, 400, words), page, Raw(frames(api, [wire(api).stream_error(words)]))):
        assert (await line.ask(step)).fault.kind == "overflow"


@pytest.mark.parametrize(
    ("api", "reason", "kind"),
    [
        (ANTHROPIC, "model_context_window_exceeded", "overflow"),
        (ANTHROPIC, "schema_enforcement_failed", "empty"),
        (RESPONSES, "reasoning_deadline_exceeded", "incomplete"),
        (GEMINI, "MALFORMED_FUNCTION_CALL", "empty"),
        (GEMINI, "PROHIBITED_CONTENT", "refusal"),
        (GEMINI, "OTHER", "incomplete"),
    ],
)
async def test_a_finish_reason_can_be_a_fault(line, reason, kind):
    fault = (await line.ask(Said("Running.", CELLS[:1], stop=reason))).fault
    assert fault.kind == kind and reason in fault.message


@pytest.mark.parametrize("origin", APIS)
async def test_another_providers_history_has_its_ids_mapped_and_its_reasoning_dropped(line, api, origin):
    line.api, line.spec = origin, {"provider": "other"}
    said = Said("Running.", CELLS, "A foreign thought.", "tool", id_format="call_" + "x" * 450 + "|fc_{}")
    message = (await line.ask(said)).message
    line.api, line.spec = api, {}
    assert not (await line.ask(Said("done"), message, *results(message), thinking="high")).fault
    raw = line.server.requests[-1].raw.decode()
    assert not [each for each in (said.signature, "foreign", "|", "msg_", "phase") if each in raw]
    assert all(words in raw for words in ("Running.", "x + 1", "result 0", "result 2"))
    if api == GEMINI:
        assert line.body["contents"][1]["parts"][1]["thoughtSignature"] == "skip_thought_signature_validator"


async def test_a_notice_between_a_call_and_its_result_moves_after_the_results(line):
    calls = (ToolCall("a", "ipython", CELLS[1]), ToolCall("b", "ipython", CELLS[2]))
    message = AssistantMessage(calls, "mine/m", "tool")
    await line.ask(Said("ok"), message, UserMessage((Text("A notice."),)), results(message)[0])
    raw = line.server.requests[-1].raw
    assert raw.index(b"result 0") < raw.index(b"no recorded result") < raw.index(b"A notice.")


@pytest.mark.parametrize(
    "said",
    [
        Said("again " * 2000),
        Said(reasoning="wait " * 2000),
        Said(calls=(json.dumps({"code": "pass;" * 2000}),)),
    ],
    ids=["text", "reasoning", "arguments"],
)
async def test_one_word_streamed_2000_times_is_stopped(line, said):
    fault = (await line.ask(said)).fault
    assert fault.kind == "repetition" and "stuck repeating" in fault.message


@pytest.mark.parametrize("cycle", [CELLS[2:], CELLS[1:]])
async def test_800_identical_calls_in_one_reply_are_stopped(line, cycle):
    response = await line.ask(Said(calls=(cycle * 800)[:800], stop="tool"))
    assert response.fault.kind == "repetition" and len(response.message.calls) < 100


async def test_many_different_calls_are_no_loop(line):
    response = await line.ask(Said(calls=tuple(f'{{"code": "{n}"}}' for n in range(100)), stop="tool"))
    assert (response.fault, len(response.message.calls)) == (None, 100)


async def test_a_long_table_of_zeros_is_no_loop(line):
    assert not (await line.ask(Said("0, " * 2000))).fault


async def test_a_web_page_or_a_redirect_is_not_taken_for_a_reply(line):
    page = Raw([b"<!doctype html><title>Hotel Wi-Fi</title>"], 200, {"Content-Type": "text/html"})
    assert "Hotel Wi-Fi" in (await line.ask(page)).fault.message
    moved = Raw([], 307, {"Location": f"{line.server.url}/elsewhere"})
    assert (await line.ask(moved)).fault.kind == "rejected" and len(line.server.requests) == 2
