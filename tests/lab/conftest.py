import pytest

from whorl.kernel.sandbox.abilities import abilities


@pytest.fixture(autouse=True)
def _needs_a_sandbox():
    if not abilities().namespaces:
        pytest.skip("This system lacks user namespaces.")
