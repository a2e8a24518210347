"""Each preset works from its variable alone. Real addresses lead to a proxy on loopback."""

import re
from pathlib import Path

import pytest

from whorl.core.errors import MissingKey, UsageError
from whorl.core.messages import text_of
from whorl.models.providers import presets

KEY = "made-up-key-0123456789"
CHAT = "/chat/completions"
GEMINI = "generativelanguage.googleapis.com/v1beta/models/"
HOSTED = [
    ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com/v1/messages", "x-api-key"),
    ("anthropic", "ANTHROPIC_AUTH_TOKEN", "api.anthropic.com/v1/messages", None),
    ("openai", "OPENAI_API_KEY", "api.openai.com/v1/responses", None),
    ("google", "GEMINI_API_KEY", GEMINI, "x-goog-api-key"),
    ("google", "GOOGLE_API_KEY", GEMINI, "x-goog-api-key"),
    ("openrouter", "OPENROUTER_API_KEY", f"openrouter.ai/api/v1{CHAT}", None),
    ("prime-inference", "PRIME_API_KEY", f"api.pinference.ai/api/v1{CHAT}", None),
    ("deepseek", "DEEPSEEK_API_KEY", f"api.deepseek.com{CHAT}", None),
    ("zai", "ZAI_API_KEY", f"api.z.ai/api/paas/v4{CHAT}", None),
    ("groq", "GROQ_API_KEY", f"api.groq.com/openai/v1{CHAT}", None),
    ("xai", "XAI_API_KEY", f"api.x.ai/v1{CHAT}", None),
    ("mistral", "MISTRAL_API_KEY", f"api.mistral.ai/v1{CHAT}", None),
    ("together", "TOGETHER_API_KEY", f"api.together.xyz/v1{CHAT}", None),
    ("fireworks", "FIREWORKS_API_KEY", f"api.fireworks.ai/inference/v1{CHAT}", None),
    ("ollama-cloud", "OLLAMA_API_KEY", f"ollama.com/v1{CHAT}", None),
    ("cerebras", "CEREBRAS_API_KEY", f"api.cerebras.ai/v1{CHAT}", None),
    ("moonshot", "MOONSHOTAI_API_KEY", f"api.moonshot.ai/v1{CHAT}", None),
    ("minimax", "MINIMAX_API_KEY", "api.minimax.io/anthropic/v1/messages", "x-api-key"),
    ("qwen", "DASHSCOPE_API_KEY", f"dashscope-intl.aliyuncs.com/compatible-mode/v1{CHAT}", None),
    ("nvidia", "NVIDIA_API_KEY", f"integrate.api.nvidia.com/v1{CHAT}", None),
    ("vercel", "VERCEL_AI_GATEWAY_API_KEY", f"ai-gateway.vercel.sh/v1{CHAT}", None),
]
EVERY_KEY = {variable: f"{variable.lower()}-0123456789" for _, variable, _, _ in HOSTED}


async def spec_of(user, name):
    return user.catalog.describe(await user.choose(name))


@pytest.mark.parametrize(("name", "variable", "address", "header"), HOSTED)
async def test_the_usual_variable_is_enough(caller, proxy, model, name, variable, address, header):
    user = caller(**proxy.env, **{variable: KEY})
    assert (await user.choose()).startswith(f"{name}/") and proxy.targets == []
    response = await user.ask()
    [asked] = model.requests
    assert text_of(response.message.content) == "hello"
    assert (asked.headers["Host"] + asked.path).startswith(address)
    assert asked.headers[header or "Authorization"] == (KEY if header else f"Bearer {KEY}")
    assert (response.cost is None) == (
        name in ("prime-inference", "ollama-cloud", "qwen", "nvidia", "vercel")
    )


@pytest.mark.parametrize(
    ("name", "variable", "address"),
    [
        ("huggingface", "HF_TOKEN", f"router.huggingface.co/v1{CHAT}"),
        ("copilot/gpt-5.4", "COPILOT_GITHUB_TOKEN", "api.githubcopilot.com/responses"),
        ("copilot/claude-opus-5", "COPILOT_GITHUB_TOKEN", f"api.githubcopilot.com{CHAT}"),
        ("litellm/mine", "LITELLM_PROXY_API_KEY", f"gateway.invalid/v1{CHAT}"),
    ],
)
async def test_a_provider_that_must_be_named_then_takes_its_variable(
    caller, proxy, model, name, variable, address
):
    await caller(**proxy.env, **{variable: KEY}, LITELLM_PROXY_API_BASE="https://gateway.invalid").ask(name)
    [asked] = model.requests
    assert (asked.headers["Host"] + asked.path, asked.headers["Authorization"]) == (address, f"Bearer {KEY}")


def test_cells_keep_a_shared_token_and_lose_anthropics(whorl, model, describe):
    describe(huggingface={"baseUrl": model.url, "models": [{"id": "m"}]})
    whorl.env |= {"HF_TOKEN": "hf-made-up-0123456789", "ANTHROPIC_AUTH_TOKEN": KEY}
    [result] = whorl.cells("import os; print('HF_TOKEN' in os.environ, 'ANTHROPIC_AUTH_TOKEN' in os.environ)")
    assert result.startswith("True False")
    assert "Authorization" not in model.requests[0].headers  # it is not Hugging Face's server


async def test_anthropics_key_wins_over_its_token(caller, model):
    user = caller(
        ANTHROPIC_API_KEY=KEY, ANTHROPIC_AUTH_TOKEN="other-0123456789", ANTHROPIC_BASE_URL=model.url
    )
    await user.ask()
    assert model.requests[0].headers["x-api-key"] == KEY and "other" not in str(model.requests[0].headers)
    assert "other-0123456789" in user.catalog.secrets


def test_the_command_needs_nothing_else(whorl, proxy):
    finished = whorl("-p", "hi", env=whorl.env | proxy.env | {"ANTHROPIC_API_KEY": KEY})
    assert (finished.stdout, proxy.targets) == ("hello\n", ["api.anthropic.com:443"])


@pytest.mark.parametrize(
    "path", ["", "/", "/openai/v1/", "/openai/deployments/d/chat/completions?api-version=1"]
)
async def test_azure_takes_its_endpoint_in_any_form(caller, proxy, model, path):
    env = {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": f"https://mine.invalid{path}"}
    await caller(**proxy.env, **env, AZURE_OPENAI_DEPLOYMENT="prod").ask()
    [asked] = model.requests
    assert (asked.path, asked.headers["api-key"], asked.body["model"]) == (
        "/openai/v1/responses",
        KEY,
        "prod",
    )


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("ollama", "OLLAMA_HOST", "127.0.0.1:{}"),
        ("ollama", "OLLAMA_HOST", ":{}"),
        ("vllm", "VLLM_BASE_URL", "http://127.0.0.1:{}/v1"),
        ("lmstudio", "LMSTUDIO_BASE_URL", "http://127.0.0.1:{}"),
        ("llamacpp", "LLAMACPP_BASE_URL", "http://127.0.0.1:{}"),
    ],
)
async def test_a_local_server_is_contacted_only_when_chosen_and_gets_nobodys_key(
    caller, model, name, variable, value
):
    user = caller(**EVERY_KEY, **{variable: value.format(model.port)})
    assert (await user.choose()).startswith("anthropic/")
    await user.catalog.search(name)
    assert model.lookups == []
    assert (await spec_of(user, f"{name}/qwen3:4b")).base_url == model.url and model.requests == []
    assert (await user.ask(f"{name}/qwen3:4b")).cost == 0
    [asked] = model.requests
    assert (asked.path, asked.body["model"]) == (f"/v1{CHAT}", "qwen3:4b") and "0123456789" not in str(
        [each.headers for each in (asked, *model.lookups)]
    )


async def test_a_local_server_is_never_the_default(caller, model):
    assert (
        await caller(OLLAMA_HOST=model.url, VLLM_API_KEY=KEY, VLLM_BASE_URL=model.url).choose()
        == "local/default"
    )


async def test_ollamas_host_may_leave_out_the_port(caller):
    catalog = caller(OLLAMA_HOST="box.invalid").catalog
    assert catalog.describe("ollama/m").base_url == "http://box.invalid:11434/v1"


@pytest.mark.parametrize(
    ("env", "name", "provider", "words"),
    [
        ({}, None, "ollama", "--model ollama/ID. `ollama list`"),
        ({}, "lmstudio", None, "`lms ls`"),
        ({"AZURE_OPENAI_API_KEY": KEY}, None, None, "name of your deployment"),
        ({"AZURE_OPENAI_API_KEY": KEY}, "azure/prod", None, "set AZURE_OPENAI_ENDPOINT"),
        ({}, "groq/m", None, "Set GROQ_API_KEY, or run `whorl login groq`"),
        ({}, "gemini/m", None, "Did you mean google?"),
        ({}, "antropic/m", None, "Did you mean anthropic?"),
        ({"XAI_API_KEY": KEY, "XAI_BASE_URL": "x.invalid"}, None, None, "XAI_BASE_URL must be an http"),
        (EVERY_KEY, "openai/", "nobody", "Unknown provider 'nobody'"),
    ],
)
async def test_what_is_lacking_is_named(caller, env, name, provider, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        await caller(**env).choose(name, provider)


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("https://api.openai.com/v1/", "openai-responses"),
        ("https://eu.api.openai.com/v1", "openai-responses"),
        ("https://api.openai.com.invalid/v1", "openai-completions"),
    ],
)
async def test_only_openai_itself_gets_responses(caller, url, api):
    assert (await spec_of(caller(OPENAI_API_KEY=KEY, OPENAI_BASE_URL=url), None)).api == api


async def test_models_json_changes_a_preset_field_by_field(caller, describe, model):
    describe(
        anthropic={
            "baseUrl": model.url,
            "headers": {"X-Team": "blue"},
            "models": [{"id": "claude-sonnet-4-5", "maxTokens": 77}],
            "modelOverrides": {"claude-haiku-4-5": {"contextWindow": 5000, "input": ["text"]}},
        }
    )
    user = caller(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL="http://outranked.invalid")
    sonnet, haiku = await spec_of(user, None), await spec_of(user, "anthropic/claude-haiku-4-5")
    assert (sonnet.base_url, sonnet.context_window, sonnet.sees, sonnet.reasoning) == (
        model.url,
        200_000,
        True,
        True,
    )
    assert (haiku.context_window, haiku.sees, haiku.price.input) == (5000, False, 1)
    await user.ask()
    [asked] = model.requests
    assert (asked.headers["x-api-key"], asked.headers["X-Team"], asked.body["max_tokens"]) == (
        KEY,
        "blue",
        77,
    )


async def test_a_presets_compat_is_kept_beside_the_users(caller, describe, model):
    describe(deepseek={"baseUrl": model.url, "compat": {"supportsUsageInStreaming": False}})
    await caller(DEEPSEEK_API_KEY=KEY).ask(thinking="off")
    assert (
        model.requests[0].body["thinking"] == {"type": "disabled"}
        and "stream_options" not in model.requests[0].body
    )


async def test_a_provider_of_the_users_own_gets_no_presets_key(caller, describe, model):
    describe(
        mine={"baseUrl": model.url, "api": "anthropic-messages", "models": [{"id": "claude-sonnet-4-5"}]}
    )
    assert (await caller(**EVERY_KEY).ask()).fault is None
    assert "0123456789" not in str(model.requests[0].headers)


async def test_a_key_from_the_flag_is_for_one_named_provider(caller):
    with pytest.raises(UsageError, match="whose key"):
        await caller(**EVERY_KEY).choose(key=KEY)
    await (user := caller()).choose(provider="groq", key=KEY)
    with pytest.raises(MissingKey):
        await user.choose(provider="xai")


def test_the_manual_has_every_preset_and_variable():
    manual = "".join(page.read_text() for page in (Path(__file__).parents[3] / "docs/models").glob("*.md"))
    for name, preset in presets().items():
        variables = (*preset.key_variables, *preset.url_variables, *preset.header_variables.values())
        variables += (*preset.shared_variables, preset.use_variable, preset.skip_auth_variable)
        assert [
            word for word in (name, *variables, preset.default_model) if word and f"`{word}`" not in manual
        ] == []
