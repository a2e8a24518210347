import pytest

from testbed.chaos import survive
from testbed.chaos_of_attempts import survive_a_round

SEEDS = [seed if seed < 1 else pytest.param(seed, marks=pytest.mark.slow) for seed in range(200)]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_task_survives_random_kills(whorl, seed, record_property):
    killed = survive(whorl, seed)
    record_property("killed", dict(killed))
    assert killed.total() > killed["messages sent"]


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", range(40))
def test_a_round_of_attempts_survives_random_kills(whorl, seed, record_property):
    killed = survive_a_round(whorl, seed)
    record_property("killed", dict(killed))
