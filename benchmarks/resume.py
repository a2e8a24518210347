"""Resuming a long, compacted session beside a small one: time to the model's answer, and peak memory.

Each resume is a new process, timed from opening the session, so that Python's start does not hide the cost.
"""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import report
from testbed.hosted import hosted
from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel
from whorl.core.home import Home
from whorl.core.log.entries import CellResult, CellStarted, Compacted, Input, Reply
from whorl.core.messages import AssistantMessage, Text, ToolCall
from whorl.server.host.host import Host
from whorl.server.host.open_request import OpenRequest

ROUNDS = 7
SIZES = {"small": 12, "100 MB": 6_700, "1 GB": 67_000}
"""Turns of three entries, with 15 KB of output each."""
TURNS_BETWEEN_COMPACTIONS = 20


async def build(scratch: Scratch, turns: int) -> Path:
    """Every session ends with the same live context: a summary and ten turns."""
    async with hosted(scratch) as session:
        log = session.agent.log
        (first,) = log.append(Input((Text("Do the long task."),)))
        for left in reversed(range(turns)):
            call = ToolCall(f"call_{left}", "ipython", json.dumps({"code": f"step({left})"}))
            reply = Reply(AssistantMessage((call,), "mine/m", "tool"), model="mine/m")
            *_, result = log.append(
                reply, CellStarted(call.id), CellResult(call.id, (Text("output line\n" * 1150),))
            )
            if left % TURNS_BETWEEN_COMPACTIONS == 10:
                await log.commit(Compacted("Notes. " * 300, result.id, (first.id,)))
        await log.commit(Reply(AssistantMessage((Text("Done."),), "mine/m"), model="mine/m"))
        print(f"Built {log.path.stat().st_size / 1e6:,.1f} MB in {log.head:,} entries.")
        return log.path


async def resume(path: str) -> None:
    host = Host(Home.locate(os.environ))
    began = time.perf_counter()
    session = await host.open(OpenRequest(cwd=os.getcwd(), env=dict(os.environ), resume=path))
    await session.send("Go on.")
    assert (await session.wait()).text == "ok"
    print(json.dumps([time.perf_counter() - began, peak_memory()]))
    await host.close()


def peak_memory() -> float:
    """In MB. Not `ru_maxrss`, which starts at the parent's."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return psutil.Process().memory_info().rss / 1e6


def measure(scratch: Scratch, path: Path) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.resume", str(path)]
    env = scratch.env | {"PYTHONPATH": str(Path(__file__).parents[1])}
    figures: list[float] = json.loads(subprocess.check_output(command, cwd=scratch.project, env=env))
    return figures


def compare(scratch: Scratch) -> bool:
    scratch.model.otherwise = "ok"
    paths = {name: asyncio.run(build(scratch, turns)) for name, turns in SIZES.items()}
    rounds = [{name: measure(scratch, path) for name, path in paths.items()} for _ in range(ROUNDS)]
    times = {
        name: report.milliseconds(f"Resume, {name}", [each[name][0] for each in rounds]) for name in paths
    }
    memory = {name: statistics.median(each[name][1] for each in rounds) for name in paths}
    met = True
    for name in list(paths)[1:]:
        met &= report.target(f"Time, {name} over small", times[name] / times["small"], 2)
        met &= report.target(f"MB of peak memory, {name} less small", memory[name] - memory["small"], 50)
        (paths[name].with_suffix("") / "folds.cache").unlink()
        seconds, peak = measure(scratch, paths[name])
        report.milliseconds(f"Resume, {name}, cache deleted (+{peak - memory['small']:.0f} MB)", [seconds])
    return met


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(asyncio.run(resume(sys.argv[1])))
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(ScriptedModel()) as model:
        sys.exit(0 if compare(Scratch(Path(folder), model)) else 1)
