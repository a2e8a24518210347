import random

import pytest

from whorl.lab.results import sequential
from whorl.lab.results.forecast import detectable
from whorl.lab.results.sequential import FEWEST, Difference


def known(values):
    return [Difference(value, value) for value in values]


def drawn(draw, tasks, gain):
    """Tasks differ in difficulty, and each side passes or fails by chance."""
    chances = [draw.uniform(max(0, -gain), min(1, 1 - gain)) for _ in range(tasks)]
    return known([float(draw.random() < chance + gain) - (draw.random() < chance) for chance in chances])


def test_it_takes_seven_tasks_that_differ_and_a_verdict_stands_whatever_follows():
    assert sequential.judge(known([1] * (FEWEST - 1) + [0] * 50)).result == "inconclusive"
    assert sequential.judge(known([1, 0] * FEWEST + [-1] * 3)).result == "helps"
    assert sequential.judge(known([-1] * FEWEST)).result == "hurts"
    assert sequential.could_still_decide(known([1, 1, 0]), 5)
    assert not sequential.could_still_decide(known([1, 1, 0]), 4)


def test_no_verdict_rests_on_rollouts_that_have_no_score():
    assert sequential.judge([Difference(-1, 0)] * 100).result == "inconclusive"
    assert sequential.judge([Difference(0, 1)] * 100).result == "inconclusive"
    unknown = sequential.interval([Difference(-1, 1)] * 100)
    assert (unknown.low, unknown.high) == (-1, 1)


def test_looking_after_every_task_calls_a_useless_lesson_helpful_at_most_one_time_in_forty():
    draw = random.Random(0)
    results = [sequential.judge(drawn(draw, 100, 0)).result for _ in range(1000)]
    assert 0 < results.count("helps") <= 25 and 0 < results.count("hurts") <= 25


@pytest.mark.parametrize("gain", [-0.6, 0, 0.3, 0.95])
def test_the_interval_holds_the_truth_when_the_run_stops_at_its_first_verdict(gain):
    draw = random.Random(1)
    held = 0
    for _ in range(100):
        differences = drawn(draw, 30, gain)
        results = [sequential.judge(differences[:number]).result for number in range(1, 31)]
        seen = differences[: results.count("inconclusive") + 1]
        interval = sequential.interval(seen)
        held += interval.low <= gain <= interval.high
        assert (results[-1] == "helps") == (interval.low >= 0)
        assert (results[-1] == "hurts") == (interval.high <= 0)
    assert held >= 95


def test_the_gain_that_is_said_to_be_detectable_is_found_four_times_in_five():
    draw = random.Random(2)
    gain = detectable(40, 0.2, is_sequential=True)
    trials = (draw.choices((1, -1, 0), (gain + 0.1, 0.1, 0.8 - gain), k=40) for _ in range(400))
    assert 0.8 <= sum(sequential.judge(known(trial)).result == "helps" for trial in trials) / 400 <= 0.95
    assert detectable(FEWEST - 1, 0, is_sequential=True) is None
