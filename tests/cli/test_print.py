"""`whorl -p` from end to end."""

import itertools
import json
import os
import pty
import resource
import select
import signal

import pytest

from testbed.scratch import KEY, alive, eventually, written
from testbed.scripted import Reply, error, run

pytestmark = pytest.mark.warm


@pytest.mark.cold
def test_it_does_the_work_and_prints_only_the_answer(whorl, model):
    (whorl.project / "add.py").write_text("def add(a, b):\n    return a - b\n")
    model.script(
        run(
            "edit('add.py', 'a - b', 'a + b')\n!python3 -c 'import add; print(add.add(2, 3))'", text="Fixing."
        ),
        lambda asked: f"It now gives {asked.last.splitlines()[1]}.",
    )
    finished = whorl("-p", "Fix add")
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "It now gives 5.\n", "")
    first = model.requests[0]
    assert (first.path, first.purpose) == ("/v1/chat/completions", "turn")
    assert first.headers["Authorization"] == f"Bearer {KEY}" and first.body["stream"] is True
    (tool,) = first.body["tools"]
    assert tool["function"]["name"] == "ipython"
    assert list(tool["function"]["parameters"]["properties"]) == ["code", "timeout"]


def test_every_event_is_in_the_log_before_it_is_acted_on(whorl, model):
    seen = []

    def on_request(_):
        seen.append([entry["type"] for entry in whorl.entries() if "content" in entry][-1])
        return run(f"import json; json.loads(open({str(whorl.logs()[0])!r}).readlines()[-1])['type']")

    assert whorl.cells(on_request, on_request) == ["'cell_started'"] * 2
    assert seen == ["input", "cell_result"]
    header, *entries = whorl.entries()
    assert header["version"] == 1
    assert [entry.get("parent", 0) for entry in entries] == [0] + [entry["id"] for entry in entries[:-1]]
    assert KEY not in whorl.logs()[0].read_text()


def test_the_first_request_is_small_and_each_later_one_extends_the_last(whorl, model):
    whorl.cells("1", "2")
    whorl.cells("3", flags=("-c",))
    bodies = [asked.body for asked in model.requests]
    assert len(model.requests[0].raw) < 6000
    for earlier, later in itertools.pairwise(bodies):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]


def test_the_base_prompt_is_the_same_bytes_in_every_session(whorl, model):
    (other := whorl.root / "other").mkdir()
    model.script("a", "b")
    whorl("-p", "one")
    whorl("-p", "two", "--cwd", str(other), "--append-system-prompt", "Be brief.", "--cell-timeout", "5")
    first, second = (asked.texts("system")[0].partition("Working directory") for asked in model.requests)
    assert first[0] == second[0] and len(first[0]) > 1500
    assert str(other) in second[2] and second[2].endswith("\n\nBe brief.")


def test_several_calls_in_one_reply_run_in_order(whorl, model):
    whorl.cells(run("x = [1]", "x.append(2)", "x"))
    assert model.requests[-1].results == ["(no output)", "(no output)", "[1, 2]"]


def test_messages_run_one_after_another_and_may_be_commands(whorl, model):
    model.script("first", "second")
    finished = whorl("-p", "one", "/help", "/tmp is full", "/session")
    assert finished.stdout.startswith("second\nid: ") and "/session" in finished.stderr
    assert model.requests[1].texts("user", "assistant") == ["one", "first", "/tmp is full"]


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (Reply(calls=('{"code": "open(',)), "not valid JSON"),
        (Reply(calls=('{"cmd": "ls"}',)), 'no "code" string'),
        (Reply(calls=('{"code": "1", "timeout": "soon"}',)), "not a positive number"),
        (Reply(calls=('{"code": "1"}',), tool="bash"), "no tool named 'bash'"),
    ],
)
def test_a_malformed_call_goes_back_to_the_model(whorl, model, reply, problem):
    assert problem in whorl.cells(reply)[0]
    (call,) = model.requests[-1].body["messages"][-2]["tool_calls"]
    assert isinstance(json.loads(call["function"]["arguments"]), dict)


def test_a_refused_request_exits_1_with_the_cause_and_without_the_key(whorl, model):
    model.script(error(401, f"Incorrect key {KEY}"))
    finished = whorl("-p", "go", "never sent")
    assert (finished.returncode, finished.stdout, len(model.requests)) == (1, "", 1)
    assert "401" in finished.stderr and "Incorrect key" in finished.stderr
    assert KEY not in finished.stderr + whorl.logs()[0].read_text()


def test_openai_api_key_alone_is_enough(whorl, model):
    (whorl.home / "models.json").unlink()
    whorl.env |= {"OPENAI_API_KEY": "made-up-key", "OPENAI_BASE_URL": model.url}
    model.script("hello")
    assert whorl("-p", "hi").stdout == "hello\n"
    assert model.requests[0].headers["Authorization"] == "Bearer made-up-key"


def test_a_model_without_tool_calls_works_through_fenced_code(whorl, model):
    whorl.models({"id": "m", "tools": "fenced"})
    model.script("```python\nprint(6 * 7)\n```", "It is 42.")
    assert whorl("-p", "Multiply").stdout == "It is 42.\n"
    asked = model.requests[1]
    assert "tools" not in asked.body and "42" in asked.last and not asked.results


def test_ctrl_c_stops_the_cell_and_exits_130(whorl, model):
    model.script(run("!echo $$ > pid; sleep 999", "open('second', 'w')"))
    process = whorl.start("-p", "go")
    pid = int(written(whorl.project / "pid"))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert eventually(lambda: not alive(pid))
    assert [entry["status"] for entry in whorl.entries("cell_result")] == ["interrupted", "refused"]
    whorl.cells("1", flags=("-c",))
    assert not (whorl.project / "second").exists()


def test_a_killed_client_leaves_nothing_running(whorl, model):
    model.script(run("import os; open('pid', 'w').write(str(os.getpid()))\nwhile True: pass"))
    process = whorl.start("-p", "go")
    kernel = int(written(whorl.project / "pid"))
    process.kill()
    assert eventually(lambda: not alive(kernel))
    assert len(model.requests) == 1


def test_a_terminal_sees_output_while_the_cell_runs_and_sees_it_as_text(whorl, model):
    os.mkfifo(whorl.project / "gate")
    cell = "print('from', 'python\\x1b]0;title\\x07\\x1bc')\nr = await bash('echo from bash | tr a-z A-Z; cat gate')"
    model.script(run(cell), "done")
    ours, theirs = pty.openpty()
    process = whorl.start("-p", "go", stderr=theirs)
    os.close(theirs)
    screen = b""
    while not (b"from python" in screen and b"FROM BASH" in screen):
        assert select.select([ours], [], [], 30)[0]
        screen += os.read(ours, 4096)
    (whorl.project / "gate").write_text("\n")
    assert process.communicate(timeout=30)[0] == "done\n"
    os.close(ours)
    assert b"\x1bc" not in screen and b"\x1b]" not in screen


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_pauses_the_work_until_there_is_room(whorl, model):
    limited = []

    def fill_the_disk(asked):
        limited.append(host := int(asked.last))
        resource.prlimit(host, resource.RLIMIT_FSIZE, (whorl.logs()[0].stat().st_size + 10, -1))
        return run("open('ran', 'w').close()")

    model.script(run("import psutil; psutil.Process().parent().ppid()"), fill_the_disk, "done")
    process = whorl.start("-p", "go")
    assert "Paused: cannot write" in process.stderr.readline()
    assert not (whorl.project / "ran").exists()
    resource.prlimit(limited[0], resource.RLIMIT_FSIZE, (-1, -1))
    assert process.communicate(timeout=30)[0] == "done\n"
    assert len(whorl.entries("cell_result")) == 2 and (whorl.project / "ran").exists()
