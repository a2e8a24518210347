"""From starting the command to its first model request, beside Codex CLI; and what the daemon costs at rest.

`codex` must be on PATH. It gets a scratch home, a made-up key and a server on loopback.
"""

import subprocess
import time

import psutil

from benchmarks import bench, report
from testbed import wires
from testbed.scratch import Scratch
from testbed.scripted import run
from testbed.wires.said import Said

ROUNDS = 15
IDLE_SECONDS = 20


def to_first_request(whorl: Scratch, command: list[str]) -> float:
    earlier, began = len(whorl.model.requests), time.perf_counter()
    finished = subprocess.run(
        command, cwd=whorl.project, env=whorl.env, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert finished.stdout.strip() == b"ok", finished
    return whorl.model.requests[earlier].time - began


def cold_start(whorl: Scratch) -> float:
    whorl("shutdown")
    return to_first_request(whorl, [whorl.command, "-p", "hi"])


def warm_start(whorl: Scratch) -> float:
    whorl.cells("1")  # warm means that the zygote has loaded
    return to_first_request(whorl, [whorl.command, "-p", "hi"])


def starts(whorl: Scratch) -> bool:
    """Start to first model request, beside Codex CLI"""
    answer = wires.stream("openai-responses", Said("ok"))
    whorl.model.otherwise = lambda asked: answer if asked.path.endswith("/responses") else "ok"
    codex = bench.codex(whorl)
    cold, warm, theirs = [], [], []
    for _ in range(ROUNDS + 1):
        cold.append(cold_start(whorl))
        warm.append(warm_start(whorl))
        theirs.append(to_first_request(whorl, [*codex, "hi"]))
    peer = report.milliseconds(bench.version("codex"), theirs[1:])
    is_warm_met = report.target("Ratio, warm", report.milliseconds("Whorl, warm", warm[1:]) / peer, 1 / 4)
    return (
        report.target("Ratio, cold", report.milliseconds("Whorl, cold", cold[1:]) / peer, 3) and is_warm_met
    )


def resting_processes(whorl: Scratch) -> dict[str, psutil.Process]:
    """Load one session, and return Whorl's processes by role once it rests."""
    whorl.model.script(run("x = 1"), "ok")
    whorl("attach", whorl.detach("go"))
    time.sleep(1)
    (keeper,) = whorl.processes("keeper")
    return dict(zip(("keeper", "daemon", "zygote", "kernel"), (keeper, *keeper.children(True)), strict=True))


def size_of(process: psutil.Process) -> float:
    """In MiB of PSS."""
    return float(process.memory_full_info().pss / 2**20)


def at_rest(whorl: Scratch) -> bool:
    """Memory and CPU at rest, with one session loaded"""
    family = resting_processes(whorl)
    before = sum(map(cpu_seconds, family.values()))
    time.sleep(IDLE_SECONDS)
    spent = sum(map(cpu_seconds, family.values())) - before
    sizes = {name: size_of(process) for name, process in family.items()}
    print("MiB PSS:", ", ".join(f"{name} {size:.1f}" for name, size in sizes.items()))
    is_small = report.target("MiB PSS in all", sum(sizes.values()), 100)
    return report.target(f"CPU seconds in {IDLE_SECONDS} idle seconds", spent, 0.011) and is_small


def cpu_seconds(process: psutil.Process) -> float:
    """The system counts in hundredths."""
    return float(sum(process.cpu_times()[:2]))


if __name__ == "__main__":
    bench.main(starts, at_rest, peers=("codex",))
