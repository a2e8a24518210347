"""/undo takes back what its own session did, in a turn that anyone began."""

import os
import random
import signal
import threading

import psutil
import pytest

from testbed.checkouts import git, history, state, write
from testbed.scratch import eventually, written
from testbed.scripted import run

pytestmark = pytest.mark.warm

LINES = "".join(f"line {number}\n" for number in range(20))


def contents(root):
    return {name: data.decode() for name, (_, data) in state(root).items() if data}


def waiting_cell(whorl, before, after):
    """A cell that does `before`, waits for the test, and does `after`."""
    return run(f"!{before}; echo $$ > $TMPDIR/waiting; until [ -e $TMPDIR/go ]; do sleep 0.01; done; {after}")


def wait_and_go(whorl, meanwhile):
    written(whorl.root / "tmp/waiting")
    meanwhile()
    write(whorl.root, {"tmp/go": ""})


@pytest.mark.parametrize("flags", [(), ("--sandbox", "off")], ids=["watched", "unwatched"])
def test_what_others_did_before_between_and_after_its_cells_stays(whorl, model, flags):
    write(whorl.project, {"notes.txt": "old", "shared.txt": "old"})

    def while_thinking(_):
        write(whorl.project, {"between.txt": "mine", "shared.txt": "mine"})
        return run("!echo A > a2.txt; echo A > shared.txt; rm between.txt")

    model.script(run("!echo A > a.txt"), while_thinking, "done", run("!echo B > b.txt"), "done")
    whorl("-p", *flags, "A's work")
    first = whorl.logs()[-1].stem
    whorl("-p", "B's work")
    write(whorl.project, {"notes.txt": "mine"})
    assert whorl("-p", "-r", first, "/undo").returncode == 0
    mine = dict.fromkeys(("notes.txt", "shared.txt", "between.txt"), "mine")
    assert contents(whorl.project) == mine | {"b.txt": "B\n"}


@pytest.mark.usefixtures("watched")
def test_what_others_did_while_a_cell_ran_stays(whorl, project, model):
    model.script(waiting_cell(whorl, "echo A > a.txt", "echo A > app.py; git clean -fdq"), "done")
    client = whorl.start("-p", "go", "/undo")
    mine = {"app.py": "edited", "src/staged.py": "edited", "drafts/new.txt": "made, and then cleaned away"}
    expected = contents(project) | mine
    wait_and_go(whorl, lambda: write(project, mine))
    client.communicate()
    assert "Removing" not in model.requests[-1].results[-1] and contents(project) == expected


@pytest.mark.usefixtures("watched")
def test_an_edit_of_a_file_that_the_running_cell_has_changed_stays(whorl, model):
    def edit():
        eventually(lambda: whorl.entries("files_changed"))
        with (whorl.project / "app.txt").open("a") as file:
            file.write("mine\n")

    write(whorl.project, {"app.txt": LINES})
    model.script(waiting_cell(whorl, "sed -i 's/line 2$/agent/' app.txt", "true"), "done")
    client = whorl.start("-p", "go", "/undo")
    wait_and_go(whorl, edit)
    client.communicate()
    assert contents(whorl.project) == {"app.txt": LINES + "mine\n"}


def test_a_file_that_both_changed_is_merged_or_left(whorl, model):
    write(whorl.project, {"apart.txt": LINES, "same.txt": LINES})
    model.script(run("!sed -i 's/line 2$/agent/' apart.txt same.txt"), "done")
    whorl("-p", "go")
    edited = LINES.replace("line 2\n", "agent\n")
    write(whorl.project, {"apart.txt": edited + "mine\n", "same.txt": edited.replace("agent", "mine")})
    shown = whorl("-p", "-c", "/undo").stdout
    assert contents(whorl.project) == {
        "apart.txt": LINES + "mine\n",
        "same.txt": edited.replace("agent", "mine"),
    }
    assert "left as they are:\n- same.txt: someone else has changed it since" in shown
    advice = shown.partition("version: git ")[2].replace("PATH", "same.txt")
    assert git(whorl.root, *advice.split()) == LINES


def test_the_users_own_work_in_git_stays(whorl, project, model):
    git(project, "pack-refs", "--all")
    before = history(project)
    model.script(run("!git branch -D idea; git stash drop; git commit -qm Agent; git branch theirs"), "done")
    whorl("-p", "go")
    git(project, "tag", "-d", "v1")
    git(project, "add", "notes.txt")
    write(project, {"app.py": "mine\n"})
    git(project, "stash", "push", "-qm", "Mine", "app.py")
    git(project, "branch", "-f", "theirs", "HEAD~")
    shown = whorl("-p", "-c", "/undo").stdout
    after = history(project)
    assert git(project, "branch", "--format=%(refname:short)").split() == ["idea", "main", "theirs"]
    assert "v1" not in after["refs"] and git(project, "log", "--format=%s") == "Start\n"
    assert after["stashes"].endswith(" On main: Mine\n" + before["stashes"])
    assert git(project, "diff", "--cached", "--name-only").split() == ["notes.txt", "src/staged.py"]
    assert "- .git/refs/heads/theirs: someone else has changed it since" in shown


def test_a_branch_that_the_user_has_checked_out_since_stays(whorl, project, model):
    model.script(run("!git branch feature"), "done")
    whorl("-p", "go")
    git(project, "checkout", "-q", "feature")
    before = history(project)
    shown = whorl("-p", "-c", "/undo").stdout
    assert history(project) == before and "- .git/refs/heads/feature: it is checked out" in shown


def test_refs_go_back_after_the_user_has_packed_them(whorl, project, model):
    before = history(project)
    model.script(run("!git commit -qm Agent; git branch feature"), "done")
    whorl("-p", "go")
    git(project, "gc", "-q")
    shown = whorl("-p", "-c", "/undo").stdout
    assert history(project) == before and "Not restored" not in shown


def test_a_branch_comes_back_with_commits_that_the_user_has_pruned(whorl, project, model):
    before = history(project)
    model.script(run("!git branch -D idea; git stash drop"), "done")
    whorl("-p", "go")
    git(project, "reflog", "expire", "--expire=now", "--all")
    git(project, "gc", "-q", "--prune=now")
    whorl("-p", "-c", "/undo")
    assert history(project) == before


def test_two_sessions_at_work_together_each_take_back_their_own(whorl, project, model, watched):
    def fill(name, other):
        wait = f"touch $TMPDIR/{name}; until [ -e $TMPDIR/{other} ]; do sleep 0.01; done"
        return run(f"!{wait}; for n in $(seq 20); do mkdir {name}; touch {name}/x; mv {name} {name}$n; done")

    before = state(project)
    model.script(fill("a", "b"), fill("b", "a"), "done", "done")
    first = whorl.start("-p", "one")
    eventually((whorl.root / "tmp/a").exists)
    session = whorl.logs()[-1].stem
    whorl("-p", "two")
    first.communicate()
    whorl("-p", "-r", session, "/undo")
    assert state(project).keys() - before.keys() == {f"b{n}{x}" for n in range(1, 21) for x in ("", "/x")}


@pytest.mark.usefixtures("watched")
def test_a_file_that_the_user_edited_deep_in_a_moved_folder_is_theirs(whorl, project, model):
    model.script(waiting_cell(whorl, "true", "mv data gone; rm -r gone"), "done")
    client = whorl.start("-p", "go", "/undo")
    expected = contents(project) | {"data/deep/more.csv": "mine"}
    wait_and_go(whorl, lambda: write(project, {"data/deep/more.csv": "mine"}))
    client.communicate()
    assert contents(project) == expected


def test_an_interrupted_turn_is_undone(whorl, project, model):
    before = state(project), history(project)
    model.script(waiting_cell(whorl, "git branch -D idea; git clean -fdx", "true"))
    client = whorl.start("-p", "go")
    written(whorl.root / "tmp/waiting")
    client.send_signal(signal.SIGINT)
    client.communicate()
    whorl("-p", "-c", "/undo")
    assert (state(project), history(project)) == before


def test_what_may_be_a_jobs_work_or_the_users_is_left_and_named(whorl, model):
    def while_thinking(_):
        write(whorl.project, {"unclear.txt": "whose?"})
        return run("job.kill()")

    model.script(run("job = bash('sleep 60')\n!echo A > a.txt"), while_thinking, "done")
    shown = whorl("-p", "--sandbox", "off", "go", "/undo").stdout
    assert contents(whorl.project) == {"unclear.txt": "whose?"}
    assert "- unclear.txt: Whorl cannot tell whose change it is" in shown


@pytest.mark.usefixtures("watched")
def test_the_work_of_jobs_sub_agents_and_open_files_is_the_sessions(whorl, model):
    connect = "import sqlite3\ndb = sqlite3.connect('shop.db')\ndb.execute('create table t (x)'); db.commit()"
    children = "await (await rlm('one')).result(); await (await rlm('two', inherit=True)).result()"
    model.script(run(connect), "made")
    model.script(
        run("db.execute('insert into t values (1)'); db.commit()\njob = bash('echo 1 > job.txt')\nawait job")
    )
    model.script(run(children), run("!echo 1 > one.txt"), "one", run("!echo 2 > two.txt"), "two", "done")
    model.script(run("sqlite3.connect('shop.db').execute('select * from t').fetchall()"), "read")
    whorl("-p", "first", "second", "/undo", "third")
    assert model.requests[-1].results[-1].endswith("[]")
    assert [path.name for path in whorl.project.iterdir()] == ["shop.db"]


@pytest.mark.usefixtures("watched")
def test_what_a_gate_destroys_comes_back(whorl, project, model):
    model.script("done")
    assert whorl("-p", "--autonomous-gate", "rm .env", "go", "/undo").returncode == 0
    assert (project / ".env").read_text() == "A=1\n"


def test_a_tick_has_a_diff_and_an_undo(whorl, model):
    write(whorl.project, {"app.py": "x = 1\n"})
    model.script(run("edit('app.py', '1', '2')"), "done")
    whorl("schedule", "add", "in 1s", "Edit app.py")
    eventually(lambda: len(whorl.entries("reply")) == 2)
    session = whorl.logs()[-1].stem
    assert "-x = 1\n+x = 2" in whorl("send", "--wait", session, "/diff").stdout
    assert "Restored 1 file" in whorl("send", "--wait", session, "/undo").stdout
    assert contents(whorl.project) == {"app.py": "x = 1\n"}


def test_each_turn_of_a_goal_is_undone_by_itself(whorl, model):
    model.script(run("!echo 1 > a"), "one", run("!echo 2 > b"), "two", run("goal.complete()"), "three")
    assert whorl("-p", "--goal", "Write files.", "go").returncode == 0
    whorl("-p", "-c", "/undo")  # the last turn changed nothing, and goes with the one before it
    assert contents(whorl.project) == {"a": "1\n"}
    whorl("-p", "-c", "/undo")
    assert contents(whorl.project) == {}


@pytest.mark.cold
@pytest.mark.usefixtures("watched")
def test_what_a_cell_did_before_a_crash_is_still_known(whorl, project, model):
    before = contents(project)
    model.script(waiting_cell(whorl, "rm -r .env data; echo A > a.txt", "true"))
    whorl.start("-p", "go")
    written(whorl.root / "tmp/waiting")
    whorl.close()
    write(project, {"notes.txt": "mine"})
    model.otherwise = "done"
    whorl("-p", "-c", "go on")
    whorl("-p", "-c", "/undo", "/undo")
    assert contents(project) == before | {"notes.txt": "mine"}


@pytest.mark.cold
@pytest.mark.usefixtures("watched")
def test_writes_go_on_when_the_zygote_dies_and_after_whorl_has_ended(whorl, model):
    def kill_zygote():
        children = psutil.Process(whorl.daemon()).children()
        (zygote,) = (each for each in children if "inside.zygote" in " ".join(each.cmdline()))
        os.kill(zygote.pid, signal.SIGKILL)

    detached = "setsid sh -c 'timeout 60 cat $TMPDIR/fifo; echo late > late.txt' > /dev/null 2>&1 &"
    os.mkfifo(whorl.root / "tmp/fifo")
    model.script(waiting_cell(whorl, "true", f"echo A > a.txt; {detached}"), "done")
    client = whorl.start("-p", "go")
    wait_and_go(whorl, kill_zygote)
    client.communicate()
    assert contents(whorl.project) == {"a.txt": "A\n"}
    whorl("shutdown")
    eventually(lambda: not whorl.processes())
    (whorl.root / "tmp/fifo").write_text("")
    assert written(whorl.project / "late.txt") == "late"


DESTRUCTIVE = [
    "rm -rf .git",
    "rm -rf .git/refs .git/objects",
    "git clean -fdx",
    "git clean -fdX",
    "git branch -D idea",
    "git stash drop",
    "git stash clear",
    "git stash -u",
    "git stash pop",
    "git tag -d v1",
    "git reset --hard idea",
    "git checkout --orphan fresh; git rm -rf .",
    "git add -A; git commit --amend -m Amended",
    "git add app.py; git commit -m More; git rebase idea",
    "git reflog expire --expire=now --all; git gc --prune=now",
    "git pack-refs --all",
    "git update-ref -d HEAD",
    "mv .env env.old",
    "mv data src/data",
    "mv mine theirs",
    "rm -rf src data",
    "rm -rf ./*",
    "rm .gitignore",
    "echo oops > app.py; echo oops > .env",
    "sed -i s/1/9/ app.py data/rows.csv",
    "rm -rf src; ln -s data src",
    "rm -f app.py; mkdir -p app.py/inner; touch app.py/inner/file",
    "chmod -R go-rwx data src",
    "tar czf all.tgz --remove-files data notes.txt",
]


class OutsideWriter(threading.Thread):
    """Someone who keeps saving new files in the project, as an editor does."""

    def __init__(self, whorl):
        super().__init__()
        self.whorl, self.saved, self.stopped = whorl, {}, threading.Event()

    def run(self):
        number = 0
        while not self.stopped.wait(0.02):
            number += 1
            draft = self.whorl.root / "draft"
            draft.write_text(f"saved {number}")
            self.saved[name := f"outside-{number}.txt"] = f"saved {number}"
            draft.rename(self.whorl.project / name)


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 100))]
)
def test_random_destruction_is_undone_and_an_outside_writer_loses_nothing(whorl, project, model, seed):
    chance = random.Random(seed)
    write(project, {"mine/draft.txt": "untracked\n"})
    before = state(project), history(project)
    cells = ["; ".join(chance.sample(DESTRUCTIVE, chance.randint(1, 3))) for _ in range(3)]
    model.script(*(run(f"!export GIT_CEILING_DIRECTORIES=$PWD/..; {cell}") for cell in cells), "done")
    writer = OutsideWriter(whorl)
    writer.start()
    try:
        assert whorl("-p", "go").returncode == 0
        undone = whorl("-p", "-c", "/undo")
    finally:
        writer.stopped.set()
        writer.join()
    assert undone.returncode == 0, undone.stderr
    outside = {name: text for name, text in contents(project).items() if name.startswith("outside-")}
    assert outside == writer.saved, (cells, undone.stdout)
    rest = {name: found for name, found in state(project).items() if name not in outside}
    assert (rest, history(project)) == before, (cells, undone.stdout)
