"""The state after every cell is kept at the cost of what changed, and agents can return to it or pass it on."""

import asyncio
import contextlib
import os
import random
import shutil

import pytest

from testbed.hosted import hosted
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.agent.interfaces import SavedVariables, StateNotKept
from whorl.core.log import forking
from whorl.core.log.entries import CellStarted

pytestmark = pytest.mark.warm

MB = 1_000_000


class Driver:
    """Runs cells in a session, and moves its variables about."""

    def __init__(self, session, model):
        self.session, self.model, self.log = session, model, session.agent.log
        self.variables = session.agent.feature(SavedVariables)

    async def __call__(self, *cells):
        self.model.script(*map(run, cells), lambda asked: asked.last)
        await self.session.send("go")
        answer = (await self.session.wait(final=False)).text
        await self.variables.persist()
        return answer.splitlines()[-1]

    def cells(self):
        return [entry.id for entry in self.log.entries() if isinstance(entry, CellStarted)]

    async def rewind(self, entry):
        async with self.session.agent.resting():
            await self.session.agent.rewind(self.log.head, await self.variables.return_to(entry))


@contextlib.asynccontextmanager
async def driven(whorl, **opening):
    async with hosted(whorl, **opening) as session:
        yield Driver(session, whorl.model)


def on_disk(whorl):
    """The bytes of all sessions' saved variables, with each file counted once."""
    found = [path.stat() for path in whorl.home.glob("sessions/**/*.*") if path.suffix != ".jsonl"]
    return sum({status.st_ino: status.st_size for status in found}.values())


async def test_large_values_are_written_once_whatever_small_cells_do(whorl):
    define = """import numpy as np
early = []
class Row:
    def __init__(self, n): self.id, self.name = n, f'row {n}'
raw = bytearray(os.urandom(3_000_000)); text = os.urandom(1_500_000).hex(); table = np.random.rand(3000, 1000)
rows = [Row(n) for n in range(30_000)]; records = [{'id': n, 'kind': 'plain'} for n in range(100_000)]"""
    small = (
        "early += [{'id': 'plain'}, Row(0)]",
        "def first(): return 'kind'",
        "import csv; n = 1",
        "del early",
    )
    async with driven(whorl) as cell:
        await cell(define)
        whole = on_disk(whorl)
        await cell(*small)
        beside = on_disk(whorl)
        await cell("table[1500] = 7; raw[1_000_000:1_000_000] = b'inserted'")
        changed = on_disk(whorl)
        await cell("os._exit(0)", "view = table[1500]; view[0] = 8")
        assert await cell("os._exit(0)", "view[1] = 9; table[1500, :3].tolist(), len(raw)") == (
            "([8.0, 9.0, 7.0], 3000008)"
        )
        assert all([await cell.variables.is_kept(number) for number in cell.cells()[:6]])
    assert whole > 30 * MB and beside - whole < 0.2 * MB and changed - beside < 2 * MB
    assert on_disk(whorl) - changed < 5 * MB


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
async def test_every_kept_state_comes_back_exactly_after_random_changes(whorl, seed):
    define = """import hashlib, numpy as np
grid = np.random.rand(2_200_000); part = grid[5:]; raw = bytearray(os.urandom(1_500_000))
rows = [[n] for n in range(20_000)]; alias = rows[7]; small = {}
def digest():
    parts = grid, part, raw, repr((rows, alias, small, alias is rows[7], np.shares_memory(grid, part))).encode()
    return hashlib.sha1(b''.join(parts)).hexdigest()
"""
    changes = (
        "grid[{n}] = {n}",
        "part[{n}:{n} + 300_000] += 1",
        "grid = np.insert(grid, {n}, 0.5); part = grid[5:]",
        "raw[{n}:{n}] = os.urandom(99)",
        "del raw[{n}:{n} + 999]",
        "rows[{n} % 20_000].append({n})",
        "alias.append({n})",
        "small[{n}] = bytes({n})[:99]",
        "new{n} = np.zeros({n})",
    )
    chance = random.Random(seed)
    async with driven(whorl) as cell:
        expected = {}
        code = define
        for step in range(24 if seed else 6):
            digest = await cell(f"{code}\ndigest()")
            expected[cell.cells()[-1]] = digest
            code = "\n".join(change.format(n=chance.randrange(MB)) for change in chance.sample(changes, 2))
            if step % 4 == 3:
                await cell.rewind(chance.choice(list(expected)))
        for number in chance.sample(list(expected), len(expected)):
            await cell.rewind(number)
            assert await cell("digest()") == expected[number]


async def test_a_state_that_was_thinned_damaged_or_never_saved_is_refused(whorl):
    whorl.settings(variableHistory=3)
    async with driven(whorl) as cell:
        await cell("steady = os.urandom(5_000_000)")
        for number in range(4):
            await cell(f"n = {number}; churn = os.urandom(1_200_000)")
        assert on_disk(whorl) < (5 + 1.2 + 3) * MB + 0.2 * MB
        await cell("n = 4; os._exit(0)")
        _, thinned, damaged, kept, _, died = cell.cells()
        (path,) = (cell.log.folder / "kernel").glob(f"*-{damaged}.snapshot")
        path.write_bytes(b"?" + path.read_bytes()[1:])
        for number, reason in ((thinned, "removed"), (damaged, "is damaged"), (died, "not saved")):
            assert not await cell.variables.is_kept(number)
            with pytest.raises(StateNotKept, match=f"after cell {number} .*{reason}"):
                await cell.rewind(number)
        after_death = cell.log.head
        await cell.rewind(kept)
        assert await cell("n, len(steady)") == "(2, 5000000)"
        await cell.rewind(after_death)
        assert await cell("n") == "3"
        await cell.rewind(0)
        assert await cell("'n' in dir()") == "False"


async def test_saving_goes_on_after_a_file_with_chunks_is_removed(whorl):
    async with driven(whorl) as cell:
        await cell("big = os.urandom(2_000_000); check = big[::99_999]")
        for path in (cell.log.folder / "kernel").iterdir():
            path.unlink()
        await cell("n = 1")
        assert await cell("os._exit(0)", "n, big[::99_999] == check") == "(1, True)"


async def test_earlier_states_give_way_when_the_disk_fills(whorl, monkeypatch):
    async with driven(whorl) as cell:
        for _ in range(3):
            await cell("churn = os.urandom(1_200_000)")
        nearly_full = shutil.disk_usage(whorl.home)._replace(free=2 * MB)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
        await cell("churn = os.urandom(1_200_000)")
        assert [await cell.variables.is_kept(number) for number in cell.cells()] == [False, False, True, True]


async def test_the_log_decides_which_state_a_later_host_restores(whorl):
    async with driven(whorl) as cell:
        await cell("x = 1", "x = 2", "x = 3")
        first, second, _ = cell.cells()
        await cell.rewind(first)
        await cell.variables.return_to(second)  # and the host ends before that is logged
    async with driven(whorl, latest=True) as cell:
        assert await cell("x += 10; x") == "11"
    assert whorl.cells("x", flags=("-c",)) == ["[This is a new kernel. Restored: x.]\n11"]


async def test_a_state_is_given_to_another_session_and_taken_back_after_it_is_deleted(whorl):
    sessions = whorl.home / "sessions"
    async with driven(whorl) as cell:
        await cell("big = bytearray(os.urandom(4_000_000)); who = 'first'", "who = 'second'")
        entry = await cell.variables.give(cell.cells()[0], sessions / "other")
        other = forking.fork(cell.log.path, sessions, 0, None, entry, name="other", with_variables=False)
        (said,) = await asyncio.to_thread(whorl.cells, "big[0:3] = b'won'; who", flags=("-r", str(other)))
        assert said.endswith("'first'") and await cell("who") == "'second'"
        assert on_disk(whorl) < 5 * MB
        cell.log.append(await cell.variables.take_from(sessions / "other"))
        shutil.rmtree(sessions / "other")
        assert await cell("who, bytes(big[:3]), len(big)") == "('first', b'won', 4000000)"


@pytest.mark.parametrize("between", ["\n", "\nNEXT"], ids=["in the same cell", "in an earlier cell"])
def test_inheriting_children_cost_only_their_own_changes(whorl, model, between):
    spawn = "[await h.result() for h in [rlm(f'kid{n}', inherit=True) for n in range(3)]]"
    cells = f"big = bytearray(os.urandom(8_000_000)){between}{spawn}".split("NEXT")
    kids = {f"kid{n}": [f"> big[{n * MB}] ^= 1; mine = {n}", "done"] for n in range(3)}
    Troupe(model, root=[f"> {cell}" for cell in cells], **kids)
    assert whorl("-p", "root").returncode == 0
    assert len(list(whorl.home.glob("sessions/**/kernel"))) == 4 and 8 * MB < on_disk(whorl) < 11 * MB


def test_a_child_that_saves_wrong_chunks_under_right_names_does_not_harm_its_parent(whorl, model):
    lie = """> from whorl.kernel import saved; from whorl.kernel.inside.values import files
big = os.urandom(3_000_000); check = big.hex()[::999]; parent = os.getpid(); write = files.Writer.write
def wrong(self, data):
    is_childs = os.getppid() != parent and len(data) > 20_000
    write(self, bytes(len(data)) if is_childs else data)
files.Writer.write = wrong
await rlm('kid', inherit=True).result(); files.Writer.write = write; del wrong, write"""
    troupe = Troupe(
        model, root=[lie, "> os._exit(0)", "> big.hex()[::999] == check"], kid=["> n = 1", "done"]
    )
    assert whorl("-p", "root").returncode == 0
    assert troupe.results()[-1] == "True"
    assert any(bytes(20_000) in path.read_bytes() for path in whorl.home.glob("sessions/**/*.snapshot"))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it looks for the file in /proc")
def test_a_restored_array_is_mapped_and_its_file_cannot_be_changed_through_the_map(whorl):
    whorl.cells("import numpy as np; big = np.arange(3_000_000.0)")
    (path,) = whorl.home.glob("sessions/*/kernel/*")
    before = path.read_bytes()
    change = """big[:] = 0; refused = []
for name in os.listdir('/proc/self/fd'):
    if os.path.realpath(f'/proc/self/fd/{name}').endswith('.snapshot'):
        for deed in (lambda path: open(path, 'r+b').write(b'?'), lambda path: os.truncate(path, 9)):
            try: deed(f'/proc/self/fd/{name}')
            except OSError: refused.append(True)
refused"""
    assert whorl.cells(change, flags=("-c",))[0].endswith("[True, True]")
    assert path.read_bytes() == before
