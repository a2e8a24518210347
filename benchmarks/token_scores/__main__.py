"""Run each task with `replaceOldOutputs` on and off, and compare the scores. Run it again to resume.

The context is full when the task arrives, so the arm `off` summarises and the arm `on` replaces. With
`--against whole`, the other arm has room for every output, which is the harder comparison.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import bench, report
from benchmarks.token_scores import opening, tasks
from testbed.scratch import COMMAND

_CONFIG = """
[model]
id = {model}
thinking = "off"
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
parallel = 3
checkpoints = false
"""
_FULL = 2100
"""Tokens. The opening's last output takes the context past this."""
_OWN_TURNS = 4


def write_configurations(out: Path, model: str, window: int) -> None:
    turns = tasks.OUTPUTS + 1 + _OWN_TURNS
    for arm, compact_at in {"on": _FULL / window, "off": _FULL / window, "whole": 1}.items():
        is_on = json.dumps(arm == "on")
        config = _CONFIG.format(model=json.dumps(model), is_on=is_on, compact_at=compact_at, turns=turns)
        (out / f"{arm}.toml").write_text(config)


def checked_score(results: Path, task: tasks.Task) -> float:
    """Print and return a rollout's score, once its log shows that it tested what it was meant to."""
    arm = results.name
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
    assert (outputs[0]["id"] in replaced) == (arm == "on"), f"{log}: wrongly kept or replaced"
    is_summarised = any(entry["type"] == "compacted" for entry in before)
    assert is_summarised == (arm == "off"), f"{log}: wrongly summarised or not"
    if task.setting:
        has_value = [f"{task.setting} = {task.value}" in json.dumps(entry["content"]) for entry in outputs]
        assert has_value == [True] + [False] * (tasks.OUTPUTS - 1), f"{log}: the value is misplaced"
    replies = (entry["message"] for entry in entries[first_call:] if entry["type"] == "reply")
    used = ", used history" if any("history[" in json.dumps(reply) for reply in replies) else ""
    spent = f"{row['tokens'].get('total', 0):,} tokens"
    print(f"{task.name:16}{arm:6}{row['score']:4.0f}   {row['outcome']}, {spent}{used}", flush=True)
    return float(row["score"])


def _lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.token_scores", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the tasks and the results")
    parser.add_argument("--model", default="local/default")
    parser.add_argument("--window", type=int, default=16_384, help="the model's context window, in tokens")
    parser.add_argument("--against", choices=("off", "whole"), default="off", help="the arm to compare with")
    parser.add_argument("--tasks", type=int, default=3, choices=range(1, len(tasks.TASKS) + 1), metavar="N")
    options = parser.parse_args()
    out = options.out.resolve()
    env = bench.with_plugin(opening.Opening, out / "plugin")
    write_configurations(out, options.model, options.window)
    chosen = tasks.TASKS[: options.tasks]
    for task in chosen:
        if not (out / "tasks" / task.name).exists():
            tasks.write(task, out / "tasks" / task.name)
    scores = {}
    for arm in ("on", options.against):
        subprocess.run([COMMAND, "eval", out / f"{arm}.toml", "--out", out / arm], env=env, check=True)
        scores[arm] = sum(checked_score(out / arm, task) for task in chosen)
    subprocess.run([COMMAND, "eval", "compare", out / options.against, out / "on"], check=True)
    if not any(scores.values()):
        sys.exit("Neither arm solved a task, so this run shows nothing.")
    lost = scores[options.against] - scores["on"]
    sys.exit(0 if report.target(f"Score lost, over {len(chosen)} tasks", lost, 0) else 1)


if __name__ == "__main__":
    main()
