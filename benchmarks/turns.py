"""The harness's time in a turn: from the model's reply to its next request, with one tool call in between.

Each harness prints one line with its own tool, in a git checkout: Whorl in a cell, and pi with `bash`.
"""

import contextlib
import itertools
import json
import queue
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks import bench, report
from testbed.scratch import COMMAND, Scratch
from testbed.scripted import Asked, Raw, Reply, run

ROUNDS = 7
EARLY = {5: range(3, 8), 300: range(290, 311)}
"""The turns that stand for each."""
LATE = range(2950, 3050)
IN_A_ROW = 10
LINE = "of the build went through, and there is nothing more to say of it than that. " * 2


@dataclass(frozen=True)
class Turn:
    seconds: float
    size: int
    """Of the request that ended it."""


@contextlib.contextmanager
def session(whorl: Scratch, command: list[str]) -> Iterator[Iterator[Turn | None]]:
    """Its turns, from the first, each played when it is asked for. One with a compaction in it is None."""
    requests, replies, replied = queue.Queue[Asked](), queue.Queue[Reply](), list[float]()

    def answer(asked: Asked) -> Raw:
        whorl.model.requests.clear()
        if asked.purpose not in ("turn", ""):
            replied.clear()
            return Reply('{"edits": []}' if asked.purpose == "refine" else "The steps go well.").stream(asked)
        requests.put(asked)
        raw = replies.get().stream(asked)
        replied[:] = [time.perf_counter()]
        return raw

    def turn(number: int) -> Turn | None:
        line = f"Step {number} {LINE}"
        echo = Reply("", (json.dumps({"command": f"echo {line}"}),), "tool_calls", "bash")
        replies.put(run(f"print('{line}')") if command[0] == COMMAND else echo)
        asked = requests.get(timeout=60)
        assert f'"{line[:30]}'.encode() in asked.raw[-20_000:], "the tool did not run"
        return Turn(asked.time - replied[0], len(asked.raw)) if replied else None

    whorl.model.otherwise = answer
    subprocess.run(["git", "init", "-q"], cwd=whorl.project, check=True)
    with subprocess.Popen(
        [*command, "-p", "go"],
        cwd=whorl.project,
        env=whorl.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            requests.get(timeout=60)
            yield map(turn, itertools.count(1))
        finally:
            replies.put(Reply("ok"))
        said, trouble = process.communicate()
        assert said.strip() == b"ok", trouble


def play(turns: Iterator[Turn | None], count: int) -> list[Turn]:
    return list(filter(None, itertools.islice(turns, count)))


def beside_pi(whorl: Scratch) -> bool:
    """Harness time in a turn, beside pi"""
    commands = {"Whorl": [COMMAND], bench.version("pi"): bench.pi(whorl)}
    runs: dict[str, list[list[Turn]]] = {name: [] for name in commands}
    for _, name in itertools.product(range(ROUNDS), commands):
        with session(whorl, commands[name]) as turns:
            runs[name].append(play(turns, EARLY[300].stop))
    met = []
    for turn, near in EARLY.items():
        ours, theirs = (
            report.milliseconds(
                f"{name}, at turn {turn}", [each[n - 1].seconds for each in runs[name] for n in near]
            )
            for name in commands
        )
        met.append(report.target("Ratio", ours / theirs, 1 / 2))
    return all(met)


def long_run(whorl: Scratch) -> bool:
    """Harness time at turn 3,000, beside that of a new session with as much context"""
    with session(whorl, [COMMAND]) as old, bench.scratch() as other, session(other, [COMMAND]) as new:
        before = play(old, LATE.start - 1)
        next(each for each in new if each and each.size >= before[-1].size)
        rounds = [(play(old, IN_A_ROW), play(new, IN_A_ROW)) for _ in LATE[::IN_A_ROW]]
    assert all(abs(late[-1].size / early[-1].size - 1) < 0.02 for late, early in rounds), (
        "the contexts differ"
    )
    print(f"{LATE.start - 1 - len(before)} compactions or refinements came before.")
    medians = []
    for name, parts in zip(("At turn 3,000", "In a new session"), zip(*rounds, strict=True), strict=True):
        turns = [each for part in parts for each in part]
        size = statistics.median(each.size for each in turns) / 1000
        medians.append(report.milliseconds(f"{name}, with {size:.0f} kB", [each.seconds for each in turns]))
    return report.target("Ratio", medians[0] / medians[1], 1.25)


if __name__ == "__main__":
    bench.main(beside_pi, long_run, peers=("pi",))
