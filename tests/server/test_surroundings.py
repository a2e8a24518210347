"""Streams, homes, logs and disks that are not as they should be."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import error, run

HANG = run("!echo $$ > pid; sleep 999")


@pytest.mark.parametrize("closed", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_a_client_with_closed_streams_starts_a_sound_daemon(whorl, model, closed):
    model.otherwise = "ok"
    finished = whorl("-p", "go", preexec_fn=lambda: [os.close(each) for each in closed], timeout=30)
    assert (finished.returncode, finished.stdout) == (0, "" if 1 in closed else "ok\n")
    assert "already serves" in whorl("--mode", "daemon", timeout=10).stderr


@pytest.mark.parametrize(("last", "ending"), [("ok", (0, "ok\n")), (error(400, "No."), (1, ""))])
def test_a_stderr_that_nobody_reads_changes_no_outcome(whorl, model, last, ending):
    model.script(error(500, "Again.", {"Retry-After": "0"}), last)
    reading, writing = os.pipe()
    os.close(reading)
    finished = whorl("-p", "go", stderr=writing)
    assert (finished.returncode, finished.stdout) == ending
    assert whorl("stop", "nothing", stderr=writing).returncode == 2
    os.close(writing)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("words", [("-p", "go"), ("--detach", "go"), ("list",)], ids=lambda words: words[0])
@pytest.mark.warm
def test_output_that_cannot_be_written_is_one_line_and_exit_1(whorl, model, words):
    model.otherwise = "ok"
    with open("/dev/full", "w") as full:
        finished = whorl(*words, stdout=full)
    assert (finished.returncode, finished.stderr.count("\n")) == (1, 1) and "No space" in finished.stderr


def test_a_first_caller_that_ignores_signals_passes_that_to_no_session(whorl):
    ignored = (signal.SIGCHLD, signal.SIGUSR1, signal.SIGALRM)
    whorl("list", preexec_fn=lambda: [signal.signal(each, signal.SIG_IGN) for each in ignored])
    cells = [f"(await bash('kill -{name} $$; exit 0')).exit_code != 0" for name in ("USR1", "ALRM")]
    assert whorl.cells("(await bash('exit 3')).exit_code", *cells) == ["3", "True", "True"]


def test_a_home_behind_a_link_and_a_relative_path_lists_each_session_once(whorl, model):
    model.otherwise = "ok"
    whorl.home.rename(real := whorl.root / "real")
    whorl.home.symlink_to(real)
    session = whorl.detach("go")
    whorl("attach", session)
    whorl.env["WHORL_HOME"] = "../real"
    assert [(each["id"], each["state"]) for each in whorl.json("list")] == [(session, "idle")]


@pytest.mark.warm
def test_a_session_whose_log_was_deleted_can_still_be_stopped(whorl, model):
    model.script(HANG)
    session = whorl.detach("go")
    pid = int(written(whorl.project / "pid"))
    whorl.logs()[0].unlink()
    assert whorl("stop", session).returncode == 0 and not alive(pid)


def test_a_run_that_cannot_be_taken_up_again_has_failed_and_is_not_bad_usage(whorl, model):
    model.script(HANG)
    client = whorl.start("-p", "go")
    written(whorl.project / "pid")
    shutil.rmtree(whorl.home / "sessions")
    os.kill(whorl.daemon(), signal.SIGKILL)
    assert client.wait(30) == 1 and "Cannot read the session" in client.stderr.read()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
@pytest.mark.parametrize("ending", ["stop", "shutdown"])
def test_work_can_be_ended_while_the_disk_is_full(whorl, model, ending):
    model.script(HANG)
    session = whorl.detach("go")
    pid = int(written(whorl.project / "pid"))
    psutil.Process(whorl.daemon()).rlimit(resource.RLIMIT_FSIZE, (whorl.logs()[0].stat().st_size, -1))
    assert whorl(ending, session if ending == "stop" else "--force", timeout=30).returncode == 0
    eventually(lambda: not alive(pid))
    assert [each["state"] for each in whorl.json("list")] == ["inactive"] and len(model.requests) == 1


def test_continue_is_not_misled_by_a_rename_or_a_restart(whorl, model):
    model.otherwise = lambda asked: asked.texts("user")[0]
    whorl("attach", older := whorl.detach("older"))
    whorl("-p", "newer")
    whorl("rename", older, "old")
    assert whorl("-p", "-c", "which?").stdout == "newer\n"
    os.kill(whorl.daemon(), signal.SIGKILL)
    eventually(lambda: whorl.json("list")[0]["state"] == "idle")
    assert whorl("-p", "-c", "which?").stdout == "newer\n"


def test_an_unreadable_log_is_listed_with_the_reason_and_can_be_stopped(whorl, model):
    model.script(HANG)
    session = whorl.detach("go")
    written(whorl.project / "pid")
    whorl.close()
    whorl.logs()[0].write_text("junk\n")
    listed = whorl("list").stdout
    assert session in listed and "not a session header" in listed
    eventually(lambda: session in whorl.json("status")["parked"])
    assert whorl("stop", session).returncode == 0 and whorl.json("status")["parked"] == {}


def test_a_deleted_working_directory_is_named_by_what_needs_it(whorl):
    def from_nowhere(*words):
        (folder := whorl.root / "gone").mkdir()
        return whorl(*words, cwd=folder, preexec_fn=folder.rmdir)

    whorl.home.chmod(0o700)
    assert from_nowhere("list").returncode == from_nowhere("doctor").returncode == 0
    refused = from_nowhere("session", "search", "x")
    assert refused.returncode == 2 and "current directory no longer exists" in refused.stderr


@pytest.mark.warm
def test_piped_input_that_a_killed_client_left_does_not_stay_for_ever(whorl, model):
    model.script(HANG, "ok", "ok")
    with open(__file__) as piped:
        client = whorl.start("-p", "go", stdin=piped)
    written(whorl.project / "pid")
    client.kill()
    (left,) = (whorl.home / "incoming").iterdir()
    assert whorl("-p", piped=b"soon after").stdout == "ok\n" and left.exists()
    os.utime(left, (0, 0))
    assert whorl("-p", piped=b"long after").stdout == "ok\n" and not left.exists()


def test_it_starts_on_a_python_whose_posix_spawn_cannot_begin_a_session(whorl, model):
    lacking = "import os\ndef spawn(*_, **__): raise NotImplementedError\nos.posix_spawn = spawn\n"
    command = [sys.executable, "-c", f"{lacking}from whorl.cli.main import main; main()", "-p", "go"]
    model.script("ok")
    assert subprocess.check_output(command, cwd=whorl.project, env=whorl.env, input=b"") == b"ok\n"
    (keeper,) = whorl.processes("keeper")
    assert os.getsid(keeper.pid) == keeper.pid
