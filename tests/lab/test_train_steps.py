"""`whorl train` from end to end, with torch and TRL, on a llama of two layers."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from testbed import extras
from testbed.studies import configure, rows, task

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

TABLES = """
[split]
train = ["seen-*"]
test = ["held"]
[limits]
turns = 2
[run]
repeats = 3
parallel = 6
[train]
steps = 4
tasks_per_step = 1
group = 6
learning_rate = 5e-4
reply_tokens = 40
temperature = 0.8
"""


@pytest.fixture
def programs(tmp_path):
    """`WHORL_TRAIN_ENV` names an environment that has the extra already."""
    if given := os.environ.get("WHORL_TRAIN_ENV"):
        return Path(given, "bin")
    subprocess.run([sys.executable, "-m", "venv", folder := tmp_path / "venv"], check=True)
    python = folder / "bin" / "python"
    # By pip, which can be pointed to a CPU build in its usual settings.
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "--no-compile", "--no-deps", "torch==2.13.0"], check=True
    )
    subprocess.run(
        [extras.UV, "pip", "install", "-q", "--python", python, "-e", f"{extras.ROOT}[train]"], check=True
    )
    return folder / "bin"


def test_a_stopped_run_goes_on_learns_from_sampled_tokens_alone_and_gives_a_model_that_runs(whorl, programs):
    project, env = (
        whorl.project,
        whorl.env | {"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1", "HF_HUB_OFFLINE": "1"},
    )

    def llamas(expression):
        code = f"from testbed.llamas import *; here = Path({str(project)!r}); print({expression})"
        return subprocess.check_output([programs / "python", "-c", code], cwd=extras.ROOT, env=env, text=True)

    llamas("make(here / 'tiny')")
    for name in ("seen-1", "seen-2", "held"):
        task(project / "tasks" / name, "Write.", '[ "$(cat out)" = b ]', **{name: ""})
    words = [
        programs / "whorl",
        "train",
        configure(whorl, TABLES),
        "--model",
        "local/./tiny",
        "--out",
        "out",
        "--json",
    ]
    out = project / "out"

    with subprocess.Popen(words, cwd=project, env=env, stderr=subprocess.PIPE, text=True) as first:
        said = list(itertools.takewhile(lambda line: not line.startswith("[step 2/4]"), first.stderr))
        first.send_signal(signal.SIGTERM)
        said.append(first.stderr.read())
    assert first.returncode == 130, "".join(said)
    assert not (out / "model").exists()
    assert not list((whorl.root / "tmp").glob("whorl-lab-*"))
    early = json.loads((out / "steps.json").read_text())["steps"][:2]

    def refusal():
        finished = subprocess.run(words, cwd=project, env=env, capture_output=True, text=True)
        assert finished.returncode == 2, finished.stderr
        return finished.stderr

    configure(whorl, TABLES.replace("turns = 2", "turns = 3").replace("group = 6", "group = 4"))
    assert "a change to [limits], [train]." in refusal()
    configure(whorl, TABLES + "[agent.settings]\nharnessBudget = 0")
    assert "a change to [agent]." in refusal()
    configure(whorl, TABLES)
    (instruction := project / "tasks" / "seen-1" / "instruction.md").write_text("Write more.")
    assert "a change to tasks." in refusal()
    instruction.write_text("Write.")

    configure(whorl, TABLES.replace("steps = 4", "steps = 5"))
    second = subprocess.run(words, cwd=project, env=env, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    assert "[step 2/5]" not in second.stderr
    result, played = json.loads(second.stdout), rows(out)
    assert result["steps"][:2] == early
    assert [each["repeat"] for each in played] == list(range(30))
    assert {each["task"] for each in played} == {"seen-1", "seen-2"}
    assert any(each["cells"] and each["calls"] == 2 for each in played)
    for step in result["steps"]:
        group = played[6 * step["step"] - 6 : 6 * step["step"]]
        differs = len({each["score"] for each in group}) > 1
        assert step["tokens"] == differs * sum(each["tokens"]["output"] for each in group)
        assert step["drift"] < 1e-3
        assert {each["model_version"].partition(" in ")[2] for each in group} == {
            f"training step {step['step']}"
        }
    order = [each["task"] for each in played[::6]]
    assert order[0] != order[1] and order[2] != order[3]

    before, after = rows(out / "before"), rows(out / "after")
    assert {each["task"] for each in before + after} == {"held"}
    assert {each["model"] for each in after} == {result["model"]} == {f"local/{out}/model"}
    old, new = result["held_out"]["versions"]
    assert played[0]["model_version"].partition(" in ")[0] == old["model_version"] != new["model_version"]
    assert len({each["harness"] for each in played + before + after}) == 1
    assert result["held_out"]["second"] == pytest.approx(sum(each["score"] for each in after) / 3)
    assert any(each["cells"] for each in after)
    assert float(llamas("leaning(here / 'out/model') - leaning(here / 'tiny')").split()[-1]) > 0.02
    assert json.loads((out / "model" / "whorl-train.json").read_text())["tasks"].keys() == {
        "seen-1",
        "seen-2",
    }
    assert (out / "after" / "report.html").exists()
