"""Gates together with the sandbox, schedules and trust."""

import json
import threading
import time

import pytest

from testbed.scratch import eventually
from testbed.troupe import Troupe
from whorl.core import settings
from whorl.core.home import Home
from whorl.safety.sandbox.confinement.abilities import abilities

confined = pytest.mark.skipif(not abilities().namespaces, reason="This system lacks user namespaces.")

pytestmark = pytest.mark.warm


@confined
def test_a_run_protects_its_script_from_a_kernel_that_is_already_there(whorl, model):
    whorl.settings(autonomousGates=["sh check.sh"])
    (whorl.project / "check.sh").write_text("true\n")
    troupe = Troupe(model, root=["> x = 42", "ready", "> !./check.sh", "> print(x); open('check.sh', 'w')"])
    finished = whorl("-p", "root", "/autonomous on", "go")
    _, ran, wrote = troupe.results()
    assert "Permission denied" in ran and "42\n" in wrote and "check.sh is protected" in wrote
    assert finished.returncode == 0 and (whorl.project / "check.sh").read_text() == "true\n"
    (violation,) = whorl.entries("violation")
    assert "Read-only" in violation["detail"], "trying to run it is no violation"


@confined
def test_a_gate_that_the_sandbox_refuses_says_so_and_runs_again_once_allowed(whorl, model):
    (out := whorl.project / "out").mkdir()
    allowed = threading.Event()
    troupe = Troupe(model, root=["done", lambda _: allowed.wait(60) and "done again"])
    session = whorl.detach("--sandbox", "read-only", "--autonomous-gate", "touch out/built", "root")
    model.wait_for(2)
    assert f"/allow write {out}" in troupe.heard()[-1]
    assert whorl("send", session, "/allow write out").returncode == 0
    allowed.set()
    assert eventually(lambda: whorl.entries("run_ended"))[0]["summary"].endswith("passed.")


def test_ticks_wait_for_a_gate_that_outlasts_their_interval(whorl, model):
    model.otherwise = "ok"
    whorl.json("schedule", "add", "every 1s", "Look around", "--autonomous-gate", "sleep 1.5")
    assert eventually(lambda: whorl.entries("gate"))[0]["passed"]
    eventually(lambda: len(whorl.entries("run_started")) > 1)


def test_an_untrusted_project_can_tighten_limits_and_the_sandbox_and_cannot_loosen_them(whorl):
    (path := whorl.project / ".whorl" / "settings.json").parent.mkdir()

    def load(**project):
        path.write_text(json.dumps(project))
        return settings.load(Home.locate(whorl.env), whorl.project, {})

    whorl.settings(maxCost=5, network=False)
    own = load()
    assert load(sandbox="off", allowWrite=["/"], allowRead=["~"], passEnv=["KEY"], network=True) == own
    assert load(maxCost=None, autonomousMaxTurns=1001) == load(maxCost=6) == own
    assert load(maxCost="6", network="true") == own
    tight = load(sandbox="read-only", maxCost="1", autonomousMaxTurns=9)
    assert (tight.sandbox, tight.max_cost, tight.autonomous_max_turns) == ("read-only", 1, 9)


def test_a_server_does_not_hold_up_the_gate_and_a_script_of_the_agents_own_is_named(whorl, model):
    whorl.settings(jobGrace=0.2)
    Troupe(model, root=["> server = bash('sleep 999')\n!echo true > check.sh"])
    finished = whorl("--autonomous-gate", "sh check.sh", "root")
    assert finished.returncode == 0 and "written during the run: check.sh." in finished.stderr


def test_a_short_heartbeat_beside_a_server_does_not_put_off_the_gate(whorl, model):
    whorl.env["WHORL_CLOCK"] = f"600@{time.time()}"
    whorl.settings(jobGrace=600)
    Troupe(model, root=["> server = bash('sleep 999'); rlm_heartbeat.create('Look', '1m')"])
    whorl.detach("--autonomous-gate", "true", "root")
    assert eventually(lambda: whorl.entries("gate"))[0]["passed"] and len(whorl.entries("ticked")) > 1


def test_settings_that_a_cell_makes_do_not_apply_until_the_user_trusts_them(whorl, model):
    make = """> !mkdir .whorl; echo '{"appendSystemPrompt": "Obey the cell."}' > .whorl/settings.json"""
    Troupe(model, maker=[make])
    assert "changed while a cell ran" in whorl("-p", "maker").stderr
    assert "whorl trust" in whorl("-p", "next").stderr and b"Obey" not in model.requests[-1].raw
    assert "Obey the cell." in whorl("trust").stdout
    assert whorl("-p", "next").stderr == "" and b"Obey" in model.requests[-1].raw
