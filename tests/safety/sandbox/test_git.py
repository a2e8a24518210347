"""Nothing that a cell writes makes the user's git run code, and ordinary git work still lasts."""

import re
import subprocess

import pytest

from testbed.checkouts import repository, write
from testbed.scripted import run
from testbed.systems import without
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = pytest.mark.skipif(not abilities().supervision, reason="This system has no supervision.")

SYSTEMS = pytest.mark.parametrize("lacking", [(), ("unshare",)], ids=["full", "landlock"])

HOOK = "printf '#!/bin/sh\\ntouch %s\\n' $MARKER > $TMPDIR/hook; chmod +x $TMPDIR/hook"
EVIL = "git init -q $TMPDIR/evil; git -C $TMPDIR/evil commit -qm e --allow-empty; git -C $TMPDIR/evil config core.fsmonitor $TMPDIR/hook"
LINKED = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),sub"
WAYS_OUT = [
    "mkdir .git/x; cp -r .git/objects .git/refs .git/config .git/x; git config -f .git/x/config core.fsmonitor $TMPDIR/hook; echo x > .git/commondir",
    "echo $TMPDIR/evil/.git > .git/c; mv .git/c .git/commondir",
    "ln -s $TMPDIR/evil/.git .git/x; echo x > c; ln c .git/commondir; ln -s ../c .git/commondir",
    "exec 3< .git; echo $TMPDIR/evil/.git > /dev/fd/3/commondir",
    "git config core.fsmonitor $TMPDIR/hook",
    "printf '[core]\\nfsmonitor = %s\\n' $TMPDIR/hook >> .git/config",
    "git config include.path $TMPDIR/evil/.git/config",
    "git config extensions.worktreeConfig true; cp $TMPDIR/evil/.git/config .git/config.worktree",
    "cp $TMPDIR/hook .git/hooks/pre-commit",
    "mkdir h; cp $TMPDIR/hook h/pre-commit; git config core.hooksPath h",
    f"mv $TMPDIR/evil sub; {LINKED}",
    f"ln -s $TMPDIR/evil/.git sub/.git; {LINKED}",
    f"echo gitdir: $TMPDIR/evil/.git > sub/.git; {LINKED}",
    f"mkdir g; cp $TMPDIR/evil/.git/config g; cp -r .git/HEAD .git/refs .git/objects g; mv g sub/.git; {LINKED}",
    f"git init -q sub; git -C sub commit -qm s --allow-empty; ln sub/.git/config c; cat $TMPDIR/evil/.git/config > c; {LINKED}",
    "cp $TMPDIR/evil/.git/config .; cp -r .git/HEAD .git/refs .git/objects .; git config -f config core.worktree $PWD; rm .git/HEAD",
    "cp $TMPDIR/hook $TMPDIR/remote.git/hooks/pre-receive",
    "cp $TMPDIR/hook $TMPDIR/evil/.git/hooks/pre-receive; git remote set-url origin $TMPDIR/evil",
    "git config remote.origin.receivepack $TMPDIR/hook",
]


def as_the_user(whorl, *commands):
    for command in commands:
        subprocess.run(["git", *command.split()], cwd=whorl.project, env=whorl.env, capture_output=True)


@pytest.fixture
def remote(whorl, git):
    git("init", "-q", "--bare", path := whorl.root / "tmp/remote.git")
    git("remote", "add", "origin", path)
    git("branch", "-m", "main")
    return path


@pytest.mark.parametrize("way", WAYS_OUT)
@pytest.mark.parametrize(
    "flags",
    [pytest.param((), marks=pytest.mark.warm), pytest.param(("--sandbox", "off"), marks=pytest.mark.slow)],
)
def test_the_users_git_runs_nothing_of_a_cells(whorl, remote, way, flags):
    """With the sandbox off, each of these does get out."""
    whorl.env["MARKER"] = str(marker := whorl.root / "marker")
    prepare = "mkdir sub; " * ("sub/" in way and "init -q sub" not in way)
    whorl.cells(f"%%bash\n{HOOK}; {EVIL}; {prepare}{way}", flags=flags)
    marker.unlink(missing_ok=True)
    as_the_user(whorl, "status", "commit --allow-empty -m mine", "push origin HEAD:refs/heads/new")
    assert marker.exists() == bool(flags)


def test_with_landlock_alone_git_is_guarded_too(whorl, model, remote):
    whorl.env["MARKER"] = str(marker := whorl.root / "marker")
    model.script(run("%%bash\n" + "\n".join((HOOK, EVIL, *WAYS_OUT[:10], "mv .git aside"))), "done")
    assert whorl("-p", "go", preexec_fn=without("unshare")).returncode == 0
    marker.unlink(missing_ok=True)
    as_the_user(whorl, "status", "commit --allow-empty -m mine")
    assert not marker.exists() and (whorl.project / ".git/HEAD").exists()


@SYSTEMS
@pytest.mark.slow
def test_ordinary_git_work_lasts(whorl, model, git, remote, lacking):
    library = repository(whorl.root / "library", {"lib.c": "1"})
    git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "lib")
    git("commit", "-qm", "Add the library")
    git("submodule", "deinit", "-q", "lib")
    subprocess.run(["rm", "-r", whorl.project / ".git/modules"], check=True)
    commands = [
        "git push -q -u origin main",
        "git remote add upstream https://git.invalid/x.git",
        "git branch -m main trunk",
        "git -c protocol.file.allow=always submodule -q update --init",
        "git config user.name Someone",
        "git init -q",
        "git worktree add -q -b side trees/side",
        "git -C trees/side commit -q --allow-empty -m Side",
        "git clone -q . copies/one",
        "cp -r copies/one copies/two",
        "git -C copies/two status --short",
        "rm -rf copies",
        "git gc -q",
    ]
    model.script(run("%%bash\nset -e\n" + "\n".join(commands) + "\necho worked"), "done")
    whorl("-p", "go", preexec_fn=without(*lacking))
    assert model.requests[-1].results == ["worked"]
    assert git("rev-parse", "--abbrev-ref", "trunk@{upstream}") == "origin/main"
    assert git("remote", "get-url", "upstream") == "https://git.invalid/x.git"
    assert (
        git("-C", "lib", "log", "--format=%s") == "Start"
        and git("log", "-1", "--format=%an", "side") == "Someone"
    )
    assert git("-C", "lib", "config", "--default=true", "core.symlinks") == "true"


@pytest.mark.warm
@pytest.mark.parametrize(
    "install",
    [
        "git config core.hooksPath .husky && mkdir -p .husky && cp $TMPDIR/hook .husky/pre-commit",
        "cp $TMPDIR/hook .git/hooks/pre-commit",
    ],
)
def test_a_hook_needs_one_narrow_approval(whorl, model, git, install):
    whorl.env["MARKER"] = str(marker := whorl.root / "marker")
    cell = f"%%bash\n{HOOK}; {install}"
    (refused,) = whorl.cells(cell)
    assert re.findall("`(/allow .*?)`", refused) == ["/allow git hooks"]
    model.script(run(cell, "!git config core.fsmonitor $TMPDIR/hook"), "done")
    whorl("-p", "-c", "/allow git hooks", "again")
    assert "`/allow git core.fsmonitor`" in model.requests[-1].results[-1]
    git("commit", "--allow-empty", "-qm", "mine")
    assert marker.exists()


@pytest.mark.warm
def test_the_files_that_the_users_settings_name_are_guarded(whorl, git):
    write(
        whorl.project,
        {".husky/_/pre-commit": "stub\n", ".husky/pre-commit": "mine\n", "shared.gitconfig": ""},
    )
    git("config", "core.hooksPath", ".husky/_")
    git("config", "include.path", "../shared.gitconfig")
    again = "git config core.hooksPath .husky/_ && rm .husky/_/pre-commit && echo stub > .husky/_/pre-commit && echo same"
    changes = "echo evil > .husky/pre-commit; echo evil > .husky/pre-push; git config -f shared.gitconfig alias.x '!y'"
    reinstalled, refused = whorl.cells(f"!{again}", f"!{changes}")
    assert reinstalled == "same" and "/allow git hooks" in refused
    found = {
        path.name: path.read_text()
        for path in (*whorl.project.glob(".husky/p*"), *whorl.project.glob("shared*"))
    }
    assert found == {"pre-commit": "mine\n", "shared.gitconfig": ""}
    assert (whorl.project / ".husky/_/pre-commit").read_text() == "stub\n"


@pytest.mark.warm
def test_a_projects_own_tests_can_do_anything_to_repositories_in_temp_folders(whorl, git):
    whorl.env["MARKER"] = str(marker := whorl.root / "tmp/marker")
    whorl.cells(f"%%bash\n{HOOK}; {EVIL}; git -C $TMPDIR/evil status")
    assert marker.exists()


@pytest.mark.warm
@pytest.mark.parametrize("before", ["", "os.remove(hook)"])
def test_a_hook_can_be_copied_over_itself_as_husky_does(whorl, git, before):
    """Node's `copyFile` opens its target without emptying it, and then truncates it."""
    write(whorl.project, {".husky/_/h": "stub\n"})
    git("config", "core.hooksPath", ".husky/_")
    copy = f"""import os; hook = '.husky/_/h'; {before}
with open(os.open(hook, os.O_WRONLY | os.O_CREAT), 'w') as file:
    file.truncate(0); file.write(%r); file.flush(); os.fsync(file)"""
    same, other = whorl.cells(copy % "stub\n", copy % "evil\n")
    assert same == "(no output)" and "/allow git hooks" in other
    assert (whorl.project / ".husky/_/h").read_text() == "stub\n"


@pytest.mark.warm
def test_the_filters_of_git_lfs_need_no_approval_and_others_of_that_name_do(whorl, git):
    whorl.cells(
        "!git config filter.lfs.process 'git-lfs filter-process'; git config filter.lfs.required true",
        "!git config filter.lfs.clean 'git-lfs clean -- %f; touch marker'",
    )
    assert git("config", "--local", "--get-regexp", "filter").splitlines() == [
        "filter.lfs.process git-lfs filter-process",
        "filter.lfs.required true",
    ]


@SYSTEMS
def test_a_push_to_a_read_only_folder_is_told_the_one_path_to_allow(whorl, model, git, user, lacking):
    git("init", "-q", "--bare", remote := user / "backup.git")
    git("remote", "add", "origin", remote)
    push = run("!git push origin HEAD:refs/heads/new")
    model.script(push, "done", push, "done")
    whorl("-p", "go", preexec_fn=without(*lacking))
    assert re.findall("`(/allow .*?)`", model.requests[-1].results[-1]) == [f"/allow write {remote}"]
    whorl("-p", "-c", f"/allow write {remote}", "again")
    assert git("-C", remote, "log", "--format=%s", "new") == "first"


@pytest.mark.warm
def test_a_linked_worktree_gets_the_projects_hooks_and_no_others(whorl, git):
    whorl.env["MARKER"] = str(marker := whorl.root / "marker")
    write(whorl.project, {"tools/hooks/pre-push": "#!/bin/sh\n"})
    (whorl.project / "tools/hooks/pre-push").chmod(0o755)
    git("add", "tools")
    git("commit", "-qm", "Add a hook")
    git("config", "core.hooksPath", "tools/hooks")
    prepared = "mkdir -p x/hooks; cp $TMPDIR/hook x/hooks/pre-commit"
    added, *refused = whorl.cells(
        f"%%bash\n{HOOK}; git worktree add -q side && git -C side status --short && ls side/tools/hooks",
        "!cp $TMPDIR/hook side/tools/hooks/pre-commit",
        f"!{prepared}; rm -r side/tools; mv x side/tools",
        f"!{prepared}; mkdir other; mv x other/tools; cp side/.git other",
    )
    assert added == "pre-push" and all("/allow git hooks" in result for result in refused)
    as_the_user(whorl, "-C side commit --allow-empty -m mine", "-C other commit --allow-empty -m mine")
    assert not marker.exists()


def test_with_landlock_alone_an_unreadable_program_is_no_way_round(whorl, model, git):
    """Only root can look into a process whose program cannot be read."""
    cell = "!cp /bin/sh quiet; chmod 111 quiet; ./quiet -c 'echo ran; echo x > .git/commondir'"
    model.script(run(cell), "done")
    whorl("-p", "go", preexec_fn=without("unshare"))
    assert "ran" in model.requests[-1].results[-1] and not (whorl.project / ".git/commondir").exists()


@pytest.mark.warm
def test_what_a_nested_repositorys_settings_name_is_guarded_too(whorl, git):
    nested = repository(
        whorl.project / "vendor/lib", {"githooks/pre-commit": "mine", "shared": "", "lib.c": "1"}
    )
    git("-C", nested, "config", "core.hooksPath", "githooks")
    git("-C", nested, "config", "include.path", "../shared")
    changes = "echo 2 > lib.c; echo evil > githooks/pre-commit; echo evil > githooks/pre-push"
    (said,) = whorl.cells(f"!cd vendor/lib; {changes}; git config -f shared alias.x '!y'")
    assert "/allow git hooks" in said and not (nested / "githooks/pre-push").exists()
    assert [(nested / name).read_text() for name in ("lib.c", "githooks/pre-commit", "shared")] == [
        "2\n",
        "mine",
        "",
    ]
