"""Providers' own lists of models: what is read from each format, and what a bad list cannot do."""

import json
import threading

import pytest

from testbed.caller import as_json
from testbed.scripted import Raw
from whorl.core.messages import text_of
from whorl.models.spec import Price

KEY = "made-up-key-0123456789"
YES, NO = {"supported": True}, {"supported": False}
CLAUDE = {
    "id": "new",
    "max_input_tokens": 500_000,
    "max_tokens": 20_000,
    "capabilities": {
        "image_input": YES,
        "effort": {"low": YES, "medium": NO, "high": YES, "xhigh": None},
        "thinking": {**YES, "types": {"adaptive": YES, "disabled": NO, "between_tools": YES}},
    },
}
ROUTED = {
    "id": "new",
    "context_length": 500_000,
    "architecture": {"input_modalities": ["text", "image"]},
    "top_provider": {"max_completion_tokens": 20_000},
    "pricing": {"prompt": "0.000002", "completion": "0.00001", "input_cache_read": "0.0000002"},
    "reasoning": {"mandatory": True, "supported_efforts": ["high", "medium"]},
}
GEMINI = {"name": "models/new", "inputTokenLimit": 500_000, "outputTokenLimit": 20_000, "thinking": True}
GROQ = {"id": "new", "context_window": 500_000, "max_completion_tokens": 20_000}
MISTRAL = {"id": "new-2612", "aliases": ["new"], "max_context_length": 500_000}
MISTRAL |= {"capabilities": {"vision": True}, "reasoning_efforts": ["none", "high"]}
STUDIO = {"key": "new", "max_context_length": 500_000, "capabilities": {"vision": True}}
STUDIO |= {"loaded_instances": [{"config": {"context_length": 20_000}}]}
LOCAL = {
    "vllm": {"/v1/models": {"data": [{"id": "new", "owned_by": "vllm", "max_model_len": 20_000}]}},
    "llamacpp": {
        "/v1/models": {"data": [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 500_000}}]},
        "/props": {"default_generation_settings": {"n_ctx": 20_000}, "modalities": {"vision": True}},
    },
    "lmstudio": {
        "/v1/models": {"data": [{"id": "new", "owned_by": "organization_owner"}]},
        "/api/v1/models": {"models": [STUDIO]},
    },
    "ollama": {
        "/v1/models": {"data": [{"id": "new:latest", "owned_by": "library"}]},
        "/api/show": {"capabilities": ["completion", "vision", "tools"]},
        "/api/ps": {"models": [{"name": "new:latest", "context_length": 20_000}]},
    },
}


@pytest.fixture
def routed(model, proxy):
    """The environment of someone who uses OpenRouter, which has a model that no table knows."""
    model.pages["/api/v1/models"] = {"data": [ROUTED, {"id": "text-embedding-9"}]}
    return proxy.env | {"OPENROUTER_API_KEY": KEY}


@pytest.mark.parametrize(
    ("name", "variable", "path", "page", "header", "abilities"),
    [
        ("anthropic", "ANTHROPIC", "/v1/models", {"data": [CLAUDE]}, "x-api-key", (True, True)),
        ("google", "GEMINI", "/v1beta/models", {"models": [GEMINI]}, "x-goog-api-key", (False, True)),
        ("openrouter", "OPENROUTER", "/api/v1/models", {"data": [ROUTED]}, "Authorization", (True, True)),
        ("groq", "GROQ", "/openai/v1/models", {"data": [GROQ]}, "Authorization", (False, False)),
        ("mistral", "MISTRAL", "/v1/models", {"data": [MISTRAL]}, "Authorization", (True, True)),
        ("together", "TOGETHER", "/v1/models", [ROUTED], "Authorization", (True, True)),
    ],
)
async def test_a_new_model_is_described_by_the_chosen_providers_list(
    caller, proxy, model, name, variable, path, page, header, abilities
):
    model.pages[path] = page
    user = caller(**proxy.env, **{f"{variable}_API_KEY": KEY, "XAI_API_KEY": "another-key-0123456789"})
    await user.catalog.read_list(f"{name}/new")
    await user.ask(f"{name}/new")
    spec = user.catalog.describe(f"{name}/new")
    assert (spec.context_window, (spec.sees, spec.reasoning)) == (500_000, abilities)
    [lookup] = model.lookups
    assert KEY in lookup.headers[header] and lookup.headers["Host"] == model.requests[0].headers["Host"]


@pytest.mark.parametrize("software", LOCAL)
async def test_a_server_in_models_json_is_recognised_and_gives_its_real_window(
    caller, whorl, model, software
):
    whorl.models({"id": "new"})
    model.pages = LOCAL[software]
    user = caller()
    await user.catalog.read_list("mine")
    spec = user.catalog.describe("mine/new")
    assert (spec.context_window, spec.sees, spec.native_tools) == (20_000, software != "vllm", True)


async def test_an_ollama_model_with_no_tools_writes_fenced_code(caller, model):
    model.pages = LOCAL["ollama"] | {"/api/show": {"capabilities": ["completion"]}}
    user = caller(OLLAMA_HOST=model.url)
    await user.catalog.read_list("ollama/new")
    assert not user.catalog.describe("ollama/new").native_tools


async def test_openrouters_levels_limit_and_price_are_used(caller, model, routed):
    user = caller(**routed)
    await user.catalog.read_list("openrouter/new")
    await user.ask("openrouter/new", thinking="off")
    await user.ask("openrouter/new", max_tokens=90_000)
    plain, limited = (asked.body for asked in model.requests)
    assert plain["reasoning"] == {"effort": "medium"} and "max_tokens" not in plain
    assert limited["max_tokens"] == 20_000
    assert user.catalog.describe("openrouter/new").price == Price(2, 10, 0.2)


async def test_anthropics_kinds_of_thinking_and_limit_are_used(caller, model):
    model.pages["/v1/models"] = {"data": [CLAUDE]}
    user = caller(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=model.url)
    await user.catalog.read_list("anthropic/new")
    await user.ask("anthropic/new", thinking="max")
    await user.ask("anthropic/new", thinking="off")
    most, off = (asked.body for asked in model.requests)
    assert (most["output_config"], most["max_tokens"]) == ({"effort": "high"}, 20_000)
    assert off["thinking"] == {"type": "between_tools"}


async def test_models_json_wins_over_the_list(caller, whorl, model):
    stated = {"contextWindow": 9000, "input": ["text"], "cost": {"input": 7, "output": 8}}
    whorl.models({"id": "new", "compat": {"thinkingLevels": ["low"]}, **stated})
    model.pages["/v1/models"] = {"data": [ROUTED]}
    user = caller()
    await user.catalog.read_list("mine")
    await user.ask(thinking="max")
    spec = user.catalog.describe("mine/new")
    assert (spec.context_window, spec.sees, spec.price) == (9000, False, Price(7, 8))
    assert model.requests[0].body["reasoning_effort"] == "low"


@pytest.mark.parametrize("is_listed", [True, False])
async def test_a_later_turn_or_session_does_not_ask_again(caller, model, routed, is_listed):
    if not is_listed:
        model.pages["/api/v1/models"] = as_json({"error": "no such route"}, 404)
    for user in (caller(**routed), caller(**routed)):
        await user.ask("openrouter/new")
        await user.ask("openrouter/new")
    assert len(model.lookups) == 1


async def test_a_refused_key_does_not_hide_the_list_from_the_next_session(caller, model, routed):
    page, model.pages["/api/v1/models"] = model.pages["/api/v1/models"], as_json({}, 401)
    await caller(**routed).catalog.read_list("openrouter/new")
    model.pages["/api/v1/models"] = page
    user = caller(**routed)
    await user.catalog.read_list("openrouter/new")
    assert user.catalog.window("openrouter/new") == 500_000


ABSURD = [
    {"context_length": 3, "max_model_len": 10**30, "context_window": True, "inputTokenLimit": "many"},
    {"pricing": {"prompt": "-1", "completion": "nan"}, "reasoning": {"supported_efforts": [{}, None]}},
    {"pricing": {"prompt": "3", "completion": "15"}, "capabilities": "all", "aliases": [[]], "owned_by": []},
]


@pytest.mark.parametrize(
    "page",
    [
        *({"data": [None, 7, {"id": ["m"]}, {"id": "a\x1b[2J"}, {"id": "m", **entry}]} for entry in ABSURD),
        {"data": "none"},
        Raw([b"<html>\xff"]),
        Raw([b"[" * 100_000]),
        Raw([b'{"data": ['], cut=True),
        Raw([b" " * (1 << 20)] * 20),
        Raw([], 302, {"Location": "/elsewhere"}),
    ],
)
async def test_an_absurd_list_changes_nothing(caller, whorl, model, page):
    whorl.models({"id": "m"})
    model.pages["/v1/models"] = page
    user = caller()
    before = user.catalog.describe("mine/m")
    await user.catalog.read_list("mine")
    assert text_of((await user.ask()).message.content) == "hello"
    assert user.catalog.describe("mine/m") == before and len(model.lookups) == 1
    assert [found.name for found in await user.catalog.search("mine/")] == ["mine/m"]


async def test_a_list_that_never_comes_holds_no_call(caller, whorl, model):
    whorl.models({"id": "m"})
    answered = threading.Event()
    model.pages["/v1/models"] = lambda _: answered.wait()
    try:
        replies = [await caller().ask(), await caller().ask()]
    finally:
        answered.set()
    assert [reply.fault for reply in replies] == [None, None] and len(model.lookups) == 1


def test_the_command_lists_what_the_named_provider_has(whorl, proxy, routed):
    found = json.loads(whorl("model", "list", "openrouter/", "--json", env=whorl.env | routed).stdout)
    assert [each["id"] for each in found] == ["anthropic/claude-opus-5.5", "new"]
    assert (found[1]["contextWindow"], found[1]["price"]["output"]) == (500_000, 10)
    assert proxy.targets == ["openrouter.ai:443"]


def test_a_cost_limit_works_with_a_price_from_the_list(whorl, routed):
    finished = whorl("-p", "--model", "openrouter/new", "--max-cost", "1", "hi", env=whorl.env | routed)
    assert finished.stdout == "hello\n" and whorl.entries("reply")[0]["cost"] > 0
