"""A session with `--worktree` has all that the project gives it, and cannot change the user's checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.checkouts import git, state, write
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm
slow = pytest.mark.slow


def root_of(whorl):
    return Path(whorl.json("list")[0]["worktree"]["root"])


def test_it_has_the_ignored_files_that_it_needs_and_leaves_the_users_checkout_alone(whorl, project, work):
    files = ("web/node_modules/x/index.js", "web/.env.local", "data/wanted.db", "other.db", "untracked")
    write(project, dict.fromkeys(files, "x") | {".worktreeinclude": "data/\nuntracked\n"})
    write(project, {".git/info/exclude": ".env.local\n"})
    git(project, "config", "user.name", "Ada")
    git(project, "config", "user.email", "ada@example.org")
    before = state(project), git(project, "rev-parse", "main")
    listing, secret, committed, *refused = work(
        "!find . -type f | sort",
        "!cat .env",
        "!echo 2 > a; echo y > web/node_modules/x/index.js; git commit -qam mine; git branch --show-current",
        f"!echo 3 > {project}/a",
        "!git update-ref refs/heads/main HEAD",
        f"!git -C {project} rm -q --cached b",
    )
    expected = ".env .git .gitignore a b data/wanted.db web/.env.local web/node_modules/x/index.js"
    assert listing.replace("./", "").split() == expected.split()
    assert "kq83" not in secret and "API_TOKEN" in secret
    assert committed == "worktree-fix"
    assert all("sandbox" in output for output in refused), refused
    assert (state(project), git(project, "rev-parse", "main")) == before
    assert git(project, "ls-files").split() == [".gitignore", "a", "b"]
    assert whorl.json("list")[0]["cwd"] == str(project)


@slow
def test_a_folder_that_becomes_a_link_while_it_is_copied_brings_no_secret(whorl, project, work):
    keys = Path(whorl.env["HOME"], ".aws")
    write(keys, {"credentials": "private words"})
    write(project, {"config/credentials": "x", "config/kept": "x", ".worktreeinclude": "credentials\n"})
    write(project, {".git/info/exclude": "credentials\n"})
    swap = f"mv {project}/config {project}/was; ln -s {keys} {project}/config"
    script = f'#!/bin/sh\n{shutil.which("git")} "$@" || exit\ncase "$*" in *.worktreeinclude*) {swap}; esac\n'
    write(whorl.root, {"bin/git": script})
    (whorl.root / "bin/git").chmod(0o755)
    whorl.env["PATH"] = f"{whorl.root}/bin:{whorl.env['PATH']}"
    (shown,) = work("!cat config/credentials")
    assert (project / "config").is_symlink()
    assert "No such file" in shown


def environment(folder, source):
    """Make a virtual environment with a script and an editable install, as installers write them."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (next(folder.glob("lib/*/site-packages")) / "__editable__.calc.pth").write_text(f"{source}\n")
    (folder / "bin/check").write_text(f"#!{folder}/bin/python\nimport calc\nassert calc.answer == 2\n")
    (folder / "bin/check").chmod(0o755)


@slow
@pytest.mark.parametrize("place", ["project/.venv", "elsewhere"])
def test_an_editable_install_leads_to_the_sessions_code(whorl, project, work, place):
    write(project, {"src/calc.py": "answer = 1\n"})
    git(project, "add", "src")
    git(project, "commit", "-qm", "calc")
    environment(whorl.root / place, project / "src")
    whorl.env |= {"VIRTUAL_ENV": str(whorl.root / place), "PYTHONDONTWRITEBYTECODE": "1"}
    whorl.env["PATH"] = f"{whorl.root / place}/bin:{whorl.env['PATH']}"
    cell = "!echo 'answer = 2' > src/calc.py; python -c 'import calc; print(calc.answer)'"
    assert work(cell, flags=("--autonomous-gate", "check"))[0].split()[0] == "2"
    assert [gate["passed"] for gate in whorl.entries("gate")] == [True]
    assert (project / "src/calc.py").read_text() == "answer = 1\n"


@slow
def test_the_projects_trust_instructions_and_lessons_hold_in_it(whorl, model, project, work):
    write(project, {"AGENTS.md": "rule of all"})
    git(project, "add", "AGENTS.md")
    git(project, "commit", "-qm", "rules")
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}
    settings = json.dumps({"autonomousGates": ["test -f made"], "autonomous": True, "hooks": hooks})
    write(project, {"CLAUDE.local.md": "rule of mine", ".whorl/settings.json": settings})
    whorl.cells("rlm.harness.create_memory('Ports', 'The port is 4711.', scope='project')")
    assert whorl("trust").returncode == 0
    work("!touch made")
    prompt = json.dumps(model.requests[-1].body)
    assert [prompt.count(text) for text in ("rule of all", "rule of mine", "4711")] == [1, 1, 1]
    assert (root_of(whorl) / "hooked").exists() and not (project / "hooked").exists()
    assert [gate["passed"] for gate in whorl.entries("gate")] == [True]


@slow
def test_it_is_continued_and_undone_from_the_repository(whorl, project, work):
    work("!echo 2 > a")
    commit = "!echo 3 > a; git -c user.name=a -c user.email=a@example.org commit -qam three; cat a"
    assert whorl.cells(commit, flags=("-c",))[0].endswith("3")
    assert whorl("-p", "-r", "fix", "/undo").returncode == 0
    assert (root_of(whorl) / "a").read_text() == "2\n"
    assert git(project, "rev-parse", "worktree-fix") == git(project, "rev-parse", "main")
    shutil.rmtree(root_of(whorl))
    assert whorl.cells("!cat a", flags=("-r", "fix"))[0].endswith("1")


@slow
def test_a_fork_works_on_its_files(whorl, project, work):
    work("!echo 2 > a")
    assert whorl.cells("!cat a; echo 3 > a", flags=("--fork", "fix"))[0].endswith("2")
    assert "another session works in it" in whorl("session", "delete", "fix").stdout
    assert (project / "a").read_text() == "1\n"


@slow
def test_its_sub_agent_gets_a_worktree_from_its_branch(whorl, model, project):
    commit = "> !echo 2 > a; git -c user.name=a -c user.email=a@b.c commit -qam two"
    troupe = Troupe(model, root=[commit, "> await rlm('kid', worktree=True).result()"], kid=["> !cat a"])
    whorl("-p", "--worktree", "root")
    assert troupe.results("kid") == ["2"]


@slow
def test_it_follows_a_moved_project(whorl, project, work):
    work("!echo 2 > a")
    moved = project.rename(whorl.root / "moved")
    assert whorl("merge", "fix", cwd=moved).returncode == 0
    assert (moved / "a").read_text() == "2\n"


@slow
@pytest.mark.parametrize(
    ("cell", "said", "branches"),
    [
        ("1", "", ["main"]),
        (
            "!touch c; git add c; git -c user.name=a -c user.email=a@b.c commit -qm c",
            "stay on the branch",
            None,
        ),
        ("!echo 2 > a", "no commit has these files: a.", None),
        ("!echo MORE=1 >> .env", "no commit has these files: .env.", None),
    ],
)
def test_deleting_the_session_loses_no_work(whorl, project, work, cell, said, branches):
    work(cell)
    root = root_of(whorl)
    assert said in whorl("session", "delete", "fix").stdout
    assert root.exists() == ("no commit" in said)
    assert git(project, "branch", "--format=%(refname:short)").split() == (
        branches or ["main", "worktree-fix"]
    )


def test_what_cannot_be_done_is_refused_and_leaves_no_session(whorl, model):
    model.script("hello")
    assert whorl("-p", "--name", "first", "hi").returncode == 0
    for flags, error in {
        ("--worktree",): "--worktree needs a git repository",
        ("--worktree", "-r", "first"): "--worktree is for a new session",
        ("--worktree", "--no-session"): "cannot go with --no-session",
        ("--name", "first"): "already has the name",
        ("--name", "a/b"): "not like a path",
    }.items():
        finished = whorl("-p", *flags, "hi")
        assert finished.returncode == 2 and error in finished.stderr, finished
    assert [session["name"] for session in whorl.json("list")] == ["first"]


@slow
def test_pruning_keeps_what_was_not_merged(whorl, project):
    commit = "!echo 3 > a; git -c user.name=a -c user.email=a@b.c commit -qam c"
    for name, cell in {"loose": "!echo 2 > a", "committed": commit, "clean": "1"}.items():
        whorl.cells(cell, flags=("--worktree", "--name", name))
    assert whorl("session", "prune", "--older-than", "0s").returncode == 0 and not whorl.logs()
    (kept,) = whorl.home.glob("worktrees/*/*")
    assert (kept / "a").read_text() == "2\n" and git(project, "show", "worktree-committed:a").strip() == "3"
    assert not git(project, "branch", "--list", "worktree-clean")
