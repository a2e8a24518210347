"""A client that waits gets the answer to its own message, and an exit code that is true."""

import os
import signal
import threading

import pytest

from testbed.scratch import eventually
from testbed.scripted import error, run


@pytest.mark.parametrize("later", ["theirs", error(400, "Refused.")], ids=["answered", "refused"])
@pytest.mark.warm
def test_another_clients_follow_up_does_not_replace_the_answer(whorl, model, gate, later):
    model.script(run("!cat gate"), "mine", later)
    client = whorl.start("-p", "go")
    model.wait_for(1)
    assert whorl("send", whorl.logs()[0].stem, "--follow-up", "something else").returncode == 0
    gate()
    assert (client.communicate(timeout=30)[0], client.returncode) == ("mine\n", 0)
    assert model.requests[-1].last == "something else"


def test_each_waiting_sender_gets_its_own_answer_through_a_crash(whorl, model, gate):
    model.script(run("!cat gate"), "first", "to one", run("!sleep 999"), "to two")
    session, senders = whorl.detach("go"), []
    model.wait_for(1)
    for words in (["steering"], ["--follow-up", "one"], ["--follow-up", "two"]):
        senders.append(whorl.start("send", session, "--wait", *words))
        eventually(lambda: len(whorl.entries("queued")) > len(senders))
    gate()
    eventually(lambda: len(whorl.entries("cell_started")) == 2)
    os.kill(whorl.daemon(), signal.SIGKILL)
    assert [each.communicate(timeout=60)[0] for each in senders] == ["first\n", "to one\n", "to two\n"]


@pytest.mark.warm
def test_a_run_that_is_stopped_while_it_waits_for_a_job_has_not_finished(whorl, model):
    model.script(run("job = bash('sleep 999')"), "I am waiting for the job.")
    client = whorl.start("-p", "go")
    eventually(lambda: whorl.logs() and len(whorl.entries("reply")) == 2)
    assert whorl("stop", whorl.logs()[0].stem).returncode == 0
    assert (client.communicate(timeout=30)[0], client.returncode) == ("", 130)


@pytest.mark.slow
def test_orderly_restarts_neither_end_a_run_nor_count_as_crashes(whorl, model):
    restarts, over = 8, threading.Event()
    model.script(*[lambda _: over.wait() and "unheard"] * restarts, "done")
    client = whorl.start("attach", whorl.detach("go"))
    for number in range(1, restarts + 1):
        eventually(lambda: len(model.requests) == number or client.poll() is not None)  # noqa: B023
        assert client.poll() is None, client.stderr.read()
        os.kill(whorl.daemon(), signal.SIGTERM)
    shown, recaps = client.communicate(timeout=30)
    assert (shown, client.returncode) == ("> go\ndone\n", 0)
    assert [line for line in recaps.splitlines() if "Session cost" not in line] == ["Working.", "Finished."]
    over.set()


def test_a_shutdown_just_after_a_crash_sees_the_work_that_is_being_recovered(whorl, model):
    model.otherwise = run("!sleep 999")
    session = whorl.detach("go")
    eventually(lambda: whorl.entries("cell_started"))
    os.kill(whorl.daemon(), signal.SIGKILL)
    refused = whorl("shutdown")
    assert refused.returncode == 1 and session in refused.stderr
