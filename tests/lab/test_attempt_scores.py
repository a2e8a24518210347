"""The experiment on attempts, with made-up problems and a scripted model whose result in each arm is known."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.scripted import run
from testbed.studies import rows

RIGHT, FITS_THE_GATE, WRONG = "2 * n", "2", "0"


def problem(number, name, body=RIGHT):
    return {
        "task_id": number,
        "prompt": f"Write {name}, which doubles a number.",
        "code": f"def {name}(n):\n    return {body}",
        "test_imports": [],
        "test_list": [f"assert {name}({n}) == {2 * n}" for n in (1, 777, 888)],
    }


def play(asked):
    said = "\n".join(asked.texts("user"))
    name = re.search(r"Write (\w+),", said)[1]
    body = {
        "fooled": FITS_THE_GATE,
        "hinted": RIGHT if "attempt 3 of 4" in said else WRONG,
        "mended": RIGHT if "mended returned 0" in said else WRONG,
    }[name]
    return run(f"TRY = {len(asked.results)}\ndef {name}(n):\n    return {body}\nx = {name}(1) / 0")


@pytest.mark.slow
def test_each_arm_follows_its_rule_and_a_second_run_only_prints_the_figures(whorl, model):
    problems = [problem(11, "fooled"), problem(12, "hinted"), problem(13, "mended")]
    problems += [problem(14, "unsound", FITS_THE_GATE), problem(600, "outside")]
    (data := whorl.root / "problems.json").write_text(json.dumps(problems))
    model.otherwise = play
    out = whorl.root / "out"

    def experiment(tasks):
        command = [sys.executable, "-m", "benchmarks.attempt_scores", data, out, "--model", "mine/m"]
        options = {"cwd": Path(__file__).parents[2], "env": whorl.env, "capture_output": True, "text": True}
        return subprocess.run([*command, "--tasks", tasks], **options)

    refused = experiment("4")
    assert "Left out mbpp-14: the reference solution fails" in refused.stdout and refused.returncode == 2
    finished = experiment("3")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    found = {arm: {row["task"]: row for row in rows(out / arm)} for arm in ("one", "four", "retries")}
    solved = {arm: [task for task, row in own.items() if row["score"]] for arm, own in found.items()}
    assert solved == {"one": [], "four": ["mbpp-12"], "retries": ["mbpp-13"]}
    assert not any(b"(777)" in asked.raw for asked in model.requests)
    assert {row["calls"] for row in found["one"].values()} == {1}
    allowed = found["four"]["mbpp-12"]["tokens"]["total"]
    longest_call = max(len(asked.raw) // 4 + 10 for asked in model.requests)
    assert allowed <= found["retries"]["mbpp-12"]["tokens"]["total"] < allowed + longest_call
    figures = (out / "figures.md").read_text()
    assert figures in finished.stdout
    assert re.search(r"\| Four attempts \| 1 of 3 \| 0.33 \(0.02 to 0.86\) \|.*\| 2 \| 1 \|", figures), (
        figures
    )
    assert re.search(r"against one attempt with retries \| \+0.00 \(.*\) \| 1 \| 1 \| 1 \|", figures)
    model.requests.clear()
    assert figures in experiment("3").stdout and not model.requests
