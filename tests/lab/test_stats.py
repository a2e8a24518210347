import itertools
import random
import statistics

import pytest

from whorl.lab.results import stats


@pytest.mark.parametrize("seed", range(5))
def test_best_at_k_is_the_mean_best_of_every_subset(seed):
    scores = random.Random(seed).choices((0, 0.2, 0.5, 1), k=6)
    for k in range(1, 7):
        assert stats.best_at(scores, k) == pytest.approx(
            statistics.fmean(map(max, itertools.combinations(scores, k)))
        )
