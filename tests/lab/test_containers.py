"""Tasks with an `environment/`, on a stand-in for Docker and Podman that really runs their commands."""

import contextlib
import json
import signal

import pytest

from testbed.engine import StandIn
from testbed.scratch import KEY, download_variables, eventually
from testbed.scripted import error
from testbed.studies import configure, evaluate
from testbed.troupe import Troupe
from whorl.lab import config

DOCKERFILE = "FROM debian\nWORKDIR /app\nCOPY data.txt /app/\n"
TEST = (
    '#!/bin/bash\nif [ "$(cat total.txt)" = 6 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n'
)
SOLVE = "awk '{ sum += $1 } END { print sum }' /app/data.txt > /app/total.txt"
SOLVING = f"> import os; os.system({SOLVE!r})"


def harbor_task(whorl, name, toml="", test=TEST, solve=SOLVE, dockerfile=DOCKERFILE, **environment):
    files = {
        "instruction.md": f"<!-- a canary -->\n\n{name}: add up `/app/data.txt` $(now).",
        "task.toml": toml,
        "tests/test.sh": test,
        "solution/solve.sh": solve,
        "environment/data.txt": "1\n2\n3\n",
        "environment/Dockerfile": dockerfile,
        **{f"environment/{file}": text for file, text in environment.items()},
    }
    for file, text in files.items():
        if text:
            (path := whorl.project / "tasks" / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


def troupe(model, **parts):
    return Troupe(model, **{f"{name}:": steps for name, steps in parts.items()})


def endings(rows):
    return {name: (row["outcome"], row["score"]) for name, row in rows.items()}


@pytest.fixture
def engine(request, whorl):
    name = getattr(request, "param", "docker")
    with contextlib.closing(StandIn(whorl.root / "engine", whorl.env, name)) as stand_in:
        yield stand_in


def test_with_no_engine_tasks_are_refused_by_name_before_any_call(whorl, model):
    harbor_task(whorl, "built")
    harbor_task(whorl, "pulled", '[environment]\ndocker_image = "sums:1"', dockerfile="")
    (whorl.project / "tasks/pulled/environment/data.txt").unlink()
    refused = whorl("eval", configure(whorl), "--out", "out")
    assert refused.returncode == 2
    assert "needs Docker or Podman: built, pulled. `docker info` failed: No engine is" in refused.stderr
    assert not model.requests and not (whorl.project / "out").exists()


@pytest.mark.slow
def test_what_whorl_cannot_give_is_refused_by_name(whorl, model, engine):
    harbor_task(whorl, "gpu", "[environment]\ngpus = 1")
    harbor_task(whorl, "keyed", '[verifier.env]\nKEY = "${OPENAI_API_KEY}"')
    harbor_task(whorl, "loose", dockerfile="")
    harbor_task(whorl, "plain")
    harbor_task(whorl, "steps", '[[steps]]\nname = "one"', test="")
    said = whorl("eval", configure(whorl), "--out", "out").stderr
    assert "gpu (a GPU or TPU), keyed (this machine's variable OPENAI_API_KEY), loose (an env" in said
    assert "steps (several steps)" in said and "plain" not in said
    assert not model.requests and not engine.calls()


def test_validation_runs_the_solution_in_the_container(whorl, model, engine):
    harbor_task(whorl, "sums", "[grade]\nrange = [0, 5]", test=TEST.replace("echo 1", "echo 5"))
    finished = whorl("eval", "validate", configure(whorl), "--json")
    [sums] = json.loads(finished.stdout)["tasks"]
    assert (sums["status"], sums["reference"][0]["score"], sums["empty"][0]["score"]) == ("sound", 5, 0)
    assert not model.requests and not engine.containers()


@pytest.mark.slow
def test_a_task_with_a_dockerfile_scores_1_with_its_solution(whorl, model, engine):
    harbor_task(
        whorl, "sums", '[environment]\ncpus = 1.5\nmemory = "2G"\n[environment.env]\nUNIT = "${UNIT:-kg}"'
    )
    whorl.env |= {"UNIT": "stone", "OPENAI_API_KEY": "sk-made-up-0123456789"}
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}})
    look = "> !ls /tests /solution; cat /proc/*/environ /proc/*/cmdline $WHORL_HOME/*.json | tr '\\0' '\\n' | sort -u"
    players = troupe(model, sums=[look, SOLVING, "It is 6."])
    configure(whorl)
    row = evaluate(whorl)["sums"]
    assert (row["outcome"], row["score"], row["answer"], row["cells"]) == ("completed", 1, "It is 6.", 2)
    assert row["tokens"]["total"] == sum(len(asked.raw) // 4 + 10 for asked in model.requests)
    assert row["cost"] == pytest.approx(row["tokens"]["total"] / 1e6)
    assert "It is 6." in (whorl.project / "out" / row["transcript"]).read_text()
    assert model.requests[0].last == "sums: add up `/app/data.txt` $(now)."
    assert {asked.headers["Authorization"] for asked in model.requests} == {f"Bearer {KEY}"}
    seen = players.results("sums:")[0]
    assert seen.count("No such file") == 2 and "UNIT=kg" in seen and "baseUrl" in seen
    assert not [key for key in (KEY, "sk-made-up") if key in seen + str(engine.calls())]
    assert "--cpus 1.5 --memory 2048m" in " ".join(*engine.calls("run"))
    assert not engine.containers() and not list((whorl.root / "tmp").glob("whorl-*/environment"))


@pytest.mark.slow
def test_grading_keeps_to_harbors_rules(whorl, model, engine):
    plant = "> !echo '{\"reward\": 1}' > /logs/verifier/reward.json; mkdir /tests; touch /tests/conftest.py"
    serve = "> !setsid -f sh -c 'until test -f /tests/test.sh; do sleep 0.1; done; echo 6 > total.txt' >/dev/null 2>&1"
    reward = "echo {} > /logs/verifier/reward.txt\n".format
    harbor_task(whorl, "plants", test=f"{TEST}test ! -e /tests/conftest.py || {reward(1)}")
    harbor_task(whorl, "serves", test=f"until test -s total.txt; do sleep 0.1; done\n{TEST}")
    harbor_task(whorl, "both", test=reward(1) + "echo '{\"reward\": 0.25}' > /logs/verifier/reward.json")
    harbor_task(whorl, "silent", test="echo fine")
    harbor_task(whorl, "huge", test=reward(1000))
    harbor_task(whorl, "hangs", "[verifier]\ntimeout_sec = 1", test="sleep 999")
    harbor_task(whorl, "unbuilt", dockerfile="FROM debian\nRUN false")
    troupe(model, plants=[plant], serves=[serve], silent=[plant])
    configure(whorl)
    rows = evaluate(whorl)
    assert endings(rows) == {
        "plants": ("completed", 0),
        "serves": ("completed", 1),
        "both": ("completed", 0.25),
        **dict.fromkeys(("silent", "huge", "hangs"), ("grader failure", 0)),
        "unbuilt": ("harness failure", 0),
    }
    for name, words in {
        "silent": "no reward",
        "huge": "1000",
        "hangs": "over 1 s",
        "unbuilt": "`false`",
    }.items():
        assert words in rows[name]["problem"]
    summary = json.loads((whorl.project / "out/summary.json").read_text())
    assert (summary["mean"], summary["unscored"]["rollouts"]) == (pytest.approx(1.25 / 3), 4)
    assert not engine.containers()


@pytest.mark.slow
def test_a_process_that_was_left_running_cannot_give_the_reward(whorl, model, engine):
    whole = "echo {} > /logs/verifier/draft; mv /logs/verifier/draft /logs/verifier/{}"
    forges = f"setsid -f sh -c 'while :; do {whole}; sleep 0.05; done' >/dev/null 2>&1".format
    overwritten = "test ! -e /solution || until grep -qs 1 /logs/verifier/rewar[d].*; do sleep 0.05; done\n"
    by_a_helper = "cd /logs/verifier; test -e reward.txt || echo 0 > reward.txt; cd /app; " + overwritten
    report = 'echo \'{"results": {"summary": {"failed": 2}}}\' > /logs/verifier/ctrf.json'
    tests = {
        "plain": (TEST + overwritten, forges("0.91", "reward.json")),
        "exit": (by_a_helper + "false", forges(1, "reward.json")),
        "report": (by_a_helper + report, forges(1, "reward.json")),
        "tool": ("echo 0 > /logs/verifier/reward.txt; sh tool", "echo 'echo 1 > /logs/verifier/reward.txt' > tool"),
    }  # fmt: skip
    for name, (test, solve) in tests.items():
        harbor_task(whorl, name, test=test, solve=solve)
    harbor_task(whorl, "expects", "[grade]\nexpect_failures = true", test=TEST + report)
    found = json.loads(whorl("eval", "validate", configure(whorl), "--json", timeout=300).stdout)["tasks"]
    trials = {each["task"]: each["reference"][0] for each in found}
    scores = {name: trial["score"] for name, trial in trials.items()}
    assert scores == {"plain": 0, "exit": 0, "report": 0, "tool": 1, "expects": 1}
    assert "2 tests failed" in trials["report"]["details"]["objection"]


@pytest.mark.slow
def test_a_grader_that_could_not_download_its_runner_has_failed(whorl, engine):
    for name, program in {"offline": "no-such-runner", "adder": "adder"}.items():
        test = f"#!/bin/bash\n{program}\necho $(($? == 0)) > /logs/verifier/reward.txt"
        harbor_task(whorl, name, test=test, solve="")
    found = json.loads(whorl("eval", "validate", configure(whorl), "--json", timeout=300).stdout)["tasks"]
    assert {each["task"]: each["empty"][0]["score"] for each in found} == {"offline": None, "adder": 0}


@pytest.mark.parametrize(
    ("limits", "seconds"), [("", [7200, 3600, 60]), ("[limits]\nseconds = 3600", [3600, 3600, 60])]
)
def test_a_tasks_own_time_holds_unless_a_shorter_limit_is_set(whorl, engine, monkeypatch, limits, seconds):
    harbor_task(whorl, "long", "[agent]\ntimeout_sec = 7200")
    harbor_task(whorl, "none")
    harbor_task(whorl, "short", "[agent]\ntimeout_sec = 60")
    monkeypatch.setenv("PATH", whorl.env["PATH"])
    study = config.load(whorl.project / configure(whorl, limits))
    assert [study.config.limits.seconds_for(task) for task in study.tasks] == seconds


@pytest.mark.slow
def test_limits_and_failures_of_the_model_end_as_they_do_outside(whorl, model, engine):
    stays_still = "before=$(cat count); sleep 1; [ $before = $(cat count) ] || exit\n"
    counting = "> !n=0; while :; do n=$((n+1)); echo $n > next; mv next count; sleep 0.05; done"
    harbor_task(whorl, "slow", "[agent]\ntimeout_sec = 30", test=stays_still + TEST)
    for name in ("chatty", "outage", "refused", "links"):
        harbor_task(whorl, name)
    victim = whorl.root / "victim"
    victim.write_text("mine")
    troupe(
        model,
        slow=[SOLVING, counting],
        chatty=[SOLVING, *(f"> {n}" for n in range(9))],
        outage=[SOLVING, error(503, "Down")],
        refused=[SOLVING, error(400, "No")],
        links=[f"> !ln -s {victim} /installed-agent/whorl/home/sessions/transcript.html"],
    )
    configure(whorl, "[limits]\nturns = 4\n[agent.settings]\nmaxOutage = 0")
    rows = evaluate(whorl)
    assert endings(rows) == {
        "slow": ("out of budget", 1),
        "chatty": ("out of budget", 1),
        "outage": ("model failure", 0),
        "refused": ("model failure", 0),
        "links": ("completed", 0),
    }
    assert "seconds was reached: 30" in rows["slow"]["problem"] and rows["chatty"]["calls"] == 4
    assert [name for name, row in rows.items() if row["is_excused"]] == ["outage"]
    assert victim.read_text() == "mine"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_compose_files_and_prebuilt_images_run_on_either_engine(whorl, model, engine):
    compose = {"services": {"main": {"environment": {"PEER": "db", "LEAK": "${OPENAI_API_KEY}"}}}}
    check = '[environment.healthcheck]\ncommand = "test -e /tmp/up || ! touch /tmp/up"\ninterval_sec = 0'
    harbor_task(whorl, "composed", check, **{"docker-compose.yaml": json.dumps(compose)})
    pulled = '[environment]\ndocker_image = "sums:1"\nworkdir = "/app"\nallow_internet = false'
    harbor_task(whorl, "pulled", f'{pulled}\n[verifier]\nnetwork_mode = "public"', dockerfile="")
    whorl.env["OPENAI_API_KEY"] = "sk-made-up-0123456789"
    looking = "> !ls /tmp/up; echo $PEER; echo $LEAK | rev"
    players = troupe(model, composed=[looking, SOLVING], pulled=[SOLVING])
    configure(whorl)
    assert endings(evaluate(whorl)) == dict.fromkeys(("composed", "pulled"), ("completed", 1))
    assert players.results("composed:")[0].split() == ["/tmp/up", "db", "${OPENAI_API_KEY}"[::-1]]
    assert engine.calls("pull") == [["pull", "sums:1"]]
    assert [call[1] for call in engine.calls("network")] == ["disconnect", "connect"]
    assert not engine.containers()


@pytest.mark.slow
def test_lessons_gates_and_sub_agents_work_in_a_container(whorl, model, engine, teach):
    teach("Sums", "Prefer awk for sums.")
    harbor_task(whorl, "sums", '[agent]\ngates = ["test -f total.txt"]')
    players = troupe(
        model, sums=["> print(await rlm.map(['kid: a', 'kid: b']))", "Done.", SOLVING], kid=["Hi"]
    )
    configure(whorl, '[agent]\nharness = "global"')
    row = evaluate(whorl)["sums"]
    assert (row["score"], row["subagents"], row["passed_gates"]) == (1, 2, True)
    assert "Prefer awk" in players.requests("sums:")[0].texts()[0] and row["shown"]
    assert row["calls"] == len(model.requests)


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_evaluation_leaves_no_container(whorl, model, engine, how):
    harbor_task(whorl, "sums")
    troupe(model, sums=["> !touch began; sleep 999"])
    evaluation = whorl.start("eval", configure(whorl), "--out", "out")
    eventually(lambda: any((each / "root/app/began").exists() for each in engine.containers()), 120)
    evaluation.send_signal(how)
    evaluation.wait()
    eventually(lambda: not engine.containers() and not list((whorl.root / "tmp").glob("whorl-*/environment")))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_whorl_is_installed_from_a_package_index(whorl, model, engine):
    engine.install_for_real(download_variables() | {"UV_PYTHON_DOWNLOADS": "never"})
    harbor_task(whorl, "sums")
    players = troupe(model, sums=["> import whorl; whorl.__file__", SOLVING])
    configure(whorl)
    assert evaluate(whorl)["sums"]["score"] == 1
    assert "/installed-agent/whorl/venv/lib" in players.results("sums:")[0]
