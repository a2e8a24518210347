"""Tests that borrow a daemon must not meet each other's leavings."""

import contextlib
import os
import signal

from testbed.scratch import alive, eventually, written
from testbed.scripted import run
from testbed.warm import WarmHome


def test_a_borrower_finds_nothing_of_the_last_and_a_daemon_that_was_killed_is_not_lent(tmp_path, model):
    user, first, second, third = folders = [tmp_path / name for name in ("user", "1", "2", "3")]
    for folder in folders:
        folder.mkdir()
    with contextlib.closing(WarmHome(user)) as warm:
        with warm.lend(first, model) as whorl:
            model.script(run("!echo $$ > pid; sleep 999"))
            whorl.settings(cellTimeout=500)
            (user / "AGENTS.md").touch()
            whorl.detach("go")
            command, daemon = int(written(whorl.project / "pid")), whorl.daemon()
            with (whorl.home / "daemon.log").open("a") as trace:
                trace.write("Traceback")
        eventually(lambda: not alive(command))
        assert (first / "user" / ".whorl" / "daemon.log").read_text() == "Traceback"
        with warm.lend(second, model) as whorl:
            assert whorl.daemon() == daemon and whorl.json("list") == []
            assert os.listdir(user) == [".whorl"] and (whorl.home / "daemon.log").read_text() == ""
            assert sorted(os.listdir(whorl.home)) == ["daemon", "daemon.log", "models.json", "settings.json"]
            os.kill(daemon, signal.SIGKILL)
            restarted = whorl.daemon()
        with warm.lend(third, model) as whorl:
            assert whorl.daemon() not in (daemon, restarted)
    assert whorl.processes() == []
