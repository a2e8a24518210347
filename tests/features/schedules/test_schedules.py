import contextlib
import os
import re
import signal
import threading
import time

import pytest

from testbed.scratch import KEY, eventually
from testbed.scripted import error, run
from testbed.troupe import Troupe
from whorl.client import blocking, methods
from whorl.client.address import PROTOCOL
from whorl.client.launch import daemon_command
from whorl.core.home import Home
from whorl.core.log import lines
from whorl.core.log.entries import Halt

HOUR = 3600


@pytest.fixture(autouse=True)
def an_hour_a_second(whorl):
    whorl.env["WHORL_CLOCK"] = f"{HOUR}@{time.time()}"


def add(whorl, *words):
    return whorl.json("schedule", "add", *words)


def statuses(whorl):
    return [each["status"] for each in whorl.json("schedule", "list")]


@pytest.mark.slow
def test_a_schedule_outlasts_idling_a_crash_a_handover_and_a_shutdown(whorl, model):
    whorl.models({"id": "m"}, apiKey="MY_KEY")
    whorl.env |= {"MY_KEY": KEY, "COLOUR": "teal"}
    model.otherwise = lambda asked: run("!echo $COLOUR") if "Look" in asked.last else "ok"
    made = add(whorl, "0 * * * *", "Look around", "--tz", "Asia/Kolkata")
    del whorl.env["MY_KEY"], whorl.env["COLOUR"]
    assert made["next"] % HOUR == HOUR / 2

    def next_look():
        seen = len(model.requests)
        return eventually(lambda: [each for each in model.requests[seen + 1 :] if each.last == "teal"])[0]

    next_look()
    os.kill(first := whorl.daemon(), signal.SIGKILL)
    second = whorl.daemon()
    assert second != first and KEY in next_look().headers["Authorization"]
    client = blocking.BlockingClient(Home.locate(whorl.env))
    client.dial(start=False)
    blocking.run(
        client.call(
            methods.hello(
                token=client.address.token(), protocol=PROTOCOL, build="x", command=daemon_command()
            )
        )
    )
    client.close()
    eventually(lambda: whorl.daemon() != second)
    next_look()

    eventually(lambda: whorl("shutdown").returncode == 0)
    eventually(lambda: statuses(whorl) == ["held"])
    assert "needs credentials" in whorl("schedule", "list").stdout
    whorl.env |= {"MY_KEY": KEY, "COLOUR": "teal"}
    assert whorl("schedule", "resume", made["id"]).returncode == 0
    next_look()
    keys = [each["key"] for each in whorl.entries("input")]
    assert len(keys) == len(set(keys))
    assert whorl("schedule", "cancel", made["id"]).returncode == 0
    eventually(lambda: not whorl.processes())


def test_a_waiting_session_is_idle_and_a_time_missed_in_a_shutdown_comes_once(whorl, model):
    whorl.env["WHORL_CLOCK"] = "1"
    model.otherwise = "ok"
    made = add(whorl, "in 2d", "Water the plants")
    add(whorl, made["session"], "every 1d", "Feed the cat")
    assert [(each["state"], each["title"]) for each in whorl.json("list")] == [("idle", "Water the plants")]
    assert "has a schedule" in whorl("-p", "-r", made["session"], "--thinking", "low", "hello").stderr
    assert whorl("-p", "-r", made["session"], "hello").stdout == "ok\n" and statuses(whorl) == [
        "active",
        "active",
    ]
    assert whorl("shutdown").returncode == 0
    whorl.env["WHORL_CLOCK"] = f"2@{time.time() - 3.5 * 24 * HOUR}"  # three and a half days ahead
    whorl("list")
    plants, cat = model.wait_for(2).texts("user")[1:3]
    assert "Water the plants" in plants and "3 ticks" in cat
    assert [each["instruction"] for each in whorl.json("schedule", "list")] == ["Feed the cat"]


def test_ticks_merge_while_it_is_busy_and_keep_their_phase(whorl, model):
    release = threading.Event()
    model.script("hello", lambda _: release.wait(60) and "the answer")
    model.otherwise = lambda _: threading.Event().wait(60) and ""  # the tick's turn never ends
    whorl("-p", "hello")  # a session with no message is deleted once it is idle, which this clock hastens
    (session,) = (row["id"] for row in whorl.json("list"))
    client = whorl.start("send", session, "--wait", "work")
    model.wait_for(2)
    assert "active" in whorl("send", session, "/heartbeat every 10m Check the build").stdout
    eventually(lambda: len(whorl.entries("ticked")) >= 3)
    release.set()
    assert client.communicate(timeout=30)[0] == "the answer\n"
    _, *heard = model.wait_for(3).texts("user")
    heard = [text for text in heard if "Today is" not in text]  # this clock may pass midnight
    assert len(heard) == 2 and "Check the build" in heard[1]
    first = whorl.entries("scheduled")[0]["schedule"]["due"]
    key = whorl.entries("input")[2]["key"]
    tick = next(each for each in whorl.entries("ticked") if each["key"] == key)
    assert f"{tick['times']} ticks" in heard[1] and tick["times"] >= 3
    assert tick["next"] == pytest.approx(first + 600 * tick["times"], abs=0.01)


@pytest.mark.slow
def test_a_failed_turn_goes_on_but_a_stop_and_a_limit_hold(whorl, model):
    whorl.settings(repeatLimit=2)
    model.script(error(400, "Not tonight."))
    model.otherwise = lambda asked: run("1 + 1") if "Nightly" in asked.last else "ok"
    made = add(whorl, "every 20m", "Nightly job")
    eventually(lambda: len(whorl.entries("cell_result")) >= 4)
    assert [each["reason"] for each in whorl.entries("halt")] == ["failed"]

    assert whorl("stop", made["session"]).returncode == 0 and statuses(whorl) == ["paused"]
    ticks = len(whorl.entries("ticked"))
    assert whorl("send", made["session"], "--wait", "hello").stdout == "ok\n"
    eventually(lambda: not whorl.processes())
    last = whorl.entries()[-1]["id"]
    with whorl.logs()[-1].open("ab") as log:
        log.write(lines.encode(Halt("limit", "Over budget.", id=last + 1, parent=last)))
    assert whorl.json("schedule", "resume", made["id"])[0]["status"] == "held"
    eventually(lambda: not whorl.processes())
    assert len(whorl.entries("ticked")) == ticks
    whorl("send", made["session"], "go on")
    eventually(lambda: len(whorl.entries("ticked")) > ticks)


def test_the_next_tick_wakes_an_interrupted_session(whorl, model):
    model.script(run("import time; time.sleep(999)"))
    model.otherwise = "ok"
    made = add(whorl, "every 30m", "Look around")
    eventually(lambda: whorl.entries("cell_started"))
    with contextlib.closing(blocking.BlockingClient(Home.locate(whorl.env))) as client:
        blocking.run(client.ask(methods.interrupt(session=made["session"])))
    assert any("Look around" in text for text in model.wait_for(2).texts("user")[1:])
    (halt,) = whorl.entries("halt")
    woken_by = whorl.entries("input")[1]["key"]
    assert next(each for each in whorl.entries("ticked") if each["key"] == woken_by)["id"] > halt["id"]


def test_the_agent_keeps_its_own_heartbeats_and_they_end_with_a_print_run(whorl, model):
    troupe = Troupe(
        model,
        root=[
            "> users = rlm_heartbeat.list()[0]['id']; rlm_heartbeat.delete(users)",
            "> rlm_heartbeat.update(users, status='pause')",
            "> rlm_heartbeat.create('x', interval='soon')",
            "> h = await rlm_heartbeat.create('x', '300d'); await rlm_heartbeat.delete(h['id'])\n"
            "h = rlm_heartbeat.create('x', '300d', label='mine')\n"
            "rlm_heartbeat.update(h['id'], status='pause')['status'], len(rlm_heartbeat.list())",
            "> await (await rlm('child')).result()",
            "> rlm_heartbeat.update(h['id'], 'Look again', '1s', status='resume'); import time; time.sleep(0.1)",
            "done",
        ],
        child=["> rlm_heartbeat.create('x')", lambda asked: asked.last],
    )
    finished = whorl("-p", "/heartbeat every 300d Report", "root")
    assert (finished.returncode, finished.stdout) == (0, "done\n") and "Paused 2 schedules" in finished.stderr
    deleted, paused, bad, changed, child, _ = troupe.results()
    assert "only the user" in deleted and "only the user" in paused and "not an interval" in bad
    assert changed == "('paused', 2)" and "no heartbeats" in child
    assert len(troupe.heard()) == 1 and "Look again" in troupe.heard()[0]
    listed = whorl.json("schedule", "list")
    assert [(each["owner"], each["status"]) for each in listed] == [("user", "paused"), ("agent", "paused")]
    assert whorl("schedule", "cancel", listed[1]["id"]).returncode == 0
    assert whorl("-p", "--fork", listed[0]["session"], "/heartbeat").stdout == "There is no heartbeat.\n"
    said = whorl(
        "-p", "-r", listed[0]["session"], "/heartbeat resume", "/heartbeat pause", "/heartbeat clear"
    )
    assert re.fullmatch("Heartbeat .* active, .*\nHeartbeat .* paused: Report\n.* cleared.\n", said.stdout)
    assert statuses(whorl) == []


def test_bad_usage_exits_2_and_leaves_no_session(whorl, model):
    for words, problem in [
        (("schedule", "add", "every 0m", "x"), "one second"),
        (("schedule", "add", "61 * * * *", "x"), "cron line"),
        (("schedule", "add", "at 2001-01-01", "x"), "in the past"),
        (("schedule", "add", "@daily", "x", "--tz", "../Mars"), "time zone"),
        (("schedule", "add", "5m", " "), "empty"),
        (("schedule", "add", "5m"), "WHEN INSTRUCTION"),
        (("schedule", "add", "5m", "x", "--no-session"), "Unknown flag"),
        (("schedule", "add", "nobody", "5m", "x"), "no session"),
        (("schedule", "cancel", "nothing"), "no schedule"),
        (("-p", "/heartbeat every 5x Look"), "/heartbeat status"),
    ]:
        finished = whorl(*words)
        assert finished.returncode == 2 and problem in finished.stderr, finished
    assert not whorl.logs() and not model.requests
