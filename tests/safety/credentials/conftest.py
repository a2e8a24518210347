import contextlib
import subprocess

import pytest

from testbed.private_server import PrivateServer, basic
from whorl.safety.sandbox.confinement.abilities import abilities

SECRET = "madeUpPg9Wd4Ny6Ck1"


@pytest.fixture(autouse=True)
def _needs_a_full_sandbox():
    if not (abilities().namespaces and abilities().landlock >= 2):
        pytest.skip("This system lacks user namespaces or Landlock.")


@pytest.fixture
def secret():
    return SECRET


@pytest.fixture
def server(whorl, tmp_path):
    """The user trusts its authority. Whatever the test does, the secret reaches no model and no log."""
    with contextlib.closing(PrivateServer(tmp_path / "server")) as server:
        server.accepted = {basic("me", SECRET), f"Bearer {SECRET}", SECRET}
        whorl.env["SSL_CERT_FILE"] = str(server.certificate)
        yield server
    for path in (*whorl.logs(), *whorl.home.glob("session-folders/*/credentials/*")):
        assert not path.is_file() or SECRET.encode() not in path.read_bytes(), path
    assert not any(SECRET in str(request.body) for request in whorl.model.requests)


@pytest.fixture
def save(whorl):
    """Writes a file in the user's home."""

    def write(name, text):
        path = whorl.home.parent / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return write


@pytest.fixture
def git(whorl, save):
    """Runs git as the user, in the project, which has one commit."""

    def run(*arguments, **options):
        options |= {"cwd": whorl.project, "env": whorl.env, "text": True}
        return subprocess.check_output(["git", *map(str, arguments)], **options).strip()

    save(".gitconfig", "[user]\nname = A\nemail = a@example.invalid\n")
    run("init", "-q", "-b", "main")
    run("commit", "-qm", "first", "--allow-empty")
    return run
