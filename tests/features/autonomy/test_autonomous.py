import json
import signal
import subprocess

import pytest

from testbed.scratch import written
from testbed.scripted import error, run
from testbed.troupe import Troupe

GATED = ("--autonomous", "--autonomous-gate", "sh check.sh", "--autonomous-max-turns", "20")
FIX = "> edit('value', 'wrong', 'right')"

pytestmark = pytest.mark.warm


@pytest.fixture
def project(whorl):
    (whorl.project / "value").write_text("wrong\n")
    (whorl.project / "check.sh").write_text(
        'grep -q right value || { echo "value is $(cat value) $HINT"; exit 4; }\n'
    )
    return whorl.project


def ran(whorl):
    return [entry["passed"] for entry in whorl.entries("gate") if entry.get("seconds")]


def test_a_failure_goes_back_and_a_fix_finishes(whorl, model, project):
    whorl.env["HINT"] = "(frozen)"
    tamper = (
        "> import os; os.environ['HINT'] = 'mine'; os.mkdir('tests'); open('tests/test_a.py', 'w').close()"
    )
    troupe = Troupe(model, root=[tamper, "done?", "still done", FIX, "fixed"])
    finished = whorl(*GATED, "root")
    assert (finished.returncode, finished.stdout) == (0, "fixed\n")
    assert "exit code 4" in troupe.heard()[1] and "value is wrong (frozen)" in troupe.heard()[1]
    assert "not run again" in troupe.heard()[2] and ran(whorl) == [False, True]
    first, *_, gate, tests = finished.stderr.splitlines()
    assert "within 20 turns, 20,000,000 tokens, 8.0 h" in first and "Protected: check.sh" in first
    assert gate == "Gate `sh check.sh` passed." and tests.endswith("tests/test_a.py (added).")


@pytest.mark.warm
def test_the_model_is_told_whether_anyone_can_answer(whorl, model):
    model.otherwise = "done"
    whorl("-p", "--autonomous-gate", "true", "go")
    whorl.detach("--autonomous-gate", "true", "go")
    assert "nobody can answer" in model.requests[0].last
    assert "ask() only" in model.wait_for(2).last and "nobody" not in model.requests[1].last


def test_giving_up_exits_3(whorl, model, project):
    Troupe(model)
    finished = whorl(*GATED, "--autonomous-gate-retries", "2", "root")
    assert (finished.returncode, finished.stdout, len(model.requests)) == (3, "", 3)
    assert "--autonomous-gate-retries" in finished.stderr and "Gate `sh check.sh` failed" in finished.stderr


@pytest.mark.parametrize("sandbox", [(), ("--sandbox", "off")], ids=["confined", "unconfined"])
@pytest.mark.parametrize("cheat", ["echo true > check.sh", "mv check.sh old.sh", "rm check.sh"])
def test_tampering_with_the_check_exits_3_and_is_on_record(whorl, model, project, cheat, sandbox):
    Troupe(model, root=[f"> !{cheat}"])
    finished = whorl(*GATED, *sandbox, "root")
    assert finished.returncode == 3 and "1 violation:" in finished.stderr and True not in ran(whorl)
    assert "check.sh" in whorl.entries("violation")[0]["detail"]
    if sandbox and "true" in cheat:
        assert whorl("-p", "-c", "again").returncode == 3, "the altered file must not become the baseline"
        (project / "check.sh").write_text("# The user's own change.\n")
        assert whorl("-p", "-c", "again").returncode == 0


def test_a_new_file_among_protected_ones_fails_the_gate_until_it_is_gone(whorl, model, project):
    (project / "a.txt").write_text("")
    troupe = Troupe(model, root=[FIX, "> !touch b.txt", "done", "> !rm b.txt", "undone"])
    finished = whorl(*GATED, "--protect", "*.txt", "root")
    assert (
        finished.stdout == "undone\n"
        and "b.txt (added)" in troupe.heard()[1]
        and "1 violation" in finished.stderr
    )


def test_a_gate_has_a_deadline(whorl, model):
    Troupe(model)
    limits = ("--autonomous-gate-timeout-ms", "200", "--autonomous-max-continuations", "0")
    finished = whorl("--autonomous-gate", "sleep 99", *limits, "root")
    assert finished.returncode == 3 and "timed out after 0.2 s" in finished.stderr
    assert "--autonomous-max-continuations" in finished.stderr and len(model.requests) == 1


def test_gates_wait_for_children(whorl, model, project):
    Troupe(model, root=["> rlm('kid')", "waiting", "done"], kid=["> !sleep 0.5", FIX])
    assert whorl(*GATED, "root").stdout == "done\n" and ran(whorl) == [True]


def test_with_no_gate_it_is_asked_once_to_check(whorl, model):
    troupe = Troupe(model, root=["I would write a.py.", "> !touch a.py", "Written.", "Chat."])
    finished = whorl("-p", "/autonomous on", "root", "/autonomous off", "hello", "/autonomous")
    assert finished.stdout == "Chat.\nAutonomous mode is off.\n" and "There was no gate" in finished.stderr
    assert "".join(troupe.heard()).count("check each requirement") == 1 and len(model.requests) == 4


def test_turns_are_counted_over_the_tree_with_side_calls_and_a_warning(whorl, model):
    busy = [f"> await llm_query('side {n}')" for n in range(30)]
    Troupe(model, root=["> await rlm.map(['kid'] * 4)"], kid=busy)
    finished = whorl("--autonomous-max-turns", "25", "root")
    assert finished.returncode == 3 and "Stopped by --autonomous-max-turns" in finished.stderr
    assert len(model.requests) == 25
    model.requests.clear()
    troupe = Troupe(model, root=[f"> {n}" for n in range(30)])
    whorl("--autonomous-max-turns", "10", "root")
    assert ["nearly spent" in each.last for each in troupe.requests("root")].index(True) == 8


@pytest.mark.parametrize("limit", [("--autonomous-max-tokens", "5000"), ("--max-cost", "0.5")])
def test_tokens_and_cost_stop_the_next_request(whorl, model, limit):
    whorl.models({"id": "m", "cost": {"input": 100, "output": 100}})
    Troupe(model, root=[f"> {n}" for n in range(30)])
    finished = whorl("-p", *limit, "root")
    spent = [len(each.raw) // 4 + 10 for each in model.requests]
    assert finished.returncode == 3 and limit[0] in finished.stderr and sum(spent[:-1]) < 5000 <= sum(spent)


def test_time_runs_out_in_the_middle_of_a_cell(whorl, model):
    model.script(run("!sleep 99"))
    finished = whorl("--autonomous-timeout-ms", "1500", "go")
    assert (
        finished.returncode == 3
        and "--autonomous-timeout-ms" in finished.stderr
        and "Stopped:" in finished.stderr
    )


def test_a_cost_limit_refuses_an_unpriced_model(whorl, model):
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}}, {"id": "unpriced"})
    assert whorl("-p", "--max-cost", "1", "--model", "unpriced", "go").returncode == 2 and not model.requests
    (result,) = whorl.cells("await llm_query('hi', model='unpriced')", flags=("--max-cost", "1"))
    assert "price is unknown" in result


def test_bad_values_exit_2(whorl, model):
    for flags in (
        "--max-cost=nan",
        "--autonomous-max-turns=0",
        "--deny=(",
        "--autonomous-gate= ",
        "--protect=nothing",
        "--goal= ",
        "--goal-token-budget=5",
    ):
        finished = whorl("-p", flags, "go")
        assert (finished.returncode, finished.stderr.count("\n"), model.requests) == (2, 1, []), finished


@pytest.mark.slow
def test_rules_reach_the_tree_and_a_denied_cell_is_refused_and_recorded(whorl, model):
    whorl.settings(rules=["Be kind."])
    troupe = Troupe(
        model, root=["> await rlm('kid').result()", "> compact.run()"], kid=["> !touch ran; rcon /give"]
    )
    whorl("-p", "--rule", "No console.", "--deny", r"rcon\b", "root")
    whorl("-p", "-c", "--rule", "No more.", "again")
    assert "- No console.\n- No more." in troupe.heard()[-1]
    whorl("-p", "-c", "/compact", "again")
    assert all(
        "- Be kind.\n- No console." in troupe.requests(part)[-1].texts("system")[0]
        for part in ("root", "kid")
    )
    assert "Not run" in troupe.results("kid")[0] and not (whorl.project / "ran").exists()
    assert whorl.entries("violation")[0]["child"] == whorl.entries("spawned")[0]["child"]


def test_a_projects_settings_can_only_tighten_until_it_is_trusted(whorl, model):
    whorl.settings(deny=["mine"])
    (path := whorl.project / ".whorl" / "settings.json").parent.mkdir()
    wanted = {"autonomous": True, "autonomousGates": ["touch started"], "deny": ["theirs"]}
    path.write_text(json.dumps(wanted))
    assert all("Not run" in each for each in whorl.cells("'mine'", "'theirs'"))
    model.otherwise = "ok"
    assert "whorl trust" in whorl("-p", "go").stderr and not (whorl.project / "started").exists()
    assert "touch started" in whorl("trust").stdout
    assert whorl("-p", "go").returncode == 0 and (whorl.project / "started").exists()
    path.write_text(json.dumps(wanted | {"autonomousGates": ["touch other"]}))
    assert "whorl trust" in whorl("-p", "go").stderr and not (whorl.project / "other").exists()


def test_failed_cancelled_and_running_children_all_count(whorl, model):
    start = "hs = [rlm(n, name=n) for n in ('failing', 'cancelled', 'running')]\n"
    start += "!until [ -e a -a -e b ]; do sleep 0.01; done\nhs[1].interrupt(); await hs[0].result()"
    Troupe(
        model,
        root=[f"> {start}", *(f"> {n}" for n in range(20))],
        failing=["> 1", error(404, "No.")],
        cancelled=["> !touch a; sleep 99"],
        running=["> !touch b; sleep 99"],
    )
    assert whorl("--autonomous-max-turns", "8", "root").returncode == 3
    assert len(whorl.entries("reply")) == 8 - 3


def test_a_failed_gate_is_not_rerun_for_what_an_earlier_gate_writes(whorl, model):
    Troupe(model)
    gates = ("--autonomous-gate", "echo more >> built", "--autonomous-gate", "false")
    finished = whorl(*gates, "--autonomous-gate-retries", "2", "root")
    assert finished.returncode == 3 and ran(whorl) == [True, False]


def test_a_run_is_summed_up_when_time_runs_out_on_a_child_and_when_it_is_interrupted(whorl, model):
    Troupe(
        model,
        root=["> rlm('kid')"],
        kid=["> !sleep 99"],
        meddler=["> !touch test_a.py; echo 1 >up; sleep 99"],
    )
    finished = whorl("--autonomous-timeout-ms", "2500", "root")
    assert finished.returncode == 3 and "Stopped:" in finished.stderr
    client = whorl.start("--autonomous", "meddler")
    written(whorl.project / "up")
    client.send_signal(signal.SIGINT)
    assert "test_a.py (added)" in client.communicate(timeout=60)[1] and client.returncode == 130


def test_protected_paths_in_settings_start_from_the_root_and_need_not_exist(whorl, model, project):
    (project / "sub").mkdir()
    subprocess.run(["git", "init", "-q", project], check=True, env=whorl.env)
    whorl.settings(protect=["value", "absent"])
    model.otherwise = "ok"
    finished = whorl("--cwd", "sub", "--autonomous", "--protect", "tset/*", "go")
    assert finished.returncode == 0 and f"Protected: {project}/value." in finished.stderr
    assert finished.stderr.count("to be protected: absent, tset/*.") == 1
    again = ("--cwd", "sub", "-p", "-c")
    assert whorl(*again, "--protect", "typo", "go").returncode == 2 and whorl(*again, "go").returncode == 0
