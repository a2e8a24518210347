import itertools
import random
import statistics

import pytest

from whorl.lab.results import stats
from whorl.lab.results.row import Row


@pytest.mark.parametrize("seed", range(5))
def test_best_at_k_is_the_mean_best_of_every_subset(seed):
    scores = random.Random(seed).choices((0, 0.2, 0.5, 1), k=6)
    for k in range(1, 7):
        assert stats.best_at(scores, k) == pytest.approx(
            statistics.fmean(map(max, itertools.combinations(scores, k)))
        )


def test_the_interval_is_over_tasks_and_as_wide_as_theory_says():
    rng = random.Random(0)
    values = [rng.gauss(0.5, 0.2) for _ in range(100)]
    once = [Row(task=str(n), repeat=0, score=value, outcome="completed") for n, value in enumerate(values)]
    found = stats.estimate(stats.means(once).values())
    assert found.high - found.low == pytest.approx(2 * 1.96 * statistics.stdev(values) / 10, rel=0.06)
    again = stats.estimate(stats.means(once * 4).values())
    assert again.high == pytest.approx(found.high), "repeats that agree add no certainty"
    assert stats.estimate([1.0]).low is None
