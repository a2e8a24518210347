import os
import signal
import time

from testbed.scratch import eventually, written
from testbed.scripted import run
from testbed.troupe import Troupe


def test_a_goal_lasts_through_stops_compaction_and_a_crash_until_it_is_complete(whorl, model):
    model.script(
        run("1"), "paused for thought", run("compact.run()"), "Notes.", run("!echo up > up; sleep 99"), "hm"
    )
    model.script(run("print(goal.get()['status']); await goal.complete()"), "done")
    client = whorl.start("-p", "--goal", "Reach\n the top")
    written(whorl.project / "up")
    os.kill(whorl.daemon(), signal.SIGKILL)
    assert client.communicate(timeout=60)[0] == "done\n" and client.returncode == 0
    assert all(
        "The goal:\nReach\n the top" in text for text in (model.requests[2].last, model.requests[6].last)
    )
    assert "Reach\n the top" in whorl.entries("compacted")[0]["state"] and "active" in model.requests[7].last


def test_it_stops_without_progress_or_budget_or_when_blocked(whorl, model):
    Troupe(
        model,
        same=["> 1", "no", "> 1", "no", "> 1", "no", "> 1"],
        costly=[f"> {n}" for n in range(30)],
        stuck=["> goal.block('No key.')"],
    )
    for goal, flags, words in (
        ("same", (), "no progress"),
        ("costly", ("--goal-token-budget", "4000"), "token budget"),
        ("stuck", (), "No key."),
    ):
        model.requests.clear()
        finished = whorl("-p", "--goal", goal, *flags)
        assert finished.returncode == 3 and words in finished.stderr and len(model.requests) <= 8
    assert "blocked" in whorl("-p", "-c", "/goal").stdout
    finished = whorl("-p", "/goal --budget 4000 costly")
    assert finished.returncode == 3 and "of 4,000 tokens" in finished.stderr
    assert whorl("-p", "/goal --budget lots costly").returncode == 2


def test_it_sleeps_while_a_job_or_a_child_runs(whorl, model):
    whorl.settings(jobGrace=0)
    start = "> await goal.create('Build it'); job = bash('sleep 1.5')"
    troupe = Troupe(
        model,
        root=[start, "waiting", "> rlm('kid')", "waiting", "> goal.complete()", "built"],
        kid=["> !sleep 0.5"],
    )
    assert whorl("-p", "root").stdout == "built\n"
    assert len(troupe.requests("root")) == 6 and not [
        e for e in whorl.entries("input") if e.get("source") == "goal"
    ]


def test_the_user_pauses_resumes_and_clears_it_and_the_agent_cannot_replace_it(whorl, model):
    model.script(run("goal.create('An easier one')"))
    model.otherwise = "no"
    assert whorl("-p", "/goal Win").returncode == 3 and "only the user can replace" in model.requests[1].last
    aside = whorl("-p", "-c", "/goal Pause", "chat", "/goal status")
    assert aside.stdout.startswith("no\nWin\npaused") and aside.stderr.count("still unmet (paused)") == 1
    model.script(run("goal.complete()"), "won")
    assert (
        whorl("-p", "-c", "/goal resume", "/goal clear", "/goal").stdout
        == "won\nThe goal is cleared.\nThere is no goal.\n"
    )


def test_with_a_heartbeat_it_sleeps_between_ticks_instead_of_giving_up(whorl, model):
    whorl.env["WHORL_CLOCK"] = f"3600@{time.time()}"

    def watcher(asked):
        if len(asked.texts("assistant")) == 0:
            return run("rlm_heartbeat.create('Is it up?', '15m')")
        is_up = "Is it up?" in asked.last and sum("Is it up?" in text for text in asked.texts("user")) >= 4
        return run("goal.complete()") if is_up else "not yet"

    model.otherwise = watcher
    whorl.detach("--goal", "Wait for the site")
    assert eventually(lambda: whorl.entries("goal_changed"))[0]["status"] == "complete"
    assert not whorl.entries("halt") and [e.get("source") for e in whorl.entries("input")].count("goal") == 1
