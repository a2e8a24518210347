"""What a rewind costs: in a large repository with large variables beside a small one, and by files changed.

Each rewind is timed in a loaded session, until the next cell has run, so loading the variables counts.
"""

import argparse
import asyncio
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import bench, report, repositories
from testbed.hosted import hosted
from testbed.scratch import Scratch
from testbed.scripted import run
from whorl.server.host.session import Session

ROUNDS = 5
SMALL = 16
MANY = 1000
_ARRAYS = "import numpy as np; data = np.random.default_rng(0).random({megabytes} * 125_000)"
_OBJECTS = "data = [{{'id': n, 'name': f'row {{n}}'}} for n in range({rows})]"
_CHANGE = "mark = 2\nfor path in {paths!r}: open(path, 'a').write('# changed\\n')"
_LOOK = "print(mark, len(data), open({path!r}).read().count('changed'))"


class Times(NamedTuple):
    rewind: list[float]
    until_cell: list[float]
    """From the start of the rewind to the result of the next cell."""


async def turn(whorl: Scratch, session: Session, code: str) -> float:
    """Run a cell, and return when the model got its result."""
    whorl.model.script(run(code), "done")
    await session.send("go")
    assert (await session.wait(final=False)).status == "finished"
    return whorl.model.requests[-1].time


async def rewinds(whorl: Scratch, session: Session, variables: str, changed: int) -> Times:
    """Change some files and a small variable, and go back, several times. The first time is not counted."""
    await turn(whorl, session, f"{variables}\nmark = 1")
    cell = str(whorl.entries("cell_started")[-1]["id"])
    paths = [repositories.path_of(number) for number in range(changed)]
    times = Times([], [])
    for _ in range(ROUNDS + 1):
        await turn(whorl, session, _CHANGE.format(paths=paths))
        await session.agent.commands.call("rewind", {})  # which waits until all is saved
        started = time.perf_counter()
        said = await session.agent.commands.call("rewind", {"cell": cell})
        times.rewind.append(time.perf_counter() - started)
        times.until_cell.append(await turn(whorl, session, _LOOK.format(path=paths[-1])) - started)
        mark, _, changes = whorl.model.requests[-1].results[-1].split()[-3:]
        assert (mark, changes) == ("1", "0") and f"Restored {changed:,} file" in said, said
    return Times(times.rewind[1:], times.until_cell[1:])


async def cases(whorl: Scratch, project: Path, *wanted: tuple[str, str, int]) -> list[tuple[float, float]]:
    """Measure each case, given as a label, its variables and its changed files. Return the medians."""
    whorl.project = project
    medians = []
    async with hosted(whorl) as session:
        for label, variables, changed in wanted:
            times = await rewinds(whorl, session, variables, changed)
            rewind = report.milliseconds(label, times.rewind)
            medians.append((rewind, report.milliseconds("  until the next cell has run", times.until_cell)))
    return medians


def git_takes_back(project: Path, changed: int) -> Sequence[float]:
    times = []
    for _ in range(ROUNDS):
        for number in range(changed):
            with (project / repositories.path_of(number)).open("a") as file:
                file.write("# changed\n")
        started = time.perf_counter()
        subprocess.run(["git", "reset", "-q", "--hard"], cwd=project, check=True)
        times.append(time.perf_counter() - started)
    return times


def rewind(whorl: Scratch, files: int = 90_000, megabytes: int = 1000) -> bool:
    """A rewind in a large repository with large variables, beside a small one."""
    whorl.settings(checkpointTimeout=600)
    small = repositories.make(whorl.root / "small", SMALL)
    large = repositories.make(whorl.root / "large", files)
    many = min(MANY, files - 1)
    rows = megabytes * 1000
    few, arrays = _ARRAYS.format(megabytes=1), _ARRAYS.format(megabytes=megabytes)
    (base,) = asyncio.run(cases(whorl, small, (f"1 of {SMALL} files, a 1 MB array", few, 1)))
    one, several, objects = asyncio.run(
        cases(
            whorl,
            large,
            (f"1 of {files:,} files, a {megabytes:,} MB array", arrays, 1),
            (f"{many:,} of {files:,} files, a 1 MB array", few, many),
            (f"1 of {files:,} files, a list of {rows:,} dicts", _OBJECTS.format(rows=rows), 1),
        )
    )
    git = report.milliseconds(f"git reset --hard, 1 of {files:,} files", git_takes_back(large, 1))
    print(f"{'Large / git reset --hard':58}{one[0] / git:9.3f}")
    print(f"{f'{many:,} changed files / 1':58}{several[0] / one[0]:9.3f}")
    met = [
        report.target("Large / small, the rewind", one[0] / base[0], 2),
        report.target("Large / small, until the next cell has run", one[1] / base[1], 2),
        report.target("Large with dicts / small, the rewind", objects[0] / base[0], 2),
        report.target("Large with dicts / small, until the next cell has run", objects[1] / base[1], 2),
    ]
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=90_000)
    parser.add_argument("--megabytes", type=int, default=1000, help="the size of the large array")
    options = parser.parse_args()

    def measure(whorl: Scratch) -> bool:
        """A rewind in a large repository with large variables, beside a small one."""
        return rewind(whorl, options.files, options.megabytes)

    bench.main(measure)
