import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(os.geteuid() != 0, reason="The sandbox's tests already run as an ordinary user.")
def test_the_sandbox_holds_for_a_user_with_no_privileges(tmp_path):
    """In this namespace the user has the checkout's files, another id, and no capability."""
    become = ["unshare", "--user", "--map-user=1", "--map-group=1"]  # ssh needs an id that has a name
    suite = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "t", Path(__file__).parent]
    finished = subprocess.run([*become, *suite, "-m", "slow or not slow"], capture_output=True, text=True)
    assert finished.returncode == 0 and " passed" in finished.stdout, finished.stdout + finished.stderr
