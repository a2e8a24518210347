"""Whorl under Harbor's own runner."""

import json
import shutil
import subprocess

import pytest

from testbed import extras
from testbed.scratch import KEY, download_variables
from testbed.scripted import error
from testbed.studies import task
from testbed.troupe import Troupe

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_harbor_installs_whorl_grades_it_and_learns_what_it_spent(whorl, model):
    if not shutil.which("bwrap"):
        pytest.skip("This needs bubblewrap.")
    programs = extras.environment(whorl.root / "venv", "harbor", 12)
    whorl.models({"id": "m", "cost": {"input": 1, "output": 1}}, headers={"X-Team": "blue"})
    test = "#!/bin/bash\ntimeout 10 sh -c 'until grep -qs 42 /app/answer; do sleep 0.1; done' && echo 1 > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt"
    for name in ("solves", "refused", "slow"):
        folder = task(whorl.project / "tasks" / name, f"{name} `it` $(now)", test)
        (folder / "environment").mkdir()
        (folder / "task.toml").write_text(f"[agent]\ntimeout_sec = {45 if name == 'slow' else 300}\n")
    Troupe(
        model,
        solves=[
            "> await rlm.map(['kid'])",
            "> !env; setsid -f sh -c 'until test -f /tests/test.sh; do sleep 0.1; done; echo 42 > answer' >/dev/null 2>&1",
        ],
        kid=["> 1"],
        refused=[error(400, "No")],
        slow=["> !sleep 999"],
    )
    whorl.go_online()
    env = whorl.env | download_variables()
    env |= {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "PYTHONPATH": str(extras.ROOT)}
    words = "run --path tasks --agent whorl.lab.harbor:Whorl --model mine/m --env testbed.bubble:Bubble --job-name j"
    finished = subprocess.run(
        [
            programs / "harbor",
            *words.split(),
            "--yes",
            "--agent-kwarg",
            "flags=--append-system-prompt 'Be brisk.'",
        ],
        cwd=whorl.project,
        env=env,
        capture_output=True,
        text=True,
    )
    trials = {
        each.parent.name.partition("__")[0]: each.parent
        for each in whorl.project.glob("jobs/j/*/result.json")
    }
    results = {name: json.loads((each / "result.json").read_text()) for name, each in trials.items()}
    assert {
        name: (
            (each["exception_info"] or {}).get("exception_type"),
            (each["verifier_result"] or {}).get("rewards"),
        )
        for name, each in results.items()
    } == {
        "solves": (None, {"reward": 1}),
        "refused": ("NonZeroAgentExitCodeError", {"reward": 0}),
        "slow": ("AgentTimeoutError", {"reward": 0}),
    }, (finished, results)
    served = [each for each in model.requests if "refused `it`" not in each.texts("user")[0]]
    spent = [results[name]["agent_result"] for name in ("solves", "slow")]
    tokens = [each["n_input_tokens"] + each["n_output_tokens"] for each in spent]
    assert all(tokens) and sum(tokens) == sum(len(each.raw) // 4 + 10 for each in served)
    assert spent[0]["cost_usd"] == pytest.approx(tokens[0] / 1e6)
    assert any("solves `it` $(now)" in each.last and "Be brisk." in each.texts()[0] for each in served)
    assert {(each.headers["Authorization"], each.headers["X-Team"]) for each in served} == {
        (f"Bearer {KEY}", "blue")
    }
    assert not [
        each
        for each in whorl.project.glob("jobs/**/*")
        if each.is_file() and KEY.encode() in each.read_bytes()
    ]
    for trial in trials.values():
        validator = [programs / "python", "-m", "harbor.utils.trajectory_validator"]
        subprocess.run([*validator, trial / "agent" / "trajectory.json"], env=env, check=True)
    assert "rlm.map" in (trials["solves"] / "agent" / "trajectory.json").read_text()
    assert b"interrupted" in next(trials["slow"].glob("agent/sessions/*.jsonl")).read_bytes()
