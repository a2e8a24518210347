"""Where there can be no checkpoint, cells cannot change the folder until the user allows it."""

import pytest

from testbed.checkouts import repository, write
from testbed.scratch import eventually
from testbed.scripted import run

pytestmark = [pytest.mark.warm, pytest.mark.usefixtures("watched")]


def test_the_home_directory_is_read_only_until_it_is_allowed(whorl, model):
    home = whorl.home.parent
    write(home, {".bashrc": "mine", "Documents/thesis.txt": "mine"})
    model.script(run("kept = 7\n!echo oops > .bashrc; rm -r Documents"), "done")
    finished = whorl("-p", "go", cwd=home)
    assert (home / ".bashrc").read_text() == (home / "Documents/thesis.txt").read_text() == "mine"
    assert "home directory" in finished.stderr and "could not be undone" in model.requests[-1].results[-1]
    assert f"`/allow write {home}`" in finished.stderr
    model.script(run("open('Documents/thesis.txt', 'w').write(str(kept))"), "done")
    whorl("-p", "-c", "/allow write Documents", "again", cwd=home)
    assert (home / "Documents/thesis.txt").read_text() == "7"


@pytest.mark.parametrize("cause", ["too many files", "too slow", "no git"])
def test_a_tree_that_cannot_be_saved_is_read_only(whorl, model, cause):
    write(whorl.project, {f"{number}.txt": "mine" for number in range(20)})
    if cause == "no git":
        whorl.env["PATH"] = str(whorl.root / "tmp")
    else:
        whorl.settings(
            **({"checkpointFiles": 10} if cause == "too many files" else {"checkpointTimeout": 1e-9})
        )
    cell = "open('1.txt', 'w').write('oops')"
    model.script(run(cell), "one", "two")
    finished = whorl("-p", "first", "second")
    assert (whorl.project / "1.txt").read_text() == "mine" and finished.stderr.count("No checkpoint") == 1
    undone = whorl("-p", "-c", "/undo")
    assert undone.returncode == 1 and "Nothing was undone" in undone.stderr and not whorl.entries("rewound")
    whorl.cells(cell, flags=("--allow-write", "."))
    assert (whorl.project / "1.txt").read_text() == "oops"


def test_a_store_that_fails_for_a_while_asks_nothing_and_is_tried_again_for_each_cell(whorl, model):
    write(whorl.project, {"a.txt": "mine"})
    (obstacle := whorl.home / "checkpoints").touch()
    cell = run("open('a.txt', 'w').write('changed')")
    model.script(cell, lambda _: obstacle.unlink() or cell, "done")
    session = whorl.detach("go")
    refused, allowed = model.wait_for(3).results
    assert "read-only" in refused.lower() and allowed.endswith("7") and not whorl.entries("asked")
    eventually(lambda: whorl.json("list")[0]["status"] == "finished")
    assert whorl("-p", "-r", session, "/undo").returncode == 0
    assert (whorl.project / "a.txt").read_text() == "mine"


def test_a_store_that_fails_does_not_keep_a_question_about_another_folder_from_the_user(whorl, model):
    (whorl.home / "checkpoints").touch()
    write(whorl.home.parent, {"notes/a.txt": "mine"})
    model.script(run(f"open('{whorl.home.parent}/notes/a.txt', 'w')"), "done")
    whorl.detach("go")
    assert "notes" in str(eventually(lambda: whorl.entries("asked")))


def test_a_checkout_that_ignores_the_directory_is_not_writable_around_it(whorl):
    repository(whorl.project, {"app.py": "mine", ".gitignore": "scratch/\n"})
    (inner := whorl.project / "scratch").mkdir()
    whorl.model.script(run("!echo 1 > here; echo oops > ../app.py"), "done")
    whorl("-p", "go", cwd=inner)
    assert (inner / "here").exists() and (whorl.project / "app.py").read_text() == "mine"
