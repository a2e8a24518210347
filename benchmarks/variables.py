"""The bytes that saving variables writes and keeps, beside the size of the variables.

A usual large variable is taken as 100 MB, or `--megabytes`. Ten times that is measured too.
"""

import argparse
import contextlib
import functools
import time
from collections.abc import Callable

import psutil

from benchmarks import bench, report
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, Reply, run
from testbed.troupe import Troupe

MB = 1_000_000
USUAL = 100 * MB
ARRAY = "import numpy as np; big = np.random.rand({size} // 8000, 1000)"
KINDS = {
    "bytes": "big = os.urandom({size})",
    "str": "big = os.urandom({size} // 2).hex()",
    "array": ARRAY,
    "DataFrame": ARRAY + "; import pandas as pd; big = pd.DataFrame(big.reshape(-1, 10))",
    "list of dicts": "big = [{{'id': n, 'text': os.urandom(100).hex()}} for n in range({size} // 217)]",
}
SMALL_CELLS = ("early.append({'id': 1})", "def f(): return 'text'", "n = 1", "import csv", "len(big)")
CHANGED_ROW = "big[len(big) // 2] = 0"
INSERTED_ROW = "big = np.insert(big, len(big) // 2, 0, axis=0)"


def on_disk(whorl: Scratch) -> int:
    """Count each file once, however many links it has."""
    found = [path.stat() for path in whorl.home.glob("sessions/**/*") if path.is_file()]
    return sum({status.st_ino: status.st_blocks * 512 for status in found}.values())


def work_so_far(whorl: Scratch) -> tuple[int, float]:
    """Wait for the snapshots. Return the bytes written and CPU time of Whorl's processes, ended ones too."""
    eventually(lambda: not list(whorl.home.glob("sessions/*/kernel/.*.tmp")), 300)
    time.sleep(0.3)  # a fork's figures pass to its kernel when it has exited
    (daemon,) = whorl.processes("daemon")
    written, seconds = 0, 0.0
    for process in (daemon, *daemon.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            written += process.io_counters().write_bytes
            seconds += sum(process.cpu_times()[:4])
    return written, seconds


def saving(whorl: Scratch, define: str, cells: tuple[str, ...], size: int) -> bool:
    """Run `define` and then the cells, each once the state before it is saved."""
    marks = []

    def step(cell: str | None, _: Asked) -> Reply:
        marks.append(work_so_far(whorl))
        return run(cell) if cell else Reply("done")

    first = f"early = []; {define.format(size=size)}"
    whorl.model.script(*(functools.partial(step, cell) for cell in (first, *cells, None)))
    finished = whorl("-p", "go", timeout=900)
    assert finished.stdout == "done\n" and not finished.stderr, finished
    written = marks[-1][0] - marks[0][0]
    assert written > size / 2, "The variable was not saved, or this file system does not count writes."
    later = marks[-1][0] - marks[1][0]
    cpu = (marks[-1][1] - marks[1][1]) / len(cells)
    print(f"In all: {written / MB:.1f} MB written, {on_disk(whorl) / MB:.1f} MB on disk.")
    print(f"After the first save: {later / MB:.2f} MB, and {cpu:.2f} s of CPU a cell.")
    return report.target("Written, to the variable's size", written / size, 1.1)


def children(whorl: Scratch, size: int, is_same_cell: bool) -> bool:
    """Have six children inherit a variable, and each change a byte of it."""
    define = f"> big = bytearray(os.urandom({size}))"
    spawn = "[await h.result() for h in [rlm(f'kid{n}', inherit=True) for n in range(6)]]"
    kids = {f"kid{n}": [f"> big[{n * size // 6}] ^= 1; mine = {n}", "done"] for n in range(6)}
    Troupe(whorl.model, root=[f"{define}\n{spawn}"] if is_same_cell else [define, f"> {spawn}"], **kids)
    assert whorl("-p", "root", timeout=900).returncode == 0
    assert len(list(whorl.home.glob("sessions/**/kernel"))) == 7 and on_disk(whorl) > size
    print(f"{on_disk(whorl) / MB:.1f} MB on disk.")
    return report.target("On disk, to the parent's variables", on_disk(whorl) / size, 1.1)


def small_cells(size: int, kind: str) -> bench.Measure:
    title = f"Five small cells beside {size // MB} MB: {kind}"
    return _titled(title, saving, define=KINDS[kind], cells=SMALL_CELLS, size=size)


def one_row(size: int, change: str) -> bench.Measure:
    return _titled(f"An array of {size // MB} MB: {change}", saving, define=ARRAY, cells=(change,), size=size)


def six_children(size: int, is_same_cell: bool = False) -> bench.Measure:
    cell = "the same" if is_same_cell else "an earlier"
    title = f"Six children inherit {size // MB} MB, made in {cell} cell"
    return _titled(title, children, size=size, is_same_cell=is_same_cell)


def _titled(title: str, function: Callable[..., bool], **arguments: object) -> bench.Measure:
    measure = functools.partial(function, **arguments)
    measure.__doc__ = title
    return measure


HEADLINES = (small_cells(USUAL, "array"), one_row(10 * USUAL, CHANGED_ROW), six_children(USUAL // 2))

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=USUAL // MB)
    usual = parser.parse_args().megabytes * MB
    bench.main(
        *(small_cells(usual, kind) for kind in KINDS),
        small_cells(10 * usual, "array"),
        one_row(10 * usual, CHANGED_ROW),
        one_row(10 * usual, INSERTED_ROW),
        six_children(usual // 2),
        six_children(usual // 2, is_same_cell=True),
        six_children(5 * usual),
    )
