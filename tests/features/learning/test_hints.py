"""Counts of the gated runs that passed and failed with each lesson."""

import itertools
import os
import signal
import threading

import pytest
from msgspec.structs import replace

from testbed.rivals import Rivals
from testbed.scratch import eventually
from testbed.scripted import error, run
from whorl.core.home import Home
from whorl.features.learning.agent_harness import AgentHarness
from whorl.features.learning.harness import usage
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.hints import most_in_doubt_first
from whorl.features.learning.harness.records import Verdict

GATED = ("--autonomous-gate-retries", "0", "--autonomous-gate")


def counts(whorl, name, *flags):
    """Passed and failed with it, and then without it."""
    (hints,) = (row["hints"] for row in whorl.json("harness", "list", *flags) if row["id"] == name)
    return [hints[side][result] for side in ("with_it", "without_it") for result in ("passed", "failed")]


def test_runs_count_for_the_text_that_the_agent_had_and_are_shown_as_hints(whorl, model, store, teach):
    model.otherwise = "done"
    assert whorl("-p", *GATED, "false", "go").returncode == 3
    teach("Port", "It is 80.", id="port")
    whorl("-p", "no gate")
    whorl("-p", *GATED, "true", "one", "two")
    whorl("-p", "-c", *GATED, "false", "three")
    assert counts(whorl, "port") == counts(whorl, "port", "--scope", "global") == [2, 1, 0, 1]
    listed = whorl("-p", "-c", "/harness").stdout
    assert listed.splitlines()[1].split()[6:8] == ["2/3", "0/1"] and "hints and not proof" in listed
    shown = whorl("harness", "show", "port").stdout
    assert "2 passed and 1 failed with it; 0 passed and 1 failed without it" in shown and "not proof" in shown
    elsewhere = whorl("harness", "show", "port", cwd=whorl.root).stdout
    assert "0 passed and 0 failed with it;" in elsewhere and "2 passed and 1 failed with it in" in elsewhere

    store.commit([EditRequest("update", "memory", "global", "port", {"content": "It is 81."})], "user", "")
    assert counts(whorl, "port") == [0, 0, 0, 1]
    whorl("-p", "-c", "four")
    assert counts(whorl, "port") == [0, 1, 0, 1]
    deleted = whorl.json("harness", "delete", "port")[0]["id"]
    whorl("-p", "-c", "five")
    whorl("harness", "rollback", deleted)
    assert counts(whorl, "port") == [0, 1, 0, 2]


@pytest.mark.slow
def test_a_run_that_taught_a_lesson_or_that_an_outage_ended_counts_as_neither(whorl, model, plan):
    model.script(run("rlm.harness.create_memory('Port', 'It is 80.', scope='project')"), "done")
    assert whorl("-p", *GATED, "true", "go").returncode == 0
    model.otherwise = error(503, "Down", {"Retry-After": "5"})
    model.script(run("1"))
    assert whorl("-p", "--max-outage", "1", *GATED, "true", "go").returncode == 1
    assert counts(whorl, "port") == [0, 0, 0, 0] and "WITH" not in whorl("harness", "list").stdout
    model.script("done", plan({"title": "Later", "content": "x"}))
    whorl("-p", *GATED, "false", "go")
    whorl("-p", "-c", "/refine --project")
    assert counts(whorl, "port") == [0, 1, 0, 0] and counts(whorl, "later") == [0, 0, 1, 0]


@pytest.mark.slow
def test_a_run_counts_once_through_a_crash_a_fork_and_a_lost_line_and_not_if_stopped(whorl, model, teach):
    teach("Port", "It is 80.", id="port")
    released = threading.Event()
    model.script(run("1"), lambda _: released.wait(60) and "never heard")
    stopped = whorl.start("-p", *GATED, "true", "go")
    model.wait_for(2)
    stopped.send_signal(signal.SIGINT)
    assert stopped.wait(60) == 130 and counts(whorl, "port") == [0, 0, 0, 0]

    model.script(run("await (await rlm('kid')).result()"), "kid", lambda _: released.wait(60) and "unheard")
    model.otherwise = "done"
    session = whorl.detach(*GATED, "true", "go")
    model.wait_for(5)
    os.kill(whorl.daemon(), signal.SIGKILL)
    eventually(lambda: counts(whorl, "port") == [1, 0, 0, 0], 60)
    released.set()
    whorl("shutdown")
    whorl("-p", "-r", session, "/autonomous off", "and?")
    assert whorl("-p", "--fork", session, "/autonomous off", "and?").returncode == 0
    assert counts(whorl, "port") == [1, 0, 0, 0]

    whorl("shutdown")
    for path in whorl.home.glob("harness/**/*.usage"):
        path.unlink()
    whorl("-p", "-r", session, "and?")
    assert counts(whorl, "port") == [1, 0, 0, 0]


@pytest.mark.slow
def test_attempts_are_one_run_whether_or_not_one_passes(whorl, model, teach):
    teach("Port", "It is 80.", id="port")
    for gate, expected in (("true", [1, 0, 0, 0]), ("false", [1, 1, 0, 0])):
        Rivals(model, ["Done."], ["Done."])
        told = whorl("-p", "--attempts", "2", *GATED, gate, "fix it").stderr
        assert counts(whorl, "port") == expected, told


def test_the_lessons_most_in_doubt_come_first_and_the_prompts_order_stays(store, teach):
    names = ("settled", "good", "unseen", "also-unseen", "unlucky", "bad")
    lessons = {name: teach(name, "x", id=name, scope="project").after for name in names}
    ranked = store.ranked("").keys
    numbers = itertools.count(1)

    def record(times, passed, *given):
        had = usage.fingerprints_of(lessons[name] for name in given)
        for number in itertools.islice(numbers, times):
            gated = usage.GatedRun("s", number, number, passed, frozenset(had), frozenset(had.values()))
            usage.record_for_hints(store, usage.Line(0, "s", run=gated))

    store.ledger("project").path.with_suffix(".usage").write_text(
        '{"time":1,"session":"old","shown":["memory/bad"]}\n{"time":2,"sess\n'
    )
    record(10, True, "good")
    record(8, False, "bad", "settled")
    record(2, True, "bad", "settled")
    record(1, False, "unlucky")
    verdict = Verdict("hurts", "", "", "m", 9, -0.5, None, None, 0.01, 0, 9, 9, "")
    lessons["settled"] = replace(lessons["settled"], verdict=verdict)
    lessons["bad"] = replace(lessons["bad"], verdict=replace(verdict, result="inconclusive"))
    ordered = [lesson.id for lesson in most_in_doubt_first(store, list(lessons.values()))]
    assert ordered == ["bad", "unlucky", "unseen", "also-unseen", "good", "settled"]
    assert store.refresh().ranked("").keys == ranked
    assert usage.tally(store.ledger("project"))["memory/bad"].shown == {"old"}


def test_the_counts_follow_a_project_that_has_moved(whorl, store, teach):
    had = usage.fingerprints_of([teach("Port", "It is 80.", id="port", scope="project").after])
    gated = usage.GatedRun("s", 1, 2, True, frozenset(had), frozenset(had.values()))
    usage.record_for_hints(store, usage.Line(0, "s", run=gated))
    (new := whorl.root / "new").mkdir()
    AgentHarness.project_moved(Home(whorl.home), whorl.project, new)
    assert "1 passed and 0 failed with it" in whorl("harness", "show", "port", cwd=new).stdout
