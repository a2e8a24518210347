"""Starting four attempts in a large repository with large variables, beside `git worktree add` for one.

The attempts have started when each has run a cell that reads all of the variable and changes a file.
"""

import argparse
import functools
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from benchmarks import bench, report, repositories
from testbed.checkouts import git
from testbed.rivals import Rivals
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, Step, run
from testbed.systems import without

ATTEMPTS = 4
MB = 1_000_000
DEFINE = "import numpy as np; big = np.random.rand({size} // 8); total = big.sum()"
WORK = f"> write({repositories.path_of(0)!r}, 'changed'); print('whole', big.sum() == total)"
FROM_A_CELL = f"await rlm.attempts('Change it.', n={ATTEMPTS}, check='test -s .gitignore')"
GATE = ("--autonomous-gate", f"grep -q changed {repositories.path_of(0)}")


def worktree_add(project: Path, target: Path) -> float:
    os.sync()
    began = time.perf_counter()
    git(project, "worktree", "add", "-q", "--detach", str(target))
    return time.perf_counter() - began


def on_disk(*folders: Path) -> int:
    """Count each file once, however many links it has. Blocks that files share are counted for each."""
    listing = subprocess.run(["du", "-skc", *folders], capture_output=True, text=True).stdout
    return int(listing.splitlines()[-1].split()[0]) * 1024


def start_round(whorl: Scratch, size: int, is_from_cell: bool) -> tuple[float, int, int]:
    """Return the seconds that a new session's round takes to start, and the bytes shared and not shared."""
    released = threading.Event()
    before = []

    def begin(_: Asked) -> Step:
        while list(whorl.home.glob("sessions/*/kernel/.*.tmp")):  # the variable is still being saved
            time.sleep(0.05)
        os.sync()
        before.append(on_disk(whorl.home / "sessions"))
        return run(FROM_A_CELL) if is_from_cell else "Not yet."

    def wait(_: Asked) -> Step:
        released.wait()
        return "Done."

    whorl.model.requests.clear()
    work: list[Step] = [WORK, wait]
    root: list[Step] = [run(DEFINE.format(size=size), timeout=600), begin]
    rivals = Rivals(whorl.model, *[work] * ATTEMPTS, root=root)
    session = whorl.detach(*GATE, "--autonomous-attempts-after", "1", "Change it.")
    numbers = range(1, ATTEMPTS + 1)
    while not all(len(rivals.requests(number)) == 2 for number in numbers):
        assert not whorl.entries("attempts_ended") + whorl.entries("halt"), whorl.entries()[-3:]
        time.sleep(0.25)
    lasts = [rivals.requests(number)[-1] for number in numbers]
    assert all(asked.results[-1].count("whole True") for asked in lasts), lasts[0].results
    began = whorl.entries("cell_started" if is_from_cell else "attempts_began")[-1]["time"]
    seconds = max(asked.time for asked in lasts) - time.perf_counter() + time.time() - began

    eventually(lambda: not list(whorl.home.glob("sessions/*/agents/*/kernel/.*.tmp")), 600)
    frozen = on_disk(*whorl.home.glob(f"copies/{session}/*/base"))
    added = on_disk(whorl.home / "sessions", *whorl.home.glob(f"copies/{session}/*/[0-9]")) - before[0]
    assert whorl("stop", session).returncode == 0
    released.set()
    return seconds, frozen, added


def starting(whorl: Scratch, project: Path, size: int, rounds: int, is_from_cell: bool, mounts: bool) -> bool:
    whorl.project = project
    whorl.settings(checkpointTimeout=600)
    whorl("list", preexec_fn=None if mounts else without("unshare"))  # which starts the daemon
    added, started = [], []
    for number in range(rounds):
        added.append(worktree_add(project, whorl.root / f"worktree{number}"))
        seconds, frozen, own = start_round(whorl, size, is_from_cell)
        started.append(seconds)
    worktree = report.milliseconds("git worktree add", added)
    ratio = report.milliseconds(f"Starting {ATTEMPTS} attempts", started) / worktree
    checkout = on_disk(whorl.root / "worktree0")
    print(f"One worktree has {checkout / MB:.0f} MB, and the round's frozen project {frozen / MB:.0f} MB.")
    print(f"Besides that, the attempts' files, variables and logs have {own / MB:.1f} MB.")
    if not mounts:  # then only a file system that shares blocks can meet the targets
        print(f"{'Attempts / worktree':58}{ratio:9.3f}")
        return True
    is_quick = report.target("Attempts / worktree", ratio, 2)
    return (
        report.target("Their own disk / the files and variables", own / (checkout + size), 0.02) and is_quick
    )


WAYS = {
    "stuck": ("A stuck run starts attempts", False, True),
    "cell": ("A cell starts attempts", True, True),
    "whole": ("A stuck run starts attempts, on a system with no mount namespaces", False, False),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=90_000)
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=WAYS, action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        large = repositories.make(Path(folder), options.files)
        print(f"{options.files:,} files, and {options.megabytes:,} MB of variables")
        measures = []
        for way in options.only or WAYS:
            title, is_from_cell, mounts = WAYS[way]
            given = {"size": options.megabytes * MB, "is_from_cell": is_from_cell, "mounts": mounts}
            measures.append(functools.partial(starting, project=large, rounds=options.rounds, **given))
            measures[-1].__doc__ = title
        bench.main(*measures)
