"""Run problems from MBPP with one attempt, with four, and with one that retries. Run it again to resume.

docs/evaluation/evaluating-attempts.md gives the method.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path

import msgspec

from benchmarks import bench
from benchmarks.attempt_scores import figures, tasks
from benchmarks.attempt_scores.submitting import Submitting
from testbed.scratch import COMMAND
from whorl.lab.results.folder import ResultsFolder
from whorl.lab.results.row import Row

_CONFIG = """
[model]
id = {model}
thinking = "off"
[tasks]
kind = "folders"
path = "tasks"
[agent]
attempts = {attempts}
[agent.settings]
attemptsHints = {hints}
autonomousGateRetries = {retries}
autonomousMaxContinuations = 1000
[limits]
turns = {turns}
seconds = 3600
tokens_by_task = {{ {budgets} }}
[run]
parallel = {parallel}
checkpoints = false
"""
_HINTS = ("Keep it simple.", "Use plain loops.", "Use the standard library.", "Handle edge cases first.")
_TURNS = 2
"""For each attempt that cannot retry: one to define the function, and one in case that reply does not."""
_NO_LIMIT = 1000
_SLOTS = 8
"""How many requests the embedded model answers at once."""
_LONGEST_REPLY = "256"


def run_arm(out: Path, arm: str, model: str, attempts: int, budgets: dict[str, int]) -> list[Row]:
    """Run what an arm still lacks, and return its rows. An arm with `budgets` retries until they are used."""
    config = _CONFIG.format(
        model=json.dumps(model),
        attempts=attempts,
        hints=json.dumps(_HINTS),
        retries=_NO_LIMIT if budgets else 0,
        turns=_NO_LIMIT if budgets else _TURNS * attempts,
        budgets=", ".join(f"{task} = {tokens}" for task, tokens in budgets.items()),
        parallel=_SLOTS // attempts,
    )
    (out / f"{arm}.toml").write_text(config)
    print(f"\n{figures.ARMS[arm]}", flush=True)
    env = bench.with_plugin(Submitting, out / "plugin") | {"LLAMA_ARG_N_PREDICT": _LONGEST_REPLY}
    if code := subprocess.run([COMMAND, "eval", out / f"{arm}.toml", "--out", out / arm], env=env).returncode:
        sys.exit(code)
    rows = ResultsFolder(out / arm).rows()
    if unscored := [row.task for row in rows if not row.is_scored]:
        sys.exit(f"These tasks have no score yet: {', '.join(unscored)}. Run the command again.")
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.attempt_scores", description=__doc__)
    parser.add_argument("data", type=Path, help="MBPP's sanitized-mbpp.json")
    parser.add_argument("out", type=Path, help="the folder for the tasks and the results")
    parser.add_argument("--model", default="local/HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--tasks", type=int, default=30, metavar="N", help="how many to draw; default 30")
    parser.add_argument("--pilot", action="store_true", help="draw from outside the experiment's problems")
    options = parser.parse_args()
    try:
        problems = tasks.read(options.data)
    except (OSError, msgspec.DecodeError) as error:
        parser.error(f"{options.data} cannot be read as sanitized-mbpp.json: {error}")
    chosen = list(itertools.islice(tasks.draw(problems, options.pilot), max(options.tasks, 0)))
    if not 0 < options.tasks == len(chosen):
        parser.error(f"Cannot draw {options.tasks} usable problems from {options.data}")
    out = options.out.resolve()
    earlier = {folder.name for folder in out.glob("tasks/*")}
    names = {problem.name for problem in chosen}
    if not earlier <= names or (earlier != names and (out / "retries").exists()):
        parser.error(f"{out} is from a run with other tasks. Give another folder")
    for problem in chosen:
        tasks.write(problem, out / "tasks" / problem.name)

    one = run_arm(out, "one", options.model, 1, {})
    four = run_arm(out, "four", options.model, len(_HINTS), {})
    retries = run_arm(out, "retries", options.model, 1, {row.task: row.total_tokens for row in four})
    tables = figures.tables(out)
    (out / "figures.md").write_text(f"{tables}\n")
    print(f"\n{tables}")
    if len({row.score for row in (*one, *four, *retries)}) == 1:
        sys.exit("Every rollout has the same score, so this run cannot tell the arms apart.")


if __name__ == "__main__":
    main()
