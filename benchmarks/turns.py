"""The harness's time in a turn: from the model's reply to its next request, with one tool call in between.

The work is equal: in a git checkout, each harness starts bash, which runs `echo`. Whorl has its default
settings, so its sandbox, its checkpoints and the masking of secrets are on.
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

from benchmarks import bench, report, repositories
from testbed.scratch import Scratch
from testbed.scripted import Asked, Raw, Reply, run

ROUNDS = 7
NEAR = {5: slice(2, 7), 30: slice(19, 40), 300: slice(289, 310)}
"""The turns that stand for each, counted from 0."""
USUAL_FILES, USUAL_LINES = 2000, 3
LATE = range(2950, 3050)
IN_A_ROW = 10
LINE = "of the build went through, and there is nothing more to say of it than that. " * 2


@dataclass(frozen=True)
class Turn:
    seconds: float
    size: int
    """Of the request that ended it."""


@contextlib.contextmanager
def session(whorl: Scratch, command: list[str], lines: int = 1) -> Iterator[Iterator[Turn | None]]:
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
        line = f"Step {number} {LINE * lines}"
        if command[0] == whorl.command:
            replies.put(run(f"await bash('echo {line}')"))
        else:
            replies.put(Reply("", (json.dumps({"command": f"echo {line}"}),), "tool_calls", "bash"))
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
    """Harness time in a turn, beside pi, in an empty checkout"""
    return compare_with_pi(whorl, (5, 300), lines=1)


def at_usual_size(whorl: Scratch) -> bool:
    """The same with 2,000 files in 100 folders, and 0.5 kB of output"""
    repositories.make(whorl.project, USUAL_FILES)
    return compare_with_pi(whorl, (30,), USUAL_LINES)


def at_ten_times(whorl: Scratch) -> bool:
    """The same with 20,000 files in 1,000 folders, and 5 kB of output"""
    repositories.make(whorl.project, 10 * USUAL_FILES)
    return compare_with_pi(whorl, (30,), 10 * USUAL_LINES)


def compare_with_pi(whorl: Scratch, moments: tuple[int, ...], lines: int) -> bool:
    commands = {"Whorl": [whorl.command], bench.version("pi"): bench.pi(whorl)}
    runs: dict[str, list[list[Turn]]] = {name: [] for name in commands}
    for _, name in itertools.product(range(ROUNDS), commands):
        with session(whorl, commands[name], lines) as turns:
            runs[name].append(play(turns, NEAR[max(moments)].stop))
    met = []
    for moment in moments:
        medians = []
        for name in commands:
            near = [turn for turns in runs[name] for turn in turns[NEAR[moment]]]
            medians.append(report.milliseconds(f"{name}, at turn {moment}", [turn.seconds for turn in near]))
        met.append(report.target("Ratio", medians[0] / medians[1], 0.75))
    return all(met)


def long_run(whorl: Scratch) -> bool:
    """Harness time at turn 3,000, beside that of a new session with as much context"""
    with (
        session(whorl, [whorl.command]) as old,
        bench.scratch() as other,
        session(other, [other.command]) as new,
    ):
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
    bench.main(beside_pi, at_usual_size, at_ten_times, long_run, peers=("pi",))
