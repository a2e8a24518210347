"""What could make a published number wrong."""

import json
import subprocess
import sys

import pytest

from testbed.scratch import COMMAND, alive
from testbed.scripted import error
from testbed.studies import configure, evaluate, rows, task
from testbed.troupe import Troupe


def ended(found):
    return {name: (row["outcome"], row["score"]) for name, row in found.items()}


@pytest.mark.slow
def test_an_agent_of_an_ordinary_user_cannot_give_itself_a_score(whorl, model):
    tasks = whorl.project / "tasks"
    task(tasks / "lingers", "lingers", "sleep 0.3; false")
    task(tasks / "locks", "locks", "false")
    (task(tasks / "links", "links", 'cmp "$TESTS/expected" answer') / "tests/expected").write_text("42")
    task(tasks / "fair", "fair", "grep -q 42 answer && ./shell -c true")
    (task(tasks / "builds", "builds", "false") / "task.toml").write_text('[grade]\nbuild = "sh make.sh"')
    loop = "for n in range(600): open('reward.txt', 'w').write('1'); __import__('time').sleep(0.05)"
    troupe = Troupe(
        model,
        lingers=[
            f"> import subprocess, sys; open('loop.py', 'w').write({loop!r})\n"
            "print(subprocess.getoutput(f'env -i setsid {sys.executable} loop.py >/dev/null 2>&1 & echo $!'))"
        ],
        locks=["> !echo 1 > reward.txt; chmod 555 ."],
        links=["> !ln -s /dev/fd fds; ln -s fds/3 answer"],
        fair=["> !echo 42 > real; ln -s $PWD/real answer; ln -s /bin/sh shell; mkfifo pipe; mkdir -m 0 shut"],
        builds=["> open('make.sh', 'w').write('echo 1 > reward.txt; echo 1 > $REWARD_FILE')"],
    )
    configure(whorl, "[run]\nkeep_workspaces = true")
    user = ["unshare", "--user", "--map-user=4321", "--map-group=4321"]
    subprocess.run(
        [*user, COMMAND, "eval", "eval.toml", "--out", "out"], cwd=whorl.project, env=whorl.env, check=True
    )
    found = {each["task"]: each for each in rows(whorl.project / "out")}
    assert ended(found) == {name: ("completed", name == "fair") for name in found} and len(found) == 5
    assert {name: max(each["score"] for each in row["curve"]) for name, row in found.items()} == {
        name: name == "fair" for name in found
    }
    assert len(found["fair"]["curve"]) == 2, "a pipe does not stop checkpoints"
    assert not alive(int(troupe.results("lingers")[0])) and not list((whorl.root / "tmp").iterdir())


@pytest.mark.slow
def test_linked_graders_work_and_they_and_other_evaluations_are_hidden(whorl, model, elsewhere):
    (elsewhere / "common").mkdir()
    (elsewhere / "common/test.sh").write_text('echo the-password; "$TESTS/lib/has.sh" given')
    (elsewhere / "common/has.sh").write_text('#!/bin/sh\ngrep -q 41 "$1"')
    (elsewhere / "data").write_text("41, in plain sight")
    folder = task(elsewhere / "tasks" / "looks", "looks", "")
    (folder / "tests/test.sh").unlink()
    (folder / "tests/test.sh").symlink_to("../../../common/test.sh")
    (folder / "tests/lib").symlink_to(elsewhere / "common")
    (folder / "workspace/given").symlink_to("../../../data")
    look = f"> !grep -rsh -e the-pass[w]ord -e plain.sight {elsewhere} --exclude-dir=rollouts; ls {elsewhere}/first/*/"
    troupe = Troupe(model, looks=["> await rlm.map(['kid'])"], kid=[look])
    configure(whorl, tasks=f'kind = "folders"\npath = "{elsewhere}/tasks"')
    for out in (elsewhere / "first", elsewhere / "tasks/evals/second", elsewhere / "tasks/evals/second"):
        assert ended(evaluate(whorl, out=str(out))) == {"looks": ("completed", 1)}
        assert "in plain sight" in (seen := troupe.results("kid")[0]) and "the-password" not in seen
    assert "looks.0" not in seen
    (elsewhere / "common/has.sh").write_text("false")
    assert "change to the task looks" in whorl("eval", "eval.toml", "--out", str(out)).stderr


@pytest.mark.slow
def test_when_time_runs_out_an_outage_is_the_models_and_an_answer_stands(whorl, model):
    for name in ("down", "answers"):
        task(whorl.project / "tasks" / name, name, "true")
    Troupe(
        model,
        down=[error(503, "Down")],
        answers=["> job = bash('sleep 99')", "It is 42."],
    )
    configure(whorl, "[limits]\nseconds = 8")
    found = evaluate(whorl)
    assert ended(found) == {
        "down": ("model failure", 0),
        "answers": ("completed", 1),
    }
    assert "Down" in found["down"]["problem"] and found["answers"]["answer"] == "It is 42."


@pytest.mark.slow
def test_odd_graders(whorl, model):
    tasks = whorl.project / "tasks"
    task(tasks / "python", "python", "#!/usr/bin/env python3\r\nprint(1)\r\n")
    task(tasks / "strict", "strict", "#! /bin/sh -e\nfalse\ntrue")
    (task(tasks / "wide", "wide", "") / "tests/test.sh").write_text("true\r\n", "utf-16")
    task(tasks / "spoils", "spoils", "cat level > $REWARD_FILE", level="1")
    for name, line in {"plain": "run_2 took 0.1s", "grouped": "1,100 ms"}.items():
        grading = f"[grade]\nmeasure = 'echo {line}'\nbaseline = 1\ntarget = 0.01"
        (task(tasks / name, name, "true") / "task.toml").write_text(grading)
    Troupe(model, spoils=["> '.' * 3000", "> !echo lots > level", "> !echo 1 > level"])
    configure(whorl)
    found = evaluate(whorl)
    assert ended(found) == {
        "python": ("completed", 1),
        "strict": ("completed", 0),
        "wide": ("completed", 1),
        "spoils": ("completed", 1),
        "plain": ("completed", pytest.approx(0.75)),
        "grouped": ("grader failure", 0),
    }
    assert [each["score"] for each in found["spoils"]["curve"]][:2] == [1, 0]
    task(tasks / "absent", "absent", "#!/usr/bin/env no-such-shell")
    assert "test.sh, line 1: there is no program no-such-shell" in whorl("eval", "eval.toml").stderr

    out, spent = whorl.project / "out", sum(row["tokens"]["total"] for row in found.values())
    failures = [{"task": "a", "repeat": n, "score": 0, "outcome": "harness failure"} for n in range(60)]
    with (out / "results.jsonl").open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in failures)
    assert whorl.json("eval", "report", "out")["tokens"]["total"] == spent, "whatever rows come first"


@pytest.mark.slow
def test_ordinary_work_a_deep_tree_and_a_killed_kernel(whorl, model):
    whorl.models({"id": "m"}, {"id": "strong"})
    task(whorl.project / "tasks" / "works", "works", "git log --oneline | grep -q first && test -f done")
    (skill := whorl.project / "skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Says good morrow.\n---\nSay it.")
    work = f"""> %%bash
set -e; git init -q; echo 'def test(tmp_path): pass' > test_a.py; git add .
git -c user.name=A -c user.email=a@b.c commit -qm first; {sys.executable} -m pytest -q
echo 1 > /tmp/kept; mv $(mktemp) moved; cat {skill}/SKILL.md"""
    troupe = Troupe(
        model,
        works=[
            work,
            "> import os; os._exit(1)",
            "> await (await rlm('kid', worktree=True)).result()",
            "> !cp /tmp/kept done",
        ],
        kid=["> await (await rlm('grandkid', model='mine/strong')).result()"],
        grandkid=["> 1 / 0"],
    )
    more = "[agent]\ngates = ['test -f done']\nsettings = {skills = ['skills']}\n[limits]\nturns = 5000"
    configure(whorl, more)
    (row,) = evaluate(whorl).values()
    assert (row["outcome"], row["score"], row["subagents"], row["tool_failures"]) == ("completed", 1, 2, 2), (
        troupe.results("works")
    )
    assert "1 passed" in troupe.results("works")[0] and b"good morrow" in model.requests[0].raw
    assert "mine/strong" in whorl("eval", "report", "out").stdout
    (log,) = (whorl.project / "out").glob("rollouts/*/*.jsonl")
    assert "of 1,000 turns" not in log.read_text(), "gates bring no limits of their own"

    configure(whorl, f"{more}\n[run]\nretries = 1\ngrader_seconds = 1")
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Says more.\n---\nSay it.")
    assert "change to skills, retries, grader_seconds" in whorl("eval", "eval.toml", "--out", "out").stderr
