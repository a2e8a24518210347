"""The whole loop: start three sessions, leave, be called, come back, review and merge.

The one host is the test's own, in a namespace with nothing routed out.
"""

import contextlib
import os
import shutil
import signal

import pytest

from testbed.checkouts import git, repository
from testbed.inbox import Inbox
from testbed.private_network import PrivateNetwork, ScratchInNetwork
from testbed.scratch import eventually
from testbed.troupe import Troupe
from whorl.safety.sandbox.confinement.abilities import abilities

FETCH = "> !curl -sSf http://schemas.test/ -o schema"


@pytest.fixture
def inbox():
    with contextlib.closing(Inbox()) as made:
        yield made


@pytest.fixture
def whorl(tmp_path, model, inbox):
    if not (abilities().supervision and shutil.which("ip") and shutil.which("curl")):
        pytest.skip("This system lacks supervision, ip or curl.")
    with contextlib.closing(PrivateNetwork(tmp_path / "network")) as network:
        network.names["schemas.test"] = "10.1.0.1"
        network.serve_site(("0.0.0.0", 80))
        network.serve(inbox._server.server_address, inbox._server.process_request)
        with contextlib.closing(ScratchInNetwork(tmp_path, model, network)) as scratch:
            yield scratch
    assert "Traceback" not in (text := (scratch.home / "daemon.log").read_text()), text


def write_the_answer(asked):
    return f"> write('width', {'100' if 'answered: 100 columns' in asked.last else 'unknown'!r})"


@pytest.mark.slow
def test_three_sessions_call_once_each_and_are_answered_reviewed_and_merged(whorl, model, inbox, terminal):
    repository(whorl.project, {"a": "1\n"})
    Troupe(
        model,
        passes=["> write('shout', 'A')", "It shouts."],
        asks=["> await ask('Which width?', ['80 columns', '100 columns'])", write_the_answer, "It is wide."],
        fetches=[FETCH, FETCH, "It is saved."],
    )
    assert whorl("notify", "add", inbox.url).returncode == 0
    passes = whorl.detach("-w", "--autonomous-gate", "test -f shout", "passes")
    asks = whorl.detach("-w", "asks")
    whorl.detach("-w", "--name", "schema", "fetches")
    inbox.wait_for(3)
    messages = {message["title"]: message["message"] for message in inbox.messages}
    assert f"whorl review {passes}" in messages["Whorl: Passed its gates (passes)"]
    assert f"whorl attach {asks}" in messages["Whorl: Waiting for your answer (asks)"]
    assert "could send your project's files" in messages["Whorl: Waiting for your approval (schema)"]

    os.kill(killed := whorl.daemon(), signal.SIGKILL)
    eventually(lambda: whorl.json("status")["pid"] not in (None, killed), 60)
    terminal.start("list")
    terminal.expect("Which width?", "To answer: whorl attach schema", f"To review: whorl review {passes}")
    terminal.start("agents")
    terminal.expect("Needs you 2", "passed    to review")
    terminal.press("Escape")
    terminal.expect("exit 0")
    assert "It waits for you" in whorl("review", asks).stdout

    terminal.start("attach", asks)
    terminal.expect("Waiting for your answer.", "┃ 1. 80 columns  2. 100 columns", without="> Which width?")
    terminal.press("C-d")
    terminal.expect("The session waits for you.", "exit 0")
    for session, question, answer, ending in (
        (asks, "┃ Which width?", "Answered: 100 columns", "It is wide."),
        ("schema", "┃ Let the agent connect to schemas.test?", "Answered: Allow for this", "It is saved."),
    ):
        terminal.start("attach", session)
        terminal.expect(question)
        terminal.press("2")
        terminal.expect(answer, ending)
        eventually(lambda: "working" not in [row["status"] for row in whorl.json("list")])
        terminal.press("C-d")
        terminal.expect("exit 0")

    assert "\n  shout  new\n" in whorl("attach", passes).stdout
    assert "`test -f shout` passed" in whorl("review", passes).stdout
    for session, line in ((passes, "+A"), (asks, "+100"), ("schema", "+hello")):
        assert line in whorl("review", session).stdout.splitlines()
        terminal.start("merge", session)
        terminal.expect("Merging...", "Merged 1 file into main", "exit 0")
        terminal.enter("clear")
        terminal.expect(without="exit 0")
    merged = [(whorl.project / name).read_text() for name in ("shout", "width", "schema")]
    assert merged == ["A", "100", "hello"] and git(whorl.project, "status", "--porcelain") == ""
    subjects = git(whorl.project, "log", "-3", "--first-parent", "--format=%s").splitlines()
    assert subjects == ['Merge "fetches"', 'Merge "asks"', "passes"]
    assert [row.split()[1] for row in whorl("list").stdout.splitlines()[1:]] == ["merged"] * 3

    terminal.start("attach", "schema")
    terminal.expect("Its work has been merged.", without="Next:")
    assert git(whorl.project, "branch") == "* main\n"
    assert len(inbox.messages) == 3

    terminal.enter("Go on.")
    terminal.expect("  ok")
    assert "worktree-schema" in git(whorl.project, "branch")
