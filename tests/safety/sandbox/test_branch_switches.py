"""A cell's `git checkout`, where the project's read-only files differ between the branches."""

import subprocess

import pytest

from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = [pytest.mark.warm, pytest.mark.skipif(not abilities().confines, reason="There is no sandbox.")]

GIT = "git -c user.name=a -c user.email=a@example.com"
OTHER = '{"mcpServers": {}}\n'


@pytest.fixture
def shell(whorl):
    def run(script):
        return subprocess.check_output(script, shell=True, cwd=whorl.project, env=whorl.env, text=True)

    run(
        f"git init -qb bare; echo 0 > a; git add .; {GIT} commit -qm 0; git checkout -qb main;"
        f"echo {{}} > .mcp.json; git add .; {GIT} commit -qm 1; git checkout -qb other;"
        f"printf '{OTHER}' > .mcp.json; echo 1 > a; {GIT} commit -qam 2; git checkout -q main"
    )
    return run


def test_the_switch_is_whole_and_the_file_stays_read_only(whorl, model, shell):
    look = "print(open('.mcp.json').read(), end=''); assert not (await bash('git status -s')).output"
    cells = ("!git checkout other", look, "open('.mcp.json', 'w')", "!git checkout main", look)
    _, other, refused, _, main, _ = whorl.cells(*cells, "!git checkout bare")
    assert (other, main) == (OTHER.strip(), "{}") and "Read-only" in refused
    assert "switch is now whole" in model.requests[1].last
    assert not (whorl.project / ".mcp.json").exists() and shell("git status --porcelain") == ""


@pytest.mark.slow
def test_it_is_whole_in_a_worktree_too(whorl, shell):
    shell("git worktree add -q --detach ../linked")
    whorl.project = whorl.root / "linked"
    whorl.cells("1", "!git checkout other")
    assert shell("cat .mcp.json; git status --porcelain") == OTHER


@pytest.mark.slow
def test_undo_takes_the_file_back_with_the_others(whorl, shell):
    whorl.cells("!git checkout other")
    assert whorl("-p", "-c", "/undo").returncode == 0
    assert shell("cat a .mcp.json") == "0\n{}\n"


def test_taking_back_a_commit_keeps_its_changes(whorl, shell):
    shell("git checkout -q other")
    whorl.cells("!git reset -q HEAD~")
    assert shell("cat a .mcp.json") == f"1\n{OTHER}"


def test_a_cells_own_commit_cannot_change_or_remove_the_file(whorl, model, shell):
    blob = "$(echo planted | git hash-object -w --stdin)"
    plant = f"git update-index --cacheinfo 100644,{blob},.mcp.json && {GIT} commit -qm 3"
    remove = f"git update-index --force-remove .mcp.json && {GIT} commit -qm 4"
    whorl.cells(f"%%bash\n{plant}", "!git reset -q HEAD~", f"%%bash\n{remove}")
    assert shell("git log -1 --format=%s; cat .mcp.json") == "4\n{}\n"
    assert "Do not commit that by mistake" in model.requests[1].last
