import os
import subprocess

import pytest

from testbed.scratch import alive, eventually, written
from testbed.scripted import run

pytestmark = pytest.mark.warm


def test_an_awaited_command_gives_its_code_and_output(whorl):
    results = whorl.cells(
        "r = await bash('echo out; echo err >&2; exit 3'); (r.exit_code, r.output)",
        "bash('echo awaited for me')",
        "await bash('kill -9 $$')",
        "len((await bash('seq 500000')).output.split())",
        "await bash('echo ' + 'x' * 200_000 + ' | wc -c')",
    )
    assert results == ["(3, 'out\\nerr\\n')", "awaited for me", "[exit code 137]", "500000", "200001"]


def test_commands_get_the_callers_path_directory_and_variables(whorl):
    tools = whorl.project / "tools"
    tools.mkdir()
    (tools / "python").write_text("#!/bin/sh\necho project python in $PWD for $WHO $MPLBACKEND")
    (tools / "python").chmod(0o755)
    whorl.env |= {"PATH": f"{tools}:{whorl.env['PATH']}", "WHO": "me", "ODD": os.fsdecode(b"\xff")}
    assert whorl.cells("!python", "import os; os.environb[b'ODD']") == [
        f"project python in {whorl.project} for me",
        "b'\\xff'",
    ]


def test_bang_and_cell_magics_show_failure(whorl):
    results = whorl.cells(
        "word = 'hi'\n!echo {word}; false",
        "%%bash\nfor n in 1 2; do echo $n; done\nexit 4",
        "lines = !printf 'a\\nb\\n'\nlines",
        "%%script tr a-z A-Z\nshout $HOME",
        "import threading; threading.active_count() < 4",
    )
    assert results == ["hi\n[exit code 1]", "1\n2\n[exit code 4]", "['a', 'b']", "SHOUT $HOME", "True"]


def test_a_shell_returns_when_it_exits_and_what_it_left_ends_with_the_run(whorl):
    (pid,) = whorl.cells("%%bash\nsleep 999 &\necho $!")
    assert eventually(lambda: not alive(int(pid)))


def test_commands_run_concurrently(whorl):
    cell = "import asyncio, os; os.mkfifo('meet')\n"
    cell += "[r.output for r in await asyncio.gather(bash('cat meet'), bash('echo met > meet'))]"
    assert whorl.cells(cell) == ["['met\\n', '']"]


def test_a_timeout_kills_the_whole_group(whorl):
    (result,) = whorl.cells("bash('trap \"\" TERM; sleep 999 & echo $!; wait', timeout=0.5)")
    pid, ending = result.split("\n")
    assert ending == "[timed out; exit code 124]" and not alive(int(pid))


@pytest.mark.parametrize("form", ["await bash('{}')", "!{}", "%%bash\n{}", "bash('{}')"])
def test_an_interrupt_stops_the_cells_process_group_and_spares_other_jobs(whorl, form):
    results = whorl.cells(
        "import psutil; other = bash('sleep 999')",
        run(form.format("sleep 999 & echo $! > pid; wait"), timeout=1),
        "pid = int(open('pid').read())\nprint(psutil.pid_exists(pid) and psutil.Process(pid).status() != 'zombie')\n"
        "print(other.poll()); other.kill().exit_code",
    )
    assert "timed out" in results[1] and "was stopped" in results[1]
    assert results[2] == "False\nNone\n143"


def test_giving_up_on_an_earlier_job_does_not_kill_it(whorl):
    results = whorl.cells(
        "job = bash('sleep 999')", run("await job", timeout=0.3), "print(job.poll()); job.kill();"
    )
    assert results[2] == "None"


def test_a_background_job_holds_the_run_and_wakes_the_agent(whorl, model):
    os.mkfifo(whorl.project / "gate")

    def rest(_):
        (whorl.project / "gate").write_text("built\n")
        return "waiting"

    model.script(
        run("job = bash('cat gate; exit 2')"), rest, run("job.poll().exit_code, job.tail()"), "it failed"
    )
    finished = whorl("-p", "build it")
    assert (finished.returncode, finished.stdout) == (0, "it failed\n")
    notice = model.requests[2].last
    assert notice.startswith('<notice from="kernel">') and "exit code 2" in notice and "built" in notice
    assert model.requests[3].last == "(2, 'built')"


def test_a_job_whose_result_was_taken_sends_no_notice(whorl, model):
    os.mkfifo(whorl.project / "gate")

    def collect_after_it_ended(_):
        (whorl.project / "gate").write_text("built\n")
        eventually(lambda: whorl.entries("job_ended"))
        return run("await job")

    assert whorl.cells("job = bash('cat gate')", collect_after_it_ended)[1] == "built"
    assert model.requests[-1].texts("user") == ["go"]


def test_a_job_holds_the_run_only_for_the_stated_grace(whorl, model):
    whorl.settings(jobGrace=0.3)
    model.script(
        run("job = bash('echo $$ > pid; sleep 999')\n!until [ -s pid ]; do sleep 0.01; done"), "serving"
    )
    finished = whorl("-p", "serve")
    assert (finished.returncode, finished.stdout) == (0, "serving\n")
    assert "Waiting up to 0.3 s" in finished.stderr
    assert eventually(lambda: not alive(int(written(whorl.project / "pid"))))


def test_jobs_that_die_with_the_kernel_are_named(whorl, model):
    whorl.cells("job = bash('sleep 999')", "import os; os._exit(1)")
    assert "killed when the kernel ended: `sleep 999`" in model.requests[-1].last


@pytest.mark.parametrize("use", ["print(job)", "job.output", "'a' in job", "f'{job}'", "1 if job else 0"])
def test_using_an_unawaited_call_as_a_value_says_add_await(whorl, use):
    assert "add await" in whorl.cells(f"job = bash('true'); await job\n{use}")[0]


def test_a_wrong_call_shows_the_signature(whorl):
    for result in whorl.cells("bash(cmd='ls')", "bash(['ls'])", "bash('ls', timeout='1m')"):
        assert "bash(command, timeout=None, cwd=None, env=None, tty=False)" in result


def test_git_rebase_continue_does_not_wait_for_an_editor(whorl):
    script = """git init -qb main; git config user.name a; git config user.email a@example.org
    echo 1 > f; git add f; git commit -qm one; git checkout -qb side; echo 2 > f; git commit -qam two
    git checkout -q main; echo 3 > f; git commit -qam three; git checkout -q side; git rebase main
    echo 4 > f; git add f"""
    subprocess.run(script, shell=True, cwd=whorl.project, env=whorl.env, capture_output=True)
    whorl.env["EDITOR"] = whorl.env["GIT_EDITOR"] = "sleep 999 #"
    assert "Successfully rebased" in whorl.cells(run("!git rebase --continue", timeout=30))[0]


def test_bang_expands_python_variables_and_leaves_the_shells_own_text(whorl):
    results = whorl.cells(
        "f = 'kept'; d = {'k': [7]}\n!echo $f {f} {d['k'][0]} {f.upper()}",
        "!for f in a b; do echo $f ${f}; done; f=c; echo $f",
        "!echo 555 | grep -cE '[0-9]{3}'; echo {f,g} '$f' | awk '{print $2, $3}'",
        "def show(inner):\n    !echo {inner}\nshow(5)",
    )
    assert results == ["kept kept 7 KEPT", "a a\nb b\nc", "1\ng $f", "5"]


def test_bash_cells_take_options_and_arguments_and_can_be_captured(whorl):
    results = whorl.cells(
        "%%bash -e\nfalse\necho went on", "%%bash -s a\necho $1", "%%capture kept\n!echo hi", "kept.stdout"
    )
    assert results == ["[exit code 1]", "a", "(no output)", "'hi\\n'"]


def test_a_timeout_stops_many_stubborn_commands_and_keeps_the_kernel(whorl):
    cell = "import asyncio; x = 1\nawait asyncio.gather(*[bash('trap \"\" TERM; sleep 99 | cat') for _ in range(12)])"
    (result,) = whorl.cells(run(cell, timeout=1))
    assert result.count("was stopped") == 12 and "Variables are kept" in result


@pytest.mark.parametrize(
    "command", ["timeout 99 sh -c 'echo $$ > pid; exec sleep 99'; echo", "sleep 99 & echo $! > pid"]
)
def test_kill_reaches_other_groups_and_what_the_shell_left(whorl, command):
    start = f"job = bash({command!r})\n!until [ -s pid ]; do sleep 0.01; done"
    look = "job.kill()\n!ps -o stat= -p $(cat pid) | grep -v Z"
    assert whorl.cells(start, look)[1] == "[exit code 1]"


def test_a_jobs_result_outlives_a_kernel_that_dies_in_the_next_cell(whorl, model):
    os.mkfifo(whorl.project / "gate")
    wait = f"!echo FAILED > gate; until grep -q job_ended {whorl.home}/sessions/*.jsonl; do sleep 0.01; done"
    wait = wait.replace("job_ended", "'\"job_ende[d]\"'")
    whorl.cells("job = bash('cat gate; exit 1')", f"{wait}\nimport os; os._exit(1)")
    assert "exit code 1" in model.requests[-1].last and "FAILED" in model.requests[-1].last
