"""Loading saved values runs none of the user's code against the outside world."""

import pickle
import socket
import sqlite3
import zlib
from contextlib import closing

import pytest

from whorl.kernel import saved

pytestmark = pytest.mark.warm

SEED = """import sqlite3
with sqlite3.connect('app.db') as db:
    db.execute('create table if not exists t (n)'); db.execute('insert into t values (1)')
"""
APPEND = "open('log', 'a').write('x')"


def write(whorl, **modules):
    for name, text in modules.items():
        (whorl.project / f"{name}.py").write_text(text)


def resumed(whorl, *cells):
    return whorl.cells("pass", *cells, flags=("-c",))


def rows(whorl):
    with closing(sqlite3.connect(whorl.project / "app.db")) as db:
        return db.execute("select count(*) from t").fetchone()[0]


def test_a_row_is_inserted_only_when_a_cell_imports_the_module(whorl):
    write(whorl, seed=SEED)
    whorl.cells("import seed; kept = [1]")
    for _ in range(2):
        note, kept = resumed(whorl, "kept")
        assert "Restored: kept." in note and "seed (importing seed again would open app.db" in note
        assert (kept, rows(whorl)) == ("[1]", 1)
    resumed(whorl, "import seed")
    assert rows(whorl) == 2


def test_no_kind_of_effect_is_repeated_however_it_is_hidden(whorl):
    (whorl.project / "results").mkdir()
    (elsewhere := whorl.root / "editable").mkdir()
    (elsewhere / "outside.py").write_text(APPEND)
    whorl.env["PYTHONPATH"] = str(elsewhere)
    with socket.create_server(("127.0.0.1", 0)) as server:
        modules = {
            "train": "import shutil; shutil.rmtree('results')",
            "swallows": f"try: {APPEND}\nexcept BaseException: pass",
            "wraps": "try: import swallows\nexcept BaseException: swallows = None",
            "spawns": "import subprocess; subprocess.run('printf x >> log', shell=True)",
            "sends": f"import socket; socket.create_connection({server.getsockname()}).close()",
            "later": f"import threading; t = threading.Timer(0, lambda: {APPEND}); t.start(); t.join()",
            "waits": "import threading; t = threading.Timer(999, print); t.daemon = True; t.start()",
            "schedules": "import asyncio; asyncio.get_event_loop().call_later(999, print)",
            "native": "import ctypes; ctypes.CDLL(None).unlink(b'precious')",
            "finalizes": f"class A:\n    def __del__(self): {APPEND}\nA()",
        }
        write(whorl, **modules)
        whorl.cells(f"import outside, {', '.join(modules)}; kept = 1")
        server.accept()[0].close()
        (whorl.project / "results").mkdir()
        (whorl.project / "precious").touch()
        (note,) = resumed(whorl)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "Restored: kept. Lost" in note
    assert all(f"importing {name} again would" in note for name in ("outside", *modules)), note
    assert (whorl.project / "log").read_text() == "xxxxx"
    assert (whorl.project / "results").exists() and (whorl.project / "precious").exists()


def test_unpickling_hooks_have_no_effect_and_cost_no_other_value(whorl):
    cell = f"""import os
class Setter:
    def __setstate__(self, state): {APPEND}
class Reducer:
    def __reduce__(self): return os.system, ('printf x >> log',)
class Sly:
    def __setstate__(self, state):
        if open('/proc/self/limits').read().split('Max file size')[1].split()[0] != '0':
            try: {APPEND}
            except Exception: pass
class Finalized:
    def __del__(self): {APPEND}
class Fine:
    def __setstate__(self, state): self.n = state['n'] + 1
setter, reducer, sly, fine = Setter(), Reducer(), Sly(), Fine()
setter.n = sly.n = fine.n = 1
spoilt = [Finalized(), setter]"""
    whorl.cells(cell)
    note, result = resumed(whorl, "import gc; gc.collect(); fine.n")
    assert (
        "setter, sly, spoilt (loading it would write to log); reducer (loading it would start a process)"
        in note
    )
    assert result == "2" and not (whorl.project / "log").exists()


def test_a_harmless_module_and_the_usual_packages_come_back(whorl):
    (whorl.project / "config.json").write_text('{"rate": 2}')
    shop = """import dataclasses, enum, json, logging, os, pathlib, re, tempfile, threading, typing
import numpy as np, pandas as pd, matplotlib.pyplot as plt, pydantic
os.makedirs('out', exist_ok=True)
logging.basicConfig(filename='out/log'); log = logging.getLogger(__name__)
CONFIG = json.loads(pathlib.Path('config.json').read_text())
WORD, LOCK, T, TEMP = re.compile('a'), threading.Lock(), typing.TypeVar('T'), tempfile.gettempdir()
EYE = np.eye(200) @ np.eye(200)
UNSET = object()
print('loaded')
class Size(enum.Enum): BIG = 1
class Order(pydantic.BaseModel): n: int = 1
@dataclasses.dataclass
class Cart:
    items: list = dataclasses.field(default_factory=list)
    size: Size = Size.BIG
def is_unset(value=UNSET): return value is UNSET
"""
    write(whorl, shop=shop)
    cell = (
        "import shop; cart, order = shop.Cart([1]), shop.Order(n=2); df = shop.pd.DataFrame({'n': [1, 2]})\n"
    )
    whorl.cells(cell + "figure = shop.plt.Figure(); figure.subplots().plot([1]); None")
    note, result = resumed(
        whorl, "cart == shop.Cart([1]), order.n, int(df.n.sum()), len(figure.axes), shop.is_unset()"
    )
    assert "Restored: shop, cart, order, df, figure." in note and "Not as" not in note
    assert result == "(True, 2, 3, 1, True)"


def test_a_value_for_another_kernel_has_no_effect_there_and_brings_its_modules_state(whorl):
    write(whorl, seed=SEED, ops="DRY_RUN = False\ndef purge(): return 'dry' if DRY_RUN else 'real'")
    give = f"""from whorl.features.subagents.in_kernel import payloads
import ops, seed; ops.DRY_RUN = True
class Folder:
    def __del__(self): {APPEND}
folder = Folder()
open('payload', 'wb').write(payloads.pack({{'purge': ops.purge, 'seed': seed, 'folder': folder}}))"""
    whorl.cells(give)
    take = "import os; from whorl.features.subagents.in_kernel import payloads\nlost = payloads.receive(os.open('payload', 0))\n"
    (result,) = whorl.cells(take + "del folder; purge(), 'seed' in lost")
    assert result == "('dry', True)" and rows(whorl) == 1 and not (whorl.project / "log").exists()


def test_a_snapshot_with_the_earliest_header_loads_without_effects(whorl):
    write(whorl, seed=SEED, ops="DRY_RUN = False")
    whorl.cells("import seed, ops; kept = 1")
    (snapshot,) = (whorl.logs()[-1].with_suffix("") / "kernel").iterdir()
    with snapshot.open("rb") as file:
        manifest = saved.read_manifest(file.fileno(), verify=True)
    stream = pickle.dumps(["kept", "ops", "seed"]) + b"]\x94."
    stream += b"K\x01\x85\x94."
    for name in (b"ops", b"seed"):
        stream += b"cwhorl.kernel.inside.pickling\n_module\n(V" + name + b"\n]tR\x85\x94."
    snapshot.write_bytes(stream + saved.ending(manifest, zlib.crc32(stream)))
    (note,) = resumed(whorl)
    assert "Restored: kept. Not as they were: ops (an older Whorl" in note and "importing seed again" in note
    assert rows(whorl) == 1
