"""`[agent] command`."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest

from testbed import wires
from testbed.scratch import KEY, alive
from testbed.scripted import Raw, Reply, error, sse
from testbed.studies import configure, evaluate, task
from testbed.wires.said import Said
from whorl.core.messages import Usage

ROOT = Path(__file__).parents[2]
PRELUDE = """
import json, os, subprocess, sys, urllib.error, urllib.request
env = os.environ
sys.excepthook = lambda kind, error, _: print(repr(error), file=sys.stderr)
def call(path="/chat/completions", key=env["WHORL_EVAL_TOKEN"], header="x-api-key", **body):
    body = {"model": "another", "messages": [{"role": "user", "content": env["WHORL_EVAL_PROMPT"]}], **body}
    request = urllib.request.Request(env["WHORL_EVAL_URL"] + path, json.dumps(body).encode(), {header: key})
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return error
"""


def harness(whorl, code, more=""):
    (script := whorl.project / "harness.py").write_text(PRELUDE + code)
    configure(whorl, f"[agent]\ncommand = '{sys.executable} {script}'\nread = ['harness.py']\n{more}")


@pytest.mark.slow
def test_another_harness_is_metered_limited_and_graded_like_whorl(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}})
    prompt = "solves $(touch pwned) `touch pwned` '\" é"
    names = ("endless", "slow", "refused", "crashes", "cut")
    for name, text in {
        "solves": prompt,
        "long": "x" * 200_000,
        **dict(zip(names, names, strict=True)),
    }.items():
        task(whorl.project / "tasks" / name, text, "test -f answer && test ! -f pwned")
    replies = {"refused": error(400, f"No, {KEY}"), "cut": Raw([sse({"choices": []})], cut=True)}
    model.otherwise = lambda asked: replies.get(asked.last, Reply("hi", prompt_tokens=90))
    code = """
name = env["WHORL_EVAL_PROMPT"].split()[0]
print("thinking", file=sys.stderr, flush=True)
if name == "slow":
    print(subprocess.Popen(["sleep", "99"], start_new_session=True).pid, flush=True)
    os.wait()
said = call(stream=True).read()
open("answer", "w").close()
if name == "crashes":
    sys.exit("Out of sorts")
if name == "refused":
    sys.exit(said.decode())
while name == "endless":
    call(stream=True).read()
call(stream=True).read()
print(env["WHORL_EVAL_PROMPT"] if name == "solves" else len(open(env["WHORL_EVAL_PROMPT_FILE"]).read()))
"""
    harness(whorl, code, "[limits]\nturns = 3\nseconds = 8\n[run]\nparallel = 7")
    found = evaluate(whorl)
    assert {name: (row["outcome"], row["score"], row["calls"]) for name, row in found.items()} == {
        "solves": ("completed", 1, 2),
        "long": ("completed", 1, 2),
        "endless": ("out of budget", 1, 3),
        "slow": ("out of budget", 0, 0),
        "refused": ("model failure", 0, 1),
        "cut": ("model failure", 0, 1),
        "crashes": ("harness failure", 0, 1),
    }
    said = {name: (whorl.project / "out" / row["transcript"]).read_text() for name, row in found.items()}
    solved = found["solves"]
    assert (solved["answer"], said["solves"], found["long"]["answer"]) == (
        prompt,
        f"thinking\n{prompt}\n",
        "200000",
    )
    assert [(each["tokens"], each["score"]) for each in solved["curve"]] == [(100, 1), (200, 1)]
    assert solved["cost"] == pytest.approx(200e-6) and "Out of sorts" in found["crashes"]["problem"]
    assert "No, [redacted key]" in said["refused"] and KEY not in json.dumps(found)
    assert not alive(int(said["slow"].split()[1]))
    assert len(model.requests) == 12, "the two that were never served are run once more"
    assert {(each.headers["Authorization"], each.body["model"]) for each in model.requests} == {
        (f"Bearer {KEY}", "m")
    }


@pytest.mark.slow
def test_it_has_no_key_no_grader_and_only_the_model_through_the_gateway(whorl, model):
    whorl.env["MY_KEY"] = KEY
    whorl.models({"id": "m"}, apiKey="MY_KEY")
    test = task(whorl.project / "tasks" / "a", "go", "true") / "tests" / "test.sh"
    model.script("hi")
    code = f"""
open(os.path.expanduser("~/mine"), "w").close()
print(json.dumps([
    [os.path.exists(each) for each in {[str(test), str(whorl.home / "models.json")]}], "MY_KEY" in env,
    call(key="wrong").status, call("/files").status, call(stream=True).read().count(b"usage"),
]))
"""
    harness(whorl, code)
    row = evaluate(whorl)["a"]
    assert json.loads(row["answer"]) == [[False, False], False, 401, 404, 0]
    assert row["tokens"]["output"] == 10 and not (whorl.root / "user" / "mine").exists()
    assert [each.body["stream_options"] for each in model.requests] == [{"include_usage": True}]


@pytest.mark.slow
def test_every_protocol_is_passed_through_as_it_comes_and_counted(whorl, model):
    task(whorl.project / "tasks" / "a", "go", "true")
    whorl.models({"id": "m", "cost": {"input": 1, "output": 2, "cacheRead": 0.5}})
    paths = ["/chat/completions", "/responses", "/messages", "/models/x:streamGenerateContent?alt=sse"]
    streams = [wires.stream(api, Said("hello", usage=Usage(100, 20, 60))) for api in wires.APIS]

    def held():
        yield b": first\n\n"
        model.wait_for(6)
        yield sse({"choices": [{"index": 0, "delta": {"content": "12345678"}, "finish_reason": "stop"}]})

    model.script(*streams, Raw(held()), Raw([b'{"input_tokens": 5}']))
    code = f"""
for path in {paths}:
    sys.stdout.buffer.write(call(path, stream_options={{"include_usage": True}}).read())
held = call()
held.readline()
call("/messages/count_tokens").read()
held.read()
"""
    harness(whorl, code)
    row = evaluate(whorl)["a"]
    assert (whorl.project / "out" / row["transcript"]).read_bytes() == b"".join(
        each.chunks[0] for each in streams
    )
    keys = ["Authorization", "Authorization", "x-api-key", "x-goog-api-key"]
    for asked, path, header in zip(model.requests, paths, keys, strict=False):
        assert (asked.path, asked.headers[header][-len(KEY) :]) == ("/v1" + path.replace("/x:", "/m:"), KEY)
        assert "whorl-" not in str(asked.headers)
    guess = len('{"model": "another", "messages": [{"role": "user", "content": "go"}]}') // 4
    assert (row["calls"], *map(row["tokens"].get, ("input", "output", "cache_read"))) == (
        5,
        400 + guess,
        82,
        240,
    )
    assert row["cost"] == pytest.approx((400 + guess + 2 * 82 + 120) / 1e6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "api", "tool", "field"),
    [
        ("pi", "openai-completions", "bash", "command"),
        ("pi", "anthropic-messages", "bash", "command"),
        ("pi", "google-generative-ai", "bash", "command"),
        ("codex", "openai-responses", "exec_command", "cmd"),
    ],
)
def test_the_examples_run_the_real_programs(whorl, model, program, api, tool, field):
    if not (found := shutil.which(program)) or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip(f"This needs {program} on PATH, and a network namespace with only loopback.")
    whorl.models({"id": "m"}, api=api)
    task(whorl.project / "small" / "a", "-Write 42 to `answer`.", "grep -q 42 answer")
    modules = next(each for each in Path(found).resolve().parents if each.name == "node_modules")
    example = (ROOT / "examples" / "eval" / f"{program}.toml").read_text()
    (whorl.project / "eval.toml").write_text(example.replace("[agent]", f"[agent]\nread = ['{modules}']"))
    calling = wires.stream(api, Said(calls=(json.dumps({field: "echo 42 > answer"}),), stop="tool"))
    model.script(
        Raw([calling.chunks[0].replace(b"ipython", tool.encode())]), wires.stream(api, Said("Done."))
    )
    row = evaluate(whorl, "--model", "mine/m")["a"]
    assert [row[each] for each in ("outcome", "score", "answer", "calls")] == ["completed", 1, "Done.", 2], (
        row
    )
    assert row["tokens"]["total"] == 240 and b"-Write 42 to `answer`." in model.requests[0].raw


@pytest.mark.slow
def test_a_tasks_variables_are_files_that_the_prompt_names(whorl):
    row = {"_id": "a", "context": "Ask for C é", "question": "Which?", "answer": "C"}
    (whorl.project / "rows.jsonl").write_text(json.dumps(row | {f"choice_{each}": each for each in "ABCD"}))
    command = """echo "The correct answer is ($(cut -c9 "$(grep -o '/.*context.txt' "$WHORL_EVAL_PROMPT_FILE")"))" """
    configure(whorl, f"[agent]\ncommand = '''{command}'''", 'kind = "longbench-v2"\npath = "rows.jsonl"')
    found = evaluate(whorl)["a"]
    assert (found["answer"], found["score"]) == ("The correct answer is (C)", 1)
