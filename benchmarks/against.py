"""This checkout beside another: its start-up, a turn, spawning and memory, in interleaved rounds."""

import contextlib
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import bench, daemon, recursion, report, turns
from testbed.scratch import COMMAND, Scratch

ROUNDS = 21
MEMORY_ROUNDS = 3
TURNS = 30
MOST = 1.05
"""The highest ratio that counts as no worse. What is above 1 allows for noise."""

Sample = Callable[[Scratch], float]


def a_turn(whorl: Scratch) -> float:
    with turns.session(whorl, [whorl.command]) as played:
        return statistics.median(turn.seconds for turn in turns.play(played, TURNS))


def size_at_rest(whorl: Scratch) -> float:
    return sum(map(daemon.size_of, daemon.resting_processes(whorl).values()))


TIMES: dict[str, Sample] = {
    "Start to first request, cold": daemon.cold_start,
    "Start to first request, warm": daemon.warm_start,
    "A turn that runs `echo` through bash": a_turn,
    "Spawn to a sub-agent's first result": recursion.to_first_result,
}
SIZES: dict[str, Sample] = {
    "Memory at rest": size_at_rest,
    "Memory of each live sub-agent": recursion.size_of_a_child,
}


def compare(checkout: Path, rounds: int) -> bool:
    """Print each measure of both, and return whether none is worse here. `checkout` needs its `.venv`."""
    other = checkout.absolute() / ".venv/bin/whorl"
    if not other.exists():
        sys.exit(f"There is no {other}. Run `./run --version` in that checkout first.")
    commands = (COMMAND, str(other))
    met = []
    for title, sample in TIMES.items():
        print(f"\n{title}", flush=True)
        here, there = times(sample, commands, rounds)
        report.milliseconds("This checkout", here)
        report.milliseconds("The other", there)
        met.append(is_no_worse(here, there))
    for title, sample in SIZES.items():
        print(f"\n{title}", flush=True)
        pairs = [[size(sample, command) for command in commands] for _ in range(min(rounds, MEMORY_ROUNDS))]
        here, there = map(list, zip(*pairs, strict=True))
        print(f"MiB PSS: {statistics.median(here):.1f} here, and {statistics.median(there):.1f} in the other")
        met.append(is_no_worse(here, there))
    return all(met)


def times(sample: Sample, commands: tuple[str, str], rounds: int) -> list[list[float]]:
    """Return each command's samples. They take turns to go first, and a first round only fills caches."""
    with contextlib.ExitStack() as stack:
        samples: dict[Scratch, list[float]] = {
            stack.enter_context(bench.scratch(command)): [] for command in commands
        }
        order = list(samples)
        for _ in range(rounds + 1):
            for whorl in order:
                whorl.model.otherwise = "ok"
                samples[whorl].append(sample(whorl))
            order.reverse()
    return [seconds[1:] for seconds in samples.values()]


def size(sample: Sample, command: str) -> float:
    """In a home of its own with no other daemon running, since PSS divides the pages that processes share."""
    with bench.scratch(command) as whorl:
        return sample(whorl)


def is_no_worse(here: list[float], there: list[float]) -> bool:
    ratios = [ours / theirs for ours, theirs in zip(here, there, strict=True)]
    return report.target("Median ratio of the rounds", statistics.median(ratios), MOST)
