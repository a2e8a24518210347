"""Past a memory threshold a model picks variables to move to disk, and no cell can tell."""

import asyncio
import json
import re
import threading

import pytest

from testbed.hosted import hosted
from testbed.scratch import eventually
from testbed.scripted import error, run
from whorl.features.variables.eviction import Tidied

MEGABYTES = "import psutil; psutil.Process().memory_info().rss >> 20"


class Driver:
    """Runs one cell a turn, and answers the collector's request when told to."""

    def __init__(self, session, model):
        self.session, self.model = session, model
        self.passes, self._tidied = [], asyncio.Queue()
        self._asked, self._decided = threading.Event(), threading.Event()
        self._cell = self._answer = None
        model.otherwise = self._reply
        session.agent.log.followers.append(lambda e: isinstance(e, Tidied) and self._tidied.put_nowait(e))

    def _reply(self, asked):
        if asked.purpose == "tidy":
            self.passes.append(asked)
            self._asked.set()
            self._decided.wait(60)
            return self._answer
        cell, self._cell = self._cell, None
        return run(cell) if cell else asked.last

    async def __call__(self, cell):
        self._cell = cell
        await self.session.send("go")
        return (await self.session.wait(final=False)).text

    async def asked(self):
        assert await asyncio.to_thread(self._asked.wait, 60)

    async def answer(self, answer):
        self._answer = json.dumps({"evict": answer}) if isinstance(answer, list) else answer
        self._decided.set()
        return await self._tidied.get()

    async def on_disk(self):
        table = await self.session.agent.commands.call("variables.list", {})
        return {line.split()[0] for line in table.splitlines() if line.endswith("on disk")}


@pytest.fixture
async def cell(whorl, model):
    whorl.settings(evictionThreshold=1, variableHistory=0)
    async with hosted(whorl) as session:
        yield Driver(session, model)


async def test_a_value_leaves_memory_while_turns_go_on_and_returns_with_its_aliases(cell):
    await cell("small = 1")
    await cell("big = bytearray(b'x') * 80_000_000; alias = big; other = bytes(2_000_000)")
    await cell.asked()
    before = int(await cell(MEGABYTES))
    assert (await cell.answer('```json\n{"evict": ["big", "small", "nonsense"]}\n```')).evicted == (
        "big",
        "alias",
    )
    assert (
        "big: bytearray, 80 MB, unused for 0 cells" in cell.passes[0].last
        and "small" not in cell.passes[0].last
    )
    assert int(await cell(MEGABYTES)) < before - 70
    assert await cell.on_disk() == {"big", "alias"}
    assert await cell("alias[0] = 0; alias is eval('b' + 'ig'), len(alias)") == "(True, 80000000)"
    assert await cell.on_disk() == set()


async def test_a_value_returns_however_it_is_reached(cell):
    uses = {
        "in_function": "first()",
        "in_method": "Reader().read()",
        "by_eval": "eval('by_' + 'eval')[0]",
        "by_key": "globals()['by_' + 'key'][0]",
        "in_thread": "ThreadPoolExecutor().submit(threaded).result()",
        "in_pool": "with multiprocessing.get_context('fork').Pool(1) as pool: print(pool.apply(pooled))",
        "in_shell": "!echo {in_shell[0]}",
        "among_all": "[v[0] for k, v in globals().items() if k.startswith('among')][0]",
    }
    define = "import multiprocessing\nfrom concurrent.futures import ThreadPoolExecutor\n"
    define += "def first():\n    for _ in range(99): range\n    return in_function[0]\n"
    define += "def threaded(): return in_thread[0]\ndef pooled(): return in_pool[0]\n"
    define += "class Reader:\n    def read(self): return in_method[0]\n"
    define += "".join(f"{name} = [{number}] * 200_000\n" for number, name in enumerate(uses))
    await cell(define + "assigned, deleted = [0] * 200_000, [0] * 200_000\nfor _ in range(99): first()")
    await cell.answer([*uses, "assigned", "deleted"])
    assert await cell("assigned = 'new'; del deleted; assigned, 'deleted' in dir()") == "('new', False)"
    for number, (name, use) in enumerate(uses.items()):
        assert name in await cell.on_disk()
        assert await cell(use) == str(number)


async def test_what_a_value_shares_with_others_is_still_shared_even_after_a_restart(whorl, cell):
    await cell("""import numpy as np, pandas as pd, tempfile, os
class Row:
    made = 0
rows = [Row() for _ in range(30_000)]; first = rows[0]
df = pd.DataFrame({'n': np.arange(300_000), 'row': first, 's': 'text'}); twin = df.copy()
folder = [tempfile.TemporaryDirectory(), bytes(2_000_000)]; path = folder[0].name""")
    tidied = await cell.answer(["rows", "df", "folder"])
    assert (tidied.stayed, set(tidied.evicted)) == ({}, {"rows", "df", "folder"})
    assert await cell("Row.made = 5; first.mark = 'new'; os.path.isdir(path)") == "True"
    assert await cell("df.row[9] is first, df.equals(twin)") == "(True, True)"
    assert re.search(r"Restored: .*\brows\b", await cell("os._exit(1)"))
    await cell("pass")
    assert await cell.on_disk() == {"rows", "folder"}
    check = "rows[0] is first, rows[0].mark, isinstance(rows[1], Row), Row.made; "
    assert await cell(f"del folder; {check.rstrip('; ')}") == "(True, 'new', True, 5)"
    await cell.session.wait()
    assert {path.suffix for path in (cell.session.agent.log.folder / "kernel").iterdir()} == {".snapshot"}


@pytest.mark.warm
async def test_evicted_values_come_back_in_a_later_run(whorl, model):
    whorl.settings(evictionThreshold=1)
    async with hosted(whorl) as session:
        cell = Driver(session, model)
        await cell("big = list(range(100_000)); alias = big\ndef total(): return sum(big)")
        await cell.answer(["big"])
    whorl.settings(evictionThreshold=0)
    assert "on disk" in whorl("-p", "-c", "/vars").stdout
    assert whorl.cells("total()", "alias is big", flags=("-c",))[1] == "True"
    assert model.requests[-1].results[-2].endswith("4999950000")


async def test_a_value_stays_if_it_could_not_come_back_the_same(cell):
    await cell("""import numpy as np
class Odd(Exception):
    def __init__(self, a, b): super().__init__(a)
held = [0] * 200_000; holder = {'it': held}; base = np.zeros(500_000); view = base[1:]
unpicklable = [bytes(2_000_000), __import__("threading").Lock()]; unloadable = [bytes(2_000_000), Odd(1, 2)]
wanted = bytes(2_000_000)""")
    await cell.asked()
    await cell("len(wanted)")
    tidied = await cell.answer(["held", "base", "view", "unpicklable", "unloadable", "wanted"])
    assert tidied.evicted == () and await cell.on_disk() == set()
    assert {tidied.stayed[name] for name in ("held", "base", "view")} == {"something else holds it too"}
    assert "lock" in tidied.stayed["unpicklable"] and "Odd.__init__" in tidied.stayed["unloadable"]
    assert tidied.stayed["wanted"] == "it is in use"
    check = "view[0] = 7; holder['it'] is held, int(base[1]), unpicklable[1].locked(), unloadable[1]"
    assert await cell(check) == "(True, 7, False, __main__.Odd(1))"


async def test_a_value_that_is_used_while_it_is_being_written_keeps_the_change(whorl, cell):
    await cell("""import os, time
class Gate:
    def __reduce__(self):
        if type(next(v for k, v in list(vars(__import__('__main__')).items()) if str.__eq__(k, 'big'))) is not list:
            os.makedirs('writing', exist_ok=True)
            while not os.path.exists('open'): time.sleep(0.01)
        return int, ()
big = [Gate(), bytes(2_000_000)]
def change():
    while not os.path.exists('writing'): time.sleep(0.01)
    eval('big').append('new'); os.mkdir('open')""")
    tidying = asyncio.create_task(cell.answer(["big"]))
    await asyncio.to_thread(eventually, (whorl.project / "writing").exists)
    await cell("change()")
    assert (await tidying).stayed == {"big": "it is in use"}
    assert await cell("big[2]") == "'new'"


@pytest.mark.parametrize("answer", ["Evict big.", '{"evict": "big"}', '{"evict": ["os"]}', error(400, "no")])
async def test_a_bad_or_failed_answer_changes_nothing_and_is_not_asked_for_again(cell, answer):
    await cell("import os; big = bytes(2_000_000)")
    assert (await cell.answer(answer)).evicted == ()
    assert await cell.on_disk() == set()
    assert await cell("len(big)") == "2000000" and len(cell.passes) == 1


async def test_a_value_that_no_longer_loads_says_so_until_it_does_or_is_given_up(whorl, cell):
    fragile = "class Fragile:\n    def __reduce__(self): return os.stat, ('needed',)\n"
    (whorl.project / "needed").touch()
    await cell(f"import os\n{fragile}a, b = ([Fragile(), bytes(2_000_000)] for _ in 'ab')")
    await cell.answer(["a", "b"])
    (whorl.project / "needed").unlink()
    assert "`a` is on disk and cannot be loaded: FileNotFoundError" in await cell("len(a)")
    assert await cell("b = 5\nb") == "5"
    assert await cell("open('needed', 'w').close(); len(a)") == "2"


@pytest.mark.warm
def test_below_the_threshold_no_model_is_asked(whorl, model):
    whorl.cells("big = bytearray(5_000_000)", "len(big)")
    assert {asked.purpose for asked in model.requests} == {"turn"}


async def test_a_value_stays_if_loading_it_would_have_an_effect(whorl, cell):
    loud = "class Loud:\n    def __setstate__(self, state): open('log', 'a').write('x')\n"
    await cell(loud + "loud = Loud(); loud.data = bytes(2_000_000)")
    assert (await cell.answer(["loud"])).stayed == {"loud": "loading it would write to log"}
    assert not (whorl.project / "log").exists()


async def test_nothing_leaves_once_a_function_iterates_over_the_globals(cell):
    await cell("def kinds(): return {type(v).__name__ for v in globals().values()}\nbig = bytes(2_000_000)")
    assert (await cell.answer(["big"])).evicted == ()
    assert await cell("'Evicted' in kinds()") == "False"
