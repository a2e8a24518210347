"""Checkpoints, /diff, /undo and /redo, as a user meets them."""

import asyncio
import shlex
import shutil
import threading

import pytest

from testbed.checkouts import git, repository, state, write
from testbed.hosted import hosted
from testbed.scratch import eventually, written
from testbed.scripted import run
from whorl.core.errors import UsageError
from whorl.features.checkpoints.feature import Checkpoints

pytestmark = pytest.mark.warm


def writes(name, text):
    return run(f"open({name!r}, 'w').write({text!r})")


def ok(finished):
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


async def slash(session, text):
    return await session.agent.commands.call(*session.agent.commands.parse(text))


async def finish(session, text):
    await session.send(text)
    assert (await session.wait()).status == "finished"


class SlowGit:
    """A git on the session's PATH that waits, before one of its commands, for as long as `shut` exists."""

    def __init__(self, whorl, command, once="true"):
        self.whorl = whorl
        self.shut, self.reached = whorl.root / "shut", whorl.root / "reached"
        script = f"""#!/bin/sh
case "$*" in *"{command}"*)
  {once} && while [ -e {shlex.quote(str(self.shut))} ]; do echo $PPID > {shlex.quote(str(self.reached))}; sleep 0.02; done
esac
exec {shutil.which("git")} "$@"
"""
        write(whorl.root, {"bin/git": script, "shut": ""})
        (whorl.root / "bin" / "git").chmod(0o755)
        whorl.env["PATH"] = f"{whorl.root}/bin:{whorl.env['PATH']}"

    def kill_host(self):
        """With its keeper and its client, so that the next command finds the work as it was cut."""
        written(self.reached)
        self.whorl.close()
        self.shut.unlink()


def test_diff_shows_and_undo_takes_back_files_and_conversation(whorl, model):
    project = repository(
        whorl.project, {"src/app.py": "x = 1\n", "old.txt": "bye\n", ".gitignore": "*.log\n"}
    )
    write(project, {"draft.txt": "not committed\n"})
    before, history = state(project), state(project / ".git")
    cell = (
        "edit('app.py', '1', '2'); kept = 7\n!rm ../old.txt; mkdir new; echo hi > new/n; echo > ../draft.txt"
    )
    model.script(run(cell), "done")
    finished = whorl("-p", "break things", "/diff", "/undo", cwd=project / "src")
    assert "4 files changed since your last prompt" in (shown := ok(finished)) and not finished.stderr
    assert "+++ b/src/app.py\n@@ -1 +1 @@\n-x = 1\n+x = 2\n" in shown and "- old.txt (deleted)" in shown
    assert 'Took back "break things"' in shown and "Restored 4 files" in shown
    assert state(project) == before and state(project / ".git") == history
    model.script("fine")
    ok(whorl("-p", "-c", "next", cwd=project / "src"))
    seen = "\n".join(model.requests[-1].texts())
    assert "break things" not in seen and "The variables are as they were" in seen


def test_undo_goes_further_back_and_redo_returns_step_by_step(whorl, model):
    model.script(writes("a", "1"), "one", run("open('a', 'w').write('2'); open('b', 'w').write('2')"), "two")
    shown = ok(whorl("-p", "first", "second", "/diff session", "/undo", "/diff", "/undo"))
    assert "2 files changed since the session began:\n- a (added)\n- b (added)" in shown
    assert "1 file changed since your last prompt:\n- a (added)" in shown
    assert state(whorl.project) == {}
    assert "nothing to undo" in whorl("-p", "-c", "/undo").stderr
    ok(whorl("-p", "-c", "/redo"))
    assert {path.name: path.read_text() for path in whorl.project.iterdir()} == {"a": "1"}
    model.script("three")
    finished = whorl("-p", "-c", "/redo", "third", "/redo")
    assert finished.returncode == 2 and "nothing to redo" in finished.stderr
    assert {path.name: path.read_text() for path in whorl.project.iterdir()} == {"a": "2", "b": "2"}
    assert model.requests[-1].texts("user") == ["first", "second", "third"]


async def test_the_users_own_edits_survive_undo_and_redo(whorl, model):
    model.script(run("for name in 'ab': open(name, 'w').write('agent')"), "done")
    async with hosted(whorl) as session:
        await finish(session, "go")
        write(whorl.project, {"before-undo": "mine"})
        await slash(session, "/undo")
        write(whorl.project, {"a": "mine", "after-undo": "mine"})
        report = await slash(session, "/redo")
    found = {path.name: path.read_text() for path in whorl.project.iterdir()}
    assert found == {"a": "mine", "b": "agent", "before-undo": "mine", "after-undo": "mine"}
    assert "- a: it has changed since it was saved" in report
    advice = report.partition("version: git ")[2].replace("PATH", "a")
    assert git(whorl.root, *shlex.split(advice)) == "agent"


def test_the_request_does_not_wait_for_the_checkpoint_and_the_cell_does(whorl, model):
    slow = SlowGit(whorl, "check-ignore")
    write(whorl.project, {"a": "before"})
    model.script(writes("a", "after"), "done")
    client = whorl.start("-p", "go", "/undo")
    model.wait_for(1), written(slow.reached)
    eventually(lambda: whorl.entries("reply"))
    slow.shut.unlink()
    client.communicate()
    kinds = [entry["type"] for entry in whorl.entries()]
    assert kinds.index("reply") < kinds.index("checkpoint") < kinds.index("cell_started")
    assert (client.returncode, (whorl.project / "a").read_text()) == (0, "before")


@pytest.mark.parametrize("mode", ["follow_up", "steer"])
async def test_a_prompt_that_waited_is_saved_when_its_turn_comes(whorl, model, mode):
    queued = threading.Event()
    first = [lambda _: queued.wait(60) and writes("a", "first"), *["one"] * (mode == "follow_up")]
    model.script(*first, writes("a", "second"), "two")
    async with hosted(whorl) as session:
        await session.send("first")
        await asyncio.to_thread(model.wait_for, 1)
        await session.send("second", mode=mode)
        with pytest.raises(UsageError, match="is working"):
            await slash(session, "/undo")
        queued.set()
        await session.wait()
        assert (whorl.project / "a").read_text() == "second"
        await slash(session, "/undo")
    assert (whorl.project / "a").read_text() == "first"


@pytest.mark.cold
def test_a_checkpoint_that_a_crash_cut_short_is_taken_on_resuming(whorl, model):
    slow = SlowGit(whorl, "fast-import")
    write(whorl.project, {"a": "before"})
    model.script(writes("a", "after"), "done")
    whorl.start("-p", "go")
    model.wait_for(1)
    eventually(lambda: whorl.entries("reply"))
    slow.kill_host()
    assert not whorl.entries("checkpoint")
    ok(whorl("-p", "-c", "go on"))
    assert (whorl.project / "a").read_text() == "after"
    ok(whorl("-p", "-c", "/undo", "/undo"))
    assert (whorl.project / "a").read_text() == "before"


@pytest.mark.cold
def test_an_undo_that_a_crash_cut_short_is_finished_and_can_be_redone(whorl, model):
    slow = SlowGit(whorl, "cat-file --batch", once=f"grep -qs restoring {whorl.home}/sessions/*.jsonl")
    write(whorl.project, {"a": "before", "b": "before"})
    model.script(run("for name in 'abc': open(name, 'w').write('after')"), "done")
    whorl.start("-p", "go", "/undo")
    written(slow.reached)
    eventually(lambda: whorl.entries("restoring") and not (whorl.project / "c").exists())
    slow.kill_host()
    assert (whorl.project / "a").read_text() == "after"
    write(whorl.project, {"b": "mine"})
    model.script(run("print(open('a').read(), open('b').read())"), "done")
    finished = whorl("-p", "-c", "look", "/undo", "/redo")
    assert "Finished the /undo that was cut short" in finished.stderr and ok(finished)
    assert model.requests[-1].results[0].endswith("before mine")


@pytest.mark.cold
def test_redo_works_straight_after_a_crash_in_an_undo(whorl, model):
    slow = SlowGit(whorl, "cat-file --batch", once=f"grep -qs restoring {whorl.home}/sessions/*.jsonl")
    write(whorl.project, {"a": "before"})
    model.script(run("for name in 'ac': open(name, 'w').write('after')"), "done")
    whorl.start("-p", "go", "/undo")
    eventually(lambda: slow.reached.exists() and not (whorl.project / "c").exists())
    slow.kill_host()
    ok(whorl("-p", "-c", "/redo"))
    assert {path.name: path.read_text() for path in whorl.project.iterdir()} == {"a": "after", "c": "after"}


def test_cells_go_on_in_the_earlier_directory_when_an_undo_removes_theirs(whorl, model):
    model.script(run("import os; os.mkdir('new'); os.chdir('new')"), "one", run("print(os.getcwd())"), "two")
    ok(whorl("-p", "first", "/undo", "second"))
    assert model.requests[-1].results[-1].endswith("/project") and state(whorl.project) == {}


def test_a_fork_can_undo_what_it_inherited(whorl, model):
    model.script(writes("a", "1"), "done")
    ok(whorl("-p", "go"))
    assert "- a (deleted)" in ok(whorl("-p", "--fork", whorl.logs()[-1].stem, "/undo"))
    assert state(whorl.project) == {} and len(whorl.logs()) == 2


def test_what_is_left_out_is_said_once(whorl, model):
    whorl.settings(checkpointFileSize=0.001)
    write(whorl.project, {"big.csv": "x" * 2000})
    model.script("one", "two")
    assert (
        whorl("-p", "first", "second").stderr.count("/undo will not cover:\n- big.csv: over the 0.001 MB")
        == 1
    )


@pytest.mark.cold
def test_whorls_own_files_in_the_workspace_are_not_taken_back(whorl, model):
    whorl.env["WHORL_HOME"] = str(shutil.copytree(whorl.home, whorl.project / "home"))
    model.script(writes("a", "1"), "done")
    shown = ok(whorl("-p", "--session-dir", "logs", "go", "/undo", "/redo"))
    assert "Restored 1 file:\n- a (deleted)\n" in shown and shown.endswith("Restored 1 file:\n- a (added)\n")


async def test_a_long_diff_is_cut_and_odd_files_are_shown_as_text(whorl, model):
    model.script("done")
    async with hosted(whorl) as session:
        assert "no prompt" in await slash(session, "/diff")
        await finish(session, "go")
        assert await slash(session, "/diff") == "0 files changed since your last prompt."
        write(whorl.project, {"a\x1b[2J\udcff": b"caf\xe9\n", "binary": b"\0", "long": "line\n" * 500_000})
        shown = await slash(session, "/diff")
    assert "- a\\x1b[2J\\xff (added)" in shown and "+café" in shown and "Binary files" in shown
    assert shown.endswith("+line\n\nThe diff is too long, and is cut here.") and len(shown) < 1_010_000


@pytest.mark.parametrize("enabled", [True, False])
async def test_a_summary_gets_a_short_list_of_changed_files(whorl, model, enabled):
    whorl.settings(checkpoints=enabled)
    write(whorl.project, {"app.py": "x = 1"})
    model.script(
        run("edit('app.py', '1', '2')"), "one", run("for n in range(100): open(f'f{n}', 'w')"), "two"
    )
    async with hosted(whorl) as session:
        checkpoints = session.agent.feature(Checkpoints)
        assert not await checkpoints.carry_over()
        await finish(session, "first")
        await finish(session, "second")
        (text,) = await checkpoints.carry_over()
    if enabled:
        assert "- app.py (changed)\n- f0 (added)" in text and text.endswith("and 71 more")
    else:
        assert text == f"Files changed with edit() in this session:\n- {whorl.project / 'app.py'}"
        assert not (whorl.home / "checkpoints").exists()
