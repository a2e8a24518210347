"""One run: a storm, a long calm in which one daemon lives throughout, and another storm."""

import contextlib
import random
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.soak.disk import Disk
from benchmarks.soak.mishaps import ANY_TIME, STORM_ONLY, Mishaps, Stuck, listed
from benchmarks.soak.provider import Provider
from benchmarks.soak.script import HEARTBEAT, ROOT, Script
from benchmarks.soak.shape import DAY, SPEED, Shape
from testbed.scratch import Scratch
from whorl.core.clock import Clock

PRICES = {"input": 3, "output": 15, "cacheRead": 0.3}
_STORM, _CALM = 0.19, 0.6


class Reading(NamedTuple):
    pid: int
    memory: int
    descriptors: int


class Sample(NamedTuple):
    """Taken between two waves, when no sub-agent is at work."""

    tokens: int
    children: int
    days: float
    disk: int
    processes: dict[str, Reading]
    kernels: int
    """These two, only in the calm."""


@dataclass
class Run:
    shape: Shape
    whorl: Scratch
    script: Script
    provider: Provider
    witness: Path
    mishaps: Mishaps = field(init=False)
    samples: list[Sample] = field(default_factory=list)
    row: dict[str, Any] = field(default_factory=dict)
    """As `whorl list` gave it at the end."""
    goal: str = ""
    """What `/goal` said then."""
    days: float = 0
    stuck: str | None = None


def soak(shape: Shape, seed: int, folder: Path, stack: contextlib.ExitStack) -> Run:
    """Its files stay until `stack` closes."""
    origin = time.time()
    clock, witness = Clock(SPEED, origin), folder / "witness"
    disk = stack.enter_context(contextlib.closing(Disk(folder / "disk")))
    script = Script(shape, seed, clock, witness)
    provider = stack.enter_context(contextlib.closing(Provider(script, seed)))
    whorl = stack.enter_context(contextlib.closing(Scratch(disk.path, provider)))
    whorl.env["WHORL_CLOCK"] = f"{SPEED}@{origin}"
    whorl.models({"id": "m", "contextWindow": 128_000, "cost": PRICES})
    (whorl.home / "settings.json").unlink()
    witness.touch()
    run, is_calm = Run(shape, whorl, script, provider, witness), False

    def sample() -> None:
        if not disk.is_full:
            processes = _readings(run) if is_calm else {}
            days = (clock.now() - origin) / DAY
            kernels = _kernels(whorl) if is_calm else 0
            run.samples.append(Sample(provider.output, script.children, days, disk.used, processes, kernels))
            if script.waves % 10 == 9:
                memory = f"; the daemon has {processes['daemon'].memory >> 20} MiB" if processes else ""
                print(f"Day {days:.1f}: {script.children:,} sub-agents{memory}", file=sys.stderr)

    script.output, script.between_waves = lambda: provider.output, sample
    limits = ("--goal-token-budget", str(10**12), "--max-cost", str(10**8), "--allow-write", str(witness))
    session = whorl.detach("--goal", "Study every part.", *limits, "Begin.")
    run.mishaps = mishaps = Mishaps(whorl, session, script, provider, disk, clock)
    rng = random.Random(seed)
    anytime, storms = listed(shape, ANY_TIME), listed(shape, STORM_ONLY)
    for kinds in (anytime, storms):
        rng.shuffle(kinds)
    try:
        mishaps.command(f"/heartbeat every 1h {HEARTBEAT}")
        mishaps.spread(storms[::2] + anytime[::5], shape.waves * _STORM, rng)
        mishaps.reach(script.waves + 0.01)  # a new wave shows that the last storm's losses are made good
        is_calm, calm = True, [kind for place, kind in enumerate(anytime) if place % 5 > 1]
        mishaps.spread(calm, shape.waves * _CALM, rng)
        mishaps.wait("enough samples", lambda: sum(bool(each.processes) for each in run.samples) >= 4)
        is_calm = False
        left = max(1, shape.waves - 1 - script.progress)
        mishaps.spread(storms[1::2] + anytime[1::5], left, rng)
        _finish(run)
    except Stuck as error:
        run.stuck = str(error)
    run.days = (clock.now() - origin) / DAY
    return run


def _finish(run: Run) -> None:
    mishaps, script = run.mishaps, run.script
    mishaps.hear_senders(wait=True)
    mishaps.reach(run.shape.waves - 1)
    mishaps.wait("a refinement", lambda: any(run.whorl.home.glob("harness/projects/*.jsonl")))
    script.may_end = True
    mishaps.wait("the goal to be met", lambda: script.is_paused)
    mishaps.command("/heartbeat clear")
    mishaps.wait("the root to unload", mishaps.is_unloaded)
    run.goal = mishaps.command("/goal")
    (run.row,) = run.whorl.json("list")
    run.whorl("shutdown")


def _kernels(whorl: Scratch) -> int:
    """By where they work, and not by descent, since a kernel outlives a zygote that is killed."""
    found = 0
    for pid in psutil.pids():  # not `process_iter`, which skips a process whose id it has seen reused
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            found += process.cwd() == str(whorl.project) and "zygote" in str(process.cmdline())
    return found


def _readings(run: Run) -> dict[str, Reading]:
    processes = {role: run.mishaps.find(role) for role in ("daemon", "keeper")}
    processes |= {"zygote": run.mishaps.zygote(), "root's kernel": run.mishaps.kernel(ROOT)}
    return {
        role: Reading(each.pid, each.memory_info().rss, each.num_fds())
        for role, each in processes.items()
        if each
    }
