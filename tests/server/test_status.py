"""How the work stands, as `list`, `attach` and `/status` tell it."""

import pytest

from testbed.scratch import eventually
from testbed.scripted import error, run

pytestmark = pytest.mark.warm


def statuses(whorl):
    return {row["id"]: row["status"] for row in whorl.json("list")}


def test_outcomes_are_told_apart_whether_or_not_a_session_is_loaded(whorl, model):
    gated = ("--autonomous", "--autonomous-gate-retries", "0", "--autonomous-gate")
    cases = [
        ("failed", [error(400, "No such thing")], (), "Failed.\n> "),
        ("failed", ["done"], (*gated, "false"), "Gate `false` failed with exit code 1."),
        ("stopped", [run("1")], ("--autonomous", "--autonomous-max-turns", "1"), "Stopped at a limit."),
        ("passed", ["done"], (*gated, "true"), "Passed its gates.\nGate `true` passed."),
        ("finished", ["done"], (), "Finished.\nSession cost: "),
    ]
    expected = {}
    codes = []
    for status, steps, flags, recap in cases:
        model.script(*steps)
        model.otherwise = error(400, "No such thing")
        session = whorl.detach(*flags, "go")
        attached = whorl("attach", session)
        assert recap in attached.stderr
        codes.append(attached.returncode)
        expected[session] = status
    assert statuses(whorl) == expected
    for session in expected:
        whorl("stop", session)
    assert [whorl("attach", session).returncode for session in expected] == codes == [1, 3, 3, 0, 0]
    assert statuses(whorl) == expected
    assert list(statuses(whorl).values()) == ["stopped", "failed", "failed", "finished", "passed"]
    assert [line.split()[1] for line in whorl("list").stdout.splitlines() if line[0] != " "][-1] == "passed"


def test_coming_back_tells_of_the_whole_task_and_calls_no_model(whorl, model, gate):
    model.script(run("write('a.py', '1')"), run("!cat gate; echo 2 > b.py"), "one", "two")
    session = whorl.detach("go")
    model.wait_for(2)
    whorl("send", session, "--follow-up", "and more")
    assert statuses(whorl) == {session: "working"}
    watcher = whorl.start("attach", session)
    assert watcher.stderr.readline() == "Working.\n"
    gate()
    assert "Finished.\nChanged 2 files: a.py, b.py\nSession cost: " in watcher.communicate()[1]
    assert whorl("send", session, "/status").stdout.startswith("Finished.\nChanged 2 files: a.py, b.py\n")
    assert len(model.requests) == 4

    model.script("three")
    whorl("send", session, "--wait", "a new task")
    assert "Changed" not in whorl("attach", session).stderr


def test_a_job_is_work_and_a_server_is_not(whorl, model, gate):
    model.script(run("job = bash('cat gate')"), "waiting", "It ended.")
    session = whorl.detach("go")
    eventually(lambda: len(whorl.entries("reply")) == 2)
    assert statuses(whorl) == {session: "working"}
    gate()
    whorl("attach", session)
    server = "import socket; socket.create_server(('127.0.0.1', 0)).accept()"
    model.script(run(f"import sys; server = bash(sys.executable + ''' -c \"{server}\" ''')"), "It is up.")
    whorl("send", session, "--wait", "serve")
    assert [(row["state"], row["status"]) for row in whorl.json("list")] == [("running", "finished")]
    model.script(run("!cat gate"))
    whorl("send", session, "again")
    whorl("stop", session)
    assert statuses(whorl) == {session: "stopped"}
    assert whorl("attach", session).returncode == 130


@pytest.mark.slow
def test_a_waiting_session_is_counted_apart_and_guessed_commands_name_the_one_that_answers(whorl, model):
    model.script(run("await ask('Which?')"))
    session = whorl.detach("go")
    eventually(lambda: statuses(whorl) == {session: "waiting"})
    assert "Sessions: 0 running, 1 waiting, 0 idle" in whorl("status").stdout
    for words in (("answer", session, "the first"), ("approve", session), ("answer", session, "--wait", "1")):
        refused = whorl(*words)
        assert refused.returncode == 2 and "whorl send SESSION" in refused.stderr
    assert len(model.requests) == 1
