"""Requests side by side on a real llama.cpp, with a tiny random model whose tokens are bytes."""

import asyncio
import json
import re

import aiohttp
import pytest

from testbed.llamas import TEMPLATE, checkpoint, save
from whorl.core.errors import WhorlError
from whorl.core.home import Home
from whorl.core.messages import Text, UserMessage
from whorl.models.catalog import Catalog
from whorl.models.embedded import hardware
from whorl.models.embedded.servers import LocalServers
from whorl.models.request import Request
from whorl.models.transport import Transport

THINKING = "{{ strftime_now('%d %B') }}{% if enable_thinking %}" + "T" * 50 + "{% endif %}" + TEMPLATE


class Local:
    def __init__(self, root):
        self.cache = root / "cache"
        self.folder = save(root / "model", checkpoint(THINKING, max_position_embeddings=4096))
        self.servers, self.transport, self.events = LocalServers(self.cache), Transport(), []
        self.env = {"HOME": str(root / "user"), "LLAMA_ARG_THREADS": "1", "WHORL_LLAMA_SERVER": ""}
        self.home = Home(root / "whorl")

    async def model(self):
        catalog = Catalog(self.home, self.env, self.transport, self.servers, 30)
        return await catalog.open(f"local/{self.folder}", self.events.append)

    async def ask(self, text, max_tokens=1, **fields):
        request = Request((UserMessage((Text(text),)),), max_tokens=max_tokens, **fields)
        response = await (await self.model()).complete(request, lambda _: None)
        assert response.usage.output and not response.usage.estimated, response.fault
        return response

    async def log(self):
        """llama.cpp's own account of its work, once it has written up all that came before."""
        await self.ask("#" * 77, max_tokens=77)
        (log,) = (self.cache / "logs").iterdir()
        while not re.search(r"  eval time =.*/ +77 tokens", text := log.read_text()):
            await asyncio.sleep(0.01)
        log.write_text("")
        return text

    async def tokens_read(self):
        counts = re.findall(r"prompt eval time =.*?/ +(\d+) tokens", await self.log())
        return sum(map(int, counts[:-2]))


@pytest.fixture
async def local(tmp_path):
    local = Local(tmp_path)
    yield local
    await local.servers.close()
    await local.transport.close()


@pytest.mark.slow
async def test_requests_share_a_prefix_write_together_and_wait_for_room(local):
    await local.model()
    await asyncio.gather(*(local.ask("s" * 500 + str(number), max_tokens=300) for number in range(8)))
    log = await local.log()
    read = sum(map(int, re.findall(r"prompt eval time =.*?/ +(\d+) tokens", log)))
    assert 500 < read < 2 * 500
    steps = re.findall(r"launch_slot_|release", log)
    assert max(steps[:at].count("launch_slot_") - steps[:at].count("release") for at in range(len(steps))) > 4

    # More conversations than there are slots, and more tokens than there is room for.
    texts = [letter * 1500 for letter in "abcdefghij"]
    await asyncio.gather(*(local.ask(text, max_tokens=20) for text in texts))
    assert await local.tokens_read() > 10 * 1500
    await asyncio.gather(*(local.ask(f"{text}more", max_tokens=20) for text in texts))
    assert await local.tokens_read() < 1500

    cancelled = [asyncio.create_task(local.ask(text * 2, max_tokens=1000)) for text in texts]
    await asyncio.wait(cancelled, return_when=asyncio.FIRST_COMPLETED)
    for task in cancelled:
        task.cancel()
    assert (await local.ask("z" * 4000, max_tokens=1000)).usage.total == 4096
    too_long = Request((UserMessage((Text("z" * 5000),)),))
    assert (await (await local.model()).complete(too_long, lambda _: None)).fault.kind == "overflow"


async def test_the_base_prompt_is_kept_on_disk_without_the_conversation(local):
    async def first_answer(text):
        await local.servers.close()
        assert not any(local.cache.glob("slots/*"))
        await local.ask(text, instructions="b" * 900, preamble=text)
        return await local.tokens_read()

    assert await first_answer("private") > 900
    (file,) = (local.cache / "prompts").iterdir()
    whole = file.read_bytes()
    assert await first_answer("other") < 100

    file.write_bytes(whole[:-100] + bytes(100))
    assert await first_answer("another conversation") > 900
    assert [path.read_bytes() for path in (local.cache / "prompts").iterdir()] == [whole]

    await local.ask("hello", instructions="private" * 100, purpose="query")
    assert list((local.cache / "prompts").iterdir()) == [file]


@pytest.mark.slow
async def test_no_conversation_is_kept_by_a_template_that_puts_it_before_the_instructions(local, tmp_path):
    last = "{% for m in messages[1:] %}{{ m.content }}\n{% endfor %}{{ messages[0].content }}\nassistant: "
    local.folder = save(tmp_path / "other", checkpoint(last, max_position_embeddings=4096))
    await local.ask("private " * 20, instructions="b" * 900)
    assert not any(local.cache.glob("prompts/*"))


@pytest.mark.slow
async def test_a_model_thinks_only_when_asked_and_then_has_more_room(local):
    usual, off, on = [(await local.ask("Hi", None, thinking=level)).usage for level in (None, "off", "low")]
    assert usual.prompt == off.prompt == on.prompt - 50
    assert (usual.output, off.output, on.total) == (1024, 1024, 4096)

    endpoint = await local.servers.endpoint(str(local.folder), local.env, print)
    headers = {"Authorization": f"Bearer {endpoint.api_key}"}
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    async with aiohttp.request(
        "POST", f"{endpoint.engine_url}/apply-template", json=body, headers=headers
    ) as answer:
        assert (await answer.json())["prompt"].startswith("not given here")


@pytest.mark.slow
async def test_a_llama_server_on_the_path_is_tried_first_unless_it_is_a_projects(local, tmp_path):
    folders = [tmp_path / "project" / ".venv" / "bin", tmp_path / "bin"]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "llama-server").write_text(f'#!/bin/sh\necho "$@" > {json.dumps(str(folder / "ran"))}\n')
        (folder / "llama-server").chmod(0o755)
    (tmp_path / "project" / ".git").mkdir()
    local.env["WHORL_LLAMA_SERVER"] = "missing"
    with pytest.raises(WhorlError, match="WHORL_LLAMA_SERVER is 'missing'"):
        await local.model()

    del local.env["WHORL_LLAMA_SERVER"]
    local.env["PATH"] = ":".join(map(str, folders))
    await local.ask("Hi")
    assert f"{folders[1]}/llama-server could not serve" in local.events[-1].text
    assert "--host 127.0.0.1" in (folders[1] / "ran").read_text()
    assert not (folders[0] / "ran").exists()


@pytest.mark.parametrize(
    ("files", "build", "words"),
    [
        ({"dev/nvidia0": ""}, "AVX2 = 1", "whl/cu128"),
        ({"dev/kfd": ""}, "AVX2 = 1", "AMD GPU"),
        ({"proc/cpuinfo": "flags : avx2 avx512_vnni"}, "AVX2 = 1", "fastest instructions"),
        ({"proc/cpuinfo": "Features : asimd asimddp"}, "NEON = 1", "fastest instructions"),
        ({"proc/cpuinfo": "flags : avx_vnni avx512_vnni"}, "AVX512_VNNI = 1", ""),
        ({}, "AVX2 = 1", ""),
    ],
)
def test_the_user_hears_of_hardware_that_the_package_cannot_use(tmp_path, files, build, words):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    advice = hardware.advice(build, tmp_path)
    assert words in advice and bool(advice) == bool(words)
