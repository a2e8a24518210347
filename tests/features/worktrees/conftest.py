import pytest

from testbed.checkouts import repository


@pytest.fixture
def project(whorl):
    """A repository with the files `a` and `b`, and an ignored `.env`."""
    repository(whorl.project, {"a": "1\n", "b": "1\n", ".gitignore": ".env\n.venv\nnode_modules/\n*.db\n"})
    (whorl.project / ".env").write_text("API_TOKEN=kq83ndLx02mvPq71zRt5\n")
    return whorl.project


@pytest.fixture
def work(whorl, project):
    """Run cells in a new session, `fix`, that has a worktree."""
    return lambda *cells, flags=(): whorl.cells(*cells, flags=("--worktree", "--name", "fix", *flags))
