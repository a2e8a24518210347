"""Three adapters against a server that nobody here wrote: the embedded llama.cpp, running SmolLM2-135M."""

import json
import shutil
from pathlib import Path

import pytest
import pytest_asyncio

from testbed.scratch import download_variables
from whorl.agent.tool import IPYTHON, parse
from whorl.core.events import Delta
from whorl.core.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage, text_of
from whorl.models.embedded.servers import LocalServers
from whorl.models.model import Model
from whorl.models.request import Request
from whorl.models.spec import Access, ModelSpec
from whorl.models.transport import Transport

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.timeout(600),
    pytest.mark.xdist_group("live"),
]

TEST_CACHE = Path(__file__).parents[2] / ".tools" / "test-cache"
REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The model's own template drops tools. llama.cpp works out from this one how to parse a call.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function.name }} {% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def examples():
    """The model has never been trained to call a tool, but it can copy."""
    for number, (task, value) in enumerate(
        {"1 + 2": "3", "9 - 5": "4", "2 * 8": "16", "5 + 5": "10"}.items()
    ):
        code = f"print({task})"
        yield UserMessage((Text(f"Run: {code}"),))
        yield AssistantMessage((ToolCall(f"call_{number}", "ipython", json.dumps({"code": code})),))
        yield ToolResult(f"call_{number}", (Text(value),))
        yield AssistantMessage((Text(f"It printed {value}."),))


def with_template(snapshot, folder):
    for file in snapshot.iterdir():
        (folder / file.name).symlink_to(file)
    config = json.loads((path := folder / "tokenizer_config.json").read_text())
    path.unlink()
    path.write_text(json.dumps(config | {"chat_template": TEMPLATE}))
    return folder


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def endpoint(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    env = download_variables()
    env |= {"HOME": str(home), "HF_HUB_CACHE": str(TEST_CACHE / "hub")}
    env["OMP_THREAD_LIMIT"] = "1"  # Threads that spin for each other crawl on a busy machine.
    fetching, serving = LocalServers(TEST_CACHE / "models"), LocalServers(home / "weights")
    try:
        await fetching.endpoint(REPO, env, lambda _: None)
        await fetching.close()
        weights = next((TEST_CACHE / "hub").glob("*SmolLM2-135M-Instruct/snapshots/*/model.safetensors"))
        checkpoint = with_template(weights.parent, tmp_path_factory.mktemp("checkpoint"))
        yield await serving.endpoint(str(checkpoint), env, lambda _: None)
    finally:
        await fetching.close()
        await serving.close()
        shutil.rmtree(home)


@pytest_asyncio.fixture(loop_scope="module")
async def transport():
    """llama.cpp closes each connection after a stream without saying so, which the pool must survive."""
    yield (pool := Transport())
    await pool.close()


async def ask(endpoint, transport, api, history, emit):
    spec = ModelSpec(
        provider="llama", id="smol", api=api, base_url=f"{endpoint.engine_url}/v1", max_tokens=60
    )
    model = Model(spec, Access(endpoint.api_key), transport, idle_timeout=300)
    return await model.complete(Request(history, "Run what you are asked to.", tool=IPYTHON), emit)


@pytest.mark.parametrize("api", ["openai-completions", "openai-responses", "anthropic-messages"])
@pytest.mark.slow
async def test_a_real_streamed_tool_call_and_the_answer_to_its_result(endpoint, transport, api):
    history, events = (*examples(), UserMessage((Text("Run: print(6 * 7)"),))), []
    first = await ask(endpoint, transport, api, history, events.append)
    assert (first.fault, first.message.stop) == (None, "tool"), first
    (call,) = first.message.calls
    second = await ask(
        endpoint,
        transport,
        api,
        (*history, first.message, ToolResult(call.id, (Text("42"),))),
        lambda _: None,
    )
    pieces = [event.text for event in events if isinstance(event, Delta) and event.kind == "arguments"]
    assert parse(call).code == "print(6 * 7)"
    assert len(pieces) > 1 and "".join(pieces) == call.arguments
    assert (second.fault, second.message.stop) == (None, "stop") and "42" in text_of(second.message.content)
    assert not second.usage.estimated and second.usage.cache_read >= first.usage.prompt > 0
