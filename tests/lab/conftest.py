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
