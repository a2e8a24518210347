"""A session whose project folder has been renamed or moved."""

import json
import shutil
import subprocess

import pytest

from testbed.scratch import written
from testbed.scripted import run

pytestmark = pytest.mark.warm


def move(whorl, name="renamed"):
    whorl.project = whorl.project.rename(whorl.root / name)


def git(folder, *arguments):
    author = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    return subprocess.check_output(["git", *author, *arguments], cwd=folder, text=True)


@pytest.mark.parametrize("way", ["-c", "-r ID", "-r ID --cwd .", "--fork ID"])
def test_it_resumes_with_its_variables_directory_import_path_and_modules(whorl, way):
    (whorl.project / "lib").mkdir()
    (whorl.project / "lib" / "shapes.py").write_text("class Square:\n    sides = 4\n")
    (whorl.project / "lib" / "later.py").write_text("name = 'later'\n")
    setup = "import os, sys; sys.path.insert(0, os.path.abspath('lib')); os.environ['DATA'] = os.getcwd()"
    whorl.cells(f"{setup}; import shapes; square = shapes.Square(); os.chdir('lib')")
    old = whorl.project
    move(whorl)
    flags = way.replace("ID", whorl.logs()[0].stem).split()
    cell = "import later; print(square.sides, later.name, os.getcwd(), os.environ['DATA'], sys.path[0])"
    (result,) = whorl.cells(cell, flags=flags)
    assert result.endswith(f"4 later {whorl.project}/lib {whorl.project} {whorl.project}/lib")
    assert [(entry["old"], entry["new"]) for entry in whorl.entries("moved")] == [
        (str(old), str(whorl.project))
    ]
    assert whorl.json("list")[0]["cwd"] == str(whorl.project)


def test_the_paths_that_a_module_builds_and_memory_maps_follow_it(whorl):
    git(whorl.project, "init", "-q")
    (whorl.project / "app").mkdir()
    (whorl.project / "grid.bin").write_bytes(bytes(1))
    (whorl.project / "app" / "conf.py").write_text(
        "import pathlib, types\nROOT = pathlib.Path(__file__).parent\nOUT = str(ROOT)\n"
        "ALL = {'folders': [(OUT,)], 'more': types.SimpleNamespace(root=ROOT), 'runs': 0}\n"
    )
    cell = "import conf, numpy; conf.ALL['runs'] = 3; grid = numpy.memmap('../grid.bin', 'uint8', 'r+')"
    whorl.cells(cell, flags=("--cwd", "app"))
    move(whorl)
    cell = "print(conf.ROOT, conf.OUT, conf.ALL['folders'][0][0], conf.ALL['more'].root, conf.ALL['runs'])"
    (result,) = whorl.cells(f"grid[0] = 1; {cell}", flags=("-r", whorl.logs()[0].stem))
    assert result.endswith(f"{whorl.project}/app " * 4 + "3")
    assert (whorl.project / "grid.bin").read_bytes() == b"\1"


def test_it_follows_several_moves_from_anywhere_in_the_project(whorl):
    git(whorl.project, "init", "-q")
    (whorl.project / "app").mkdir()
    whorl.cells("x = 7", flags=("--cwd", "app"))
    session = whorl.logs()[0].stem
    for name in ("second", "third"):
        move(whorl, name)
        assert whorl.cells("print(x)\n!pwd", flags=("-r", session))[0].endswith(f"7\n{whorl.project}/app")
    assert whorl.cells("!pwd", flags=("--fork", session))[0].endswith(f"{whorl.project}/app")


@pytest.mark.parametrize("other", ["copy", "unrelated"])
def test_no_other_folder_is_taken_for_the_moved_one_unless_the_user_names_it(whorl, other):
    whorl.cells("x = 7")
    session, elsewhere = whorl.logs()[0].stem, whorl.root / "elsewhere"
    if other == "copy":
        shutil.copytree(whorl.project, elsewhere)
    shutil.rmtree(whorl.project)
    elsewhere.mkdir(exist_ok=True)  # which may well be given the inode of the deleted one
    whorl.project = elsewhere
    assert "no session to continue" in whorl("-p", "-c", "go").stderr
    refused = whorl("-p", "-r", session, "go")
    assert refused.returncode == 2 and f"whorl -r {session} --cwd ." in refused.stderr
    assert whorl.cells("x", flags=("-r", session, "--cwd", "."))[0].endswith("7")
    assert whorl.cells("!pwd", flags=("-c",))[0].endswith(str(elsewhere))


def test_a_session_whose_directory_is_still_there_stays_in_it(whorl):
    whorl.cells("1")
    copy = shutil.copytree(whorl.project, whorl.root / "copy")
    flags = ("-r", whorl.logs()[0].stem, "--cwd", str(copy))
    assert whorl.cells("!pwd", flags=flags)[0].endswith(str(whorl.project))


def test_the_projects_lessons_packages_and_trust_follow_it(whorl, model, teach):
    teach("Ledgers", "The ledger is kept in cents.", scope="project")
    (whorl.project / ".whorl").mkdir()
    (whorl.project / ".whorl" / "settings.json").write_text(json.dumps({"passEnv": ["SOMETHING"]}))
    assert whorl("trust").returncode == 0
    whorl.cells("1")
    session = whorl.logs()[0].stem
    (packages,) = whorl.home.glob("overlays/*/lib/*/site-packages")
    (packages / "extra.py").write_text("name = 'extra'\n")
    (packages / "editable.pth").write_text(f"{whorl.project}/src\n")
    (whorl.project / "src").mkdir()
    (whorl.project / "src" / "own.py").write_text("name = 'own'\n")
    move(whorl)
    whorl.cells("1")  # another session gets there first
    model.script(run("import extra, own; print(extra.name, own.name)"), lambda asked: asked.last)
    resumed = whorl("-p", "-r", session, "go")
    assert resumed.stdout.endswith("extra own\n") and "whorl trust" not in resumed.stderr
    assert "Ledgers" in whorl("harness", "list").stdout


@pytest.mark.slow
def test_sub_agents_and_their_worktrees_follow_it(whorl, model):
    git(whorl.project, "init", "-q")
    git(whorl.project, "commit", "-q", "--allow-empty", "-m", "first")
    spawn = "await rlm('child', name='plain')\nawait rlm('child', name='apart', worktree=True)"
    send = "await agent_message.send('again', receiver_role='child', receiver_name=name)"
    again = f"for name in ('plain', 'apart'): {send}"
    cells = {"spawn": spawn, "wake": again}

    def answer(asked):
        said = asked.texts("user")
        if said[0] == "spawn":
            due = [cell for word, cell in cells.items() if word in said]
        else:
            due = ["!pwd > where" for text in said if "again" in text]
        return run(due[-1]) if len(asked.results) < len(due) else "ok"

    model.otherwise = answer
    assert whorl("-p", "spawn").returncode == 0
    move(whorl)
    assert whorl("-p", "-c", "wake").returncode == 0
    assert (whorl.project / "where").read_text() == f"{whorl.project}\n"
    branch = git(whorl.project, "branch", "--list", "whorl/*", "--format=%(refname)").strip()
    assert "worktrees" in git(whorl.project, "show", f"{branch}:where")


def test_a_loaded_session_with_a_schedule_ticks_in_the_new_place_with_its_own_environment(whorl, model):
    model.otherwise = lambda asked: run("!echo $PWD $MARK > ticked") if "tick" in asked.last else "ok"
    made = whorl("schedule", "add", "in 1h", "later", "--json", env=whorl.env | {"MARK": "own"})
    move(whorl)
    assert whorl("-p", "-c", "hello").stdout == "ok\n"
    whorl("schedule", "add", json.loads(made.stdout)["session"], "in 1s", "tick")
    assert written(whorl.project / "ticked") == f"{whorl.project} own"


def test_protected_files_stay_protected(whorl):
    (whorl.project / "check.sh").write_text("true\n")
    whorl.cells("1", flags=("--protect", "check.sh"))
    move(whorl)
    whorl.cells("!echo false > check.sh", flags=("-c",))
    assert (whorl.project / "check.sh").read_text() == "true\n"
