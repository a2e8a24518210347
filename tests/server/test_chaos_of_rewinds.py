import pytest

from testbed.chaos_of_rewinds import survive_rewinds


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("seed", range(30))
def test_rewinds_survive_random_kills(whorl, seed, record_property):
    record_property("killed", dict(survive_rewinds(whorl, seed)))
