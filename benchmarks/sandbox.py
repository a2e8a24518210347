"""What the sandbox adds to starting a kernel in a checkout: with it and without, interleaved."""

import asyncio
import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import report
from testbed.hosted import hosted
from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel
from whorl.server.host.session import Session

ROUNDS = 60


async def start(session: Session) -> float:
    cells, began = session.agent.cells, time.perf_counter()
    outcome = await (await cells.ready()).execute(1, "print(6 * 7)", timeout=60, limit=1000)
    elapsed = time.perf_counter() - began
    await cells.close()
    assert outcome.text == "42"
    return elapsed


async def compare(scratch: Scratch) -> None:
    subprocess.run(["git", "init", "-q", scratch.project], check=True)
    async with hosted(scratch) as confined, hosted(scratch, flags={"sandbox": "off"}) as free:
        rounds = [(await start(confined), await start(free)) for _ in range(1 + ROUNDS)][1:]
    report.milliseconds("With the sandbox", [each for each, _ in rounds])
    report.milliseconds("Without", [each for _, each in rounds])
    print(f"Median difference: {1000 * statistics.median(a - b for a, b in rounds):.1f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(ScriptedModel()) as model:
        asyncio.run(compare(Scratch(Path(folder), model)))
