import os
import signal
import subprocess
import sys
import threading

import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import Reply
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

HANG = "> !echo $$ > pid; sleep 999"


def test_spending_rolls_up_live_and_is_kept(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1000, "output": 0}})
    Troupe(
        model,
        root=["> await rlm('kid').result()"],
        kid=["> await rlm('grandchild').result()"],
        grandchild=["> !sleep 0.3", HANG],
    )
    session = whorl.detach("root")
    written(whorl.project / "pid")
    prompts = sum(len(each.raw) // 4 for each in model.requests)
    (live,) = whorl.json("list")
    assert (live["tokens"]["input"], live["tokens"]["output"], live["subagents"]) == (prompts, 40, 2)
    assert live["cost"] == pytest.approx(prompts / 1000) and live["seconds"]["python"] >= 0.3
    assert "total with 2 sub-agents: 4 calls" in whorl("send", session, "/usage").stdout
    whorl("stop", session)
    (kept,) = whorl.json("list")
    assert (kept["state"], kept["tokens"], kept["subagents"]) == ("inactive", live["tokens"], 2)
    assert kept["seconds"]["host"] >= 0.6 and kept["seconds"]["model"] > 0


@pytest.mark.parametrize(
    "how", ["stop", "kill the client", pytest.param("shutdown", marks=pytest.mark.cold), "handle"]
)
def test_stopping_a_parent_stops_its_tree(whorl, model, how):
    stop = ["> !until [ -s pid ]; do sleep 0.01; done\nawait h.interrupt(); h.status"] * (how == "handle")
    troupe = Troupe(model, root=["> h = rlm('kid')", *stop], kid=["> rlm('grandchild')"], grandchild=[HANG])
    client = whorl.start("-p", "root")
    pid = int(written(whorl.project / "pid"))
    if how == "kill the client":
        client.kill()
    elif how != "handle":
        assert (
            whorl(*(("stop", whorl.logs()[0].stem) if how == "stop" else ("shutdown", "--force"))).returncode
            == 0
        )
    assert client.wait(30) == {"stop": 130, "kill the client": -9, "shutdown": 1, "handle": 0}[how]
    eventually(lambda: not alive(pid) and whorl.json("list")[0]["state"] == "inactive")
    assert len(troupe.requests("grandchild")) == 1 and whorl.entries("reported")[0]["status"] == "interrupted"
    assert how != "handle" or troupe.results()[1] == "'interrupted'"


def test_caps_queue_the_excess_and_cannot_deadlock(whorl, model, play):
    whorl.settings(maxKernels=1, maxModelCalls=2)
    calls, peak, lock = [], [0], threading.Lock()
    answer = model.answer

    def counted(asked):
        with lock:
            calls.append(asked)
            peak[0] = max(peak[0], len(calls))
        threading.Event().wait(0.02)
        calls.remove(asked)
        return answer(asked)

    model.answer = counted
    leaf = "> import psutil, os\nrlm.reply(sum(p.status() != 'zombie' for p in psutil.Process().parent().children()))"
    troupe = play(
        root=["> await rlm.map(['kid'] * 3)"], kid=["> rlm.reply(await rlm.map(['leaf'] * 3))"], leaf=[leaf]
    )
    assert troupe.results() == [str([[3] * 3] * 3)] and peak == [2]


@pytest.mark.parametrize("children", [100, pytest.param(500, marks=pytest.mark.slow)])
def test_finished_children_are_unloaded_and_still_addressable(whorl, play, children):
    descriptors = "import psutil; psutil.Process(psutil.Process().parent().ppid()).num_fds()"
    troupe = play(
        root=[
            f"> await rlm('kid').result(); {descriptors}",
            f"> answers = await rlm.map(['kid'] * {children}, concurrency=4); {descriptors}",
            f"> h = rlm.list_subagents()[{children // 2}]; agent_message.send('again', 'child', h); len(answers), await h.result()",
        ],
        kid=["first", "second"],
    )
    before, after, again = troupe.results()
    assert int(after) < int(before) + 20 and again == f"({children}, 'second')"


@pytest.mark.parametrize("killed", [False, pytest.param(True, marks=pytest.mark.cold)])
def test_three_children_fix_three_modules_in_parallel(whorl, model, killed):
    for name in "abc":
        (whorl.project / f"{name}.py").write_text("def value():\n    return 0\n")
    (whorl.project / "test_all.py").write_text(
        "import a, b, c\ndef test():\n    assert a.value() == b.value() == c.value() == 1\n"
    )
    tests = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
    meet = "> !touch {name}.here; until [ -e a.here -a -e b.here -a -e c.here -a -e go ]; do sleep 0.01; done"

    def root(asked):
        if "".join(asked.texts()).count("fixed ") < 3:
            return Reply("waiting")
        return (
            asked.last
            if asked.body["messages"][-1]["role"] == "tool" and "passed" in asked.last
            else f"> !{tests}"
        )

    spawn = "> hs = [rlm('fix', name=n, variables={'name': n}) for n in 'abc']\nprint([await h.result() for h in hs])"
    fix = [meet, "> edit(name + '.py', '0', '1'); rlm.reply('fix' + 'ed ' + name)"]
    Troupe(model, root=[spawn, *[root] * 9], fix=fix)
    client = whorl.start("-p", "root")
    eventually(lambda: len(list(whorl.project.glob("*.here"))) == 3)
    if killed:
        os.kill(whorl.daemon(), signal.SIGKILL)
    (whorl.project / "go").touch()
    assert "1 passed" in client.communicate(timeout=90)[0] and client.returncode == 0
    assert (
        subprocess.run(tests, shell=True, cwd=whorl.project, env=whorl.env, capture_output=True).returncode
        == 0
    )
    assert len(whorl.entries("spawned")) == len(whorl.entries("reported")) == 3
