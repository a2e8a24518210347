"""Seeded simulations of how often the 95% intervals hold the truth, and of the verdicts that rest on them."""

import itertools
import math
import random
import statistics

import pytest

from whorl.lab.results import forecast
from whorl.lab.results.clusters import Clusters
from whorl.lab.results.comparison import paired
from whorl.lab.results.intervals import Cluster, estimate
from whorl.lab.results.row import Row
from whorl.lab.results.significance import judge

UNRELATED = Clusters({}, {})


def difficulty(chance, rate, spread=1):
    """A task's own chance of success. Their mean is `rate`, and a small `spread` pushes them to 0 and 1."""
    return chance.betavariate(spread * rate, spread * (1 - rate))


def passes(chance, odds, times=1):
    return sum(chance.random() < odds for _ in range(times)) / times


def related(chance, rate):
    size = chance.choice((1, 1, 2, 3, 10))
    return Cluster(passes(chance, difficulty(chance, rate), size), size)


def large_clusters_fail_more(chance, rate):
    gap = min(rate, 1 - rate)
    size, odds = chance.choice(((1, rate + gap), (4, rate - gap / 4)))
    return Cluster(passes(chance, odds), size)


SCORES = {
    "partial": lambda chance, rate: Cluster(difficulty(chance, rate, 4)),
    "partial, mostly all or none": lambda chance, rate: Cluster(difficulty(chance, rate, 0.5)),
    "steady, with rare zeros": lambda chance, rate: Cluster(passes(chance, rate**0.2) * rate**0.8),
    "repeats": lambda chance, rate: Cluster(passes(chance, difficulty(chance, rate), 3)),
    "clusters": related,
    "large clusters fail more": large_clusters_fail_more,
}


def pair(chance, rate, times=1):
    """The second side also solves a third of what the first does not."""
    odds = difficulty(chance, rate)
    return passes(chance, odds + (1 - odds) / 3, times) - passes(chance, odds, times)


def related_pairs(chance, rate):
    size = chance.choice((1, 1, 2, 3, 10))
    return Cluster(pair(chance, rate, size), size)


DIFFERENCES = {
    "pairs": (lambda chance, rate: Cluster(pair(chance, rate)), lambda rate: (1 - rate) / 3),
    "pairs with repeats": (lambda chance, rate: Cluster(pair(chance, rate, 3)), lambda rate: (1 - rate) / 3),
    "clustered pairs": (related_pairs, lambda rate: (1 - rate) / 3),
    "small gains, rare losses": (
        lambda chance, rate: Cluster(-1 if chance.random() < rate / 4 else 0.05),
        lambda rate: 0.05 - 1.05 * rate / 4,
    ),
}


def coverage(draw, truth, limits, size, rate, trials):
    chance = random.Random(f"{size} {rate}")
    found = (estimate([draw(chance, rate) for _ in range(size)], limits) for _ in range(trials))
    return sum(each.low <= truth <= each.high for each in found) / trials


GRIDS = [
    pytest.param((5, 12), (0.03, 0.5, 0.9), 200, id="quick"),
    pytest.param(
        (5, 6, 8, 12, 30, 60),
        (0.01, 0.05, 0.2, 0.5, 0.8, 0.9, 0.99),
        1000,
        id="thorough",
        marks=pytest.mark.slow,
    ),
]


def test_pass_or_fail_intervals_cover_at_every_rate_by_exact_count():
    worst = 1
    for size in (*range(5, 21), 30, 50):
        found = [estimate([Cluster(at < wins) for at in range(size)], (0, 1)) for wins in range(size + 1)]
        for rate in (step / 500 for step in range(1, 500)):
            covering = (wins for wins, each in enumerate(found) if each.low <= rate <= each.high)
            chances = (math.comb(size, wins) * rate**wins * (1 - rate) ** (size - wins) for wins in covering)
            worst = min(worst, sum(chances))
    print(f"coverage {worst:.3f}")
    assert worst >= 0.95


@pytest.mark.parametrize(("sizes", "rates", "trials"), GRIDS)
@pytest.mark.parametrize("kind", [*SCORES, *DIFFERENCES])
def test_intervals_of_scores_and_of_differences_cover(kind, sizes, rates, trials):
    draw, truth = DIFFERENCES.get(kind) or (SCORES[kind], lambda rate: rate)
    limits = (-1, 1) if kind in DIFFERENCES else (0, 1)
    covered = {
        (size, rate): coverage(draw, truth(rate), limits, size, rate, trials)
        for size, rate in itertools.product(sizes, rates)
    }
    print(f"{kind}: coverage {min(covered.values()):.3f}")
    assert min(covered.values()) >= 0.93, covered


@pytest.mark.parametrize(("sizes", "rates", "trials"), GRIDS)
def test_intervals_of_skewed_amounts_cover(sizes, rates, trials):
    def saved_tokens(chance, saving):
        return Cluster(chance.lognormvariate(0, 0.8) * (1 - saving) - chance.lognormvariate(0, 0.8))

    covered = {
        (size, saving): coverage(saved_tokens, -saving * math.exp(0.32), None, size, saving, trials)
        for size, saving in itertools.product(sizes, rates)
    }
    print(f"tokens: coverage {min(covered.values()):.3f}")
    assert min(covered.values()) >= 0.93, covered


def test_intervals_are_those_in_the_tables_and_no_wider_than_they_must_be():
    def ends(values):
        found = estimate(list(map(Cluster, values)), (0, 1))
        return found.low, found.high

    assert ends([1, 1, 1]) == pytest.approx((0.368, 1), abs=0.001)
    assert ends([1] * 8 + [0] * 2) == pytest.approx((0.4444, 0.9632), abs=0.001)
    assert ends([1]) == (None, None)
    chance = random.Random(0)
    values = [chance.betavariate(3, 3) for _ in range(400)]
    low, high = ends(values)
    assert high - low == pytest.approx(2 * 1.96 * statistics.stdev(values) / 20, rel=0.1)


def test_for_pass_or_fail_tasks_the_interval_leaves_out_zero_just_when_the_test_decides():
    for wins, losses, ties in itertools.product(range(14), range(6), (2, 20)):
        differences = [1] * wins + [-1] * losses + [0] * ties
        found = estimate(list(map(Cluster, differences)), (-1, 1))
        assert (found.low > 0) == (judge(differences).result == "helps"), (wins, losses, ties)


def side(scores, tokens, **more):
    return [
        Row(
            task=f"t{n}",
            repeat=0,
            score=score or 0,
            outcome="completed",
            tokens={"total": tokens + n % 7},
            is_excused=score is None,
            **more,
        )
        for n, score in enumerate(scores)
    ]


def verdict(first, second, clusters=UNRELATED, margin=0.1):
    return paired(first, second, clusters, margin).verdict


def test_as_good_and_cheaper_needs_enough_tasks_and_a_saving():
    cheaper = "as good, and cheaper"
    assert verdict(side([1] * 36, 900), side([1] * 36, 500)) == cheaper
    assert verdict(side([1] * 35, 900), side([1] * 35, 500)) == "inconclusive"
    assert verdict(side([1] * 20, 900), side([1] * 20, 500), margin=0.2) == cheaper
    assert verdict(side([1] * 99, 900), side([1] * 99, 900)) == "inconclusive"
    assert verdict(side([1] * 99, 900), side([0.95] * 99, 500)) == "hurts"
    assert verdict(side([7] * 99, 900), side([7] * 99, 500)) == "inconclusive", "a margin needs a scale"
    assert verdict(side([1] * 40, 900, cost=1), side([1] * 40, 500, cost=2)) == "inconclusive"
    assert verdict(side([1] * 40, 500, cost=2), side([1] * 40, 900, cost=1)) == cheaper
    in_fours = Clusters({}, {f"t{n}": str(n // 4) for n in range(40)})
    assert verdict(side([1] * 40, 900), side([1] * 40, 500), in_fours) == "inconclusive"
    assert verdict(side([1] * 40, 900), side([1] * 37 + [None] * 3, 500)) == "inconclusive"


@pytest.mark.parametrize(
    ("sizes", "trials"), [((40,), 150), pytest.param((5, 20, 40, 100), 500, marks=pytest.mark.slow)]
)
def test_a_loss_as_large_as_the_margin_is_seldom_called_as_good(sizes, trials):
    chance = random.Random(0)
    for size, (old, new) in itertools.product(sizes, ((1, 0.9), (0.6, 0.5))):
        verdicts = [
            verdict(
                *(
                    side([passes(chance, odds) for _ in range(size)], tokens)
                    for odds, tokens in ((old, 900), (new, 500))
                )
            )
            for _ in range(trials)
        ]
        print(f"{size} tasks: called as good {verdicts.count('as good, and cheaper') / trials:.3f}")
        assert verdicts.count("as good, and cheaper") <= 0.04 * trials


def test_a_verdict_stands_only_if_no_score_for_the_unscored_could_change_it():
    doubtful = paired(side([1] * 8, 9), side([0] * 6 + [None] * 2, 9), UNRELATED, 0.1)
    assert (doubtful.verdict, doubtful.unscored.bounds) == ("hurts", (-1, -0.75))
    doubtful = paired(side([1] * 6 + [0] * 2, 9), side([0] * 6 + [None] * 2, 9), UNRELATED, 0.1)
    assert (doubtful.verdict, doubtful.unscored.bounds) == ("inconclusive", (-0.75, -0.5))
    assert "alone say `hurts`" in doubtful.text()
    assert verdict(side([0] * 6 + [None] * 2, 9), side([1] * 6 + [0] * 2, 9)) == "inconclusive"


@pytest.mark.parametrize(("tasks", "noise"), [(12, 0), (30, 0), (30, 0.2)])
def test_the_gain_that_is_forecast_is_found_four_times_in_five(tasks, noise):
    chance = random.Random(0)
    gain = forecast.detectable(tasks, noise)
    odds = (gain + noise / 2, noise / 2, 1 - gain - noise)
    results = [judge(chance.choices((1, -1, 0), odds, k=tasks)).result for _ in range(1000)]
    assert 770 <= results.count("helps") <= 860
    assert forecast.detectable(5, 0) is None
