import contextlib
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import whorl as package
from testbed.scratch import KEY, Scratch, alive, eventually, written
from testbed.scripted import run
from whorl.client import launch


def test_twenty_racing_clients_start_one_private_daemon(whorl, model):
    assert whorl.json("status")["running"] is False and not whorl.processes()
    model.otherwise = lambda asked: asked.last
    clients = [whorl.start("-p", f"client {number}") for number in range(20)]
    assert [each.communicate(timeout=120) for each in clients] == [(f"client {n}\n", "") for n in range(20)]
    assert [each.pid for each in whorl.processes("daemon")] == [whorl.daemon()] and len(
        whorl.processes()
    ) == 2
    modes = [stat.S_IMODE((whorl.home / "daemon" / name).stat().st_mode) for name in (".", "socket", "token")]
    assert modes == [0o700, 0o600, 0o600]


def test_each_home_has_its_own_even_with_a_long_path_and_no_temp_folder(whorl, model):
    model.otherwise = "ok"
    with contextlib.closing(Scratch(whorl.root / ("long " * 30), model)) as other:
        assert whorl("-p", "one").stdout == other("-p", "two").stdout == "ok\n"
        shutil.rmtree(other.env["TMPDIR"])
        first = other.daemon()
        assert other.cells("1 + 1") == ["2"] and other.daemon() == first != whorl.daemon()
        assert [each["title"] for each in whorl.json("list")] == ["one"]


def test_sessions_get_their_own_callers_directory_environment_and_umask(whorl, model):
    (other := whorl.root / "other").mkdir()
    model.otherwise = lambda asked: asked.last if asked.results else run("!echo $PWD $A $B $(umask)")
    first = whorl("-p", "go", env=whorl.env | {"A": "secret-a"}, umask=0o077)
    second = whorl("-p", "go", env=whorl.env | {"B": "b"}, umask=0o002, cwd=other)
    assert (first.stdout, second.stdout) == (f"{whorl.project} secret-a 0077\n", f"{other} b 0002\n")
    assert not any("A" in each.environ() for each in whorl.processes())


def test_the_foreground_daemon_restarts_and_ends_on_sigterm(whorl, model):
    service = whorl.start("--mode", "daemon")
    assert "Serving" in service.stderr.readline()
    assert "already serves" in whorl("--mode", "daemon").stderr
    os.kill(first := whorl.daemon(), signal.SIGKILL)
    assert whorl.cells("1 + 1") == ["2"] and whorl.daemon() != first
    service.terminate()
    assert service.wait(30) == 0 and not whorl.processes()


def test_an_idle_session_unloads_the_daemon_exits_and_both_come_back(whorl, model):
    model.script(run("x = 42"), "ok", run("x"), lambda asked: asked.last)
    session = whorl.detach("go", env=whorl.env | {"WHORL_CLOCK": "900"})
    eventually(lambda: not whorl.processes(), 60)
    assert [each["state"] for each in whorl.json("list")] == ["inactive"]
    assert whorl("send", session, "--wait", "what is x?").stdout.endswith("42\n")
    assert [each["state"] for each in whorl.json("list")] == ["idle"]


def test_a_job_keeps_its_session_loaded(whorl, model, gate):
    model.script(run("job = bash('cat gate')"), "waiting", "ok", "heard")
    env = whorl.env | {"WHORL_CLOCK": "9000"}
    whorl.detach("first", env=env)
    model.wait_for(2)
    whorl.detach("second", env=env)
    eventually(lambda: [each["state"] for each in whorl.json("list")] == ["running", "inactive"])
    gate()
    assert "opened" in model.wait_for(4).last


def test_shutdown_spares_work_unless_forced(whorl, model):
    assert whorl("shutdown").stdout == "The daemon is not running.\n"
    model.script(run("x = 7"), run("!echo $$ > pid; sleep 999"))
    client = whorl.start("-p", "go")
    pid = int(written(whorl.project / "pid"))
    refused = whorl("shutdown")
    assert refused.returncode == 1 and "--force" in refused.stderr and alive(pid)
    assert whorl("shutdown", "--force").returncode == 0
    assert client.wait(30) == 1 and "shut down" in client.stderr.read()
    eventually(lambda: not (whorl.processes() or alive(pid)))
    assert [(each["state"], each["problem"]) for each in whorl.json("list")] == [("inactive", "Interrupted.")]
    assert whorl.cells("x", flags=("-c",))[0].endswith("7")


def test_shutdown_sees_it_through_if_the_daemon_dies_on_the_way(whorl, model):
    stubborn = "import signal, time; signal.signal(2, lambda *_: open('asked', 'w').write('yes'))"
    model.script(run(f"{stubborn}\nopen('running', 'w').write('yes'); time.sleep(999)"))
    model.otherwise = run("!sleep 999")
    whorl.detach("go")
    written(whorl.project / "running")
    daemon, client = whorl.daemon(), whorl.start("shutdown", "--force")
    written(whorl.project / "asked")
    os.kill(daemon, signal.SIGKILL)
    assert client.wait(30) == 0
    eventually(lambda: not whorl.processes())


def test_a_new_keeper_heeds_a_daemon_that_ended_before_it_was_up(tmp_path):
    daemon, channel = socket.socketpair()
    with daemon:
        daemon.sendall(b'{"done": true}\n')
    with channel, open(os.devnull) as unused:
        command = launch.keeper_command(unused.fileno(), unused.fileno(), channel.fileno())
        command[-len(launch.daemon_command()) :] = [str(tmp_path / "no-daemon")]
        keeper = subprocess.run(command, pass_fds=[unused.fileno(), channel.fileno()], capture_output=True)
    assert (keeper.returncode, keeper.stderr) == (0, b"")


def test_a_stale_daemon_hands_over_once_its_cell_has_ended(whorl, model, gate):
    newer = whorl.root / "newer" / "whorl"
    shutil.copytree(Path(package.__file__).parent, newer)
    (newer / "__init__.py").write_text('__version__ = "99.0"\n')
    whorl.models({"id": "m"}, apiKey="MY_API_KEY")
    model.script(run("x = 42\n!echo yes > running; cat gate"))
    model.otherwise = lambda asked: asked.last if len(asked.results) == 2 else run("x")
    client = whorl.start("-p", "go", env=whorl.env | {"MY_API_KEY": KEY})
    written(whorl.project / "running")
    old = whorl.daemon()
    listed = subprocess.check_output(
        [sys.executable, "-m", "whorl", "list", "--json"], cwd=newer.parent, env=whorl.env
    )
    assert json.loads(listed)[0]["state"] == "running"
    assert (whorl.json("status")["stale"], whorl.daemon()) == (True, old)
    gate()
    assert client.communicate(timeout=60)[0].endswith("42\n")
    assert whorl.json("status")["version"] == "99.0" and not alive(old)
    assert (
        model.requests[-1].results[0] == "opened"
        and model.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
    )


def test_a_daemon_whose_sources_were_edited_hands_over(whorl):
    clone = whorl.root / "clone" / "whorl"
    shutil.copytree(Path(package.__file__).parent, clone)
    command = [sys.executable, "-m", "whorl", "list"]
    subprocess.check_output(command, cwd=clone.parent, env=whorl.env)
    old = whorl.daemon()
    (clone / "agent" / "loop.py").touch()
    subprocess.check_output(command, cwd=clone.parent, env=whorl.env)
    eventually(lambda: whorl.daemon() != old)
