import subprocess
import sys
from pathlib import Path

import pytest

from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.mark.timeout(900)
@pytest.mark.parametrize("scale", ["0.02", pytest.param("1", marks=pytest.mark.slow)])
def test_the_soak_passes(scale):
    if not abilities().namespaces:
        pytest.skip("A disk that can be filled takes a user namespace.")
    command = [sys.executable, "-m", "benchmarks.soak", "--scale", scale, "--seed", "1"]
    finished = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert finished.returncode == 0 and "\nPassed" in finished.stdout, finished.stdout + finished.stderr
