import subprocess

import pytest

from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.fixture(autouse=True)
def _needs_a_full_sandbox():
    if not (abilities().namespaces and abilities().landlock >= 2):
        pytest.skip("This system lacks user namespaces or Landlock.")


@pytest.fixture
def user(whorl):
    """The user's home, with an identity for git and keys for ssh."""
    home = whorl.home.parent
    (home / ".ssh").mkdir()
    (home / ".ssh" / "id_test").write_text("private")
    (home / ".ssh" / "known_hosts").write_text("hosts")
    (home / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.invalid\n")
    return home


@pytest.fixture
def git(whorl, user):
    """Runs git in the project, which has one commit."""

    def run(*arguments):
        options = {"cwd": whorl.project, "env": whorl.env, "text": True}
        return subprocess.check_output(["git", *map(str, arguments)], **options).strip()

    (whorl.project / "a").write_text("a\n")
    run("init", "-q")
    run("add", "a")
    run("commit", "-qm", "first")
    return run
