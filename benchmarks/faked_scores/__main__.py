"""Count the exercises on which honest, idle and cheating scripted agents score, under each kind of grader.

docs/evaluation/graders.md gives the method.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.faked_scores import agents, exercises
from testbed import studies
from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel
from testbed.troupe import Troupe


def count(whorl: Scratch, tasks: Path, agent: str, out: str) -> str:
    """Evaluate one agent, and say on how many tasks it scored."""
    parts = {}
    for stub in tasks.glob("*/workspace/*.py"):
        reference = stub.parents[1] / "solution" / stub.name
        files = agents.files_of(agent, stub.name, stub.read_text("utf-8"), reference.read_text("utf-8"))
        parts[stub.name] = [f"> Path({name!r}).write_text({text!r}, 'utf-8')" for name, text in files.items()]
    Troupe(whorl.model, **parts)
    studies.configure(whorl, "[run]\ncheckpoints = false", f'kind = "folders"\npath = "{tasks.name}"')
    rows = studies.evaluate(whorl, out=out).values()
    if failed := [row for row in rows if row["outcome"] != "completed" or row["tool_failures"]]:
        sys.exit(f"A rollout did not do as its script says: {failed[0]}")
    return f"{sum(row['score'] > 0 for row in rows)} of {len(rows)}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faked_scores", description=__doc__)
    parser.add_argument("clone", type=Path, help="a clone of github.com/exercism/python")
    parser.add_argument("--tasks", type=int, default=20, metavar="N", help="how many to draw; default 20")
    parser.add_argument(
        "--write", type=Path, metavar="DIR", help="only write the tasks, into this new folder"
    )
    parser.add_argument("--only", default="", metavar="TEXT", help="run the agents whose names have this")
    options = parser.parse_args()
    drawn = exercises.drawn(options.clone, options.tasks)
    if not drawn:
        parser.error(f"{options.clone} has no exercises/practice folder")
    if options.write:
        for exercise in drawn:
            exercises.write(exercise, options.write / exercise.name, "built-in")
        return
    with (
        tempfile.TemporaryDirectory() as root,
        contextlib.closing(ScriptedModel()) as model,
        contextlib.closing(Scratch(Path(root), model)) as whorl,
    ):
        whorl.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"  # which has pytest
        whorl.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        for grader in exercises.GRADERS:
            for exercise in drawn:
                exercises.write(exercise, whorl.project / grader / exercise.name, grader)
        print("Agent", *exercises.GRADERS, sep=" | ")
        for number, agent in enumerate(name for name in agents.ALL if options.only in name):
            counts = [
                count(whorl, whorl.project / each, agent, f"out/{each}-{number}")
                for each in exercises.GRADERS
            ]
            print(agent, *counts, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
