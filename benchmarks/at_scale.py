"""Running every benchmark that the headline run does not cover in full."""

import subprocess
import sys
import time
from pathlib import Path

_FOLDER = Path(__file__).parent
_ONLY_HEADLINES = {"daemon", "download", "masking", "prompts", "streaming"}
_WITH_A_REAL_MODEL = {"local_model"}


def modules() -> list[str]:
    """Return the modules that can be run as programs, so that a new benchmark needs no entry here."""
    guard = '\nif __name__ == "__main__":'
    programs = {path.stem for path in _FOLDER.glob("[!_]*.py") if guard in path.read_text()}
    return [f"benchmarks.{name}" for name in sorted(programs - _ONLY_HEADLINES - _WITH_A_REAL_MODEL)]


def run_all() -> bool:
    """Run each in a process of its own, and return whether all met their targets."""
    failed = []
    for module in modules():
        print(f"\n==== {module}", flush=True)
        began = time.monotonic()
        if subprocess.run([sys.executable, "-m", module], cwd=_FOLDER.parent).returncode:
            failed.append(module)
        print(f"That took {time.monotonic() - began:.0f} s.", flush=True)
    print(f"\nThese missed a target or failed: {', '.join(failed)}" if failed else "\nEvery target is met.")
    return not failed
