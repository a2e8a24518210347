"""Choosing a cloud and calling it with a key. No test here lets a library look for credentials."""

import re
import sys
from types import SimpleNamespace

import aiohttp
import pytest

from testbed.clouds import answer, claude_events, frame, framed
from whorl.core.errors import MissingExtra, UsageError
from whorl.lab.players.gateway import Gateway

KEY = "made-up-key-0123456789"
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true"}
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "mine"}


@pytest.fixture
def bedrock(caller, model):
    model.otherwise = answer
    return caller(AWS_BEARER_TOKEN_BEDROCK=KEY, ANTHROPIC_BEDROCK_BASE_URL=model.url.removesuffix("/v1"))


@pytest.mark.parametrize(
    ("env", "chosen"),
    [
        (BEDROCK, "bedrock/global.anthropic.claude-opus-5-5"),
        (BEDROCK | {"AWS_REGION": "eu-west-1"}, "bedrock/eu.anthropic.claude-opus-5-5"),
        (
            BEDROCK | {"AWS_REGION": "us-east-1", "ANTHROPIC_MODEL": "sonnet"},
            "bedrock/us.anthropic.claude-sonnet-5-5",
        ),
        (BEDROCK | {"ANTHROPIC_MODEL": "pinned[1m]"}, "bedrock/pinned"),
        (BEDROCK | {"ANTHROPIC_DEFAULT_OPUS_MODEL": "pinned"}, "bedrock/pinned"),
        ({"CLAUDE_CODE_USE_MANTLE": "1"}, "bedrock-mantle/anthropic.claude-opus-5-5"),
        (VERTEX, "vertex/claude-opus-5-5"),
        (FOUNDRY, "foundry/claude-opus-5-5"),
        ({"CLAUDE_CODE_USE_BEDROCK": "0", "AWS_PROFILE": "work"}, "anthropic/claude-opus-5-5"),
    ],
)
async def test_claude_codes_variables_choose_the_model(caller, env, chosen):
    assert await caller(ANTHROPIC_API_KEY=KEY, **env).choose() == chosen


async def test_credentials_that_other_programs_use_choose_nothing(caller):
    names = (
        "HF_TOKEN",
        "GITHUB_TOKEN",
        "COPILOT_GITHUB_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "AZURE_CLIENT_SECRET",
    )
    user = caller(**dict.fromkeys(names, KEY))
    assert await user.choose() == "local/default"
    assert user.catalog.key_variables.isdisjoint(names) and KEY not in user.catalog.secrets


@pytest.mark.parametrize(
    ("name", "window", "price"),
    [
        ("bedrock/global.anthropic.claude-opus-5-5", 1_000_000, 4),
        ("bedrock/eu.anthropic.claude-opus-5-5", 1_000_000, 4.4),
        ("bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000, 1.1),
        (
            "bedrock/arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5-5",
            1_000_000,
            4.4,
        ),
        ("bedrock-mantle/anthropic.claude-sonnet-5-5", 1_000_000, 2.2),
        ("bedrock-mantle/openai.gpt-6.1-sol", 1_000_000, 2.2),
        ("vertex/claude-haiku-4-5@20251001", 200_000, 1),
        ("vertex/gemini-2.5-flash", 1_048_576, 0.3),
        ("foundry/claude-opus-5-5", 1_000_000, 4),
    ],
)
async def test_the_clouds_ids_have_prices_and_windows(caller, name, window, price):
    user = caller(ANTHROPIC_FOUNDRY_RESOURCE="mine")
    spec = user.catalog.describe(await user.choose(name))
    assert (spec.context_window, spec.price.input, spec.sees, spec.reasoning) == (window, price, True, True)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("bedrock", "botocore", "aws"),
        ("vertex", "google.auth", "google"),
        ("foundry", "azure.identity", "azure"),
    ],
)
async def test_a_missing_extra_is_named_with_its_command(caller, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtra, match=re.escape(f'uv tool install ".[{extra}]"')):
        await caller(ANTHROPIC_FOUNDRY_RESOURCE="mine").choose(name)


@pytest.mark.parametrize(
    ("name", "variable"),
    [("bedrock", "AWS_REGION"), ("vertex", "CLOUD_ML_REGION"), ("foundry", "ANTHROPIC_FOUNDRY_RESOURCE")],
)
async def test_a_name_that_would_change_the_host_is_refused(caller, name, variable):
    with pytest.raises(UsageError, match=f"{variable} must be a plain name"):
        await caller(**{variable: "elsewhere.invalid/"}).choose(name)


@pytest.mark.parametrize(
    ("model_id", "region"),
    [("claude-sonnet-4-5@20250929", "one"), ("claude-haiku-4-5", "two"), ("claude-sonnet-5-4", "usual")],
)
async def test_a_gateway_that_signs_in_itself_gets_its_own_token_and_each_models_region(
    caller, model, model_id, region
):
    model.otherwise = answer
    regions = {"VERTEX_REGION_CLAUDE_4_5_SONNET": "one", "VERTEX_REGION_CLAUDE_HAIKU_4_5": "two"}
    gateway = {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_BASE_URL": model.url}
    rest = {"CLOUD_ML_REGION": "usual", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "ANTHROPIC_AUTH_TOKEN": KEY}
    assert (await caller(**regions, **gateway, **rest).ask(f"vertex/{model_id}")).fault is None
    [asked] = model.requests
    assert asked.path.startswith(f"/v1/projects/p/locations/{region}/")
    assert asked.headers["authorization"] == f"Bearer {KEY}"


async def test_bedrock_gets_the_cache_mark_on_the_last_block_and_its_stream_is_billed(bedrock, model):
    response = await bedrock.ask()
    [asked] = model.requests
    assert not {"model", "stream", "cache_control"} & asked.body.keys()
    assert asked.body["messages"][-1]["content"][-1]["cache_control"]["type"] == "ephemeral"
    assert (response.fault, response.cost) == (None, pytest.approx((1000 * 4 + 100 * 20) / 1e6))


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        (
            frame({"message": "Slow down"}, message="exception", exception="throttlingException"),
            "unavailable",
        ),
        (
            frame({"message": "Input is too long"}, message="exception", exception="validationException"),
            "overflow",
        ),
        (frame({"message": "No"}, message="exception", exception="validationException"), "rejected"),
        (frame({}, message="event", event="chunk")[:-1] + b"?", "incomplete"),
        (frame({}, message="event", event="chunk")[:-9], "incomplete"),
    ],
    ids=["throttled", "too-long", "refused", "damaged", "cut"],
)
async def test_a_stream_from_bedrock_that_goes_wrong_is_a_fault(bedrock, model, ending, kind):
    model.script(framed(claude_events()[:2], ending))
    assert (await bedrock.ask()).fault.kind == kind


async def test_a_server_of_the_users_own_may_have_a_clouds_name(caller, describe, model):
    describe(bedrock={"baseUrl": model.url, "models": [{"id": "claude-opus-5-5"}]})
    assert (await caller().ask()).fault is None
    assert model.requests[0].path == "/v1/chat/completions"


async def test_another_harness_reaches_bedrock_in_anthropics_protocol(bedrock, model):
    opened = await bedrock.catalog.open(await bedrock.choose(), print)
    gateway = Gateway(SimpleNamespace(exceeded=lambda bill: None), opened)
    body = {"model": "any", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
    async with (
        gateway.serving() as url,
        aiohttp.ClientSession(headers={"x-api-key": gateway.token}) as client,
    ):
        reply = await client.post(f"{url}/v1/messages?beta=true", json=body)
        assert reply.content_type == "text/event-stream" and "event: message_stop" in await reply.text()
    assert model.requests[0].path == f"/model/{opened.spec.id}/invoke-with-response-stream"
