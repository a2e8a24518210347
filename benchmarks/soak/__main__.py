"""`python -m benchmarks.soak [--scale 1|10|0.02] [--seed N]`. It exits 1 if a requirement is broken."""

import argparse
import contextlib
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.soak import disk
from benchmarks.soak.logs import Logs
from benchmarks.soak.run import soak
from benchmarks.soak.shape import Shape
from benchmarks.soak.verdict import CHECKS, Broken


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--scale", type=float, default=1, help="1 is a week, with 633 sub-agents")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="copy the logs there if the run fails")
    options = parser.parse_args()
    if not 0 < options.scale <= 40:
        parser.error("--scale must be above 0 and at most 40, which is what its disk holds")
    disk.enter_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its daemon is ended too
    began, broken = time.monotonic(), 0
    with tempfile.TemporaryDirectory(prefix="soak-") as folder, contextlib.ExitStack() as stack:
        run = soak(Shape(options.scale), options.seed, Path(folder).resolve(), stack)
        run.whorl.close()
        logs = Logs(run.whorl.home)
        for check in CHECKS:
            print(check.__name__.capitalize())
            for finding in check(run, logs):
                broken += isinstance(finding, Broken)
                print("  BROKEN" * isinstance(finding, Broken), "", finding)
        if broken and options.keep:
            shutil.copytree(run.whorl.home / "sessions", options.keep, dirs_exist_ok=True)
    outcome, took = f"{broken} broken" if broken else "Passed", time.monotonic() - began
    print(f"{outcome}, at scale {options.scale:g} with seed {options.seed}, in {took:.0f} s.")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
