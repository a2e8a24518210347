"""The credit that a measurement earns."""

import math
import re

from whorl.lab.tasks.grading.table import Grading
from whorl.lab.tasks.task import GraderFailure

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def figure(output: str) -> float:
    found = re.findall(rf"(?<![\w.]){_NUMBER}", output.strip().rpartition("\n")[2])
    if len(found) != 1 or not 0 < float(found[0]) < math.inf:
        raise GraderFailure(f"The measure's last line must have one positive number: {output[-80:]!r}")
    return float(found[0])


def progress(figure: float, grading: Grading) -> float:
    """Return how far a figure is from the baseline to the target. Each halving is worth the same."""
    assert grading.baseline and grading.target
    share = math.log(figure / grading.baseline) / math.log(grading.target / grading.baseline)
    return min(1.0, max(0.0, share))
