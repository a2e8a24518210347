"""The environment that a session has after the daemon and its keeper are lost, or after it was unloaded."""

import contextlib
import json
import time

import pytest

from testbed.scratch import KEY, eventually, written
from testbed.scripted import run
from whorl.client import blocking, methods
from whorl.core.errors import WhorlError
from whorl.core.home import Home

HANG = run("!echo $$ > pid; sleep 999")
SHOW = run("!echo db=$APP_DB tools=$TOOLS agent=$SSH_AUTH_SOCK $(umask)")
SECRET = "postgres://app@db.invalid/staging?sslmode=off"


def reboot_during_a_cell(whorl, model, *flags, umask=0o022, **variables):
    model.script(HANG, SHOW, lambda asked: asked.last)
    session = whorl.detach(*flags, "go", env=whorl.env | variables, umask=umask)
    written(whorl.project / "pid")
    whorl.close()
    return session


@pytest.mark.parametrize("offered", [{}, {"APP_DB": "production.db"}], ids=["unset", "different"])
def test_a_session_that_lost_a_variable_parks_before_any_cell_and_names_it(whorl, model, offered):
    session = reboot_during_a_cell(whorl, model, APP_DB=SECRET)
    assert "APP_DB" in whorl("list", env=whorl.env | offered).stdout
    whorl("attach", session)
    assert len(model.requests) == 1
    assert not any(SECRET.encode() in path.read_bytes() for path in whorl.home.rglob("*") if path.is_file())
    sent = whorl("send", session, "--wait", "go on")
    assert "No longer set: APP_DB" in sent.stderr and "No longer set: APP_DB" in "".join(
        model.requests[1].texts()
    )


def test_it_goes_on_with_the_values_that_the_restarting_command_shares_and_no_others(whorl, model):
    whorl.models({"id": "m"}, apiKey="MY_API_KEY")
    secrets = {"APP_DB": SECRET, "MY_API_KEY": KEY}
    own = {"TOOLS": str(whorl.root), "SSH_AUTH_SOCK": "/old", "ODD": "\udcff"}
    reboot_during_a_cell(whorl, model, umask=0o027, **secrets, **own)
    whorl("list", env=whorl.env | secrets | {"TOOLS": "/", "SSH_AUTH_SOCK": "/new", "ODD": "\udcff"})
    last = model.wait_for(3)
    assert last.results[-1].endswith(f"db={SECRET} tools={whorl.root} agent=/new 0027")
    assert last.headers["Authorization"] == f"Bearer {KEY}"
    assert not any("APP_DB" in process.environ() for process in whorl.processes())


def test_a_later_daemon_restarts_what_an_earlier_one_had_to_park(whorl, model):
    whorl.models({"id": "m"}, apiKey="MY_API_KEY")
    reboot_during_a_cell(whorl, model, "--api-key", KEY)
    assert "--api-key" in whorl.json("list")[0]["problem"]
    whorl("shutdown")
    whorl("list", env=whorl.env | {"MY_API_KEY": KEY})
    assert model.wait_for(3).headers["Authorization"] == f"Bearer {KEY}"


def test_a_service_restarts_a_session_from_an_ordinary_login(whorl, model):
    login = {"TERM_SESSION_ID": "w0t1", "SSH_AUTH_SOCK": "/gone", "SHLVL": "2", "LS_COLORS": "di=01;34"}
    reboot_during_a_cell(whorl, model, APP_DB=SECRET, TOOLS=f"{whorl.env['HOME']}/go", DEBUG="1", **login)
    whorl.start("--mode", "daemon", env=whorl.env | {"APP_DB": SECRET})
    assert model.wait_for(3).results[-1].endswith(f"db={SECRET} tools={whorl.env['HOME']}/go agent= 0022")


@pytest.mark.parametrize("when", ["every 1h", "in 1h"])
@pytest.mark.slow
def test_no_tick_runs_without_a_variable_until_the_schedule_is_resumed(whorl, model, when):
    model.otherwise = lambda asked: "ok" if asked.results else SHOW
    own = whorl.env | {"APP_DB": SECRET}
    made = json.loads(whorl("schedule", "add", when, "tick", "--json", env=own).stdout)
    whorl("shutdown")
    later = {"WHORL_CLOCK": f"2@{time.time() - 3700}"}
    (row,) = json.loads(whorl("schedule", "list", "--json", env=whorl.env | later).stdout)
    assert row["status"] == "held" and "APP_DB" in row["problem"] and not model.requests
    assert whorl("schedule", "resume", made["id"], env=own | later).stderr == ""
    assert f"db={SECRET}" in model.wait_for(2).last


@pytest.mark.warm
def test_loading_a_session_from_another_environment_names_each_difference(whorl, model):
    model.otherwise = "ok"
    own = whorl.env | {"APP_DB": SECRET, "REGION": "north", "TERM_SESSION_ID": "1"}
    whorl("-p", "go", env=own)
    assert whorl("-p", "-c", "go", env=own | {"TERM_SESSION_ID": "2"}).stderr == ""
    sent = whorl(
        "send", whorl.logs()[0].stem, "--wait", "go", env=whorl.env | {"REGION": "south", "MODE": "x"}
    )
    assert "No longer set: APP_DB. Changed: REGION. New: MODE." in sent.stderr


def test_a_record_that_names_only_a_few_variables_goes_on_and_says_so(whorl, model):
    session = reboot_during_a_cell(whorl, model)
    record = {"version": 1, "log": str(whorl.logs()[0]), "one_shot": False, "unlisted": False}
    record |= {"env": {"PATH": whorl.env["PATH"]}, "crashes": 0, "strikes": 0, "problem": None}
    (whorl.home / "daemon" / "live" / f"{session}.json").write_text(json.dumps(record))
    whorl("list")
    assert "kept only PATH" in "".join(model.wait_for(2).texts())
    eventually(lambda: whorl.json("list")[0]["state"] == "idle")


def test_a_client_that_only_reconnects_does_not_restart_a_parked_session(whorl, model):
    session = reboot_during_a_cell(whorl, model, APP_DB=SECRET)
    whorl("list")
    opening = {"cwd": str(whorl.project), "env": whorl.env, "resume": session}
    with contextlib.closing(blocking.BlockingClient(Home(whorl.home))) as client:
        client.dial(start=False)
        with pytest.raises(WhorlError, match="APP_DB"):
            blocking.run(client.call(methods.join(opening=opening, again=True)))
        assert len(model.requests) == 1
        blocking.run(
            client.call(methods.join(opening=opening | {"env": whorl.env | {"APP_DB": SECRET}}, again=True))
        )
    assert f"db={SECRET}" in model.wait_for(3).last
