"""What Whorl does so that a provider's prompt cache pays."""

import json

import pytest

from testbed import wires
from testbed.scripted import Reply
from testbed.wires import APIS, render, spec_for, stream
from testbed.wires.line import GO, Line
from testbed.wires.said import Said
from whorl.core.messages import AssistantMessage, Text, Usage, UserMessage
from whorl.models.providers import presets
from whorl.models.request import Request
from whorl.models.spec import Price

pytestmark = pytest.mark.xdist_group("sdks")

CHAT, RESPONSES, ANTHROPIC, GEMINI = APIS
CLAUDE = {"id": "claude-opus-5-5", "api": ANTHROPIC, "cost": {"input": 4, "output": 20}}
WRITTEN = Usage(10, 5, 0, 9000)
READ = Usage(10, 1, 9000)


def marks(body):
    return json.dumps(body).count('"cache_control"')


@pytest.mark.parametrize(
    ("provider", "in_body", "in_headers"),
    [
        ("xai", [], ["x-grok-conv-id"]),
        ("openrouter", ["session_id"], []),
        ("fireworks", ["prompt_cache_key"], []),
        ("mistral", ["prompt_cache_key"], []),
        ("openai", ["prompt_cache_key"], []),
        ("chatgpt", ["prompt_cache_key"], []),
        ("groq", [], []),
    ],
)
async def test_each_provider_gets_the_sessions_key_where_it_looks(model, provider, in_body, in_headers):
    line = Line(presets()[provider].api, model)
    line.spec = {"compat": presets()[provider].compat}
    await line.ask(Said("ok"), cache_key="session-1")
    await line.transport.close()
    assert [name for name, value in line.body.items() if value == "session-1"] == in_body
    assert [name for name, value in model.requests[0].headers.items() if value == "session-1"] == in_headers


@pytest.mark.parametrize(
    ("provider", "id", "is_sent"),
    [
        ("openai", "gpt-6.1-sol", True),
        ("openrouter", "openai/gpt-6.1-sol", True),
        ("chatgpt", "gpt-6.1-sol", False),
    ],
)
def test_cache_options_go_only_where_they_are_taken(provider, id, is_sent):
    spec = spec_for(presets()[provider].api, id=id, compat=presets()[provider].compat)
    assert ("prompt_cache_options" in render(spec, Request((GO,), purpose="query"))) == is_sent
    assert "prompt_cache_options" not in render(spec, Request((GO,), purpose="query", cache_key="session-1"))


@pytest.mark.parametrize("api", [CHAT, ANTHROPIC])
@pytest.mark.parametrize(
    ("id", "ttl"), [("anthropic/claude-opus-5.5", {"ttl": "1h"}), ("anthropic/claude-3-haiku", {})]
)
def test_a_side_question_caches_up_to_itself_and_for_as_long_as_the_session(api, id, ttl):
    messages = (GO, AssistantMessage((Text("gone"),)), UserMessage((Text("why?"),)))
    request = Request(messages, purpose="query", cache_key="session-1", has_long_waits=True)
    body = render(spec_for(api, provider="openrouter", id=id), request)
    marked = {"type": "text", "text": "gone", "cache_control": {"type": "ephemeral", **ttl}}
    assert body["messages"][1]["content"] == [marked] and marks(body) == 1


async def test_an_hours_cache_costs_what_the_price_list_says(model):
    from genai_prices import Usage as Listed
    from genai_prices import calc_price

    line = Line(ANTHROPIC, model)
    line.spec = {"price": Price(input=4, output=20, cache_read=0.2, cache_write=5)}
    response = await line.ask(Said("ok", usage=Usage(100, 40, 5000, 800, cache_write_1h=600)))
    await line.transport.close()
    counts = {"cache_read_tokens": 5000, "cache_write_tokens": 800, "cache_write_1h_tokens": 600}
    listed = calc_price(Listed(input_tokens=5900, output_tokens=40, **counts), "claude-opus-5-5")
    assert response.cost == pytest.approx(float(listed.total_price)) == 0.008


@pytest.mark.warm
def test_btw_reads_the_sessions_cache_and_usage_gives_the_hit_rate(whorl, model):
    whorl.models(CLAUDE)
    model.script(*(stream(ANTHROPIC, Said("ok", usage=usage)) for usage in (WRITTEN, READ)))
    assert whorl("-p", "go", "/btw why?", "/usage").stdout.count("; cache hit rate 50%; ") == 1
    turn, aside = (asked.body for asked in model.requests)
    wires.check(model.requests[-1])
    assert aside["system"] == turn["system"] and aside["messages"][:1] == turn["messages"]
    assert [marks(message) for message in aside["messages"]] == [0, 1, 0] and "cache_control" not in aside


@pytest.mark.warm
@pytest.mark.parametrize(("settings", "compacts"), [({}, True), ({"compactBeforeHigherRates": False}, False)])
def test_a_session_compacts_before_its_rates_rise(whorl, model, settings, compacts):
    tiers = [{"above": 32_000, "input": 3, "output": 9}, {"above": 272_000, "input": 4, "output": 15}]
    whorl.models({"id": "m", "contextWindow": 1_050_000, "cost": {"input": 2, "output": 10, "tiers": tiers}})
    whorl.settings(**settings)
    turns = iter(
        [Reply("word " * 9 + str(list(range(9000))), prompt_tokens=n) for n in (200_000, 230_000, 9)]
    )
    model.otherwise = lambda asked: next(turns) if asked.purpose == "turn" else "A summary."
    assert whorl("-p", "one", "two", "three").returncode == 0
    purposes = [asked.purpose for asked in model.requests if asked.purpose != "refine"]
    assert purposes == ["turn", "turn", *["summary"] * compacts, "turn"]
