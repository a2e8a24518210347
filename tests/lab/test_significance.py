import itertools
import random

import pytest

from whorl.lab.results.significance import judge


def simulated(seed, tasks, repeats, gain, partial=False):
    """Tasks differ in difficulty, and each rollout is a draw."""
    chance = random.Random(seed)

    def mean(odds):
        draws = (
            chance.betavariate(1 + 8 * odds, 9 - 8 * odds) if partial else chance.random() < odds
            for _ in range(repeats)
        )
        return sum(draws) / repeats

    odds = [chance.betavariate(2, 2) for _ in range(tasks)]
    return judge(mean(min(1, max(0, each + gain))) - mean(each) for each in odds).result


@pytest.mark.parametrize(("tasks", "repeats", "partial"), [(12, 3, False), (40, 1, False), (6, 1, True)])
def test_a_useless_lesson_is_called_helpful_at_most_one_time_in_twenty(tasks, repeats, partial):
    results = [simulated(seed, tasks, repeats, 0, partial) for seed in range(1000)]
    assert 0 < results.count("helps") <= 50 and results.count("hurts") <= 50


@pytest.mark.parametrize(("gain", "wanted"), [(0.3, "helps"), (-0.3, "hurts")])
def test_a_planted_lesson_is_found(gain, wanted):
    results = [simulated(seed, 30, 3, gain) for seed in range(300)]
    assert results.count(wanted) >= 270 and set(results) <= {wanted, "inconclusive"}


def test_p_is_that_of_counting_every_choice_of_signs():
    chance = random.Random(1)
    for _ in range(100):
        steps = [chance.randint(-4, 4) for _ in range(chance.randint(1, 9))]
        sums = [abs(sum(each)) for each in itertools.product(*((step, -step) for step in steps))]
        counted = sum(each >= abs(sum(steps)) for each in sums) / len(sums)
        assert judge(each / 4 for each in steps).p == pytest.approx(counted)


def test_too_few_tasks_say_how_many_are_needed():
    assert (judge([1] * 5).result, judge([1] * 5).tasks_needed) == ("inconclusive", 6)
    assert (judge([1] * 6).result, judge([1] * 6).p) == ("helps", 1 / 32)
    assert judge([1, 1, *[0] * 8]).tasks_needed == 30
    assert judge([0.1 + 0.2 - 0.3] * 20).result == "inconclusive"
    assert judge([-1e6, -0.001] * 500).result == "hurts"
