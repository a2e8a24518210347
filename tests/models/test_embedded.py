"""Local models, from a reference to a running server, against a scripted hub and a tiny random model."""

import asyncio
import hashlib
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import aiohttp
import psutil
import pytest

from testbed.llamas import TEMPLATE, TOOL_TEMPLATE, checkpoint, save
from whorl.core.errors import UsageError, WhorlError
from whorl.core.events import Progress, Status
from whorl.core.home import Home
from whorl.models.catalog import Catalog
from whorl.models.embedded.convert import convert
from whorl.models.embedded.folder import choose_gguf
from whorl.models.embedded.servers import LocalServers
from whorl.models.transport import Transport

DEFAULT = "Qwen/Qwen3-4B-GGUF"
FALLBACK = "HuggingFaceTB/SmolLM3-3B"
TEST_CACHE = Path(__file__).parents[2] / ".tools" / "test-cache"


class Hub(ThreadingHTTPServer):
    """Serves `repos`, and refuses any other. Downloads wait while `flowing` is clear."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.repos, self.requests, self.downloads = {}, [], []
        self.refusal = 403
        self.flowing = threading.Event()
        self.flowing.set()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        repo, _, file = path.removeprefix("/api/models").lstrip("/").partition("/resolve/main/")
        files = self.server.repos.get(repo)
        siblings = [{"rfilename": name, "size": len(content)} for name, content in (files or {}).items()]
        listing = {"id": repo, "siblings": siblings}
        body = files[file] if files and file else json.dumps(listing).encode()
        self.send_response(200 if files else self.server.refusal)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            if file:
                self.server.downloads.append(file)
                self.server.flowing.wait()
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


@pytest.fixture
def env(hub, tmp_path):
    return {"HOME": str(tmp_path / "home"), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}


@pytest.fixture
async def servers(tmp_path):
    servers = LocalServers(tmp_path / "cache")
    yield servers
    await servers.close()


@pytest.fixture
def gguf(tmp_path):
    target = tmp_path / "tiny.gguf"
    convert(save(tmp_path / "tiny", checkpoint()), target, "tiny", ignore)
    return target


def ignore(_event):
    pass


def notices(events):
    return " ".join(event.text for event in events if isinstance(event, Status))


def children(tmp_path, parent=None):
    """The model processes of this test, known by their working directory."""
    found = psutil.Process(parent).children()
    return [p for p in found if p.status() != "zombie" and Path(p.cwd()) == (tmp_path / "cache").resolve()]


async def chat(endpoint, *texts, key=None, max_tokens=1):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    async with aiohttp.request(
        "POST",
        f"{endpoint.base_url}/chat/completions",
        json={"messages": messages, "max_tokens": max_tokens, "temperature": 0},
        headers={"Authorization": f"Bearer {key or endpoint.api_key}"},
    ) as response:
        return response.status, await response.json()


@pytest.mark.parametrize("reference", ["default", "owner/repo", "owner/repo/Q8/model.gguf"])
def test_a_hub_reference_passes_the_check_unchanged(servers, tmp_path, reference):
    assert servers.check(reference, tmp_path) == reference


@pytest.mark.parametrize("reference", ["tiny.gguf", "./tiny.gguf", "tiny"])
def test_a_path_is_made_absolute(servers, tmp_path, gguf, reference):
    assert servers.check(reference, tmp_path) == str(tmp_path / reference)


@pytest.mark.parametrize(
    ("reference", "complaint"),
    [
        ("tinny.gguf", "no model at .* Did you mean tiny.gguf"),
        ("./missing", "no model at"),
        ("tiny/config.json", "not a GGUF file"),
        ("empty", "no complete model"),
        ("qwen", "architecture is qwen3.*GGUF build"),
        ("big-00001-of-00002.gguf", "big-00002-of-00002.gguf"),
        *((name, "local/OWNER/REPO") for name in ("", "smollm", "a b/c", "a/b/c", "a/b/../../c.gguf")),
    ],
)
def test_a_bad_reference_gets_one_clear_line(servers, tmp_path, gguf, reference, complaint):
    save(tmp_path / "empty", {})
    save(tmp_path / "qwen", checkpoint(model_type="qwen3"))
    save(tmp_path, {"big-00001-of-00002.gguf": b"GGUF"})
    with pytest.raises(UsageError, match=complaint) as raised:
        servers.check(reference, tmp_path)
    assert "\n" not in str(raised.value)


async def test_without_the_extra_the_check_says_how_to_get_a_model():
    script = """
import pathlib, sys
from whorl.models.embedded.servers import LocalServers
assert not {"numpy", "gguf", "huggingface_hub", "xllamacpp"} & set(sys.modules)
sys.path[:] = [entry for entry in sys.path if "site-packages" not in entry]
LocalServers(pathlib.Path()).check("default", pathlib.Path())
"""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, stderr=asyncio.subprocess.PIPE
    )
    last_line = (await process.communicate())[1].decode().splitlines()[-1]
    assert "[local]" in last_line and "OPENAI_API_KEY" in last_line


SPLIT = ["Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        (["m-F16.gguf", "m-Q2_K.gguf", "m-q4_k_m.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf"], ["m-q4_k_m.gguf"]),
        (["mmproj-Q4_K_M.gguf", "m-BF16.gguf", "m-Q8_0.gguf"], ["m-Q8_0.gguf"]),
        (["imatrix.gguf", "some-model.gguf"], ["some-model.gguf"]),
        ([*reversed(SPLIT), "m-Q8_0.gguf"], SPLIT),
        ([SPLIT[0], "m-Q8_0.gguf"], ["m-Q8_0.gguf"]),
        (["README.md", "mmproj-F16.gguf"], []),
    ],
)
def test_a_sensible_quantisation_is_chosen(names, chosen):
    assert choose_gguf(names) == chosen


async def test_the_default_is_downloaded_with_progress_and_called_small(servers, hub, env, gguf):
    hub.repos[DEFAULT] = {"m-Q8_0.gguf": b"x", "m-Q4_K_M.gguf": gguf.read_bytes(), "mmproj-F16.gguf": b"x"}
    events = []
    endpoint = await servers.endpoint("default", env, events.append)
    assert (endpoint.name, endpoint.context_window, hub.downloads) == (DEFAULT, 512, ["m-Q4_K_M.gguf"])
    progress = [(event.done, event.total) for event in events if isinstance(event, Progress)]
    size = gguf.stat().st_size
    assert (progress[0], progress[-1]) == ((0, size), (size, size))
    assert events[0] == Status(f"{DEFAULT} is a download of {size / 1000:.1f}kB.")
    assert all(words in notices(events) for words in ("small model", "OPENAI_API_KEY", "models.json"))


async def test_a_refused_default_falls_back_and_then_starts_with_no_network(servers, hub, env):
    hub.repos[FALLBACK] = checkpoint()
    events = []
    assert (await servers.endpoint("default", env, events.append)).name == FALLBACK
    assert f"refused {DEFAULT}" in notices(events)
    assert any(isinstance(event, Progress) and "Converting" in event.label for event in events)

    await servers.close()
    hub.requests.clear()
    events.clear()
    assert (await servers.endpoint("default", env, events.append)).name == FALLBACK
    assert hub.requests == []
    assert len(events) == 2 and "small model" in notices(events) and f"refused {DEFAULT}" in notices(events)


def test_each_session_hears_once_of_the_small_model_whose_replies_are_capped(whorl, hub, env):
    hub.repos[FALLBACK] = checkpoint(max_position_embeddings=16_384)
    (whorl.home / "models.json").unlink()
    whorl.env |= {"HF_ENDPOINT": env["HF_ENDPOINT"], "OMP_THREAD_LIMIT": "1"}
    for cap in (7, 9):
        finished = whorl("-p", "go", env=whorl.env | {"LLAMA_ARG_N_PREDICT": str(cap)})
        assert [finished.stderr.count(words) for words in ("a small model", "falls back")] == [1, 1]
        assert max(each["usage"]["output"] for each in whorl.entries() if "usage" in each) == cap
    assert finished.returncode == 1 and "2 replies in a row" in finished.stderr
    refused = whorl("-p", "go", env=whorl.env | {"LLAMA_ARG_N_PREDICT": "lots"})
    assert refused.returncode == 2 and "LLAMA_ARG_N_PREDICT is 'lots'" in refused.stderr


def test_a_resumed_session_is_not_compacted_to_fit_a_guess_at_the_window(whorl, model, tmp_path):
    model.script("word " * 1000, "word " * 1000, "done")
    assert whorl("-p", "one", "two", "three").returncode == 0
    whorl.settings(compactAt=0.2, autoRefine=False)
    folder = save(tmp_path / "model", checkpoint(max_position_embeddings=32_768))
    limits = {"LLAMA_ARG_CTX_SIZE": "32768", "LLAMA_ARG_N_PREDICT": "1", "LLAMA_ARG_THREADS": "1"}
    whorl("-p", "-c", "--model", f"local/{folder}", "four", env=whorl.env | limits)
    calls = [call for call in whorl.entries("call_started") if call["model"].startswith("local/")]
    assert calls[0]["purpose"] == "turn"


@pytest.mark.parametrize(("template", "cap"), [(TEMPLATE, 1024), (f"{TEMPLATE}<think>", 4096)])
async def test_a_model_that_reasons_has_room_for_a_longer_reply(servers, env, tmp_path, template, cap):
    folder = save(tmp_path / "model", checkpoint(template))
    catalog = Catalog(Home(tmp_path / "whorl"), env, Transport(), servers, 30)
    assert (await catalog.open(f"local/{folder}", ignore)).spec.max_tokens == cap


async def test_a_named_file_is_downloaded_once(servers, hub, env, gguf):
    hub.repos["a/b"] = {"m-Q4_K_M.gguf": b"x", "m-Q8_0.gguf": gguf.read_bytes()}
    await servers.endpoint("a/b/m-Q8_0.gguf", env, ignore)
    await servers.close()
    hub.requests.clear()
    await servers.endpoint("a/b/m-Q8_0.gguf", env, ignore)
    assert (hub.downloads, hub.requests) == (["m-Q8_0.gguf"], [])


async def test_every_part_of_a_split_model_is_downloaded(servers, hub, env):
    hub.repos["a/b"] = {name: name.encode() for name in SPLIT}
    with pytest.raises(WhorlError, match=r"00001-of-00002\.gguf is damaged"):
        await servers.endpoint("a/b", env, ignore)
    assert hub.downloads == SPLIT


@pytest.mark.parametrize(
    ("reference", "refusal", "complaint"),
    [
        ("a/private", 401, "refused a/private .*HF_TOKEN"),
        ("default", 500, f"Cannot download {DEFAULT}"),
        ("a/gguf/m-Q8.gguf", 404, "Did you mean m-Q8_0.gguf"),
        ("a/qwen", 404, "architecture is qwen3"),
    ],
)
async def test_a_model_that_cannot_be_had_fails_before_a_large_download(
    servers, hub, env, reference, refusal, complaint
):
    hub.repos = {"a/gguf": {"m-Q8_0.gguf": b"x"}, "a/qwen": checkpoint(model_type="qwen3")}
    hub.refusal = refusal
    with pytest.raises(WhorlError, match=complaint):
        await servers.endpoint(reference, env, ignore)
    assert set(hub.downloads) <= {"config.json"}


async def test_a_hub_that_is_down_is_named_as_the_cause(servers, hub, env):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(WhorlError, match=r"Cannot download .*Check the connection"):
        await servers.endpoint("default", env, ignore)


async def test_a_failure_to_load_quotes_the_log_and_is_not_remembered(servers, env, gguf):
    whole = gguf.read_bytes()
    gguf.write_bytes(whole[:-5000])
    with pytest.raises(WhorlError, match=r"(?s)cannot load.*\.log ends:.*corrupted or incomplete"):
        await servers.endpoint(str(gguf), env, ignore)
    gguf.write_bytes(whole)
    assert (await servers.endpoint(str(gguf), env, ignore)).name == str(gguf)


async def test_a_model_that_is_shown_tools_and_makes_no_call_is_tried_once(servers, env, tmp_path):
    folder = str(save(tmp_path / "model", checkpoint(TOOL_TEMPLATE, model_type="smollm3")))
    events = []
    assert not (await servers.endpoint(folder, env, events.append)).native_tools
    (record,) = (tmp_path / "cache" / "modes").iterdir()
    assert str(record) in notices(events)

    await servers.close()
    events.clear()
    record.write_text(record.read_text().replace("fenced", "native"))
    assert (await servers.endpoint(folder, env, events.append)).native_tools
    assert events == []


async def test_a_home_that_has_only_the_smaller_fallback_goes_on_using_it(servers, hub, env, gguf):
    converted = gguf.parent / "cache" / "SmolLM2-1.7B-Instruct-2268b84a3dd1-Q8_0.gguf"
    converted.parent.mkdir()
    gguf.rename(converted)
    converted.with_name("default-refused").touch()
    events = []
    assert (
        await servers.endpoint("default", env, events.append)
    ).name == "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    assert hub.requests == []
    assert f"--model local/{FALLBACK}" in notices(events)


async def test_a_llama_3_checkpoint_loads_with_a_bounded_window(servers, env, tmp_path):
    rope = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    rope |= {"original_max_position_embeddings": 8192}
    folder = str(save(tmp_path / "model", checkpoint(rope_scaling=rope, max_position_embeddings=131_072)))
    assert (await servers.endpoint(folder, env, ignore)).context_window == 16_384
    await servers.close()
    assert (
        await servers.endpoint(folder, env | {"LLAMA_ARG_CTX_SIZE": "1024"}, ignore)
    ).context_window == 1024


async def test_two_hosts_converting_at_once_leave_one_whole_file(servers, env, tmp_path):
    folder = str(save(tmp_path / "model", checkpoint()))
    other, events = LocalServers(tmp_path / "cache"), []
    try:
        await asyncio.gather(*(host.endpoint(folder, env, events.append) for host in (servers, other)))
    finally:
        await other.close()
    assert sum(event.done == event.total for event in events) == 1

    (converted,) = (tmp_path / "cache").glob("*.gguf")
    await servers.close()
    whole = converted.read_bytes()
    converted.rename(converted.with_suffix(".partial")).write_bytes(b"left by a killed process")
    await servers.endpoint(folder, env, ignore)
    assert converted.read_bytes() == whole
    assert not list((tmp_path / "cache").glob("*.partial"))


async def test_the_server_is_private_and_holds_no_provider_key(servers, env, gguf, tmp_path):
    endpoint = await servers.endpoint(str(gguf), env | {"OPENAI_API_KEY": "made-up"}, ignore)
    (child,) = children(tmp_path)
    assert {connection.laddr.ip for connection in child.net_connections()} == {"127.0.0.1"}
    assert "OPENAI_API_KEY" not in child.environ()
    assert (await chat(endpoint, "Hi", key="wrong"))[0] == 401


async def test_callers_share_a_start_that_outlives_one_of_them(servers, hub, env, gguf, tmp_path):
    hub.repos["a/b"] = {"m.gguf": gguf.read_bytes()}
    hub.flowing.clear()
    downloading = asyncio.Event()
    first, *others = (
        asyncio.create_task(servers.endpoint("a/b", env, lambda _: downloading.set())) for _ in range(3)
    )
    await downloading.wait()
    first.cancel()
    hub.flowing.set()
    assert len(set(await asyncio.gather(*others))) == len(children(tmp_path)) == 1


async def test_closing_during_a_download_fails_its_callers_and_leaves_nothing(servers, hub, env, tmp_path):
    hub.repos["a/b"] = {"m.gguf": b"x" * 100}
    hub.flowing.clear()
    downloading = asyncio.Event()
    caller = asyncio.create_task(servers.endpoint("a/b", env, lambda _: downloading.set()))
    await downloading.wait()
    await servers.close()
    with pytest.raises(WhorlError, match="shut down"):
        await caller
    assert children(tmp_path) == list(tmp_path.rglob("*.incomplete")) == []


async def test_a_server_that_died_is_replaced(servers, env, gguf, tmp_path):
    first = await servers.endpoint(str(gguf), env, ignore)
    children(tmp_path)[0].kill()
    async with asyncio.timeout(30):
        while (second := await servers.endpoint(str(gguf), env, ignore)) == first:
            await asyncio.sleep(0)  # Lets the loop see the exit.
    assert (await chat(second, "Hi"))[0] == 200


async def test_the_server_ignores_the_projects_modules_and_dies_with_its_host(env, gguf, tmp_path):
    host = """
import asyncio, os, pathlib, sys
from whorl.models.embedded.servers import LocalServers
async def main():
    servers = LocalServers(pathlib.Path("cache"))
    os.chdir("tiny")  # As --cwd does, which leaves the first directory on sys.path.
    print((await servers.endpoint(sys.argv[1], os.environ, print)).base_url, flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""
    save(tmp_path, {"host.py": host.encode(), "xllamacpp.py": b"raise SystemExit('the project ran')"})
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "host", gguf, cwd=tmp_path, env=env, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert (await process.stdout.readline()).startswith(b"http:")
        (child,) = children(tmp_path, process.pid)
    finally:
        process.kill()
        await process.wait()
    await asyncio.to_thread(child.wait, 30)
    assert not child.is_running()


async def test_a_real_model_is_converted_answers_and_caches_its_prompt(tmp_path):
    network = ("HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "HTTPS_PROXY", "NO_PROXY")
    env = {name: value for name, value in os.environ.items() if name.upper().startswith(network)}
    env |= {"HOME": str(tmp_path), "HF_HUB_CACHE": str(TEST_CACHE / "hub")}
    env["OMP_THREAD_LIMIT"] = "1"  # threads that spin for each other crawl on a busy machine
    servers = LocalServers(TEST_CACHE / "models")
    question = "What is the capital of France?"
    try:
        endpoint = await servers.endpoint("HuggingFaceTB/SmolLM2-135M-Instruct", env, ignore)
        _, first = await chat(endpoint, question, max_tokens=12)
        answer = first["choices"][0]["message"]["content"]
        _, second = await chat(endpoint, question, answer, "And of Italy?")
    finally:
        await servers.close()
    assert "Paris" in answer
    assert (endpoint.context_window, endpoint.native_tools) == (8192, False)
    assert second["usage"]["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"]
