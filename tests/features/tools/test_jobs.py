"""Driving servers, debuggers and prompts, and what users see of jobs."""

import os
import re
import sys

import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import run

pytestmark = pytest.mark.warm

SERVER = f"echo $$ > pid; exec {sys.executable} -m http.server 0 --bind 127.0.0.1"


def following(pattern, then="{}"):
    """A step that runs the code which the last result advised."""
    return lambda asked: run(then.format(re.search(pattern, asked.results[-1])[0]))


@pytest.mark.parametrize("flags", [(), ("--autonomous-gate", "true")])
def test_a_server_is_driven_and_holds_neither_the_answer_nor_a_gate(whorl, flags):
    whorl.settings(jobGrace=600)
    (whorl.project / "page.txt").write_text("served")
    results = whorl.cells(
        f"job = bash({SERVER!r}); port = (await job.wait_for(r'port (\\d+)'))[1]",
        "from urllib.request import urlopen; urlopen(f'http://127.0.0.1:{port}/page.txt').read()",
        "job.wait_for(r'\"GET (\\S+)')[1]",
        flags=flags,
    )
    assert results[1:] == ["b'served'", "'/page.txt'"]
    assert eventually(lambda: not alive(int(written(whorl.project / "pid"))))


def test_a_debugger_and_a_password_prompt_are_driven(whorl):
    (whorl.project / "app.py").write_text("total = 41\ntotal += 1\nprint('end')\n")
    ask = f"{sys.executable} -W error -c 'import getpass; print(getpass.getpass()[::-1])'"
    results = whorl.cells(
        f"job = bash('{sys.executable} -m pdb app.py', tty=True); await job.wait_for('(Pdb) ');",
        "for order in ('next', 'next', 'p total'):\n"
        "    await job.send(order + '\\n'); m = await job.wait_for(r'\\(Pdb\\) ')\n"
        "m.string[:m.start()]",
        "job.send('quit\\n'); job.wait().exit_code",
        f"job = bash({ask!r}, tty=True); job.wait_for('Password:'); job.send('open-sesame\\n'); job.wait()",
        "job = bash('echo up; exec cat', tty=True); job.wait_for('up'); job.send('\\x03'); job.wait().exit_code",
        "await bash('test -t 0 && pwd && echo $N; exit 3', tty=True, cwd='/', env={'N': 5})",
    )
    assert results[1:] == ["'42\\n'", "0", "Password: \nemases-nepo", "130", "/\n5\n[exit code 3]"]


def test_each_match_is_new_and_errors_give_the_output_and_advice_that_works(whorl):
    results = whorl.cells(
        r"""job = bash(r"printf 'n=1\n\033[1mn\033[0m=2\nName? '; read name; echo hi $name; exit 4", tty=True)"""
        "\n[(await job.wait_for(r'^n=(\\d)$'))[1] for _ in 'ab']",
        "job.wait_for('Name? '); job.send('Ada'); job.wait_for('n=', timeout=0)",
        following(r'bash.jobs\[\d+\].send\(".*?"\)', "{}; await job.wait_for('never')"),
        "job.send('more')",
        "job = bash('echo busy; sleep 999'); await job.wait_for('busy'); await job.wait(timeout=0)",
        "job.send('y')",
        following(r"bash.jobs\[\d+\].kill\(\)", "{}.exit_code"),
        "bash('seq 30; exit 1').wait_for('never')",
        following(r"print\(.*\)\)"),
        "bash.jobs[0]",
        "job = bash('cat', tty=True); job.send('x' * 5000 + '\\n')",
        "job.send('\\x04'); await job",
    )
    assert results[0].startswith("['1', '2']")
    assert "TimeoutError: No new output matched 'n='" in results[1] and results[1].endswith("n=2\nName?")
    assert "ended with exit code 4" in results[2] and results[2].endswith("Name? hi Ada")
    assert "Nothing was sent" in results[3] and "exit code 4" in results[3]
    assert "The job runs on" in results[4] and "output:\nbusy" in results[4]
    assert "tty=True" in results[5] and results[6] == "143"
    assert "lines 1-10 left out" in results[7] and "...]\n11\n" in results[7]
    assert results[8].split() == [str(number) for number in range(1, 31)]
    assert "There is no job 0" in results[9] and "`seq 30; exit 1`" in results[9]
    assert "Nothing was sent" in results[10] and results[11] == "[exit code 0]"


def test_slips_work_or_say_what_to_do(whorl):
    results = whorl.cells(
        "import asyncio; job = bash('seq 3; sleep 999'); await asyncio.sleep(0); job.wait_for('1')",
        "await asyncio.sleep(0); job.wait_for('2'); print('on')",
        "[m[0] for m in await asyncio.gather(asyncio.wait_for(job.wait_for('2'), 60), bash('echo 3').wait_for('3'))]",
        "job.output",
        following(r"print\(bash.*\)\)"),
        "job.sendline('y')",
        "job",
        run("await job.wait_for('never')", timeout=0.2),
        "job.kill().exit_code",
    )
    assert "match='1'" in results[0] and "add await" in results[1]
    assert results[2].startswith("['2', '3']")
    assert results[4] == "1\n2\n3" and "send(text)" in results[5]
    assert re.fullmatch(r"<job \d+, `seq 3; sleep 999`: running>", results[6])
    assert results[8] == "143"


def test_a_job_on_a_terminal_is_sandboxed_and_ends_with_kill_or_with_its_kernel(whorl):
    stubborn = "trap '' HUP TERM; set -m; sleep 999 & echo pid $!.; wait"
    start = f"job = bash({stubborn!r}, tty=True); print(pid := job.wait_for(r'pid (\\d+)[.]')[1])"
    outside = whorl.home / "outside"
    look = "\n!ps -o stat= -p {pid} | grep -v Z"
    killed, _, orphaned, _ = whorl.cells(
        f"{start}; job.kill(){look}",
        f"await bash('touch {outside}', tty=True)",
        start,
        "import os; os._exit(1)",
    )
    assert not outside.exists() and killed.split("\n")[1:] == ["[exit code 1]"]
    assert eventually(lambda: not alive(int(orphaned.split()[0])))


def test_users_see_and_stop_the_jobs_of_a_running_cell_and_of_a_sub_agent(whorl, model):
    whorl.env["DB_PASSWORD"] = "w1nter-of-our-disc0ntent"
    os.mkfifo(whorl.project / "gate")
    parent = (
        "await rlm.spawn('serve', name='helper')\nr = await bash('echo $$ > ours; cat gate'); r.exit_code"
    )
    child = "job = bash('echo key $DB_PASSWORD; echo $$ > theirs; sleep 999')"

    def reply(asked):
        if asked.results:
            return "done"
        return run(parent if asked.texts("user")[-1] == "begin" else child)

    model.otherwise = reply
    session = whorl.detach("begin")
    ours, theirs = written(whorl.project / "ours"), written(whorl.project / "theirs")

    def jobs(words=""):
        finished = whorl("send", session, f"/jobs {words}")
        return finished.stdout + finished.stderr

    assert re.search(rf"{ours} .* main +echo \$\$ > ours; cat gate\n{theirs} .* helper +echo key", jobs())
    shown = jobs(f"show {theirs}")
    assert "\nkey " in shown and "w1nter" not in shown
    assert "Give the pid" in jobs(f"stop {os.getpid()}")
    assert jobs(f"stop {theirs}").startswith("Stopped `echo key") and not alive(int(theirs))
    assert eventually(lambda: any("sleep 999` was stopped by the user" in r.last for r in model.requests))
    assert alive(int(ours)) and jobs("stop all") == "Stopped `echo $$ > ours; cat gate`.\n"
    told = "143\n\n[`echo $$ > ours; cat gate` was stopped by the user.]"
    assert eventually(lambda: any(told in asked.results for asked in model.requests))


LISTEN = "import os, socket, threading, time\nserver = socket.create_server(('127.0.0.1', 0))\n"
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a process waits for")


@pytest.mark.parametrize(
    ("command", "start", "step"),
    [
        ("work.py", "", "pass"),
        pytest.param("work.py", "", "time.sleep(0.3)", marks=ON_LINUX),
        ("work.py test", "threading.Thread(target=server.accept, daemon=True).start()", "time.sleep(0.3)"),
    ],
)
def test_a_job_that_listens_and_will_end_is_waited_for(whorl, model, command, start, step):
    script = f"{LISTEN}{start}\nprint('up')\nwhile not os.path.exists('enough'): {step}"
    (whorl.project / "work.py").write_text(script)
    model.script(run(f"bash('{sys.executable} {command}').wait_for('up')"), "waiting", "it ended")
    client = whorl.start("-p", "go")
    assert any("Waiting up to" in line for line in client.stderr)
    (whorl.project / "enough").touch()
    assert client.communicate(timeout=60)[0] == "it ended\n"


@ON_LINUX
def test_a_watcher_of_files_does_not_hold_the_answer(whorl):
    whorl.settings(jobGrace=600)
    (whorl.project / "watch.py").write_text(
        "import ctypes, os\nlibc = ctypes.CDLL(None); events = libc.inotify_init()\n"
        "libc.inotify_add_watch(events, b'watch.py', 2); print('watching')\nwhile True: os.read(events, 999)"
    )
    (result,) = whorl.cells(f"bash('{sys.executable} watch.py').wait_for('watching')")
    assert "runs on as" in result


@pytest.mark.slow
def test_the_terminal_lists_shows_and_stops_a_job(whorl, model, terminal):
    model.script(run("job = bash('echo $$ > pid; echo UP | tr A-Z a-z; sleep 999')"), "started", "heard")
    terminal.start("--", "go")
    terminal.expect("started")
    pid = written(whorl.project / "pid")
    terminal.enter("/jobs")
    terminal.expect("COMMAND", "main")
    terminal.enter(f"/jobs show {pid}")
    terminal.expect("The last output of")
    terminal.enter(f"/jobs stop {pid}")
    terminal.expect("Stopped `echo", "heard")
    assert not alive(int(pid))
