"""What 10,000 harness entries add to a session's start, each read from disk afresh: with and without."""

import contextlib
import itertools
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import report
from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel
from whorl.core.clock import Clock
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.store import Harness, shared_ledgers

ENTRIES, ROUNDS, VOCABULARY = 10_000, 15, 8_000

_rng = random.Random(0)
_WORDS = ["".join(_rng.choices("abcdefghiklmnoprtuvw", k=7)) for _ in range(VOCABULARY)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))


def words(count: int) -> str:
    return " ".join(_rng.choices(_WORDS, cum_weights=_ZIPF, k=count))


def fill(scratch: Scratch) -> None:
    """One edit to a line, as cells make them."""
    store = Harness(shared_ledgers(scratch.home / "harness", scratch.project), Clock())
    for number in range(ENTRIES):
        fields = {"title": words(4), "content": words(30)}
        store.commit([EditRequest("create", "memory", "global", f"m{number}", fields)], "benchmark", "a cell")


def start(scratch: Scratch, task: str) -> float:
    """With a daemon that is running, and has no session to share its reading with."""
    scratch("shutdown", "--force")
    scratch("-p", "/session")
    time.sleep(1)  # for the zygote
    began = time.perf_counter()
    assert scratch("-p", task).stdout == "ok\n"
    return scratch.model.requests[-1].time - began


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        model = stack.enter_context(contextlib.closing(ScriptedModel()))
        model.otherwise = "ok"
        empty, full = (stack.enter_context(contextlib.closing(Scratch(Path(folder, n), model))) for n in "ab")
        fill(full)
        rounds = [(start(empty, task), start(full, task)) for task in (words(40) for _ in range(ROUNDS))]
        assert "There is no room for 9," in model.requests[-1].texts()[0]
    without = report.milliseconds(
        "Start to first request, with an empty harness", [each for each, _ in rounds]
    )
    with_them = report.milliseconds(f"With {ENTRIES:,} entries", [each for _, each in rounds])
    print(f"Ratio: {with_them / without:.2f}")
    return report.target("Milliseconds added", with_them - without, 50)


if __name__ == "__main__":
    sys.exit(not main())
