"""The installation is replaced in place, under a running keeper and daemon that knew another layout."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import whorl as package
from testbed.scratch import KEY, alive, eventually, written
from testbed.scripted import run
from whorl.client.blocking import BlockingClient
from whorl.core.errors import WhorlError
from whorl.core.home import Home

pytestmark = pytest.mark.slow

OLD_COMMIT = "231bed2"


class Installation:
    """A folder with the old version in it, until `upgrade`. Calling it runs its `whorl` command."""

    def __init__(self, whorl, archive):
        self._whorl = whorl
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(whorl.root / "installed", filter="data")
        self._package = whorl.root / "installed" / "src" / "whorl"
        self._script = self._package.with_name("command")
        self._script.write_text(f"#!{sys.executable}\nfrom whorl.cli.main import main\nmain()\n")
        self._script.chmod(0o755)

    def upgrade(self):
        shutil.rmtree(self._package)
        shutil.copytree(Path(package.__file__).parent, self._package)

    def start(self, *arguments, **options):
        return self._whorl.start(*arguments, executable=self._script, **options)

    def __call__(self, *arguments, **options):
        finished = self._whorl(*arguments, executable=self._script, **options)
        assert finished.returncode == 0, finished
        return finished.stdout.strip()


@pytest.fixture
def installed(whorl, model):
    command = ["git", "archive", OLD_COMMIT, "src/whorl"]
    archived = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archived.returncode:
        pytest.skip(f"git lacks the commit {OLD_COMMIT}")
    whorl.go_online()  # The old version records no environment that has a proxy. The only model is scripted.
    model.otherwise = lambda asked: run("x") if asked.last == "recall" else f"said {asked.last}"
    return Installation(whorl, archived.stdout)


@pytest.fixture
def session(installed, model):
    """A session that rests in the old daemon, with a variable in its kernel."""
    model.script(run("x = 42"), "stored")
    session = installed("--detach", "store")
    installed("attach", session)
    return session


def recalled(installed, session, **options):
    return installed("send", session, "recall", "--wait", **options).endswith("42")


def forget_failed_starts(whorl):
    """The old keeper's attempts to start a module that is gone are the only faults in the daemon's log."""
    trace = whorl.home / "daemon.log"
    text = trace.read_text()
    assert text.count("Traceback") == text.count("No module named 'whorl.daemon'") > 0, text
    trace.write_text("")


def test_an_old_daemon_at_rest_is_replaced_by_the_next_command(whorl, installed, session):
    old = whorl.daemon()
    installed.upgrade()
    assert recalled(installed, session)
    assert not alive(old)

    whorl.processes("daemon")[0].kill()  # the old keeper now knows the new daemon's name
    assert recalled(installed, session)


def test_an_old_daemon_ends_its_cell_first_and_new_sessions_wait_for_that(whorl, model, installed, gate):
    whorl.models({"id": "m"}, apiKey="MY_API_KEY")
    with_key = whorl.env | {"MY_API_KEY": KEY}
    model.script(run("x = 42\n!echo yes > running; cat gate"))
    session = installed("--detach", "go", env=with_key)
    written(whorl.project / "running")
    old = whorl.daemon()
    installed.upgrade()

    waiting = installed.start("-p", "hello", env=with_key)
    assert "from before an upgrade" in waiting.stderr.readline()
    assert [row["state"] for row in json.loads(installed("list", "--json"))] == ["running"]
    assert whorl.daemon() == old

    gate()
    assert waiting.communicate(timeout=60)[0] == "said hello\n"
    assert not alive(old)
    assert "said opened" in installed("attach", session)
    assert recalled(installed, session)  # with the key that the old keeper held


def test_a_session_that_holds_up_the_handover_can_be_stopped(whorl, model, installed, gate):
    model.script(run("x = 42\n!echo yes > running; cat gate"))
    session = installed("--detach", "go")
    written(whorl.project / "running")
    old = whorl.daemon()
    installed.upgrade()
    with contextlib.closing(BlockingClient(Home(whorl.home))) as client:
        client.accepts_outdated_daemon = False
        with pytest.raises(WhorlError, match="end them with `whorl stop`"):
            client.dial(patience=3)
    assert installed("stop", session) == f"Stopped {session}."
    assert recalled(installed, session)
    assert not alive(old)


def test_sessions_go_on_when_the_old_keeper_cannot_restart_its_daemon(whorl, model, installed, session, gate):
    model.script(run("!echo yes > running; cat gate"))
    installed("send", session, "work")
    written(whorl.project / "running")
    installed.upgrade()
    (keeper,) = whorl.processes("keeper")
    whorl.processes("daemon")[0].kill()

    assert "said " in installed("attach", session)
    assert recalled(installed, session)
    assert not alive(keeper.pid)
    forget_failed_starts(whorl)


def test_sessions_go_on_when_the_old_daemon_cannot_restart_its_keeper(whorl, installed, session):
    old = whorl.daemon()
    installed.upgrade()
    whorl.processes("keeper")[0].kill()
    assert recalled(installed, session)
    assert not alive(old)


def test_shutdown_ends_an_old_daemon_and_saves_its_variables(whorl, installed, session):
    installed.upgrade()
    assert installed("shutdown") == "The daemon has ended."
    eventually(lambda: not whorl.processes())
    assert recalled(installed, session)


def test_doctor_replaces_an_old_daemon_that_is_stuck(whorl, installed, session):
    (old,) = whorl.processes("daemon")
    installed.upgrade()
    old.suspend()
    installed("doctor", "--fix")
    assert not alive(old.pid)
    assert recalled(installed, session)
    forget_failed_starts(whorl)


@pytest.mark.parametrize("command", [["shutdown"], ["doctor", "--fix"]], ids=" ".join)
def test_an_old_keeper_without_a_daemon_is_waited_out(whorl, installed, session, command):
    installed.upgrade()
    (keeper,) = whorl.processes("keeper")
    whorl.processes("daemon")[0].kill()
    installed(*command)
    eventually(lambda: not alive(keeper.pid))
    assert recalled(installed, session)
    forget_failed_starts(whorl)
