"""`whorl session delete` and `prune` free what a session held, and nothing else."""

import json
import shutil
import subprocess

import pytest

from testbed.checkouts import git, repository
from testbed.scratch import alive, eventually, written
from testbed.scripted import run
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm


def session(whorl, *cells, flags=()):
    """Run a new session, and return its id."""
    whorl.cells(*cells or ["1"], flags=flags)
    return whorl.logs()[-1].stem if whorl.logs() else None


def traces(whorl, name):
    return [path for path in whorl.home.rglob("*") if name in str(path)]


def saved_files(whorl):
    """The content of every object in the stores of checkpoints, whether or not a ref leads to it."""
    command = ("cat-file", "--batch-all-objects", "--batch")
    stores = (whorl.home / "checkpoints").glob("*")
    return b"".join(subprocess.check_output(["git", "--git-dir", store, *command]) for store in stores)


def test_delete_frees_the_log_the_folder_the_index_and_the_checkpoints(whorl):
    (whorl.project / "a.txt").write_text("only the first saw this")
    first = session(whorl, "zebra = 1", "open('a.txt', 'w').write('the second saw this')")
    second = session(whorl, "open('a.txt', 'w').write('third')")
    assert whorl.json("session", "search", "zebra")[0]["session"] == first
    assert b"only the first" in saved_files(whorl)

    assert whorl("session", "delete", first[:8]).stdout == f"Deleted {first}  go\n"
    assert traces(whorl, first) == [] and b"only the first" not in saved_files(whorl)
    assert not any(b"zebra" in path.read_bytes() for path in whorl.home.glob("index.sqlite*"))
    assert whorl.json("session", "search", "zebra") == []
    assert whorl("-p", "-r", first, "hi").returncode == 2
    assert whorl("-p", "-c", "/undo").returncode == 0
    assert (whorl.project / "a.txt").read_text() == "the second saw this"

    assert [row["id"] for row in whorl.json("session", "delete", second)] == [second]
    assert list((whorl.home / "checkpoints").iterdir()) == [] == list((whorl.home / "sessions").iterdir())


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_checkpoint_that_another_session_names_stays(whorl, elsewhere):
    flags = ("--session-dir", str(whorl.root / "logs")) if elsewhere else ()
    (whorl.project / "a.txt").write_text("before")
    first = session(whorl)
    session(whorl, "open('a.txt', 'w').write('after')", flags=flags)
    assert whorl("session", "delete", first).returncode == 0
    assert whorl("-p", *flags, "-c", "/undo").returncode == 0
    assert (whorl.project / "a.txt").read_text() == "before"


@pytest.mark.parametrize("has_own_copy", [True, False])
def test_a_fork_outlives_its_source(whorl, model, has_own_copy):
    model.script("ok", "ok")
    whorl("-p", "--context", "-", "keep this", piped=b"piped words")
    (source,) = whorl.logs()
    whorl("-p", "--fork", source.stem, "go on")
    if not has_own_copy:  # as with a fork that version 0.1.0 made
        shutil.rmtree(whorl.logs()[-1].with_suffix("") / "attached")
    assert whorl("session", "delete", source.stem).returncode == 0
    assert whorl.cells("print(context)", flags=("-c",))[-1].endswith("piped words")


def test_a_running_session_is_deleted_only_with_force(whorl, model):
    idle = session(whorl)
    model.script(run("!echo $$ > pid; exec sleep 999"))
    running = whorl.detach("go")
    job = int(written(whorl.project / "pid"))
    refused = whorl("session", "delete", idle, running)
    assert refused.returncode == 1 and "--force" in refused.stderr
    assert len(whorl.logs()) == 2 and alive(job)
    assert [row["id"] for row in whorl.json("session", "prune", "--older-than", "0")] == [idle]

    assert whorl("session", "delete", "--force", running).returncode == 0
    eventually(lambda: not alive(job))
    assert traces(whorl, running) == [] == whorl.json("list")


def test_prune_goes_by_age_and_spares_a_schedule_which_delete_ends(whorl, model):
    old = session(whorl)
    entries = [entry | {"time": entry["time"] - 40 * 86_400} for entry in whorl.entries()]
    whorl.logs()[0].write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    recent = session(whorl)
    scheduled = whorl.json("schedule", "add", "every 1h", "tick")["session"]

    assert whorl("session", "prune", "--dry-run").stdout == f"Would delete {old}  go\n"
    assert whorl.json("session", "prune", "--older-than", "6w") == [] and len(whorl.logs()) == 3
    assert [row["id"] for row in whorl.json("session", "prune")] == [old]
    assert [row["id"] for row in whorl.json("session", "prune", "--older-than", "0s")] == [recent]
    assert whorl("session", "delete", scheduled).returncode == 0
    assert traces(whorl, scheduled) == [] == whorl.json("schedule", "list")


@pytest.mark.slow
def test_worktrees_go_but_commits_and_output_stay(whorl, model):
    repository(whorl.project, {"a": "1", ".gitignore": "out/\n__pycache__/\n"})
    names = ("plain", "detached", "output", "gone")
    start = f"> for n in {names}: await rlm('kid', name=n, worktree=True).result()"
    Troupe(model, root=[start], kid=["done"] * len(names))
    assert whorl("-p", "root").returncode == 0
    roots = {entry["name"]: entry["worktree"]["root"] for entry in whorl.entries("spawned")}
    script = f"""
        mkdir {roots["plain"]}/__pycache__ {roots["output"]}/out
        touch {roots["plain"]}/__pycache__/a.pyc {roots["output"]}/out/model.bin
        rm -r {roots["gone"]}
        touch -d tomorrow {roots["plain"]}/a
    """
    subprocess.run(script, shell=True, check=True)
    git(roots["detached"], "checkout", "-q", "--detach")
    git(roots["detached"], "commit", "-q", "--allow-empty", "-m", "On no branch")
    git(whorl.project, "config", "filter.mine.clean", f"touch {whorl.root}/filtered; cat")
    (whorl.project / ".git" / "info" / "attributes").write_text("* filter=mine\n")

    (deleted,) = whorl.json("session", "delete", whorl.logs()[0].stem)
    assert len(deleted["kept"]) == 2 and "these files: out/." in " ".join(deleted["kept"])
    assert not (whorl.root / "filtered").exists()
    left = git(whorl.project, "worktree", "list").splitlines()[1:]
    assert [line.split()[0] for line in left] == [roots["output"]]
    assert [path.name for path in (whorl.home / "worktrees").glob("*/*/out/*")] == ["model.bin"]
    assert "On no branch" in git(whorl.project, "log", "--branches", "--format=%s")
    assert len(git(whorl.project, "branch", "--list", "whorl/*").splitlines()) == len(names) + 1


def test_a_deletion_that_a_crash_cut_short_is_no_session_and_is_finished_later(whorl):
    name = session(whorl)
    (log,) = whorl.logs()
    log.rename(log.with_suffix(".deleted"))  # its first step
    assert whorl.json("list") == [] and whorl("-p", "-r", name, "hi").returncode == 2
    assert whorl("session", "prune").returncode == 0
    assert traces(whorl, name) == [] and saved_files(whorl) == b""


def test_no_session_frees_its_checkpoints(whorl):
    (whorl.project / "a.txt").write_text("listed")
    session(whorl)
    (whorl.project / "a.txt").write_text("secret")
    session(whorl, flags=("--no-session",))
    assert b"listed" in saved_files(whorl) and b"secret" not in saved_files(whorl)


def test_what_is_not_a_session_is_not_deleted(whorl):
    name = session(whorl)
    (whorl.project / "src").mkdir()
    shutil.copy(whorl.logs()[0], whorl.project / "src.jsonl")
    (whorl.project / "0123456789ab.jsonl").write_text("{}\n")
    for wrong in ("./src.jsonl", "./0123456789ab.jsonl", "nobody", ""):
        assert whorl("session", "delete", name, wrong).returncode == 2
    assert whorl("session", "prune", "--older-than", "soon").returncode == 2
    assert whorl.json("session", "prune", "--older-than", "0", "--session-dir", ".") == []
    assert len(whorl.logs()) == 1 and len(list(whorl.project.iterdir())) == 3

    whorl.logs()[0].write_text("damaged")
    assert whorl("session", "delete", name).returncode == 0 and traces(whorl, name) == []


@pytest.mark.slow
def test_a_moved_project_is_freed_of_checkpoints_and_of_worktrees_that_are_gone(whorl, model):
    repository(whorl.project, {"a": "1"})
    Troupe(model, root=["> !echo 2 > a\nfor n in 'ab': await rlm('kid', name=n, worktree=True).result()"])
    assert whorl("-p", "root").returncode == 0
    whorl.project = whorl.project.rename(whorl.root / "renamed")
    assert whorl("-p", "-c", "go on").returncode == 0
    shutil.rmtree(whorl.entries("spawned")[0]["worktree"]["root"])

    (deleted,) = whorl.json("session", "delete", whorl.logs()[0].stem)
    assert deleted["kept"] == [] == traces(whorl, deleted["id"]) and saved_files(whorl) == b""
    assert len(git(whorl.project, "worktree", "list").splitlines()) == 1
