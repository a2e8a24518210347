"""The conversation, the variables and the files return to a cell together, or not at all."""

import errno
import json
import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest

import testbed
from testbed.checkouts import git, repository, state, write
from testbed.hosted import hosted
from testbed.rivals import Rivals
from testbed.scratch import alive, eventually, written
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.features.checkpoints.workspace import restoring
from whorl.safety.sandbox.confinement.abilities import abilities

pytestmark = pytest.mark.warm
slow = pytest.mark.slow

LINES = "".join(f"line {number}\n" for number in range(20))


def step(number):
    return f"n = {number}; Path('n.txt').write_text('{number}'); print('did', {number})"


def say(whorl, *messages):
    finished = whorl("-p", "-c", *messages)
    assert finished.returncode == 0, finished.stderr
    return finished.stderr + finished.stdout


def numbers(whorl):
    return [str(entry["id"]) for entry in whorl.entries("cell_started")]


def look(whorl, *commands, code="print(n, open('n.txt').read())"):
    """Run the commands and then a cell. Return that cell's last line, and the steps that the model sees."""
    whorl.model.script(run(code), "Seen.")
    say(whorl, *commands, "Look.")
    results = whorl.model.requests[-1].results
    return results[-1].splitlines()[-1], re.findall(r"did (\d+)", "\n".join(results))


def test_all_three_return_to_a_listed_cell_and_can_be_redone(whorl, model):
    write(whorl.project, {"both.txt": LINES})
    model.script(run(step(1), f"{step(2)}; edit('both.txt', 'line 2\\n', 'two\\n')", step(3)), "Done.")
    listing = whorl("-p", "Count.", "/rewind").stdout
    one, two, three = re.findall(r"^ +(\d+)  n = \d.*\[changed .*n\.txt.*\]$", listing, re.MULTILINE)
    assert [one, two, three] == numbers(whorl) and "> Count." in listing
    both = whorl.project / "both.txt"
    both.write_text(both.read_text() + "mine\n")
    before = both.read_text()

    assert f"Rewound to just after cell {one}" in say(whorl, f"/rewind {one}")
    assert both.read_text() == LINES + "mine\n" and len(model.requests) == 2
    both.write_text(both.read_text() + "more\n")
    assert look(whorl, "/redo") == ("3 3", ["1", "2", "3"]) and both.read_text() == before + "more\n"
    assert look(whorl, f"/rewind {one}") == ("1 1", ["1"])
    assert sum("was not run" in result for result in model.requests[-1].results) == 2
    assert look(whorl, f"/rewind {two}") == ("2 2", ["1", "2"])  # which is on another branch by now


def test_what_cannot_be_returned_to_changes_nothing(whorl, model):
    whorl.cells(step(1), step(2), step(3))
    one, two, _ = numbers(whorl)
    (log,) = whorl.logs()
    (snapshot,) = log.with_suffix("").glob(f"kernel/*-{one}.snapshot")
    snapshot.unlink()
    for command, code, words in (
        (f"/rewind {one}", 1, f"Nothing was changed. The variables after cell {one} were not saved"),
        ("/rewind 1", 2, "There is no cell 1."),
        (f"/rewind {two} keep everything", 2, "keep files"),
    ):
        finished = whorl("-p", "-c", command)
        assert finished.returncode == code and words in finished.stderr
    assert not whorl.entries("rewound") and (whorl.project / "n.txt").read_text() == "3"
    assert say(whorl, "/rewind").count("variables not kept") == 1
    assert look(whorl, f"/tree {one}") == ("3 1", ["1"])
    assert "The variables did not go back" in model.requests[-1].raw.decode()


def test_a_rewind_whose_write_was_cut_short_never_happened(whorl):
    whorl.cells(step(1), "n = 2; print('did 2')")
    say(whorl, f"/rewind {numbers(whorl)[0]}")
    (log,) = whorl.logs()
    log.write_bytes(log.read_bytes().partition(b'"variables_taken"')[0])
    assert look(whorl) == ("2 1", ["1", "2"]) and not whorl.entries("rewound")


@slow
def test_a_part_can_be_kept_and_a_redo_leaves_it_too(whorl):
    whorl.cells(step(1), step(2))
    one, two = numbers(whorl)
    assert look(whorl, f"/rewind {one} keep files", "/redo") == ("2 2", ["1", "2"])
    assert look(whorl, f"/rewind {one} keep files") == ("1 2", ["1"])
    assert look(whorl, f"/rewind {two}", f"/rewind {one} keep variables") == ("2 1", ["1"])
    assert look(whorl, "/rewind 0", code="print('n' in dir(), os.listdir())") == ("False []", [])


@slow
def test_undo_and_redo_carry_variables_and_name_those_that_cannot_come(whorl, model):
    model.script(run(f"{step(1)}; stream = (each for each in 'ab')"), "One.", run(step(2)), "Two.")
    assert "could not be saved: stream" in whorl("-p", "First.", "Second.", "/undo").stdout
    assert look(whorl, "/redo") == ("2 2", ["1", "2"])
    assert look(whorl, "/undo", "/undo") == ("1 1", ["1"])


@slow
def test_pruned_files_refuse_a_rewind_before_any_job_is_stopped(whorl, model):
    whorl.settings(jobGrace=0)
    model.script(run(step(1)), run(f"{step(2)}; job = bash('echo $$ > pid; exec sleep 100')"), "Done.")
    session = whorl.detach("Work.")
    job = int(written(whorl.project / "pid"))
    model.wait_for(3)
    eventually(lambda: whorl("send", session, "/diff").returncode == 0)
    shutil.rmtree(whorl.home / "checkpoints")
    finished = whorl("send", session, f"/rewind {numbers(whorl)[0]}")
    assert "Nothing was changed" in finished.stderr and "pruned" in finished.stderr
    assert alive(job) and not whorl.entries("rewound")


@slow
async def test_jobs_are_stopped_first_and_wake_nobody(whorl, model):
    job = "job = bash('echo $$ > pid; while :; do echo x >> log; sleep 0.01; done')"
    model.script(run(step(1)), run(job), "Done.")
    async with hosted(whorl) as session:
        await session.send("Work.")
        await session.wait(final=False)
        pid = int(written(whorl.project / "pid"))
        report = await session.agent.commands.call("rewind", {"cell": numbers(whorl)[0]})
        assert "background jobs were stopped: `echo $$" in report
        await session.wait(final=False)
        assert not alive(pid) and list(state(whorl.project)) == ["n.txt"] and len(model.requests) == 3
        model.script(run("print(n, bash.jobs)"), "Seen.")
        await session.send("Look.")
        await session.wait(final=False)
    assert model.requests[-1].results[-1].endswith("1 {}") and b"were stopped" in model.requests[-1].raw


@slow
def test_it_says_what_it_cannot_take_back(whorl, model, tmp_path):
    if not abilities().supervision:
        pytest.skip("Connections and writes are not watched on this system.")
    shop = [sys.executable, "-I", str(Path(testbed.__file__).with_name("tools.py"))]
    assert whorl("mcp", "add", "shop", "--", *shop).returncode == 0
    (outside := tmp_path / "outside").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        both_times = f"""import socket; socket.create_connection(('127.0.0.1', {port})).close()
Path('{outside}/note').write_text('hi')"""
        later = f"""notify('Half done')
await mcp.call_tool('shop', 'price', dict(item='tea', count=1))
import sys; packages = next(place for place in sys.path if place.startswith('{whorl.home}'))
Path(packages, 'left_pad-1.0.dist-info').mkdir()
await (await rlm('helper', name='helper')).result()"""
        steps = [f"> {both_times}; notify('Begun')", f"> {both_times}\n{later}", "> pass"]
        Troupe(model, Work=steps, helper=["> Path('by_child').touch()", "Written."])
        assert whorl("-p", "--allow-write", str(outside), "Work").returncode == 0
    assert (whorl.project / "by_child").exists(), whorl.entries("cell_result")
    one, two, _ = numbers(whorl)
    assert "Not taken back" not in say(whorl, f"/rewind {two}", "/redo")
    report = say(whorl, f"/rewind {one}").partition("Not taken back:")[2]
    say(whorl, "Look.")
    for words in (f"127.0.0.1:{port}", "outside/note", "Half done", "shop.price", "left_pad-1.0", "helper"):
        assert words in report and words in model.requests[-1].raw.decode()
    assert "Begun" not in report and not (whorl.project / "by_child").exists()


@slow
def test_without_a_sandbox_it_says_what_was_not_watched(whorl):
    whorl.settings(sandbox="off")
    whorl.cells(step(1), step(2))
    assert "Not watched in this session: requests" in say(whorl, f"/rewind {numbers(whorl)[0]}")
    assert look(whorl) == ("1 1", ["1"])


@slow
def test_a_cell_from_before_a_compaction_comes_back_with_its_whole_context(whorl, model):
    whorl.cells(*(f"{step(number)}; print('x' * 3000)" for number in (1, 2, 3)))
    model.script("A summary.")
    say(whorl, "/compact")
    assert whorl.entries("compacted")
    assert look(whorl, f"/rewind {numbers(whorl)[1]}") == ("2 2", ["1", "2"])
    assert b"A summary." not in model.requests[-1].raw


@slow
def test_a_cell_that_killed_its_kernel_has_the_variables_that_the_session_went_on_with(whorl):
    whorl.cells(step(1), f"{step(2)}; os._exit(1)", step(3))
    assert look(whorl, f"/rewind {numbers(whorl)[1]}")[0] == "1 2"


@slow
def test_a_fork_from_a_cell_has_its_variables_and_can_rewind_further(whorl):
    whorl.cells(step(1), "Path('two').touch(); n = 2", "n = 3")
    one, two, _ = numbers(whorl)
    (source,) = whorl.logs()
    assert look(whorl, f"/fork {two}")[0] == "2 1"
    assert look(whorl, f"/rewind {one}")[0] == "1 1" and not (whorl.project / "two").exists()
    assert whorl.cells("n", flags=("-r", source.stem))[0].endswith("3")
    say(whorl, f"/rewind {two}")
    assert whorl.cells("n", flags=("--fork", source.stem))[0].endswith("2")


@slow
def test_a_fork_has_the_variables_that_a_rewind_kept(whorl):
    whorl.cells("n = 1", "n = 2", "n = 3")
    one, two, _ = numbers(whorl)
    (source,) = whorl.logs()
    say(whorl, f"/rewind {one}", f"/rewind {two} keep variables")
    assert whorl.cells("n", flags=("--fork", source.stem))[0].endswith("1")


@slow
def test_a_child_that_has_lost_its_fork_inherits_the_variables_that_were_rewound_to(whorl, model):
    def lose_the_fork(_):
        (saved,) = whorl.home.glob("sessions/*/agents/*/kernel")
        os.kill(int(troupe.results("kid")[0]), signal.SIGKILL)
        eventually(lambda: not alive(int(troupe.results("kid")[0])))
        shutil.rmtree(saved)
        return "> n"

    def once_saved(asked):
        eventually(lambda: list(whorl.home.glob(f"sessions/*/agents/*/kernel/*-{cell_of_kid()}.snapshot")))
        return lose_the_fork(asked)

    def cell_of_kid():
        (log,) = whorl.home.glob("sessions/*/agents/*.jsonl")
        entries = map(json.loads, log.read_text().splitlines())
        return next(entry["id"] for entry in entries if entry["type"] == "cell_started")

    Troupe(model, root=["> n = 1", "> n = 2"])
    whorl("-p", "root")
    troupe = Troupe(
        model,
        root=[None, "> await rlm('kid', inherit=True).result()"],
        kid=["> os.getpid()", once_saved, "> n"],
    )
    say(whorl, f"/rewind {numbers(whorl)[0]}", "Go on.")
    assert troupe.results("kid")[-1].splitlines()[-1] == "1", troupe.results("kid")


@slow
def test_a_worktree_session_rewinds_its_checkout_and_its_branch(whorl):
    repository(whorl.project, {"n.txt": "0"})
    commit = "!git -c user.name=T -c user.email=t@example.invalid commit -qam Two"
    whorl.cells(step(1), step(2), commit, flags=("--worktree",))
    root = Path(whorl.entries("worktree_made")[0]["worktree"]["root"])
    assert git(root, "log", "--format=%s") == "Two\nStart\n"
    assert look(whorl, f"/rewind {numbers(whorl)[0]}") == ("1 1", ["1"])
    assert git(root, "log", "--format=%s") == "Start\n" and (whorl.project / "n.txt").read_text() == "0"


@slow
def test_a_session_goes_back_to_before_an_attempt_and_to_its_end_but_not_into_it(whorl, model):
    whorl.cells(step(1))
    Rivals(model, [f"> {step(2)}", f"> {step(3)}", "Counted."], [f"> {step(4)}"])
    say(whorl, "--attempts", "2", "--autonomous-gate", "grep -q 3 n.txt", "Count.", "/autonomous off")
    end = re.search(r"(\d+) assistant: Counted", say(whorl, "/tree"))[1]
    (within,) = (each["id"] for each in whorl.entries("cell_result") if "did 2" in json.dumps(each))
    assert "middle of an attempt" in whorl("-p", "-c", f"/rewind {within}").stderr
    assert look(whorl, f"/rewind {numbers(whorl)[0]}", "/autonomous off") == ("1 1", ["1"])
    assert look(whorl, f"/tree {end}", "/autonomous off") == ("3 3", ["1", "2", "3"])


@slow
def test_a_module_that_is_put_back_at_once_is_not_run_from_its_old_bytecode(whorl, model):
    edit = f"!echo 'x = {{}}' > lib.py; {sys.executable} -c 'import lib; print(lib.x)'"
    model.script(run(edit.format(1)), "One.", run(edit.format(2)), "Two.")
    model.script(run(f"!{sys.executable} -c 'import lib; print(lib.x)'"), "Seen.")
    write(whorl.project, {".gitignore": "__pycache__/\n"})
    assert whorl("-p", "First.", "Second.", "/undo", "Look.").returncode == 0
    assert model.requests[-1].results[-1].endswith("1")


@slow
def test_steps_that_name_no_cell_serve_only_for_whole_turns(whorl, model):
    model.script(run(step(1)), run(step(2)), "One.", run(step(3)), "Two.")
    assert whorl("-p", "First.", "Second.").returncode == 0
    (log,) = whorl.logs()
    log.write_text(re.sub(r',"cell":\d+,"snapshot":"\w+"', "", log.read_text()))  # as earlier releases wrote
    one, two, _ = numbers(whorl)
    assert "an earlier release" in whorl("-p", "-c", f"/rewind {one}").stderr
    assert "an earlier release" in whorl("bisect", log.stem, "--check", "true").stderr
    assert look(whorl, f"/rewind {two}") == ("2 2", ["1", "2"])


@slow
async def test_a_full_disk_or_a_git_that_dies_midway_only_delays_it(whorl, model, monkeypatch):
    write_file, failures = restoring._write, [OSError(errno.ENOSPC, "No room")] * 3 + [EOFError()]

    def when_there_is_room(partial, path, *more):
        if path.endswith(b"/b") and failures:
            raise failures.pop()
        write_file(partial, path, *more)

    monkeypatch.setattr(restoring, "_write", when_there_is_room)
    model.script(run("!echo 1 | tee a b c", "!echo 2 | tee a b c"), "Done.")
    async with hosted(whorl) as session:
        await session.send("Work.")
        await session.wait()
        report = await session.agent.commands.call("rewind", {"cell": numbers(whorl)[0]})
    assert "Restored 3 files" in report and not failures
    assert {content for _, content in state(whorl.project).values()} == {b"1\n"}


@slow
@pytest.mark.cold
def test_a_real_terminal_shows_the_numbers_and_takes_escape_twice(whorl, model, terminal):
    model.script(run(step(1)), run(step(2)), "Counted.")
    terminal.start("-p", "Count.")
    shown = terminal.expect("Counted.", "exit 0")
    one, two = numbers(whorl)
    assert f"[cell {one}]" in shown and f"[cell {two}]" in shown
    terminal.start("-c")
    terminal.expect(f"python  cell {two}")
    terminal.press("Escape", "Escape")
    terminal.expect("Enter rewind")
    terminal.type(f"cell {one}")
    terminal.expect(f"cell {one}", without="Counted.")
    terminal.press("Enter")
    terminal.expect(f"Rewound to just after cell {one}")
    assert (whorl.project / "n.txt").read_text() == "1"
