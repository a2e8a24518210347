"""Run each task with `replaceOldOutputs` on and off, and compare the scores. Run it again to resume."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import report
from benchmarks.token_scores import opening, tasks
from testbed.scratch import COMMAND

_ARMS = {"on": "true", "off": "false"}
_CONFIG = """
[model]
id = {model}
[tasks]
kind = "folders"
path = "tasks"
[agent.settings]
replaceOldOutputs = {is_on}
compactAt = {compact_at}
[limits]
turns = {turns}
seconds = 1800
[run]
parallel = 1
checkpoints = false
"""
_COMPACT_AT = 0.135
"""Of the embedded model's 16,384 tokens. The opening's outputs then fill the context."""
_OWN_TURNS = 6


def prepare(out: Path, model: str) -> dict[str, str]:
    """Write both arms' configurations, and return an environment in which Whorl finds the plugin."""
    package = out / "plugin" / "opening-0.dist-info"
    package.mkdir(parents=True, exist_ok=True)
    (package / "METADATA").write_text("Name: opening\nVersion: 0\n")
    (package / "entry_points.txt").write_text(f"[whorl.features]\nopening = {opening.__name__}:Opening\n")
    turns = tasks.OUTPUTS + _OWN_TURNS
    for arm, is_on in _ARMS.items():
        config = _CONFIG.format(model=json.dumps(model), is_on=is_on, compact_at=_COMPACT_AT, turns=turns)
        (out / f"{arm}.toml").write_text(config)
    return os.environ | {"PYTHONPATH": f"{package.parent}{os.pathsep}{Path(__file__).parents[2]}"}


def checked_score(results: Path, task: tasks.Task, is_on: bool) -> float:
    """Print and return a rollout's score, once its log shows that it tested what it was meant to."""
    (row,) = (row for row in _lines(results / "results.jsonl") if row["task"] == task.name)
    assert row["outcome"] not in ("harness failure", "grader failure"), row
    (log,) = (results / "rollouts" / f"{task.name}.0").glob("*.jsonl")
    entries = _lines(log)
    first_call = next(at for at, entry in enumerate(entries) if entry.get("purpose") == "turn")
    before = entries[:first_call]
    outputs = [entry for entry in before if entry["type"] == "cell_result"]
    replaced = [
        number for entry in before if entry["type"] == "outputs_replaced" for number in entry["entries"]
    ]
    assert len(outputs) == tasks.OUTPUTS, f"{log}: the opening was not played"
    assert (outputs[0]["id"] in replaced) == is_on, f"{log}: the first output was wrongly kept or replaced"
    assert any(entry["type"] == "compacted" for entry in before) != is_on, f"{log}: wrongly summarised or not"
    if task.setting:
        has_value = [f"{task.setting} = {task.value}" in json.dumps(entry["content"]) for entry in outputs]
        assert has_value == [True] + [False] * (tasks.OUTPUTS - 1), f"{log}: the value is misplaced"
    replies = (entry["message"] for entry in entries[first_call:] if entry["type"] == "reply")
    used = ", used history" if any("history[" in json.dumps(reply) for reply in replies) else ""
    spent = f"{row['tokens'].get('total', 0):,} tokens"
    print(f"{task.name:16}{results.name:4}{row['score']:4.0f}   {row['outcome']}, {spent}{used}", flush=True)
    return float(row["score"])


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.token_scores", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the tasks and the results")
    parser.add_argument("--model", default="local/default", help="one with a window of 16,384 tokens")
    parser.add_argument("--tasks", type=int, default=9, choices=range(1, len(tasks.TASKS) + 1), metavar="N")
    options = parser.parse_args()
    out = options.out.resolve()
    env = prepare(out, options.model)
    chosen = tasks.TASKS[: options.tasks]
    for task in chosen:
        if not (out / "tasks" / task.name).exists():
            tasks.write(task, out / "tasks" / task.name)
    for arm in _ARMS:
        subprocess.run([COMMAND, "eval", out / f"{arm}.toml", "--out", out / arm], env=env, check=True)
    subprocess.run([COMMAND, "eval", "compare", out / "off", out / "on"], check=True)
    lost = sum(
        checked_score(out / "off", task, False) - checked_score(out / "on", task, True) for task in chosen
    )
    sys.exit(0 if report.target(f"Score lost, over {len(chosen)} tasks", lost, 0) else 1)


if __name__ == "__main__":
    main()
