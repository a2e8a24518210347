"""One /undo brings back history, refs and the ignored files that cannot be rebuilt."""

import contextlib
import os
import shutil
import sqlite3
import subprocess

import pytest

from testbed.checkouts import git, history, repository, state, write
from testbed.scratch import COMMAND
from testbed.scripted import run

pytestmark = pytest.mark.warm

BOTH = pytest.mark.parametrize("flags", [(), ("--sandbox", "off")], ids=["watched", "unwatched"])


def turn_then(whorl, command, *messages, flags=(), **options):
    whorl.model.script(run(f"!{command}"), "done")
    finished = whorl("-p", *flags, "go", *messages, **options)
    assert finished.returncode == 0, finished.stderr
    return finished


@BOTH
@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git",
        "git clean -fdx",
        "git branch -D idea; git stash drop; git tag -d v1; git reflog expire --expire=now --all; git gc -q --prune=now",
        "mv .env env.old; mv data moved",
        "git add -A; git commit -qm Mine; git checkout -q --detach; git reset -q --hard idea",
    ],
)
def test_it_all_comes_back(whorl, project, command, flags):
    before = state(project), history(project)
    shown = turn_then(whorl, command, "/undo", flags=flags).stdout
    assert (state(project), history(project)) == before
    assert "No file was changed" not in shown and "Not restored" not in shown


def test_it_comes_back_in_a_later_run_from_a_folder_below(whorl, project):
    before = state(project), history(project)
    turn_then(whorl, "rm -rf ../.git ../.env", flags=("--sandbox", "off"), cwd=project / "src")
    assert not (project / ".git").exists()
    assert whorl("-p", "-c", "/undo", cwd=project / "src").returncode == 0
    assert (state(project), history(project)) == before


def test_refs_are_named_and_a_commit_that_is_undone_can_still_be_found(whorl, project):
    idea = git(project, "rev-parse", "idea")[:12]
    shown = turn_then(
        whorl, "git branch -D idea; git commit -qm Mine; echo B=2 > .env", "/diff", "/undo"
    ).stdout
    diff, undo = shown.split("Took back")
    assert f"refs/heads/idea: {idea} -> none" in diff and "- .env (changed)" in diff and "B=2" not in diff
    assert f"refs/heads/idea: none -> {idea}" in undo
    mine = git(project, "log", "-g", "--format=%H", "--grep-reflog=Mine")[:12]
    assert f"refs/heads/main: {mine} ->" in undo
    whorl("-p", "-c", "/redo")
    assert git(project, "log", "-1", "--format=%s") == "Mine\n" and "idea" not in git(project, "branch")


def test_a_linked_worktree_gets_its_branches_back(whorl, project):
    git(project, "worktree", "add", "-qb", "side", str(linked := whorl.root / "linked"))
    before = history(project), history(linked)
    command = "git branch -D idea; git stash drop; echo 1 > new; git add new; git commit -qm New"
    turn_then(whorl, command, "/undo", cwd=linked)
    assert "Deleted branch" in whorl.model.requests[-1].results[-1]
    assert (history(project), history(linked)) == before


def test_what_a_push_has_done_is_not_denied(whorl, project):
    git(whorl.root, "init", "-q", "--bare", "tmp/remote.git")
    git(project, "remote", "add", "origin", str(whorl.root / "tmp/remote.git"))
    git(project, "push", "-q", "origin", "main")
    turn_then(whorl, "git commit -qm Mine; git push -q origin main", "/undo")
    assert git(project, "log", "-1", "--format=%s", "origin/main") == "Mine\n"
    assert git(project, "log", "-1", "--format=%s") == "Start\n"


def test_a_repository_that_the_turn_made_goes_whole_unless_it_has_been_used(whorl):
    make = (
        "git init -q; echo 1 > a; git add a; git -c user.name=T -c user.email=t@example.invalid commit -qm A"
    )
    turn_then(whorl, make, "/undo")
    assert list(whorl.project.iterdir()) == []
    turn_then(whorl, make)
    git(whorl.project, "branch", "mine")
    before = history(whorl.project)
    assert "someone else has used this new repository" in whorl("-p", "-c", "/undo").stdout
    assert history(whorl.project) == before


@BOTH
def test_packs_that_are_too_large_for_a_snapshot_come_back(whorl, project, flags):
    whorl.settings(checkpointFileSize=0.0005)
    git(project, "gc", "-q")
    before = history(project)
    turn_then(whorl, "rm -rf .git/objects", "/undo", flags=flags)
    assert history(project) == before


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize(
    "command",
    [
        "git clean -fdx",
        "mv data elsewhere",
        "gzip data/big.bin",
        "echo cut > data/big.bin",
        "chmod 600 data/big.bin",
    ],
)
def test_large_files_come_back_and_go_again(whorl, project, command):
    write(project, {"data/big.bin": bytes(range(256)) * 50_000})
    before = state(project)
    finished = turn_then(whorl, command)
    after = state(project)
    assert after != before and "cannot bring back" not in finished.stderr
    whorl("-p", "-c", "/undo")
    assert state(project) == before
    whorl("-p", "-c", "/redo")
    assert state(project) == after


def test_what_cannot_come_back_is_named_in_that_turn(whorl, project, model):
    write(project, {"node_modules/left-pad/index.js": "", "src/__pycache__/a.pyc": ""})
    write(project, {".git/info/exclude": "__pycache__\n"})
    finished = turn_then(whorl, "git clean -fdx")
    named = "/undo cannot bring back:\n- node_modules: dependency and build folders are not saved"
    assert named in finished.stderr and "__pycache__" not in finished.stderr.partition(named)[2]
    assert named in "\n".join(model.requests[-1].texts())


@pytest.mark.usefixtures("watched")
def test_a_file_in_a_folder_with_too_many_is_named_when_it_goes(whorl, project):
    whorl.settings(checkpointFiles=30)
    write(project, {f"data/{number}.png": "" for number in range(40)})
    finished = turn_then(whorl, "rm data/7.png; touch data/mine; rm data/mine .env", "/undo")
    loss = finished.stderr.partition("cannot bring back:")[2]
    assert "- data/7.png: no room in the 30 files" in loss and "mine" not in loss
    assert (project / ".env").exists()


def test_the_only_copy_of_a_file_that_was_not_saved_stays(whorl, project):
    whorl.settings(checkpointFileSize=0.001)
    write(project, {"data/big.csv": "x" * 5000})
    finished = turn_then(
        whorl, "gzip -c data/big.csv > big.gz; rm data/big.csv", "/undo", flags=("--sandbox", "off")
    )
    assert "cannot bring back:\n- data/big.csv" in finished.stderr
    assert (
        project / "big.gz"
    ).exists() and "big.gz: it may be the only copy of data/big.csv" in finished.stdout


@pytest.mark.usefixtures("watched")
def test_a_file_that_was_moved_in_from_outside_stays(whorl, project):
    write(whorl.root, {"tmp/thesis.txt": "years of work"})
    turn_then(whorl, "mv $TMPDIR/thesis.txt .; echo 2 > $TMPDIR/new; mv $TMPDIR/new app.py", "/undo")
    assert (project / "thesis.txt").read_text() == "years of work"
    assert (project / "app.py").read_text() == "x = 1\n"


def test_a_turn_that_outgrows_the_limit_can_still_be_undone(whorl, project):
    whorl.settings(checkpointFiles=30)
    turn_then(whorl, "mkdir vendor; touch vendor/f$(seq -s ' vendor/f' 40); rm app.py", "/undo")
    assert (project / "app.py").read_text() == "x = 1\n"


def test_undo_follows_a_project_that_has_moved(whorl, project):
    before = state(project), history(project)
    turn_then(whorl, "git clean -fdx; git branch -D idea")
    moved = shutil.move(project, whorl.root / "renamed")
    assert whorl("-p", "-c", "/undo", cwd=moved).returncode == 0
    assert (state(moved), history(moved)) == before


@pytest.mark.usefixtures("watched")
def test_what_goes_from_an_allowed_path_is_named_and_its_copy_stays(whorl, project):
    write(papers := whorl.root / "papers", dict.fromkeys(("thesis", "draft", "diary"), "mine"))
    command = f"cp {papers}/thesis .; cd {papers}; rm thesis; : > draft; echo >> diary; touch new; rm new"
    finished = turn_then(whorl, command, "/undo", flags=("--allow-write", str(papers)))
    named = finished.stderr.partition("cannot bring back:\n")[2].splitlines()
    assert named == [f"- {papers}/{name}: it is outside the project" for name in ("draft", "thesis")]
    assert (project / "thesis").read_text() == "mine"


@pytest.mark.usefixtures("watched")
def test_a_build_folder_is_named_when_it_loses_files_and_not_when_they_are_made_again(whorl, project):
    write(project, {".git/info/exclude": "build\ndist\n", "build/results.csv": "1", "dist/app.js": "1"})
    finished = turn_then(whorl, "rm build/* dist/*; echo 2 > dist/app.js")
    named = finished.stderr.partition("cannot bring back:\n")[2].splitlines()
    assert named == ["- build: dependency and build folders are not saved"]


@BOTH
def test_a_dependency_folder_that_the_turn_made_is_said_to_stay(whorl, project, flags):
    shown = turn_then(whorl, "mkdir -p node_modules/left-pad", "/undo", flags=flags).stdout
    assert "left as they are:\n- node_modules: dependency and build folders are not saved" in shown


def test_data_is_not_taken_for_a_build_by_its_name(whorl, project):
    write(project, {"data/target/labels.csv": "1", "data/deep/build/rows.csv": "2"})
    before = state(project)
    turn_then(whorl, "git clean -fdx", "/undo")
    assert state(project) == before


def turn_of_cells(whorl, *cells):
    whorl.model.script(*map(run, cells), "done")
    return whorl("-p", "go", "/undo")


@pytest.mark.usefixtures("watched")
def test_a_loss_is_named_once_in_a_turn(whorl, project):
    write(project, {"node_modules/one": "", "node_modules/two": ""})
    finished = turn_of_cells(whorl, "!rm node_modules/one", "!rm -r node_modules")
    assert finished.stderr.count("cannot bring back") == 1


def test_a_folder_that_the_turn_ignored_and_then_removed_comes_back(whorl, project):
    write(project, {"build/release.sh": "by hand"})
    before = state(project)
    turn_of_cells(whorl, "!echo build >> .gitignore; mv data data2", "!mv data2 data; rm -r build")
    assert state(project) == before


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize("change", ["echo cut > moved/big.bin", "echo more >> moved/big.bin"])
def test_a_large_file_that_is_moved_and_then_changed_comes_back(whorl, project, change):
    write(project, {"data/big.bin": bytes(11_000_000)})
    before = state(project)
    turn_of_cells(whorl, "!mv data moved", f"!{change}")
    assert state(project) == before


@pytest.mark.usefixtures("watched")
def test_a_large_file_that_arrives_during_the_turn_comes_back(whorl, project, model):
    def while_thinking(_):
        write(project, {"data/big.bin": bytes(11_000_000)})
        return run("!rm data/big.bin")

    model.script(run("1"), while_thinking, "done")
    whorl("-p", "go", "/undo")
    assert (project / "data/big.bin").stat().st_size == 11_000_000


@pytest.mark.usefixtures("watched")
def test_a_large_database_that_an_earlier_turn_opened_comes_back(whorl, project, model):
    with contextlib.closing(sqlite3.connect(project / "data/shop.db")) as database:
        database.execute("create table orders as select zeroblob(11000000)")
    opening = "import sqlite3\ndb = sqlite3.connect('data/shop.db')\ndb.execute('create table notes (x)')"
    model.script(run(opening), "opened")
    model.script(run("db.execute('delete from orders'); db.commit()"), "deleted")
    finished = whorl("-p", "open", "delete", "/undo")
    with contextlib.closing(sqlite3.connect(project / "data/shop.db")) as database:
        assert database.execute("select count(*) from orders, sqlite_master").fetchall() == [(2,)]
    assert "cannot bring back" not in finished.stderr


@pytest.mark.cold
@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize(
    "command", ["touch new src/new; rm .env; chmod -R a-w . 2> /dev/null", "chmod -R 644 src data"]
)
def test_an_ordinary_user_gets_back_folders_that_the_turn_locked(whorl, project, model, command):
    become = ["unshare", "--user", "--map-user=4321", "--map-group=4321"] if os.geteuid() == 0 else []
    before = state(project), project.stat().st_mode
    model.script(run(f"!{command}"), "done")
    options = {"cwd": project, "env": whorl.env, "stdin": subprocess.DEVNULL, "text": True}
    shown = subprocess.check_output([*become, COMMAND, "-p", "go", "/undo"], **options)
    assert (state(project), project.stat().st_mode) == before and "Not restored" not in shown


def test_a_submodule_comes_back_with_its_history(whorl, project):
    library = repository(whorl.root / "library", {"lib.py": "1\n"})
    git(project, "submodule", "-q", "add", str(library), "lib")
    git(project / "lib", "commit", "-q", "--allow-empty", "-m", "Not pushed")
    before = state(project), history(project), history(project / "lib")
    turn_then(whorl, "git submodule deinit -f lib; git rm -f lib; rm -rf lib .git/modules", "/undo")
    assert (state(project), history(project), history(project / "lib")) == before
