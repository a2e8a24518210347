import pytest

from testbed.checkouts import git, repository, write
from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.fixture
def watched():
    if not abilities().landlock >= 2:
        pytest.skip("Writes are watched only in the sandbox, from Linux 5.19.")


@pytest.fixture
def project(whorl):
    """A repository with history, a branch, a tag, a stash, staged work and ignored files."""
    root = repository(whorl.project, {"app.py": "x = 1\n", ".gitignore": ".env\ndata/\nnode_modules/\n"})
    git(root, "config", "user.name", "T")
    git(root, "config", "user.email", "t@example.invalid")
    git(root, "checkout", "-qb", "idea")
    write(root, {"idea.txt": "only on the branch\n"})
    git(root, "add", "idea.txt")
    git(root, "commit", "-qm", "An idea")
    git(root, "checkout", "-q", "main")
    git(root, "tag", "-am", "The first", "v1")
    write(root, {"app.py": "x = 'stashed'\n"})
    git(root, "stash", "-q")
    write(root, {"src/staged.py": "staged\n", "notes.txt": "untracked\n"})
    git(root, "add", "src")
    write(root, {".env": "A=1\n", "data/rows.csv": "1,2\n", "data/deep/more.csv": "3,4\n"})
    return root
