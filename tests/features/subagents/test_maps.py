"""An `rlm.map` outlives its cell, its kernel and its daemon, and runs each task once."""

import json
import os
import re
import signal

import pytest

from testbed.scratch import eventually
from testbed.troupe import Troupe

# A child waits in its model's request, which a crash repeats, and so each of its cells is whole.
WORK = "> !echo {n} >> {project}/ran\nrlm.reply(n * scale)"
TASKS = "[{'task': f'kid {n}', 'variables': {'n': n}} for n in range(6)]"
CALL = f"await rlm.map({TASKS}, concurrency=2, variables={{'scale': 10}})"
ANSWERS = "[0, 10, 20, 30, 40, 50]"


def collect(asked):
    """The cell that a notice recommends."""
    return "> " + re.findall(r"`(await rlm\.map_result\(\d+\))`", "".join(asked.texts()))[-1]


@pytest.fixture
def midway(whorl, model):
    """Run `whorl -p root`, and call `mishap` while tasks 2 and 3 are at work. Returns the troupe."""

    def start(mishap, root):
        reached, is_over = set(), []

        def work(asked):
            number = int(asked.texts("user")[0].split()[1])
            reached.add(number)
            eventually(lambda: number < 2 or is_over, 60)
            return WORK.replace("{project}", str(whorl.project))

        troupe = Troupe(model, root=root, kid=[work])
        client = whorl.start("-p", "root")
        eventually(lambda: {2, 3} <= reached, 60)
        try:
            mishap()
        finally:
            is_over.append(True)
        troupe.stderr = client.communicate(timeout=90)[1]
        troupe.code = client.returncode
        troupe.ran = sorted(map(int, (whorl.project / "ran").read_text().split()))
        return troupe

    return start


@pytest.fixture
def crash(whorl):
    return lambda: os.kill(whorl.daemon(), signal.SIGKILL)


@pytest.fixture
def kill_kernel(whorl):
    """Kill the root's kernel, whose first cell must begin with `PID`."""

    def kill():
        os.kill(int((whorl.project / "pid").read_text()), signal.SIGKILL)
        eventually(lambda: whorl.entries("cell_result"))

    return kill


PID = "> import os; open('pid', 'w').write(str(os.getpid()))\n"


def most_at_once(whorl):
    at_work = most = 0
    for entry in whorl.entries():
        at_work += {"spawned": 1, "reported": -1}.get(entry["type"], 0)
        most = max(most, at_work)
    return most


def test_the_rest_run_after_a_crash_though_the_model_does_nothing(whorl, midway, crash):
    troupe = midway(crash, root=["> " + CALL])
    assert (troupe.code, troupe.ran, most_at_once(whorl)) == (0, list(range(6)), 2)
    assert sum("goes on by itself" in text for text in troupe.heard()) == 1
    assert any("6 tasks has ended." in text for text in troupe.heard())


def test_the_same_call_after_a_power_cut_repeats_nothing_and_the_next_runs_afresh(whorl, midway):
    def power_cut():
        processes = [*whorl.processes("daemon"), *whorl.processes("keeper")]
        for process in processes:
            process.suspend()
        for process in processes:
            process.kill()

    troupe = midway(power_cut, root=["> " + CALL, "> " + CALL, "> !wc -l < ran", "> " + CALL])
    _, again, lines, afresh = troupe.results()
    assert "runs no task again" in again and again.endswith(ANSWERS) and (lines, afresh) == ("6", ANSWERS)


def test_a_map_and_its_handles_follow_a_project_that_moved_while_the_daemon_was_gone(whorl, model):
    is_moved = []

    def work(asked):
        eventually(lambda: "kid 0" in asked.texts("user")[0] or is_moved, 60)
        return "> !echo {n} >> ran\nrlm.reply(n * scale)"

    places = "> {early.cwd, *(child.cwd for child in rlm.list_subagents())}"
    root = ["> early = await rlm('idle'); await early.result()", "> " + CALL, "> " + CALL, places]
    troupe = Troupe(model, root=root, kid=[work])
    session = whorl.detach("root")
    eventually(lambda: any("kid 2" in asked.texts("user")[0] for asked in troupe.requests("kid")), 60)
    whorl.close()
    whorl.project = whorl.project.rename(whorl.root / "renamed")
    is_moved.append(True)

    assert whorl("-p", "-r", session, "go on").returncode == 0
    _, _, again, found = troupe.results()
    assert "runs no task again" in again and again.endswith(ANSWERS) and found == repr({str(whorl.project)})
    assert sorted((whorl.project / "ran").read_text().split()) == list("012345")


@pytest.mark.parametrize("victim", ["daemon", pytest.param("kernel", marks=pytest.mark.warm)])
def test_heirs_get_the_variables_of_the_call_and_their_own_folder(whorl, midway, crash, kill_kernel, victim):
    (whorl.project / "sub").mkdir()
    cell = f"os.chdir('sub'); scale = 10; work = rlm.map({TASKS}, 2, inherit=True); scale = 0; await work"
    troupe = midway(crash if victim == "daemon" else kill_kernel, root=[PID + cell, collect])
    assert troupe.results()[1].endswith(ANSWERS) and (troupe.code, troupe.ran) == (0, list(range(6)))
    assert most_at_once(whorl) == 2


@pytest.mark.warm
def test_a_call_that_overlaps_a_lost_one_is_refused_once(midway, kill_kernel):
    other = "> " + CALL.replace("range(6)", "range(5, 6)").replace("10", "2")
    troupe = midway(kill_kernel, root=[PID + CALL, other, collect, other])
    _, refused, collected, new = troupe.results()
    assert "Nothing was started" in refused and (collected, new) == (ANSWERS, "[10]")


@pytest.mark.warm
def test_a_map_that_had_ended_is_not_repeated_with_the_cell_that_died_after_it(whorl, play):
    cell = "> import os; answers = await rlm.map([{'task': 'kid', 'name': 'a'}], inherit=True)\n"
    cell += "if not os.path.exists('died'): os.mkdir('died'); os._exit(1)\nanswers"
    troupe = play(root=[cell, cell], kid=["first"])
    assert troupe.results()[1].endswith("['first']") and len(whorl.entries("spawned")) == 1


@pytest.mark.warm
def test_a_task_that_cannot_run_fails_the_run(whorl, midway, kill_kernel):
    (whorl.project / "sub").mkdir()

    def mishap():
        (whorl.project / "sub").rmdir()
        kill_kernel()

    troupe = midway(
        mishap,
        root=[PID + f"await rlm.map([*{TASKS}, dict(task='kid 6', cwd='sub')], 2, variables=dict(scale=1))"],
    )
    assert (troupe.code, troupe.ran) == (1, list(range(6)))
    assert (
        "the last 1 of its 7 tasks were never started" in troupe.stderr and "not a directory" in troupe.stderr
    )


def test_a_map_whose_tasks_were_not_stored_fails_the_run(whorl, midway, crash):
    def mishap():
        (plan,) = whorl.home.glob("sessions/*/maps/*.plan")
        plan.unlink()
        crash()

    troupe = midway(mishap, root=["> " + CALL])
    assert (troupe.code, troupe.ran) == (1, [0, 1, 2, 3]) and "the last 2 of its 6 tasks" in troupe.stderr


@pytest.mark.warm
def test_an_interrupt_ends_a_map_and_says_what_was_left(whorl, midway):
    show = "; [a if isinstance(a, int) else None for a in answers]"
    root = ["> " + CALL, lambda asked: "> answers = " + collect(asked)[2:] + show]
    troupe = midway(lambda: whorl("stop", whorl.logs()[0].stem), root=root)
    assert (troupe.code, whorl("-p", "-c", "go on").returncode) == (130, 0)
    told = json.dumps(troupe.heard())
    assert "2 tasks had finished, and the last 2 of its 6 tasks were never started" in told
    assert troupe.results()[1].endswith("[0, 10, None, None, None, None]") and "goes on" not in told
    assert len(whorl.entries("spawned")) == 4


@pytest.mark.warm
def test_a_running_map_keeps_its_names_and_its_first_answers(whorl, play):
    tasks = "[{'task': 'kid', 'name': name} for name in 'ab']"
    troupe = play(
        root=[
            f"> work = rlm.map({tasks}, concurrency=1); rlm('kid', name='b')",
            "> !touch go\nawait work",
            "> agent_message.send('again', 'child', 'a'); await rlm.list_subagents()[0].result()",
            lambda _: (
                f"> rlm.delete_subagent('b'); await rlm.map_result({whorl.entries('map_started')[0]['id']})"
            ),
            "> await rlm.map_result(1)",
        ],
        kid=["> !until [ -e go ]; do sleep 0.01; done", "first", "second"],
    )
    refused, answers, later, again, unknown = troupe.results()
    assert "already have a sub-agent named 'b'" in refused and later == "'second'"
    assert answers == again == "['first', 'first']" and "You have no map 1" in unknown
