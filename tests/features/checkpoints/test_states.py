"""The files' state after each cell is kept, and the project can be brought to it."""

import random
import shutil

import pytest

from testbed.checkouts import history, state, write
from testbed.hosted import hosted
from testbed.scripted import run
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import CellResult

LINES = "".join(f"line {number}\n" for number in range(20))


async def turn(session, model, *cells):
    """Run cells from one reply, so that each starts as the one before ends. Return their results' ids."""
    model.script(run(*cells), "done")
    await session.send("go")
    assert (await session.wait()).status == "finished"
    return [entry.id for entry in session.agent.log.branch() if isinstance(entry, CellResult)][-len(cells) :]


async def return_to(session, entry):
    return await session.agent.commands.call("rewind", {"cell": str(entry)})


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_the_project_returns_to_any_cell_on_any_branch_and_keeps_the_users_edits(
    whorl, project, model, sandbox
):
    whorl.settings(sandbox=sandbox)
    write(project, {"both.txt": LINES})
    start = history(project)["refs"]
    async with hosted(whorl) as session:
        one, two, three, four = await turn(
            session,
            model,
            "log = open('log.txt', 'w'); log.write('1'); log.flush()",
            "log.write('2'); log.close()",
            "!sed -i s/'line 1$'/one/ both.txt; mv data moved",
            "!git commit -qam Work",
        )
        committed = history(project)["refs"]
        write(project, {"both.txt": (project / "both.txt").read_text() + "mine\n", "mine.txt": "mine"})
        last = state(project)

        await return_to(session, one)
        assert (project / "log.txt").read_text() == "1" and (project / "data/rows.csv").exists()
        assert (project / "both.txt").read_text() == LINES + "mine\n" and history(project)["refs"] == start
        (other,) = await turn(session, model, "!echo other > log.txt")
        branched = state(project)

        await return_to(session, four)
        assert state(project) == last and history(project)["refs"] == committed
        await return_to(session, other)
        assert state(project) == branched
        await session.agent.commands.call("redo", {})
        assert state(project) == last
        await return_to(session, two)
        assert (project / "log.txt").read_text() == "12" and not (project / "moved").exists()

        write(project, {"log.txt": "my own"})
        assert "log.txt: someone else has changed it" in await return_to(session, one)
        assert (project / "log.txt").read_text() == "my own" and (project / "mine.txt").exists()
        with pytest.raises(UsageError, match="no cell"):
            await return_to(session, 10**6)
        shutil.rmtree(whorl.home / "checkpoints")
        head = session.agent.log.head
        with pytest.raises(WhorlError, match=r"Nothing was changed. .* pruned"):
            await return_to(session, three)
        assert session.agent.log.head == head


@pytest.mark.usefixtures("watched")
async def test_each_version_of_a_large_file_comes_back_and_costs_only_its_change(whorl, project, model):
    whorl.settings(checkpointSize=1)
    versions = [random.Random(0).randbytes(16_000_000)]
    write(project, {"data/big.bin": versions[0]})
    insert = "big = open('data/big.bin', 'rb').read(); open('data/big.bin', 'wb').write(b'{}' + big); del big"
    async with hosted(whorl) as session:
        results = await turn(session, model, "1", *map(insert.format, "abc"))
        for letter in (b"a", b"b", b"c"):
            versions.append(letter + versions[-1])
        stored = (whorl.home / "checkpoints").rglob("*")
        assert 16_000_000 < sum(path.stat().st_size for path in stored) < 22_000_000
        for number in (1, 3, 0, 2):
            assert "Not restored" not in await return_to(session, results[number])
            assert (project / "data/big.bin").read_bytes() == versions[number]
