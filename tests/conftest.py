import contextlib
import gc
import shutil
import signal

import pytest

from testbed.scratch import Scratch
from testbed.scripted import ScriptedModel
from testbed.terminal import Terminal
from testbed.warm import WarmHome
from whorl.core.clock import Clock
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.store import Harness, shared_ledgers

# A suite that is started in the background ignores SIGINT, and the commands that it runs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the tests have imported


@pytest.fixture
def model():
    with contextlib.closing(ScriptedModel()) as server:
        yield server


@pytest.fixture(scope="session")
def warm_home(tmp_path_factory):
    with contextlib.closing(WarmHome(tmp_path_factory.mktemp("user"))) as home:
        yield home


@pytest.fixture
def whorl(request, tmp_path, model):
    """A test that is marked `warm` borrows a running daemon. Any other starts its own, if it needs one."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if "warm" in marks and "cold" not in marks:
        lending = request.getfixturevalue("warm_home").lend(tmp_path, model)
    else:
        lending = contextlib.closing(Scratch(tmp_path, model))
    with lending as scratch:
        yield scratch
    trace = tmp_path / "user" / ".whorl" / "daemon.log"
    assert "Traceback" not in (text := trace.read_text() if trace.exists() else ""), text


@pytest.fixture
def terminal(whorl):
    """A shell in tmux, from which to start and drive the terminal interface."""
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed.")
    with contextlib.closing(Terminal(whorl)) as opened:
        yield opened


@pytest.fixture
def store(whorl):
    """The project's and the global scope, as another process would edit them."""
    return Harness(shared_ledgers(whorl.home / "harness", whorl.project), Clock())


@pytest.fixture
def teach(store):
    def create(title, content, kind="memory", scope="global", id=None, **fields):
        wish = EditRequest("create", kind, scope, id, {"title": title, "content": content, **fields})
        return store.commit([wish], "test", "a test")[0].change.edit

    return create
