import os
import tempfile
from pathlib import Path

import pytest

from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.fixture(autouse=True)
def _needs_a_sandbox():
    if not abilities().namespaces:
        pytest.skip("This system lacks user namespaces.")


@pytest.fixture
def whorl(whorl, tmp_path_factory):
    """Matplotlib would otherwise index the system's fonts for every report."""
    whorl.env["MPLCONFIGDIR"] = str(tmp_path_factory.getbasetemp() / "matplotlib")
    return whorl


@pytest.fixture
def elsewhere():
    """A folder outside the temp folders, which are hidden whole."""
    if not os.access("/var/cache", os.W_OK) and not os.access(Path.home(), os.W_OK):
        pytest.skip("There is nowhere to write.")
    above = "/var/cache" if os.access("/var/cache", os.W_OK) else Path.home()
    with tempfile.TemporaryDirectory(dir=above, prefix="whorl-test-") as folder:
        yield Path(folder)
