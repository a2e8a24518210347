"""Dropping what was learned with one key, in a real terminal."""

import re
import threading

import pytest

from testbed.scripted import run


def lessons(whorl):
    return [row["id"] for row in whorl.json("harness", "list")]


@pytest.mark.slow
def test_one_key_drops_what_was_just_learned_and_leaves_the_typing_alone(whorl, model, terminal):
    whorl.settings(autoRefine=True)
    released = threading.Event()
    saving = "rlm.harness.create_memory('[b]Port', 'It is 80.', id='port', scope='project')"
    turns = iter([run(saving), "Saved.", "Sorry."])
    plan = '{"edits": [{"action": "create", "kind": "memory", "title": "Other", "content": "Use it."}]}'
    model.otherwise = lambda asked: next(turns) if asked.purpose == "turn" else released.wait(60) and plan
    terminal.start()
    terminal.enter("go")
    terminal.expect('Learned "[b]Port" (project). Press F8 to drop that.')
    terminal.enter("No, the other one.")
    terminal.expect("Sorry.", "To drop that: /harness rollback r-", without="F8")
    terminal.press("F8")
    terminal.type("half a thought")
    terminal.expect("❯ half a thought")

    released.set()
    terminal.expect('Learned "Other" (session). Press F8 to drop that.')
    assert lessons(whorl) == ["other", "port"]
    terminal.press("F8", "F8", "F8")
    screen = terminal.expect("Dropped. To bring it back:", "❯ half a thought", without="F8")
    assert lessons(whorl) == ["port"] and "Learned" not in whorl.json("list")[0]["recap"]

    terminal.press("C-u", "C-d")
    terminal.expect("exit 0")
    terminal.start("-c")
    assert "already" not in terminal.expect("Dropped.", "Session cost", without="F8") + screen
    terminal.enter(re.search(r"bring it back: (.*\w)", screen)[1])
    terminal.expect("rollback session memory other")
    assert lessons(whorl) == ["other", "port"]
