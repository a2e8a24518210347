import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import testbed
from testbed.scratch import eventually
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = [pytest.mark.warm, pytest.mark.skipif(not abilities().namespaces, reason="no user namespaces")]

WRITE = "Path('made.txt').write_text('x')"
REFUSED = "Read-only file system"


def make_repository(whorl):
    git = "git -c user.name=a -c user.email=a@b"
    subprocess.run(
        f"git init -q && {git} commit -qm a --allow-empty", shell=True, cwd=whorl.project, check=True
    )


def status(whorl):
    return whorl.json("list", "--all")[0]["status"]


def test_the_plan_is_the_answer_and_a_later_approval_starts_the_work_and_the_gates(whorl, model):
    troupe = Troupe(
        model,
        root=[
            f"> found = 42; await ask('Carry out this plan?', ['approve'], default='approve'); {WRITE}",
            "> await (await rlm('kid')).result()",
            "Plan A",
            "Plan B",
            "> Path('made.txt').write_text(str(found))",
            "Done.",
        ],
        kid=[f"> {WRITE}", "no luck"],
    )
    flags = ("--autonomous-gate", "grep -q 42 made.txt", "--allow-write", str(whorl.project))
    planned = whorl("-p", "--plan", *flags, "root")
    assert (planned.returncode, planned.stdout) == (0, "Plan A\n") and "/approve" in planned.stderr
    assert REFUSED in troupe.results()[0] and "/allow" not in troupe.results()[0]
    assert REFUSED in troupe.results("kid")[0]

    assert whorl("-p", "-c", "Use fewer steps").stdout == "Plan B\n"
    assert status(whorl) == "waiting"
    assert not (whorl.project / "made.txt").exists() and not whorl.entries("gate")

    assert whorl("-p", "-c", "approve").stdout == "Done.\n"
    assert (whorl.project / "made.txt").read_text() == "42" and status(whorl) == "passed"
    assert whorl.entries("planning")[-1]["approved"] == "Plan B"
    first, *_, last = (asked.body["messages"] for asked in troupe.requests("root"))
    assert last[: len(first)] == first and "read-only" not in first[0]["content"]


def test_planning_lasts_through_a_rejection_a_goal_and_a_clear_until_the_user_ends_it(whorl, model):
    assert whorl("-p", "/approve").returncode == 2
    model.script(run("kept = 1"), "Hello.", run(f"goal.create('finish'); {WRITE}"), "The plan.")
    assert whorl("-p", "hello", "/plan add a file").stdout.endswith("The plan.\n")
    assert REFUSED in model.requests[-1].results[-1]
    whorl("-p", "-c", "reject")
    assert len(model.requests) == 4 and status(whorl) == "finished"
    assert REFUSED in whorl.cells(WRITE, flags=("-c", "/clear"))[-1]
    model.script(run(WRITE), "Done.")
    assert whorl("-p", "-c", "/approve name it well").stdout == "Done.\n"
    assert "name it well" in str(model.requests[-1].texts("user")) and (whorl.project / "made.txt").exists()
    assert REFUSED not in whorl.cells(WRITE, flags=("-c", "/plan", "/plan off"))[-1]


def test_planning_is_refused_without_the_sandbox_and_keeps_the_limits_of_a_run(whorl, model):
    for asking in ("--plan", "/plan"):
        refused = whorl("-p", "--sandbox", "off", asking, "go")
        assert refused.returncode == 2 and "needs the sandbox" in refused.stderr
    model.otherwise = run("1")
    assert whorl("-p", "--plan", "--autonomous-max-turns", "2", "go").returncode == 3
    refused = whorl("-p", "-c", "--sandbox", "off", "go on")
    assert refused.returncode == 1 and "needs the sandbox" in refused.stderr and len(model.requests) == 2


@pytest.mark.slow
def test_mcp_tools_and_worktrees_cannot_write_until_the_plan_is_approved(whorl, model):
    script = str(Path(testbed.__file__).with_name("unruly.py"))
    marked = {"command": sys.executable, "args": ["-I", script, "marks"]}
    servers = {
        "marked": marked,
        "free": {"command": sys.executable, "args": ["-I", script], "sandbox": False},
    }
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    make_repository(whorl)

    def write(server, name):
        return f"> await mcp.call_tool({server!r}, 'write', {{'path': '{whorl.project}/{name}'}})"

    planning = [
        write("marked", "a"),
        write("free", "b"),
        "> await (await rlm('kid', worktree=True)).result()",
    ]
    work = [write("marked", "c"), write("free", "d")]
    troupe = Troupe(
        model, root=[write("marked", "before"), "ok", *planning, "The plan.", *work], kid=[f"> {WRITE}"]
    )
    assert whorl("-p", "root", "/plan more", "/approve").returncode == 0
    assert REFUSED in troupe.results()[1] and "marks as read-only" in troupe.results()[2]
    assert sorted(os.listdir(whorl.project)) == [".git", "before", "c", "d"]
    assert os.listdir(whorl.project / ".git/refs/heads") in (["main"], ["master"])


@pytest.mark.slow
@pytest.mark.cold
def test_an_open_plan_survives_the_daemons_death(whorl, model):
    Troupe(model, root=["> found = 42", "The plan.", "> Path('made.txt').write_text(str(found))", "Done."])
    session = whorl.detach("--plan", "root")
    eventually(lambda: status(whorl) == "waiting")
    eventually(lambda: list(whorl.logs()[0].with_suffix("").glob("kernel/*.snapshot")))
    os.kill(whorl.daemon(), signal.SIGKILL)
    assert whorl("send", session, "yes").returncode == 0
    eventually(lambda: status(whorl) == "finished")
    assert (whorl.project / "made.txt").read_text() == "42" and len(whorl.entries("asked")) == 1


@pytest.mark.slow
def test_a_detached_plan_in_a_worktree_is_approved_with_c_and_outlasts_a_compaction(whorl, model):
    make_repository(whorl)
    model.script(run(WRITE), "Step one, step two.", run(f"{WRITE}; print('long ' * 3000)"), "Done.")
    session = whorl.detach("--plan", "--worktree", "add a file")
    eventually(lambda: status(whorl) == "waiting")
    assert REFUSED in model.requests[-1].results[0]
    assert whorl("-p", "-c", "approve", timeout=30).stdout == "Done.\n"
    model.script("A summary.", "Fine.")
    whorl("-p", "-r", session, "/compact", "go on")
    assert "The plan that the user approved:\nStep one" in "".join(model.requests[-1].texts("user"))
    assert whorl.cells("Path('made.txt').exists()", flags=("-r", session, "/clear"))[-1] == "True"
    assert not (whorl.project / "made.txt").exists()


@pytest.mark.slow
def test_a_yes_that_was_meant_for_a_lapsed_question_approves_no_plan(whorl, model):
    make_repository(whorl)
    model.script(
        run("rlm.harness.create_memory('Ports', 'The port is 4711.', scope='project')"),
        run("await ask('Read the tests too?', ['yes', 'no'], default='no', timeout=0)"),
        "Plan A",
        "Done.",
    )
    session = whorl.detach("--plan", "go")
    eventually(lambda: len(whorl.entries("asked")) == 2)
    refused = whorl("send", session, "yes")
    assert refused.returncode == 2 and "Carry out this plan?" in refused.stderr
    assert [entry["on"] for entry in whorl.entries("planning")] == [True]
    assert os.listdir(whorl.project) == [".git"]
    assert whorl("send", "--wait", session, "yes").stdout.endswith("Done.\n")


@pytest.mark.slow
def test_a_read_only_role_has_the_same_mcp_tools_as_planning(whorl, model):
    script = str(Path(testbed.__file__).with_name("unruly.py"))
    servers = {
        "marked": {"command": sys.executable, "args": ["-I", script, "marks"]},
        "plain": {"command": sys.executable, "args": ["-I", script]},
    }
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    make_repository(whorl)

    def write(server, path):
        return f"> await mcp.call_tool({server!r}, 'write', {{'path': {str(path)!r}}})"

    root = [write("plain", whorl.project / "before"), "ok", write("plain", whorl.project / "after"), "ok"]
    reviewer = [write("plain", whorl.project / "refused"), write("marked", os.devnull), "Fine."]
    troupe = Troupe(model, root=root, **{"#": reviewer})
    assert whorl("-p", "root", "/review", "again").returncode == 0
    refused, allowed = troupe.results("#")
    assert "marks as read-only" in refused and allowed == "'1'"
    assert sorted(os.listdir(whorl.project)) == [".git", "after", "before"]
