"""Whatever a worktree's child does with git, its work is kept and its report says where."""

import re
import subprocess

import pytest

from testbed.scratch import written
from testbed.scripted import error
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm

SAVE = "save() { echo $1 > ${2:-$1}; git add -A; git commit -qm $1; }; own=$(git branch --show-current)"
IDENTITY = '[user]\nname = a\nemail = a@example.org\n[protocol "file"]\nallow = always\n'
FINISH = [
    "> h = rlm('kid', name='kid', worktree=True); print(await h.result())",
    "> print(h.diff())",
    "> rlm.delete_subagent(h)",
    "> print(h.branch)",
]


@pytest.fixture
def git(whorl):
    """Run a shell line in a repository whose branch `other` conflicts with any change to the file `a`."""

    def shell(line):
        options = {"cwd": whorl.project, "env": whorl.env, "text": True}
        return subprocess.check_output(f"set -e; {line}", shell=True, **options).strip()

    (whorl.root / "gitconfig").write_text(IDENTITY)
    whorl.env["GIT_CONFIG_GLOBAL"] = str(whorl.root / "gitconfig")
    (whorl.project / ".gitignore").write_text("out/\nnode_modules/\n*.pyc\n")
    shell(f"git init -qb main; {SAVE}; save a; git checkout -qb other; save theirs a; git checkout -q main")
    return shell


def does(whorl, script):
    """A cell that runs these shell commands."""
    (whorl.root / "script").write_text(f"{SAVE}\n{script}\n")
    return f"> !bash {whorl.root / 'script'}"


def on_branches_in(git, report):
    """The lines of all the files on the branches that a report names."""
    named = set(re.findall(r"[\w/-]+", report)) & set(git("git branch --format='%(refname:short)'").split())
    return {line for branch in named for line in git(f"git grep -h '' {branch}").splitlines()}


@pytest.mark.parametrize(
    ("script", "branch"),
    [
        ("git checkout -q --detach; save work", "whorl/kid-"),
        ("git checkout -qb side-road; save work", "side-road"),
        ("save work; git branch -m renamed", "renamed"),
        ("save work; git checkout -q --detach main; git branch -D $own", "whorl/kid-"),
        ("git checkout -q --detach; save work; git checkout -q $own", "whorl/kid-"),
        ("git checkout -qb side-road; save work; git checkout -q other", "side-road"),
        ("save draft work; echo work > work; git commit -qa --amend -m work", "whorl/kid-"),
    ],
    ids=["detached", "changed", "renamed", "deleted", "left behind", "left for another", "amended"],
)
@pytest.mark.slow
def test_the_report_the_handle_and_the_diff_lead_to_the_commits(whorl, git, play, script, branch):
    git("git config core.logAllRefUpdates false")
    report, diff, deleting, named = play(root=FINISH, kid=[does(whorl, script)]).results()
    assert named.startswith(branch) and f"Its work is on the branch {named} " in report
    assert git(f"git show {named}:work") == "work" and "+work" in diff and "other commits" not in report
    assert deleting == "(no output)" and len(git("git worktree list").splitlines()) == 1


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("save one; git reset -q --hard main; save two", "other commits"),
        ("save one; git update-ref -d refs/heads/$own; rm one; echo two > two", "other commits"),
        ("save one a; git rebase other; echo two > two", "rebase half done"),
        ("echo x > a; save one a; echo two > .gitignore; git rebase --autostash other", "git stash apply"),
        ("save one a; git merge other; echo two > a", "merge half done"),
        ("echo one > a; git stash -q; save two", "git stash apply"),
        ("save one; echo two > two; touch $(git rev-parse --git-path index.lock)", "as it left them"),
        ("mkdir in; cd in; git init -q; save one; echo two > two", "nested repository in"),
        (
            "git clone -q . out/lib; git submodule -q add $PWD/out/lib lib; rm -rf out; cd lib\n"
            "git checkout -q --detach; save one; git checkout -q HEAD~; save two",
            "nested repository lib",
        ),
    ],
    ids=["reset", "unborn", "rebase", "autostash", "merge", "stash", "locked", "nested", "submodule"],
)
@pytest.mark.slow
def test_work_that_is_off_the_main_line_is_on_branches_that_the_report_names(whorl, git, play, script, words):
    whorl.settings(sandbox="off" if "submodule" in script else "workspace")  # it writes to .git/config
    git("echo mine > a; git stash -q")
    report = play(root=FINISH, kid=[does(whorl, script)]).results()[0]
    kept = on_branches_in(git, report)
    assert words in report and {"one", "two"} <= kept and "mine" not in kept
    assert len(git("git branch --list 'whorl/*'").splitlines()) <= 3, "deleting it saved the same work again"
    assert git("git log --format=%s main; git log --format=%s other").split() == ["a", "theirs", "a"]


@pytest.mark.slow
def test_ignored_output_is_listed_and_outlives_the_child(whorl, git, play):
    script = (
        "mkdir -p out/env node_modules; echo m | tee out/model.bin out/env/pyvenv.cfg node_modules/x a.pyc"
    )
    troupe = play(root=FINISH, kid=[does(whorl, script), "> rlm.reply(7)"])
    answer, _, deleting, _ = troupe.results()
    assert "1 ignored file" in answer and "out/model.bin" in answer and answer.endswith("7")
    assert "out/model.bin" in deleting and "changed nothing" not in deleting
    (model,) = whorl.home.glob("worktrees/*/*/out/model.bin")
    git(deleting.rpartition(": ")[2].removesuffix("]"))
    assert not model.exists()


@pytest.mark.slow
def test_dependencies_and_caches_do_not_keep_a_worktree(whorl, git, play):
    troupe = play(root=FINISH, kid=[does(whorl, "mkdir node_modules; touch node_modules/x a.pyc")])
    assert "changed nothing" in troupe.results()[0] and len(git("git worktree list").splitlines()) == 1


@pytest.mark.parametrize("ending", ["failed", "stopped", "deleted"])
@pytest.mark.slow
def test_a_child_that_does_not_finish_loses_nothing(whorl, model, git, ending):
    ready = whorl.project / "ready"
    work = f"git checkout -q --detach; save one; echo two > two; echo yes > {ready}"
    delete = "\n!until [ -e ready ]; do sleep 0.01; done\nrlm.delete_subagent(h)"
    troupe = Troupe(
        model,
        root=["> h = rlm('kid', worktree=True)" + (delete if ending == "deleted" else "")],
        kid=[does(whorl, work), error(404, "No.") if ending == "failed" else "> !sleep 999"],
    )
    client = whorl.start("-p", "root")
    written(ready)
    if ending == "stopped":
        whorl("stop", whorl.logs()[0].stem)
    client.wait(60)
    report = troupe.results()[0] if ending == "deleted" else whorl.entries("reported")[0]["text"]
    assert {"one", "two"} <= on_branches_in(git, report)
