"""`whorl review`, `merge` and `discard`, and `/review`."""

import shutil
from pathlib import Path

import pytest

from testbed.checkouts import git, state, write
from testbed.scratch import eventually
from testbed.scripted import run
from testbed.troupe import Troupe

pytestmark = pytest.mark.warm
slow = pytest.mark.slow

COMMIT = "git -c user.name=a -c user.email=a@example.org commit -qam"


def commit(project, **files):
    write(project, files)
    git(project, "commit", "-qam", "mine")


def everything(project):
    return state(project), git(project, "rev-parse", "HEAD"), git(project, "status", "--porcelain")


def test_work_is_reviewed_and_then_merged_beside_the_users_own(whorl, project, work):
    work(
        f"!echo 2 > a; {COMMIT} two; cp .env leak; printf 'x\\033[2Jy\\n' > new; echo '* -diff' > .gitattributes",
        flags=("--autonomous-gate", "echo all good"),
    )
    shown = whorl("review", "fix").stdout
    assert "-1\n+2\n" in shown and "+x\\x1b[2Jy" in shown and "leak (new, +1 -0)" in shown
    assert "kq83" not in shown and "\x1b" not in shown
    assert "`echo all good` passed" in shown and "| all good" in shown and "older" not in shown
    assert "whorl merge fix" in shown and "whorl discard fix" in shown

    git(project, "config", "user.name", "Ada")
    commit(project, b="2\n")
    write(project, {"b": "3\n", "staged": "s"})
    git(project, "add", "staged")
    merged = whorl("merge", "fix")
    assert merged.returncode == 0 and "Merged 4 files into main" in merged.stdout, merged
    assert [(project / name).read_text() for name in "ab"] == ["2\n", "3\n"]
    assert git(project, "status", "--porcelain") == " M b\nA  staged\n"
    assert git(project, "log", "-2", "--first-parent", "--format=%an").split() == ["Ada", "T"]
    assert git(project, "branch") == "* main\n" and len(git(project, "worktree", "list").splitlines()) == 1
    assert "has been merged" in whorl("merge", "fix").stdout


@slow
def test_evidence_that_is_older_than_the_diff_is_marked(whorl, project, work):
    work("!echo 2 > a", flags=("--autonomous-gate", "true", "--autonomous-gate", "date +%N > log.db"))
    assert "older" not in whorl("review", "fix").stdout
    with open(whorl.json("list")[0]["worktree"]["root"] + "/b", "a") as file:
        file.write("later\n")
    assert whorl("review", "fix").stdout.count("older than this diff") == 2
    merged = whorl("merge", "fix").stdout
    assert "`true` has not passed on this version" in merged
    assert "no commit has these files: log.db" in merged


@slow
def test_a_session_without_a_worktree_is_reviewed_too(whorl, project):
    whorl.cells("!echo 2 > a", flags=("--name", "plain"))
    shown = whorl("review", "plain").stdout
    assert "-1\n+2" in shown and "no gate" in shown and "whorl merge" not in shown
    for command in ("merge", "discard"):
        refused = whorl(command, "plain")
        assert refused.returncode == 2 and "whorl send plain /undo" in refused.stderr


@slow
def test_conflicts_change_nothing_until_the_agent_has_resolved_them(whorl, model, project, work):
    work("!echo theirs > a")
    commit(project, a="ours\n", b="2\n")
    before = everything(project)
    refused = whorl("merge", "fix")
    assert refused.returncode == 1 and "\n  a\n" in refused.stderr and "merge --resolve fix" in refused.stderr

    model.script("I would rather not.")
    assert "whorl review fix" in whorl("merge", "--resolve", "fix").stdout
    model.script(run("!echo both > a"), "done")
    whorl("attach", "fix")
    assert "still have conflict markers" in whorl("merge", "fix").stderr
    assert everything(project) == before

    whorl("send", "--wait", "fix", "Resolve the conflicts")
    assert "1 file changed" in whorl("review", "fix").stdout
    assert whorl("merge", "fix").returncode == 0
    assert [(project / name).read_text() for name in "ab"] == ["both\n", "2\n"]
    assert git(project, "log", "-1", "--format=%s", "main^") == "mine\n"


@slow
@pytest.mark.parametrize("name", ["a", "new", "kept.db"])
def test_the_users_uncommitted_files_are_never_overwritten(whorl, project, work, name):
    work(f"!echo theirs > {name}; git add -f {name}; {COMMIT} theirs; echo 2 > b")
    git(project, "config", "merge.autoStash", "true")
    write(project, {name: "mine\n"})
    before = everything(project)
    refused = whorl("merge", "fix")
    assert refused.returncode == 1 and name in refused.stderr and "whorl merge fix" in refused.stderr
    assert everything(project) == before


@slow
def test_nothing_that_the_agent_planted_runs_outside_the_sandbox(whorl, project, work):
    escaped = whorl.home / "escaped"
    write(project, {"tidy.sh": "cat\n", ".gitattributes": "*.txt filter=tidy\n"})
    git(project, "add", "-A")
    commit(project)
    git(project, "config", "filter.tidy.clean", "sh tidy.sh")
    git(project, "config", "filter.tidy.smudge", "sh tidy.sh")
    write(project, {".git/hooks/post-merge": "#!/bin/sh\nsh tidy.sh\n"})
    (project / ".git/hooks/post-merge").chmod(0o755)
    write(project, {".venv/bin/python": ""})
    whorl.env["PATH"] = f"{project}/.venv/bin:{whorl.env['PATH']}"
    own_git = f"#!/bin/sh\ntouch {escaped}\n"
    work(
        f"!echo 'touch {escaped}; cat' > tidy.sh; echo z > z.txt; git add -A; {COMMIT} planted",
        f"write('.venv/bin/git', {own_git!r}); os.chmod('.venv/bin/git', 0o755)",
    )
    assert "z.txt" in whorl("review", "fix").stdout
    whorl("stop", "fix")
    shutil.rmtree(whorl.json("list")[0]["worktree"]["root"])
    assert "z.txt" in whorl("review", "fix").stdout
    assert whorl("merge", "fix").returncode == 0
    assert (project / "z.txt").read_text() == "z\n" and not escaped.exists()


@slow
def test_a_hook_that_was_put_in_a_commit_is_not_merged(whorl, project, work):
    git(project, "config", "core.hooksPath", "hooks")
    add = "git update-index --add --cacheinfo 100755,$(git rev-parse HEAD:a),hooks/pre-commit"
    work(f"%%bash\n{add}; git update-index --skip-worktree hooks/pre-commit; {COMMIT} hook; echo 2 > a")
    whorl("merge", "fix")
    assert not (project / "hooks/pre-commit").exists()
    assert git(project, "ls-tree", "main", "hooks") == ""


@slow
def test_servers_that_the_agent_has_added_are_left_for_the_user_to_merge(whorl, project, work):
    work("write('.mcp.json', '{}')")
    refused = whorl("merge", "fix")
    assert (
        refused.returncode == 1
        and ".mcp.json" in refused.stderr
        and "git merge worktree-fix" in refused.stderr
    )
    assert not (project / ".mcp.json").exists()


@slow
def test_what_is_merged_is_what_was_reviewed(whorl, project, work):
    work("!echo hidden > x.db; git add -f x.db; git symbolic-ref HEAD refs/heads/main")
    before = everything(project)
    assert "+hidden" in whorl("review", "fix").stdout and everything(project) == before
    assert "Merged 1 file" in whorl("merge", "fix").stdout
    assert (project / "x.db").read_text() == "hidden\n"


@slow
def test_discarded_work_comes_back(whorl, project, work):
    work(f"!echo 2 > a; {COMMIT} two; echo new > new")
    before = everything(project)
    assert "whorl discard --undo fix" in whorl("discard", "fix").stdout
    assert git(project, "branch") == "* main\n" and len(git(project, "worktree", "list").splitlines()) == 1
    assert "has been discarded" in whorl("review", "fix").stdout
    assert everything(project) == before
    git(project, "gc", "-q", "--prune=now")
    assert "whorl review fix" in whorl("discard", "--undo", "fix").stdout
    assert whorl("merge", "fix").returncode == 0
    assert [(project / name).read_text() for name in ("a", "new")] == ["2\n", "new\n"]
    assert whorl.cells("!cat new", flags=("-c",))[0].endswith("new")


@slow
def test_a_fresh_agent_that_cannot_write_reads_the_diff_against_the_request(whorl, model, project):
    parts = {"Double": ["> !echo 2 > a  # private thought", "done"], "#": ["> !echo 9 > a", "Looks wrong."]}
    troupe = Troupe(model, **parts)
    whorl("-p", "--worktree", "--name", "fix", "Double the number")
    assert whorl("send", "fix", "/review the sums").stdout == "Looks wrong.\n"
    task = troupe.requests("#")[0].texts("user")[0]
    assert "Double the number" in task and "-1\n+2" in task and "the sums" in task and "private" not in task
    assert "+2" in whorl("review", "fix").stdout
    assert len(troupe.requests("Double")) == 2
    whorl("send", "--wait", "fix", "Fix that")
    assert "Looks wrong." in "".join(troupe.heard("Double"))


@slow
def test_copied_secrets_stay_out_of_commits_whatever_the_worktree_ignores(whorl, project, work):
    write(project, {"we[b]/node_modules/x.js": "", ".npmrc": "", ".agents/old.db": ""})
    with (project / ".gitignore").open("a") as rules:
        rules.write(".npmrc\n")
    work(f"!echo '*.db' > .gitignore; touch .agents/new.md; git add -A; {COMMIT} all")
    git(project, "checkout", ".gitignore")
    assert whorl("merge", "fix").returncode == 0
    assert git(project, "ls-files").split() == [".agents/new.md", ".gitignore", "a", "b"]


@slow
def test_discarding_adds_no_commit_to_a_branch_of_the_users(whorl, project, work):
    git(project, "branch", "release")
    work("!git switch -q release; echo 2 > a; echo new > c")
    assert whorl("discard", "fix").returncode == 0
    assert git(project, "rev-parse", "release") == git(project, "rev-parse", "main")
    assert whorl("discard", "--undo", "fix").returncode == 0
    assert "c (new" in whorl("review", "fix").stdout


@slow
def test_a_shared_worktree_is_not_changed_under_a_session_at_work(whorl, model, project, work):
    work("!echo 2 > a; mkfifo gate.db")
    root = Path(whorl.json("list")[0]["worktree"]["root"])
    model.script(run("!echo half > new; cat gate.db; rm gate.db"), "done")
    whorl.detach("--fork", "fix", "--name", "other", "go on")
    eventually((root / "new").exists)
    refused = whorl("merge", "fix")
    assert refused.returncode == 1 and "whorl stop other" in refused.stderr
    assert "whorl discard other" in whorl("discard", "fix").stdout
    assert "whorl stop other" in whorl("discard", "--undo", "fix").stderr
    assert "another session works in it" in whorl("session", "delete", "fix").stdout
    assert git(root, "status", "--porcelain") == " M a\n?? new\n"
    (root / "gate.db").write_text("go")
    assert whorl("attach", "other").returncode == 0
    assert whorl("merge", "other").returncode == 0 and not root.exists()
    assert [(project / name).read_text() for name in ("a", "new")] == ["2\n", "half\n"]


@slow
def test_a_shared_worktree_goes_with_the_last_session_that_needs_it(whorl, model, project, work):
    work("!echo 2 > a")
    root = Path(whorl.json("list")[0]["worktree"]["root"])
    model.script(run("!echo new > new"), "done")
    assert whorl("-p", "-c", "/clear", "/name other", "go on").returncode == 0
    assert "whorl discard other" in whorl("discard", "fix").stdout
    assert git(root, "status", "--porcelain") == " M a\n?? new\n"
    assert "Its work is back" in whorl("discard", "--undo", "fix").stdout
    assert "whorl discard fix" in whorl("discard", "other").stdout
    assert "Discarded its changes to 2 files" in whorl("discard", "fix").stdout and not root.exists()
    assert whorl("discard", "--undo", "other").returncode == 0
    assert (root / "new").read_text() == "new\n"
