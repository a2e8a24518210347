"""What a restore calls restored is as it was. Whatever differs is named."""

import pytest

from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

OPS = """import itertools
DRY_RUN, GONE, CONFIG, calls, ids = False, 1, {'db': {'name': 'live'}}, 0, [0]
class Job:
    retries, seen = 1, []
    def run(self): return 'original'
def purge(config=CONFIG):
    global calls; calls += 1
    return 'dry' if DRY_RUN else 'real', config['db']['name'], calls
def notify(): return 'sent', DRY_RUN
"""
FORKED = "class Forked:\n    def __reduce__(self): return int, ()\nforked = Forked()"


def resumed(whorl, *cells):
    return whorl.cells("pass", *cells, flags=("-c",))


@pytest.mark.parametrize("prelude", ["pass", FORKED], ids=["on the spot", "in a fork"])
def test_what_cells_and_its_own_code_changed_in_a_module_comes_back(whorl, prelude):
    (whorl.project / "ops.py").write_text(OPS)
    cell = """import ops, random
from ops import CONFIG, Job
ops.DRY_RUN = True; CONFIG['db']['name'] = 'staging'; del ops.GONE; ops.purge()
Job.retries = 5; Job.seen.append(1); Job.run = lambda self: 'patched'
original = ops.notify; ops.notify = lambda: ('muted', *original())
random.seed(1); random.random()"""
    whorl.cells(prelude, cell)
    for calls in (2, 3):
        note, *results = resumed(
            whorl,
            "ops.purge(), CONFIG is ops.CONFIG, hasattr(ops, 'GONE')",
            "Job.retries, Job.seen, Job().run(), ops.notify()",
            "twin = random.Random(1); twin.random(); twin.getstate() == random.getstate()",
        )
        assert "Not as" not in note and "Lost" not in note
        assert results == [
            f"(('dry', 'staging', {calls}), True, False)",
            "(5, [1], 'patched', ('muted', 'sent', True))",
            "True",
        ]


def test_a_module_that_differs_is_not_called_restored(whorl):
    (whorl.project / "ops.py").write_text(OPS)
    (whorl.project / "store.py").write_text("import sqlite3\ndb = sqlite3.connect(':memory:')")
    (whorl.project / "feed.py").write_text("rows = None")
    whorl.cells(
        "import feed, logging, ops, store; from ops import purge; kept = 1\n"
        "ops.DRY_RUN = True; feed.rows = (n for n in [1]); logging.disable()"
    )
    (whorl.project / "ops.py").write_text(OPS.replace("'dry'", "'rehearsed'"))
    note, result = resumed(whorl, "purge()[0]")
    assert "Restored: kept. Not as they were:" in note and result == "'rehearsed'"
    assert "ops, purge (its file has changed" in note and "store (importing it made db anew)" in note
    assert "feed (its rows did not come back: TypeError" in note
    assert "logging (what logging.disable() set is not saved)" in note


def test_patches_and_settings_of_installed_packages_come_back(whorl):
    cell = """import decimal, json, time, numpy as np, pandas as pd, matplotlib
from matplotlib import rcParams
dumps, sleep = json.dumps, time.sleep
json.dumps = lambda value: 'patched ' + dumps(value); time.sleep = lambda seconds: sleep(0)
pd.DataFrame.answer = staticmethod(lambda: 42); setattr(np, 'MINE', [1])
pd.set_option('display.max_rows', 7); rcParams['lines.linewidth'] = 9; np.set_printoptions(precision=2)
decimal.getcontext().prec = 3
np.random.seed(1); first = np.random.rand(); np.random.seed(1)"""
    whorl.cells(cell)
    note, *results = resumed(
        whorl,
        "json.dumps(1), time.sleep(999), pd.DataFrame().answer(), np.MINE, np.random.rand() == first",
        "pd.options.display.max_rows, matplotlib.rcParams['lines.linewidth'], rcParams is matplotlib.rcParams",
        "print(np.array([1 / 3]), decimal.Decimal(1) / 3)",
    )
    assert "Not as" not in note and "Lost" not in note
    assert results == ["('patched 1', None, 42, [1], True)", "(7, 9.0, True)", "[0.33] 0.333"]


def test_a_memory_map_is_mapped_again_or_lost(whorl):
    (grid := whorl.project / "grid.bin").write_bytes(bytes(4))
    cell = """import ctypes, mmap, numpy as np
grid = np.memmap('grid.bin', 'uint8', 'r+'); tail = grid[2:]
made = np.memmap('made.bin', 'uint8', 'w+', shape=2); made[0] = 5
short = np.memmap('short.bin', 'uint8', 'w+', shape=9)
with open('grid.bin', 'r+b') as file: raw = mmap.mmap(file.fileno(), 0)
byte, over = ctypes.c_uint8.from_buffer(raw), np.frombuffer(raw, 'uint8'); own = ctypes.c_uint8(3)
class Trial: pass"""
    whorl.cells(cell)
    (whorl.project / "short.bin").write_bytes(b"1")
    note, result = resumed(whorl, "grid[0] = 1; tail[1] = 2; tail.flush(); int(made[0]), own.value")
    assert "Restored: ctypes, mmap, np, grid, tail, made, own, Trial." in note
    assert "byte, over (it holds a view of shared memory)" in note and "short.bin has become shorter" in note
    assert result == "(5, 3)" and grid.read_bytes() == b"\1\0\0\2"
    assert (whorl.project / "short.bin").read_bytes() == b"1"


def test_views_still_share_their_memory_and_frames_still_do_not(whorl):
    cell = """import numpy as np, pandas as pd
a = np.zeros((3, 4)); column, flipped = a[:, 1], {'a': a.T[::-1]}
odd = np.zeros((2, 3, 4)).transpose(1, 0, 2).copy('K'); corner = odd[2, 1]
things = np.array([None, None, None]); last = things[2:]
days = np.zeros(3, 'datetime64[D]'); later = days[1:]
raw = bytearray(4); numbers, window = np.frombuffer(raw, 'uint8', offset=1), memoryview(raw)
table = {}; keys = table.keys()
df = pd.DataFrame(np.zeros((2, 2))); same, series = df[:], df[0]
small = np.zeros(4_000_000)[:2]"""
    whorl.cells(cell)
    for n in (1, 2):
        note, shared, frames = resumed(
            whorl,
            f"a[0, 1] = odd[2, 1, 3] = things[2] = days[1] = raw[1] = table[{n}] = {n}\n"
            f"print(*map(int, (column[0], flipped['a'][2, 0], corner[3], last[0], later.view('i8')[0], numbers[0])),"
            "window[1], len(keys))",
            f"df.iloc[0, 0] = {n}; int(same.iloc[0, 0]), int(series[0])",
        )
        assert "Lost" not in note and shared.split() == [str(n)] * 8 and frames == "(0, 0)"
    snapshots = (whorl.logs()[-1].with_suffix("") / "kernel").iterdir()
    assert max(snapshot.stat().st_size for snapshot in snapshots) < 1_000_000


def test_a_value_that_no_longer_shares_its_memory_is_named(whorl):
    cell = """import numpy as np, pandas as pd
a, b, c = np.zeros(4), np.zeros((2, 2)), np.zeros(3)
masked, frame, series = np.ma.masked_array(a), pd.DataFrame(b, copy=False), pd.Series(c, copy=False)
alone = np.ma.masked_array([1, 2], mask=[0, 1]); alias = alone"""
    whorl.cells(cell)
    note, result = resumed(whorl, "c[0] = 1; int(series[0]), alias is alone")
    assert "Restored: np, pd, a, b, c, series, alone, alias." in note and result == "(1, True)"
    assert "masked (it is a copy, which no longer shares its memory with a)" in note
    assert "frame (it is a copy, which no longer shares its memory with b)" in note


def test_a_sub_agent_in_another_folder_maps_the_same_file(whorl, model):
    (whorl.project / "sub").mkdir()
    for folder in (whorl.project, whorl.project / "sub"):
        (folder / "grid.bin").write_bytes(bytes(1))
    cell = "> import numpy; grid = numpy.memmap('grid.bin', 'uint8', 'r+')\n"
    cell += "await rlm('kid', cwd='sub', variables={'grid': grid}).result()"
    Troupe(model, root=[cell], kid=["> grid[0] = 1"])
    assert whorl("-p", "root").returncode == 0
    assert [(whorl.project / name).read_bytes() for name in ("grid.bin", "sub/grid.bin")] == [b"\1", b"\0"]
