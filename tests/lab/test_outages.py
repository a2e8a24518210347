"""Failures that are not the agent's, and what a resume allows."""

import json
import shutil

import pytest

from testbed.scripted import Raw, Reply, error, run, sse
from testbed.studies import RULE, configure, evaluate, rows, speller, spelling, task
from testbed.troupe import Troupe

NO_WAITING = "[agent.settings]\nmaxOutage = 0\n[run]\ncheckpoints = false\n"


def summary_of(whorl):
    return json.loads((whorl.project / "out" / "summary.json").read_text())


@pytest.mark.slow
def test_an_outage_is_reported_apart_and_is_run_again_on_resume(whorl, model):
    for name in ("up", "down"):
        task(whorl.project / "tasks" / name, name, "true")
    model.otherwise = lambda asked: (
        "done" if asked.texts("user")[0] == "up" else error(503, "Down") if asked.results else run("1")
    )
    finished = whorl("eval", configure(whorl, NO_WAITING), "--out", "out")
    assert "Score 1.000" in finished.stdout and "could be 0.500 to 1.000" in finished.stdout, finished
    assert "2 rollouts to run" in finished.stderr and "can only be inconclusive" in finished.stderr
    assert summary_of(whorl)["unscored"]["outcomes"] == {"model failure": 1}
    model.otherwise = "done"
    asked = len(model.requests)
    again = evaluate(whorl)["down"]
    assert (again["score"], again["attempts"], len(model.requests)) == (1, 3, asked + 1)
    assert again["retried_tokens"] > 0 and summary_of(whorl)["unscored"] is None


@pytest.mark.slow
def test_an_outage_counts_wherever_in_the_tree_it_strikes(whorl, model):
    for name in ("queries", "spawns", "keyless", "errs"):
        task(whorl.project / "tasks" / name, name, "false")
    calls = {
        "queries": "await llm_query('down')",
        "spawns": "await (await rlm('down')).result()",
        "errs": "await llm_query('bad')",
    }
    faults = {"down": error(503, "Down"), "bad": error(400, "Bad"), "keyless": error(401, "Revoked")}

    def play(asked):
        first = asked.texts("user")[0]
        if first in calls:
            return "done" if asked.results else run(calls[first])
        return next(fault for word, fault in faults.items() if word in first)

    model.otherwise = play
    configure(whorl, NO_WAITING)
    found = evaluate(whorl)
    assert {name for name, row in found.items() if not row["is_excused"]} == {"errs"}
    assert (summary_of(whorl)["mean"], summary_of(whorl)["unscored"]["bounds"]) == (0, [0, 0.75])


@pytest.mark.slow
@pytest.mark.parametrize("call", ["1", "await llm_query('Is it right?')"])
def test_no_lesson_is_removed_because_of_an_outage(whorl, model, teach, call):
    spelling(whorl, 6)
    teach("Case", RULE, id="rule")
    teach("Review", "Look again.", id="review")
    is_down = True

    def play(asked):
        is_reviewing = "Look again." in asked.texts()[0]
        if asked.purpose == "query" or (call == "1" and is_reviewing and asked.results):
            return error(503, "Down") if is_down else "done"
        step = speller(asked)
        return (
            run(f"{call}\nopen('out.txt', 'w').write({asked.last.split()[1].upper()!r})")
            if is_reviewing and not asked.results
            else step
        )

    model.otherwise = play
    words = ("harness", "check", "review", "--eval", configure(whorl, NO_WAITING), "--apply")
    finished = whorl(*words, timeout=170)
    assert finished.returncode == 1 and "could not be scored" in finished.stderr, finished
    assert whorl.json("harness", "show", "review")["verdict"] is None
    is_down = False
    found = whorl.json(*words)
    assert (found["verdict"], found["with"], found["unscored"]) == ("inconclusive", 1, None)


@pytest.mark.slow
def test_a_broken_grader_is_not_the_agents_failure_but_work_that_is_missing_or_hangs_is(whorl, model):
    broken = {
        "bash": 'bats-not-installed "$TESTS"',
        "dash": '#!/bin/sh\nbats-not-installed "$TESTS"',
        "reward": "if bats-not-installed; then echo 1; else echo 0; fi > $REWARD_FILE",
        "pytest": "python3 -S -m pytest",
        "slow": "sleep 99",
    }
    failed = {
        "path": "./solve.sh",
        "mytool": 'PATH="$PWD/bin:$PATH"; mytool',
        "inner": "sh work.sh  # no-such-program",
        "optional": "no-such-installer; echo '1 failed'; exit 1",
        "hangs": "test -f loop.sh && sh loop.sh",
    }
    for name, test in (broken | failed).items():
        task(whorl.project / "tasks" / name, name, test)
    Troupe(model, inner=["> !echo no-such-program > work.sh"], hangs=["> !echo sleep 99 > loop.sh"])
    configure(whorl, "[run]\ngrader_seconds = 8\ncheckpoints = false")
    found = evaluate(whorl)
    assert {name: (row["outcome"], row["score"], row["attempts"]) for name, row in found.items()} == {
        **dict.fromkeys(broken, ("grader failure", 0, 1)),
        **dict.fromkeys(failed, ("completed", 0, 1)),
    }
    assert (
        "bats-not-installed" in found["bash"]["problem"]
        and "the work is the cause" in found["hangs"]["problem"]
    )


@pytest.mark.slow
def test_with_no_scored_rollout_there_is_no_score(whorl, model):
    task(whorl.project / "tasks" / "a", "a", "true")
    model.otherwise = error(503, "Down")
    finished = whorl("eval", configure(whorl, NO_WAITING), "--out", "out")
    assert finished.stdout.startswith("No score") and summary_of(whorl)["mean"] is None
    assert "not scored" in (whorl.project / "out/report.html").read_text()
    assert "No task has a score on both sides" in whorl("eval", "compare", "out", "out").stderr


@pytest.mark.slow
def test_a_resume_takes_a_larger_sample_and_refuses_a_changed_model(whorl, model):
    spelling(whorl, 30)
    model.otherwise = "done"
    spec = {"id": "m", "contextWindow": 100_000, "maxTokens": 4000, "cost": {"input": 1, "output": 1}}
    whorl.models(spec)
    plan = whorl.json("eval", configure(whorl, "sample = 5\n[limits]\ncost = 2"), "--dry-run", "--out", "out")
    assert (plan["rollouts"], plan["cost"], plan["most_cost"], plan["measured"]) == (5, 0.5, 10, 0)
    assert not model.requests and not (whorl.project / "out").exists()
    configure(whorl, "sample = 5")
    evaluate(whorl)
    plan = whorl.json("eval", configure(whorl, ""), "--dry-run", "--out", "elsewhere")
    assert (plan["measured"], plan["detectable"]) == (5, 0.26)
    assert plan["cost"] == pytest.approx(6 * summary_of(whorl)["cost"])

    configure(whorl, "sample = 6")
    assert len(evaluate(whorl)) == len(model.requests) == 6
    configure(whorl, "sample = 6\n[run]\nrepeats = 2")
    whorl.models(spec | {"contextWindow": 50_000, "maxTokens": 100})
    refused = whorl("eval", "eval.toml", "--out", "out")
    assert "the model's contextWindow, the model's maxTokens" in refused.stderr and len(model.requests) == 6

    whorl.models(spec | {"cost": {"input": 2, "output": 2}})
    model.otherwise = lambda asked: Raw(
        [sse({"model": "m-2", "choices": []}), *Reply("done").stream(asked).chunks]
    )
    refused = whorl("eval", "eval.toml", "--out", "out")
    assert "now serves m-2" in refused.stderr and len(rows(whorl.project / "out")) == 6


@pytest.mark.slow
def test_results_of_an_earlier_release_open_and_their_outages_are_run_again(whorl, model):
    for name in "ab":
        task(whorl.project / "tasks" / name, name, "true")
    model.otherwise = "done"
    configure(whorl)
    found = evaluate(whorl)
    out = whorl.project / "out"
    record = json.loads((out / "run.json").read_text())
    del record["clusters"], record["model_settings"], record["config"]["run"]["margin"]
    (out / "run.json").write_text(json.dumps(record))
    found["b"] |= {"outcome": "model failure", "score": 0, "tokens": {"total": 0}}
    for row in found.values():
        del row["is_excused"]
    (out / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in found.values()))
    assert whorl.json("eval", "report", "out")["unscored"]["rollouts"] == 1
    assert whorl.json("eval", "compare", "out", "out")["verdict"] == "inconclusive"
    assert evaluate(whorl)["b"]["score"] == 1 and len(model.requests) == 3


@pytest.mark.slow
def test_six_copies_of_a_task_are_one_task(whorl, model, teach):
    spelling(whorl, 1)
    for number in range(1, 6):
        shutil.copytree(whorl.project / "tasks/t0", whorl.project / f"tasks/t{number}")
    teach("Case", RULE, id="rule")
    model.otherwise = speller
    found = whorl.json("harness", "check", "rule", "--eval", configure(whorl, NO_WAITING))
    assert (found["verdict"], found["better"], found["clusters"]) == ("inconclusive", 6, 1)


@pytest.mark.slow
def test_a_lesson_that_saves_a_call_is_as_good_and_cheaper(whorl, model, teach):
    for number in range(6):
        task(whorl.project / "tasks" / f"t{number}", f"Task {number}.", "true")
    teach("Brief", "Answer at once.", id="brief")
    model.otherwise = lambda asked: (
        "done" if asked.results or "Answer at once." in asked.texts()[0] else run("1")
    )
    config = configure(whorl, f"{NO_WAITING}margin = 0.5")
    finished = whorl("harness", "check", "brief", "--eval", config, "--out", "out", timeout=170)
    assert "brief: as good, and cheaper" in finished.stdout and "a loss of 0.5" in finished.stdout, finished
    assert whorl.json("harness", "show", "brief")["verdict"]["result"] == "as good, and cheaper"
    assert (
        whorl.json("eval", "compare", "out/without", "out/with", "--margin", "0.1")["verdict"]
        == "inconclusive"
    )
