import os
import tempfile
from pathlib import Path

import pytest

from testbed import engine
from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.fixture(autouse=True)
def _needs_a_sandbox():
    if not abilities().namespaces:
        pytest.skip("This system lacks user namespaces.")


@pytest.fixture(scope="session")
def _refusing_engines(tmp_path_factory):
    return engine.refusing(tmp_path_factory.mktemp("engines"))


@pytest.fixture(autouse=True)
def _no_real_engine(monkeypatch, _refusing_engines):
    monkeypatch.setenv("PATH", str(_refusing_engines), prepend=":")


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
