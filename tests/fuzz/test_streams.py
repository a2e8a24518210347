"""Whatever a provider sends, a call ends in a reply or a fault that can be logged and sent back."""

import gzip
import json
import math
import re

import msgspec
import pytest

from testbed import fuzz
from testbed.scripted import Raw, sse
from testbed.wires import render, spec_for
from whorl.core.log import lines
from whorl.core.log.entries import Failure, Reply
from whorl.core.messages import Text, UserMessage, text_of
from whorl.models.model import Model
from whorl.models.provider_errors import ProviderFault
from whorl.models.request import Request
from whorl.models.spec import Access
from whorl.models.sse import EventParser
from whorl.models.transport import Transport

CHAT = "openai-completions"
HI = UserMessage((Text("hi"),))
CODE = '{"code": "1"}'
COUNTS = {"input_tokens": 9, "output_tokens": 2}
ERROR = {
    "error": {"code": 429, "type": "rate_limit", "message": "Try again in 6m2s", "metadata": {"raw": "x"}}
}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish, "native_finish_reason": finish}]}


def block(index, kind="delta", **fields):
    return {
        "type": f"content_block_{kind}",
        "index": index,
        "delta" if kind == "delta" else "content_block": fields,
    }


def item(index, **fields):
    return {"type": "response.output_item.done", "output_index": index, "item": {"id": f"i{index}", **fields}}


def parts(*pieces, **more):
    return {"candidates": [{"content": {"parts": pieces}, **more}]}


STREAMS = {
    CHAT: [
        delta(reasoning="Hm", reasoning_details=[{"type": "reasoning.text", "text": "Hm", "signature": "s"}]),
        delta(content=[{"thinking": [{"text": "m"}], "text": "é"}]),
        delta(tool_calls=[{"index": 0, "id": "a", "function": {"name": "ipython", "arguments": CODE}, "extra_content": {"s": 1}}]),
        delta("tool_calls", content="!"),
        {"usage": COUNTS | {"cached_tokens": 1, "cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}},
    ],
    "anthropic-messages": [
        {"type": "message_start", "message": {"usage": COUNTS | {"cache_read_input_tokens": 3}}},
        block(0, type="thinking_delta", thinking="Hm", signature="s"),
        block(1, "start", type="redacted_thinking", data="d"),
        block(2, type="text_delta", text="é!"),
        block(3, "start", type="tool_use", id="a", name="ipython", input={}),
        block(3, type="input_json_delta", partial_json=CODE),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": COUNTS},
    ],
    "openai-responses": [
        item(0, type="reasoning", encrypted_content="s", summary=[{"text": "Hm"}]),
        {"type": "response.output_text.delta", "output_index": 1, "delta": "é"},
        item(1, type="message", phase="final", content=[{"type": "output_text", "text": "é!"}]),
        item(2, type="function_call", call_id="a", name="ipython", arguments=CODE),
        {"type": "response.completed", "response": {"status": "completed", "usage": COUNTS, "output": []}},
    ],
    "google-generative-ai": [
        parts({"text": "Hm", "thought": True}, {"text": "é!", "thoughtSignature": "s"}),
        parts({"functionCall": {"id": "a", "name": "ipython", "args": {"code": "1"}}}, finishReason="STOP"),
        {"usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2, "cachedContentTokenCount": 1}},
    ],
}  # fmt: skip


@pytest.fixture
async def ask(model):
    async def complete(raw, api=CHAT):
        model.script(raw)
        model.requests.clear()
        spec = spec_for(api, base_url=model.url)
        return await Model(spec, Access(), transport, 60).complete(Request((HI,)), lambda _: None)

    transport = Transport()
    yield complete
    await transport.close()


def assert_usable(response, api=CHAT):
    spent = {"id": 1, "model": "m", "usage": response.usage, "cost": response.cost}
    entry = Failure(response.fault, **spent) if response.fault else Reply(response.message, **spent)
    assert lines.decode(lines.encode(entry)) == entry
    assert all(0 <= count < 1 << 50 for count in msgspec.structs.astuple(response.usage))
    assert 0 <= (response.cost or 0) < math.inf
    if not response.fault:
        render(spec_for(api), Request((HI, response.message, HI)))


def apart_from_new_ids(response):
    return re.sub("call_[0-9a-f]{24}", "", repr(response))


@fuzz.rounds(40, 2000)
@pytest.mark.parametrize("api", STREAMS)
async def test_a_mutated_stream_gives_one_usable_response_however_it_is_cut(ask, api, examples):
    sound = await ask(Raw(map(sse, STREAMS[api])), api)
    assert (text_of(sound.message.content), sound.message.calls[0].arguments) == ("é!", CODE)

    async def attempt(rng):
        events = [*STREAMS[api], *[ERROR] * (fuzz.chance(10, rng))]
        events[at] = fuzz.mutated(events[at := rng.randrange(len(events))], rng)
        body = b"".join(b"data: %b\r\n\r\n" % fuzz.dumps(each) for each in events)
        body = fuzz.damaged(body, rng) if fuzz.chance(20, rng) else body
        assert_usable(whole := await ask(Raw([body]), api), api)
        assert apart_from_new_ids(await ask(Raw(fuzz.chunks(body, rng)), api)) == apart_from_new_ids(whole)

    await examples.check_async(attempt)


@fuzz.rounds(40, 3000)
async def test_a_mutated_refusal_is_a_fault(ask, examples):
    waits = [
        "1",
        "9",
        "e999",
        "-",
        ".",
        "ms",
        "d",
        " ",
        "nan",
        "Mon, 01 Jan ",
        "9999",
        " 00:00:00 +2359",
        "0001-01-01",
    ]

    async def attempt(rng):
        headers = {
            rng.choice(["Retry-After", "Date", "x-ratelimit-reset"]): fuzz.babble(waits, rng, 4).strip()
        }
        status = rng.choice([302, 400, 429, 503])
        response = await ask(Raw([fuzz.spoiled(fuzz.dumps(ERROR), rng)], status, headers))
        assert_usable(response)
        assert response.fault.status == status

    await examples.check_async(attempt)


@fuzz.rounds(500, 100_000)
def test_events_do_not_depend_on_how_any_bytes_are_cut(examples):
    def parsed(pieces):
        parser = EventParser()
        try:
            return [event for piece in pieces for event in parser.feed(piece)] + parser.finish()
        except ProviderFault as error:
            return error.fault

    def attempt(rng):
        words = ["data", "data: ", ":", "\n", "\n\n", "\r", "\r\n", " ", "\ufeff", "é", "{", "<", "event: x"]
        body = fuzz.babble(words, rng).encode()
        assert parsed(fuzz.chunks(body, rng)) == parsed([body])

    examples.check(attempt)


@pytest.mark.parametrize("number", ["1e999", "-3", "1" + "0" * 30, "NaN"])
async def test_an_impossible_count_is_estimated_and_costs_no_reply(ask, number):
    usage = f'data: {{"usage": {{"prompt_tokens": {number}, "completion_tokens": {number}}}}}\n\n'
    response = await ask(Raw([sse(delta(content="yes")), usage.encode(), sse(delta("stop"))]))
    assert (response.fault, text_of(response.message.content), response.usage.estimated) == (
        None,
        "yes",
        True,
    )


@pytest.mark.parametrize(("depth", "is_taken"), [(100, True), (101, False)])
async def test_an_event_may_nest_100_deep(ask, depth, is_taken):
    response = await ask(Raw([sse(delta("stop", content="yes") | {"more": fuzz.nested(depth - 1)})]))
    assert (response.fault is None) == is_taken
    assert is_taken or "malformed" in response.fault.message


@pytest.mark.parametrize("start", [b"data: ", b"{"])
def test_an_event_may_have_64_mib(start):
    parser, piece = EventParser(), b"x" * (1 << 20)
    for each in (start, *[piece] * 63, piece[len(start) :]):
        assert parser.feed(each) == []
    with pytest.raises(ProviderFault, match="over 64 MiB"):
        parser.feed(b"x")


def test_the_limit_is_on_each_event_and_counts_all_its_lines():
    parser, line = EventParser(), b"data: " + b"x" * (1 << 20) + b"\n"
    assert sum(len(parser.feed(line + b"\n")) for _ in range(70)) == 70
    with pytest.raises(ProviderFault, match="over 64 MiB"):
        for _ in range(70):
            parser.feed(line)


async def test_a_line_that_inflates_without_end_is_refused(ask):
    bomb = gzip.compress(b"x" * (8 << 20), 1)
    response = await ask(Raw([gzip.compress(b"data: "), *[bomb] * 500], headers={"Content-Encoding": "gzip"}))
    assert "over 64 MiB" in response.fault.message


@pytest.mark.parametrize(("calls", "is_taken"), [(10_000, True), (10_001, False)])
async def test_a_reply_may_have_10_000_blocks(ask, calls, is_taken):
    made = [{"index": n, "id": f"c{n}", "function": {"name": "f", "arguments": str(n)}} for n in range(calls)]
    response = await ask(Raw([sse(delta("tool_calls", tool_calls=made))]))
    assert len(response.message.calls) == calls if is_taken else "10,000 blocks" in response.fault.message


@pytest.mark.slow
@pytest.mark.parametrize("more", [0, 1])
async def test_a_reply_may_have_16_million_characters(ask, more):
    text = "".join(f"{n:8}" for n in range(2_000_000)) + "x" * more
    response = await ask(Raw([sse(delta(content=text[:9])), sse(delta("stop", content=text[9:]))]))
    assert "16,000,000 characters" in response.fault.message if more else response.fault is None


@pytest.mark.parametrize(
    "raw",
    [
        Raw([b"<title" * 200_000]),
        Raw([b"busy"], 503, {"Retry-After": "1" * 200_000 + "x"}),
    ],
    ids=["page", "header"],
)
async def test_what_is_long_and_never_ends_well_takes_no_quadratic_time(ask, raw):
    assert_usable(response := await ask(raw))
    assert response.fault and len(json.dumps(response.fault.message)) < 1000
