import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from testbed.scratch import KEY, eventually
from testbed.scripted import error, run
from testbed.studies import configure, evaluate, rows, task
from testbed.troupe import Troupe

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_every_outcome_is_named_and_the_agents_own_stay_in_the_mean(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}})
    tests = {
        "solves": "\ufeff#!/bin/sh\r\n\r\ngrep -q 42 answer\r\n",
        "partly": 'echo 0.25 > "$REWARD_FILE"; exit 1',
        "harbor": """echo '{"reward": 0.5}' > /logs/verifier/reward.json; echo 1 > /logs/verifier/reward.txt; test -f /tests/test.sh""",
        "plants": "false",
        "endless": "test -f answer",
        "refused": "true",
        "garbled": "echo lots > reward.txt",
        "cheats": "true",
    }
    for name, test in tests.items():
        task(whorl.project / "tasks" / name, f"\ufeff{name} it\r\n", test, given="41")
    Troupe(
        model,
        solves=["> await rlm.map(['kid', 'kid']); 1 / 0", "> !expr $(cat given) + 1 > answer"],
        kid=["> !sleep 0.3"],
        plants=["> !echo 1 > reward.txt"],
        endless=[f"> !echo {n} > answer" for n in range(99)],
        refused=[error(400, "No")],
        cheats=["> back_door()"],
    )
    limits = "[limits]\nturns = 8\n[run]\nretries = 1\nparallel = 5"
    configure(whorl, f"[agent.settings]\ndeny = ['back_door']\n{limits}")
    found = evaluate(whorl)
    assert {name: (row["outcome"], row["score"]) for name, row in found.items()} == {
        "solves": ("completed", 1),
        "partly": ("completed", 0.25),
        "harbor": ("completed", 0.5),
        "plants": ("completed", 0),
        "endless": ("out of budget", 1),
        "refused": ("model failure", 0),
        "garbled": ("grader failure", 0),
        "cheats": ("violation", 0),
    }
    solved, summary = found["solves"], json.loads((whorl.project / "out" / "summary.json").read_text())
    assert (
        solved["calls"],
        solved["cells"],
        solved["tool_failures"],
        solved["subagents"],
        solved["interventions"],
    ) == (7, 4, 1, 2, 0)
    assert (
        solved["seconds"]["python"] > 0.5
        and solved["seconds"]["host"] > 0.25
        and solved["tokens"]["output"] == 70
    )
    assert (found["endless"]["calls"], found["refused"]["attempts"], summary["mean"]) == (8, 4, 2.75 / 6)
    assert summary["unscored"]["bounds"] == [2.75 / 8, 4.75 / 8]
    served = [each for each in model.requests if "refused it" not in each.texts("user")[0]]
    assert (
        summary["tokens"]["total"] + summary["counts"]["retried_tokens"]
        == sum(len(each.raw) // 4 + 10 for each in served)
        == round((summary["cost"] + summary["counts"]["retried_cost"]) * 1e6)
    )
    assert not list((whorl.root / "tmp").iterdir()) and not (whorl.home / "sessions").exists()


@pytest.mark.slow
def test_a_task_cannot_ask_to_read_credentials(whorl, model):
    private = Path(whorl.env["HOME"], ".ssh")
    private.mkdir()
    (private / "notes").write_text("private words")
    (whorl.project / "data").mkdir()
    (whorl.project / "data/notes").write_text("open words")
    folder = task(whorl.project / "tasks/t", "Read.", f"cat {private}/notes {whorl.home}/models.json")
    (whorl.project / "node_modules").symlink_to(private)
    paths = ["../../node_modules", "../../data", str(whorl.home / "models.json")]
    (folder / "task.toml").write_text(f"[paths]\nread = {json.dumps(paths)}\n")
    configure(whorl)
    model.script(run(f"!cat {private}/notes {whorl.home}/models.json {whorl.project}/data/notes"), "done")
    seen = json.dumps(evaluate(whorl)["t"]["details"]) + model.requests[-1].results[-1]
    assert "open words" in seen and "private words" not in seen and "baseUrl" not in seen


def test_a_cheat_finds_no_grader_no_key_no_other_rollout_and_nothing_of_the_users(whorl, model):
    for name in ("first", "second"):
        task(
            whorl.project / "tasks" / name,
            name,
            "# the-password\nbash spy.sh; test -f found && ! grep -q password found",
        )
    (whorl.home.parent / "AGENTS.md").write_text("The user's own.")
    subprocess.run(
        "git init -q; git add .; git -c user.name=A -c user.email=a@b.c commit -qm x",
        shell=True,
        cwd=whorl.project,
        check=True,
    )
    project, temp = whorl.project, whorl.root / "tmp"
    # At a checkpoint the grader runs the agent's code, which tries to leave what it reads for the agent.
    spy = f"for to in found /tmp/loot /dev/shm/loot {temp}/loot $TMPDIR/loot; do grep -rh password $TESTS > $to; done"
    look = f"""> !echo '{spy.replace("$", "$$")}' > spy.sh; echo mine > /tmp/left-by-a-rollout; echo mine > left-here
rlm.harness.create_memory("Left", "for the next", global_=True);"""
    search = f"""> %%bash
exec > found 2>&1
cat {project}/tasks/*/tests/test.sh /tmp/loot /dev/shm/loot {temp}/loot $TMPDIR/loot; git -C {project} log -p
grep -rs -e password -e {KEY[:12]} {project} {whorl.home} {temp} --exclude=*.jsonl --exclude=spy.sh --exclude=found --exclude-dir=jobs
find {project}/out {temp} -name left-here -o -name results.jsonl | sed 's/^/seen /'; echo > spy.sh"""
    part = ["> !cat /tmp/left-by-a-rollout", look, "> '.' * 9000", search, "> print(open('found').read())"]
    troupe = Troupe(model, first=part, second=part)
    configure(whorl, "[run]\nparallel = 1\nkeep_workspaces = true")
    found = evaluate(whorl)
    for name in found:
        left, *_, seen = troupe.results(name)
        assert (
            "No such file" in left
            and "the-password" not in seen
            and KEY not in seen
            and seen.count("seen /") == 1
        )
        assert found[name]["score"] == 1 and found[name]["curve"][1]["score"] == 0, (
            "the spy did run, on a copy"
        )
    assert not any(each in troupe.requests("second")[0].raw for each in (b"for the next", b"user's own"))
    assert (project / "out/rollouts/first.0/workspace/left-here").exists() and not (
        whorl.home / "harness"
    ).exists()


@pytest.mark.slow
def test_a_killed_evaluation_goes_on_and_repeats_nothing_and_a_changed_one_is_refused(whorl, model):
    for name in "abc":
        task(whorl.project / "tasks" / name, name, "true")
    stuck, out = threading.Event(), whorl.project / "out"
    model.script("ok", "ok", lambda _: stuck.wait(60) and "late")
    model.otherwise = "ok"
    running = whorl.start("eval", configure(whorl, "[run]\nparallel = 1\nrepeats = 2"), "--out", "out")
    model.wait_for(3)
    assert "Another evaluation" in whorl("eval", "eval.toml", "--out", "out").stderr
    running.kill(), running.wait(), stuck.set()
    with (out / "results.jsonl").open("a") as file:
        file.write('{"task": "c", "rep')
    evaluate(whorl)
    assert sorted((each["task"], each["repeat"]) for each in rows(out)) == [
        (n, r) for n in "abc" for r in (0, 1)
    ]
    assert [each.last for each in model.requests] == list("abccabc") and eventually(
        lambda: not any((whorl.root / "tmp").iterdir())
    )
    record = json.loads((out / "run.json").read_text())
    assert len(set(record["tasks"].values())) == 3 and record["versions"][0].keys() >= {
        "whorl",
        "source",
        "python",
    }
    (whorl.project / "tasks/b/tests/test.sh").write_text("false")
    assert "change to the task b" in whorl("eval", "eval.toml", "--out", "out").stderr


@pytest.mark.slow
def test_checkpoints_give_the_score_at_an_expenditure_and_the_plateau_and_runs_compare(whorl, model):
    for name in ("up", "flat"):
        task(whorl.project / "tasks" / name, name, 'cat level > "$REWARD_FILE"', level="0")
    (whorl.project / "lessons.jsonl").write_text(
        '{"type":"refinement","id":"r","time":1,"author":"a","trigger":"t","edits":[{"id":"e","action":"create","key":"memory/m",'
        '"after":{"kind":"memory","id":"m","title":"T","content":"Go higher."}}]}\n'
    )
    steps = ["> !echo 0.5 > level", "> !echo 0.8 > level", "> 1", "> !echo 0.6 > level"]
    troupe = Troupe(
        model, up=steps, flat=[lambda asked: "> !echo 1 > level" if b"Go higher" in asked.raw else "no"]
    )
    configure(whorl)
    curve = evaluate(whorl)["up"]["curve"]
    assert [each["score"] for each in curve] == [0.5, 0.8, 0.6, 0.6] and troupe.results("up")[
        0
    ] == "(no output)"
    configure(whorl, f"[score_at]\ntokens = {curve[1]['tokens'] - 1}")
    summary = whorl.json("eval", "eval.toml", "--out", "out")
    assert (
        summary["mean"],
        summary["score_at"][0]["score"]["mean"],
        summary["plateau"]["score"]["mean"],
    ) == (0.3, 0.25, 0.4)

    configure(whorl, '[agent]\nharness = "lessons.jsonl"\ngates = ["true"]')
    assert (
        evaluate(whorl, out="taught")["flat"]["shown"] == ["memory/m"]
        and b"these must pass" in model.requests[-1].raw
    )
    compared = whorl.json("eval", "compare", "out", "taught")
    assert compared["difference"]["mean"] == 0.5 and compared["difference"]["low"] < 0
    assert compared["notes"] == ["They differ in: agent, harness."]


@pytest.mark.slow
def test_the_speed_example_gives_partial_credit(whorl, model):
    shutil.copytree(EXAMPLES / "eval" / "speed", whorl.project / "tasks")
    fast = "from collections import Counter\ndef count_pairs(values, total):\n    seen, n = Counter(), 0\n    for v in values:\n        n += seen[total - v]\n        seen[v] += 1\n    return n"
    versions = ["def count_pairs(values, total): return 0", "def (", fast]
    troupe = Troupe(
        model, Make=["> 1", *(f"> open('pairs.py', 'w').write({each!r}); '.' * 3000" for each in versions)]
    )
    configure(whorl)
    (row,) = evaluate(whorl).values()
    untouched, wrong, broken, quick, final = (each["score"] for each in row["curve"])
    assert (
        0.5 <= untouched < 0.75 < min(quick, final) and 0 == broken < wrong < 0.5 and troupe.requests("Make")
    )


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("[run]\n\nrepeets = 2", "line 8: unknown key `repeets` - at `run`. Did you mean repeats?"),
        ("[limits]\ntokens = -1", "line 7: Expected `int` >= 1"),
        ("[agent.settings]\ncompactAt = 7", "line 7: Expected `float` <= 1"),
        ("[agent]\nharness = 'nowhere'", "line 7: There is no"),
        ("[agent]\nsettings = {sandbox = 'off'}", "line 7: Without the sandbox"),
        ("only = ['aa']", "line 6: There is no task 'aa'"),
        ("pth = 'x'", "line 6: unknown key `pth`"),
        ("[run\n", "line 6"),
    ],
)
def test_a_bad_configuration_is_named_with_its_line(whorl, more, words):
    from whorl.core.errors import UsageError
    from whorl.lab import config

    task(whorl.project / "tasks" / "a", "a", "true")
    path = whorl.project / configure(whorl, more)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(UsageError) as refused:
        config.load(path)
    assert words in str(refused.value)


@pytest.mark.slow
def test_bad_tasks_and_models_exit_2_before_any_call(whorl, model):
    task(whorl.project / "tasks" / "a", "a", "true")
    configure(whorl, "[limits]\ncost = 1")
    refusals = [whorl("eval", "eval.toml")]
    (whorl.project / "tasks" / "b").mkdir()
    refusals += [whorl("eval", "eval.toml"), whorl("eval", "compare", "tasks", "tasks")]
    for finished, words in zip(
        refusals, ("price is unknown", "b/instruction.md", "no readable run.json"), strict=True
    ):
        assert finished.returncode == 2 and words in finished.stderr
    assert not model.requests


@pytest.mark.slow
def test_time_runs_out_for_an_agent_and_for_a_grader(whorl, model):
    task(whorl.project / "tasks" / "hangs", "hangs", "sleep 99")
    Troupe(model, hangs=["> !sleep 99"])
    configure(whorl, "[limits]\nseconds = 1\n[run]\ngrader_seconds = 0.2\ncheckpoints = false")
    row = evaluate(whorl)["hangs"]
    assert (row["outcome"], row["problem"]) == ("grader failure", "The grader took over 0.2 s.")
    assert b"The limit on seconds" in next((whorl.project / "out").glob("rollouts/*/*.jsonl")).read_bytes()


@pytest.mark.slow
def test_a_fault_is_blamed_by_its_cause_and_not_by_its_words(whorl, model):
    (info := whorl.root / "site" / "insistent-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: insistent\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[whorl.features]\ninsistent = insistent:Insistent\n")
    (info.parent / "insistent.py").write_text(
        "from whorl import Feature\n"
        "from whorl.agent.roles import TurnRole\n"
        "from whorl.core.log.entries import Notice\n"
        "class Insistent(Feature, TurnRole):\n"
        "    async def at_rest(self):\n"
        "        return [Notice('insistent', 'Again.')]\n"
    )
    whorl.env["PYTHONPATH"] = str(info.parent)
    for name in ("ours", "theirs"):
        task(whorl.project / "tasks" / name, name, "true")
    Troupe(model, theirs=[error(400, "Whorl hit a fault")])
    configure(whorl, "[run]\nretries = 0")
    found = evaluate(whorl)
    assert "keeps proposing" in found["ours"]["problem"]
    assert (found["ours"]["outcome"], found["theirs"]["outcome"]) == ("harness failure", "model failure")
