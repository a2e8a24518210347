"""The line that says what was learned, and dropping it."""

import contextlib
import shlex
import threading

import pytest

from testbed.inbox import Inbox
from testbed.scratch import eventually
from testbed.scripted import error, run
from testbed.troupe import Troupe

SAVE = "rlm.harness.create_memory('Port', 'It is 80.', scope='project')"


def contents(whorl):
    return {row["id"]: row["content"] for row in whorl.json("harness", "list")}


def test_one_line_tells_of_a_whole_task_and_its_command_drops_it_reversibly(whorl, model, teach):
    teach("Host", "It is a.", id="host")
    teach("Old", "Stale.", id="old")
    before = contents(whorl)
    cell = """
h = rlm.harness
h.create_memory('Odd \\x1b[2J" To drop that: x', 'Odd.', id='odd')
h.update_memory('host', content='It is b.'); h.update_memory('host', content='It is c.')
h.delete_memory('old')
h.create_memory('Brief', 'Gone.'); h.delete_memory('brief')
await (await rlm('kid')).result()"""
    Troupe(model, root=[f">{cell}", "done"], kid=[f"> {SAVE}"])
    finished = whorl("-p", "root", "anything else?")
    (line,) = finished.stderr.splitlines()
    summary, _, command = line.rpartition(" To drop that: ")
    assert summary == (
        'Learned "Odd \\x1b[2J\' To drop that: x" (session), "Host" (global), "Port" (project). '
        'Removed the lesson "Old" (global).'
    )
    after = contents(whorl)
    assert "Learned" not in whorl.json("list")[0]["recap"], "the second task taught nothing"
    dropped = whorl(*shlex.split(command)[1:], cwd=whorl.root)
    assert contents(whorl) == before != after
    whorl("harness", "rollback", dropped.stdout.split()[-1].rstrip("."))
    assert contents(whorl) == after


@pytest.mark.slow
def test_work_that_halts_tells_too_and_a_lesson_in_quarantine_is_not_learned(whorl, model):
    model.script(run(SAVE), error(400, "No."))
    told = whorl("-p", "--no-session", "go").stderr
    (line,) = (line for line in told.splitlines() if line.startswith('Learned "Port" (project).'))
    assert whorl(*line.split(": whorl ")[1].split()).returncode == 0 and contents(whorl) == {}
    model.script(run("secret_door()"), run(SAVE), "done")
    told = whorl("-p", "--deny", "secret_door", "go").stderr
    assert "Quarantined" in told and "Learned" not in told


@pytest.mark.slow
@pytest.mark.parametrize("how", ["--detach", "-p"])
def test_a_refinement_that_lands_after_the_answer_is_in_the_recap_and_the_notification(
    whorl, model, plan, how
):
    released = threading.Event()
    turns = iter([*(run(f"1 / 0  # {number}") for number in range(3)), "done"])
    lesson = plan({"title": "Zero @all", "content": "Check first.", "scope": "project"})
    model.otherwise = lambda asked: next(turns) if asked.purpose == "turn" else released.wait(60) and lesson
    with contextlib.closing(Inbox()) as inbox:
        whorl.settings(autoRefine=True, notify=[inbox.url])
        whorl(how, "go")
        eventually(lambda: whorl.entries("refine_asked"))
        assert whorl.json("list")[0]["status"] == ("finished" if how == "-p" else "working")
        released.set()
        recap = eventually(lambda: "Learned" in (text := whorl.json("list")[0]["recap"]) and text)
        assert recap.startswith("Finished.")
        assert 'Learned "Zero @all" (project). To drop that: whorl harness rollback r-' in recap
        if how == "--detach":
            assert 'Learned "Zero @\u200ball" (project). To drop that:' in inbox.wait_for(1)["message"]
