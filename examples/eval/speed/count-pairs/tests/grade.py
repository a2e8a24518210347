"""`check` gives the share of cases that are right. `measure` prints the time as a share of the original's."""

import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, os.getcwd())
from pairs import count_pairs


def original(values: list[int], total: int) -> int:
    return sum(a + b == total for i, a in enumerate(values) for b in values[i + 1 :])


def timed(function: Callable[[list[int], int], int], values: list[int]) -> tuple[int, float]:
    began = time.thread_time()
    return function(values[:], 100), max(time.thread_time() - began, 1e-9)


if sys.argv[1] == "check":
    cases = [([], 0), ([5], 10), ([5, 5, 5], 10), ([-2, 2, 0, 0], 0)]
    cases += [(random.choices(range(-20, 20), k=200), total) for total in range(4)]
    right = sum(count_pairs(values[:], total) == original(values, total) for values, total in cases)
    Path(os.environ["REWARD_FILE"]).write_text(str(right / len(cases)))
else:
    values = random.choices(range(-500, 500), k=2500)
    (expected, theirs), (answer, ours) = timed(original, values), timed(count_pairs, values)
    assert answer == expected
    print(ours / theirs)
