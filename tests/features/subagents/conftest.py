import pytest

from testbed.troupe import Troupe


@pytest.fixture
def play(whorl, model):
    """Run `whorl -p root` with these parts, and return the troupe."""

    def start(*flags, **parts):
        troupe = Troupe(model, **parts)
        troupe.finished = whorl("-p", *flags, "root")
        assert troupe.finished.returncode == 0, troupe.finished.stderr
        return troupe

    return start
