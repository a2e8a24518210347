"""Checkpoints in a large repository: after a cell, during upkeep, and for many sessions that start at once.

A usual repository is taken to have 9,000 files, so the default of 90,000 is also ten times that.
"""

import argparse
import itertools
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import bench, report, repositories
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, Step, run

CELLS = 15
SESSIONS = 20
THINKING = 0.3
"""Seconds that the model takes for each reply, where it takes any."""


def change(number: int) -> Step:
    return run(f"open({repositories.path_of(number)!r}, 'a').write('# changed\\n')")


def after_thinking(step: Step) -> Step:
    def think(_: Asked) -> Step:
        time.sleep(THINKING)
        return step

    return think


def converse(whorl: Scratch, *steps: Step) -> list[float]:
    """Run one session, and return the time from each of its requests to the next, but for the first."""
    earlier = len(whorl.model.requests)
    whorl.model.script(*steps, "done")
    finished = whorl("-p", "go", timeout=600)
    assert finished.stdout == "done\n" and "No checkpoint" not in finished.stderr, finished
    times = [asked.time for asked in whorl.model.requests[earlier + 1 :] if asked.results]
    return [later - sooner for sooner, later in itertools.pairwise(times)]


def git_status(project: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["git", "status"], cwd=project, check=True, capture_output=True)
    return time.perf_counter() - started


def turns_that_change_a_file(whorl: Scratch) -> list[float]:
    steps = [after_thinking(change(number)) for number in range(CELLS)]
    return [turn - THINKING for turn in converse(whorl, run("pass"), *steps)]


def checkpoints(whorl: Scratch, project: Path) -> bool:
    """A checkpoint lasts from a cell's result in the log to the entry that names its saved state."""
    repositories.make(whorl.project, CELLS + 1)
    small = report.milliseconds("A turn that changes a file, 16 files", turns_that_change_a_file(whorl))
    whorl.project = project
    large = report.milliseconds("A turn that changes a file, all files", turns_that_change_a_file(whorl))
    cells = (entry["id"] for entry in whorl.entries("cell_started"))
    results = {cell: result["time"] for cell, result in zip(cells, whorl.entries("cell_result"), strict=True)}
    saves = [entry["time"] - results[entry["cell"]] for entry in whorl.entries("files_changed")]
    assert len(saves) == CELLS
    git_status(project)  # which may refresh the index
    status = report.milliseconds("git status", [git_status(project) for _ in range(9)])
    checkpoint = report.milliseconds("A checkpoint after a cell that changed a file", saves)
    print(f"{'Turn, all files / 16 files':58}{large / small:9.3f}")
    return report.target("Checkpoint / git status", checkpoint / status, 0.2)


def upkeep(whorl: Scratch, project: Path) -> bool:
    """A session goes on changing files while its store is packed anew."""
    whorl.project = project
    store = max(whorl.home.glob("checkpoints/*/last"), key=lambda index: index.stat().st_size).parent
    (store / "joined").touch()  # as if a day had passed since it last dropped something
    (store / "packed").unlink(missing_ok=True)
    numbers = itertools.count()

    def until_packed(_: Asked) -> Step:
        if (store / "packed").exists():
            return "done"
        return after_thinking(change(next(numbers)))

    earlier = len(whorl.model.requests)
    whorl.model.otherwise = until_packed
    assert whorl("-p", "go", timeout=600).stdout == "done\n"
    lasted = (store / "packed").stat().st_mtime - whorl.entries("checkpoint")[0]["time"]
    times = [asked.time for asked in whorl.model.requests[earlier + 1 :]]
    turns = [later - sooner - THINKING for sooner, later in itertools.pairwise(times)]
    report.milliseconds("Packing the whole store", [lasted])
    if not turns:
        print("It ended before the second cell, so it held up no turn.")
        return True
    report.milliseconds("A turn meanwhile", turns)
    return report.target("Longest turn meanwhile / packing", max(turns) / lasted, 0.25)


def last_waits(whorl: Scratch, sessions: int, is_cold: bool) -> tuple[float, float]:
    """Return how long the last session waits for its first request, and for its first cell's result."""
    whorl("shutdown")  # so that nothing is known of the project but what the store has
    eventually(lambda: not whorl.processes())
    whorl.model.otherwise = lambda asked: "done" if asked.results else run("1 + 1")
    with tempfile.TemporaryDirectory() as elsewhere:
        assert whorl("-p", "Start the daemon", cwd=elsewhere).stdout == "done\n"
    if is_cold:
        shutil.rmtree(whorl.home / "checkpoints")
    earlier = len(whorl.model.requests)
    started = time.perf_counter()
    for process in [whorl.start("-p", "go") for _ in range(sessions)]:
        stdout, stderr = process.communicate(timeout=600)
        assert stdout == "done\n" and "No checkpoint" not in stderr, stderr
    requests = whorl.model.requests[earlier:]
    first = max(asked.time for asked in requests if not asked.results)
    return first - started, max(asked.time for asked in requests) - started


def starts(whorl: Scratch, project: Path) -> bool:
    empty = whorl.root / "empty"
    empty.mkdir()
    met = []
    for name, folder, is_cold in (
        ("No files", empty, True),
        ("Cold", project, True),
        ("Warm", project, False),
    ):
        whorl.project = folder
        one, many = last_waits(whorl, 1, is_cold), last_waits(whorl, SESSIONS, is_cold)
        for moment, alone, last in zip(("first request", "first result"), one, many, strict=True):
            label = f"{name}, {moment}: {last:.2f} s for {SESSIONS} / {alone:.2f} s"
            if folder == empty:  # what so many sessions cost on this machine, in any project
                print(f"{label:58}{last / alone:9.3f}")
            else:
                met.append(report.target(label, last / alone, 2))
    return all(met)


def large_repository(whorl: Scratch, files: int = 90_000) -> bool:
    """Checkpoints, upkeep and many starts in a large repository."""
    whorl.settings(checkpointTimeout=600)
    project = repositories.make(whorl.root / "large", files)
    print(f"{files:,} files")
    met = [measure(whorl, project) for measure in (checkpoints, upkeep, starts)]
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=90_000)
    size = parser.parse_args().files

    def measure(whorl: Scratch) -> bool:
        """Checkpoints, upkeep and many starts in a large repository."""
        return large_repository(whorl, size)

    bench.main(measure)
