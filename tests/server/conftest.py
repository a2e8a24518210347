import os

import pytest


@pytest.fixture
def gate(whorl):
    """`!cat gate` in a cell waits until this is called."""
    os.mkfifo(path := whorl.project / "gate")
    return lambda: path.write_text("opened\n")
