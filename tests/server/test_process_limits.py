"""Resource limits and priorities come from a session's own caller."""

import contextlib
import ctypes
import json
import os
import resource
import shutil
import subprocess
import sys

import pytest

from testbed.scratch import COMMAND
from testbed.scripted import run
from whorl.client import blocking, methods
from whorl.core.errors import UsageError
from whorl.core.home import Home

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs affinity and capabilities")

SHOW = "echo $(ulimit -S -f) $(ulimit -H -f) $(nice) $(nproc)"
NICE, CPUS = os.nice(0), len(os.sched_getaffinity(0))
USUAL = f"unlimited unlimited {NICE} {CPUS}"
_DROP_CAPABILITY, _SYS_NICE, _SYS_RESOURCE = 24, 23, 24


def unprivileged():
    """Even root may then neither lower its niceness nor raise a hard limit."""
    resource.setrlimit(resource.RLIMIT_NICE, (0, 0))
    for capability in (_SYS_NICE, _SYS_RESOURCE):
        ctypes.CDLL(None).prctl(_DROP_CAPABILITY, capability)


def modest():
    unprivileged()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, resource.RLIM_INFINITY))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


def lowly():
    modest()
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 30))
    os.nice(3)


@pytest.fixture
def shown(whorl, model):
    model.otherwise = lambda asked: asked.last if asked.results else run(f"!{SHOW}")
    return lambda caller: whorl("-p", "go", preexec_fn=caller)


def test_a_first_callers_soft_limits_reach_neither_the_daemon_nor_other_sessions(whorl, shown):
    assert shown(modest).stdout == f"1024 unlimited {NICE} 1\n"
    first = whorl.daemon()
    assert shown(unprivileged).stdout == f"{USUAL}\n"
    assert shown(lowly).stdout == f"1024 1048576 {NICE + 3} 1\n"
    assert whorl.daemon() == first and resource.prlimit(first, resource.RLIMIT_FSIZE)[0] == -1


def test_an_unused_daemon_makes_way_for_a_caller_with_more(shown):
    assert shown(lowly).stdout == f"1024 1048576 {NICE + 3} 1\n"
    finished = shown(unprivileged)
    assert (finished.stdout, finished.stderr) == (f"{USUAL}\n", "")


def test_a_daemon_that_is_in_use_stays_and_says_what_it_cannot_give(whorl, shown):
    whorl("attach", whorl.detach("go", preexec_fn=lowly), preexec_fn=lowly)
    first = whorl.daemon()
    finished = shown(unprivileged)
    assert finished.stdout == f"1048576 1048576 {NICE + 3} {CPUS}\n" and whorl.daemon() == first
    assert "RLIMIT_FSIZE, nice" in finished.stderr and "whorl shutdown" in finished.stderr


@pytest.mark.warm
def test_gates_and_mcp_servers_have_them_too(whorl, model):
    server = {"command": "bash", "args": ["-c", f"{SHOW} > server"]}
    (whorl.home / "mcp.json").write_text(json.dumps({"mcpServers": {"probe": server}}))
    model.script(run("await mcp.list_tools('probe')"), "done")
    assert whorl("-p", "--autonomous-gate", f"{SHOW} > gate", "go", preexec_fn=lowly).returncode == 0
    for name in ("gate", "server"):
        assert (whorl.project / name).read_text() == f"1024 1048576 {NICE + 3} 1\n"


@pytest.mark.warm
@pytest.mark.skipif(not (shutil.which("ionice") and shutil.which("chrt")), reason="needs util-linux")
def test_so_do_disk_priority_and_scheduling_policy(whorl, model):
    model.script(run("!ionice; chrt -p $$"), lambda asked: asked.last)
    command = ["ionice", "-c3", "chrt", "--batch", "0", COMMAND, "-p", "go"]
    output = subprocess.check_output(command, cwd=whorl.project, env=whorl.env, input="", text=True)
    assert output.startswith("idle") and "SCHED_BATCH" in output


@pytest.mark.warm
def test_a_soft_limit_on_file_size_costs_no_variables(whorl, model):
    model.script(run("import os; data = os.urandom(3 << 20)"), "done")
    whorl("-p", "go", preexec_fn=modest)
    assert whorl.cells("len(data)", flags=("-c",))[0].endswith(str(3 << 20))


@pytest.mark.warm
@pytest.mark.parametrize("limits", [{"RLIMIT_AS": [1]}, {"nice": []}, {"nice": [1 << 70]}], ids=str)
def test_malformed_limits_are_refused_by_name(whorl, limits):
    with contextlib.closing(blocking.BlockingClient(Home(whorl.home))) as client:
        client.dial(start=False)
        with pytest.raises(UsageError, match=next(iter(limits))):
            blocking.run(
                client.call(
                    methods.open_session(opening={"cwd": str(whorl.project), "env": {}, "limits": limits})
                )
            )
