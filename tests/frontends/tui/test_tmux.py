import os
import re
import signal

import pytest

from testbed.scratch import eventually
from testbed.scripted import run
from testbed.troupe import Troupe


def test_a_task_is_typed_left_mid_run_taken_up_from_the_agents_view_and_its_child_steered(
    whorl, model, terminal
):
    os.mkfifo(gate := whorl.project / "gate")
    troupe = Troupe(
        model,
        Delegate=[
            "> await (await rlm('kid', name='worker')).result()",
            lambda asked: f"It said {asked.last}",
        ],
        kid=["> !cat gate", lambda asked: f"kid heard {asked.last}"],
    )
    terminal.start()
    terminal.enter("Delegate 漢字 this")  # at once, while it is still starting
    terminal.expect("❯ Delegate 漢字 this", "Started 1 sub-agent: worker")
    terminal.type("and then")
    terminal.press("M-Enter")
    terminal.expect("after: and then")
    terminal.press("C-d")
    terminal.expect(f"still at work. To come back: whorl attach {whorl.logs()[0].stem}", "exit 0")

    terminal.start("agents")
    terminal.expect("Running 1", "└ ● worker", "!cat gate")
    terminal.press("Down", "Enter")
    terminal.expect("› worker", "Running a cell")
    terminal.enter("use port 81")
    terminal.expect("steer: use port 81")
    gate.write_text("open")
    terminal.expect("kid heard use port 81")
    terminal.press("Left")
    terminal.expect("Idle 1")
    terminal.press("Up", "Enter")
    terminal.expect("It said 'kid heard use port 81'", "❯ and then")
    assert troupe.heard("Delegate") == ["and then"]


@pytest.mark.slow
def test_the_screen_stays_right_through_resizing_a_daemon_restart_and_an_outside_editor(
    whorl, model, terminal
):
    wide = "漢字" * 30
    model.script(wide, run("!sleep 99"), "Recovered.", "Edited.")
    session = whorl.detach("hello")
    (editor := whorl.root / "editor").write_text('#!/bin/sh\nread words; echo " $words" >> $1\n')
    editor.chmod(0o755)
    terminal.enter(f"export EDITOR={editor}")
    terminal.start("attach", session)
    terminal.expect("漢字" * 19, "workspace")
    terminal.tmux("resize-window", "-x", "41", "-y", "15")
    assert eventually(lambda: terminal.expect("workspace", without="漢字" * 11).count("漢") == 30)
    terminal.tmux("resize-window", "-x", "80", "-y", "30")

    terminal.enter("go on")
    terminal.expect("python  running")
    os.kill(whorl.daemon(), signal.SIGKILL)
    screen = terminal.expect("Recovered.", "interrupted", without="Esc interrupts")
    assert screen.count("go on") == screen.count("!sleep 99") == 1

    terminal.type("begun")
    terminal.press("C-g")
    terminal.expect("", without="workspace")
    terminal.enter("ended")
    terminal.expect("❯ begun ended")
    whorl("shutdown")
    terminal.expect("Your next message starts it again")
    terminal.press("Enter")
    terminal.expect("Edited.")
    terminal.press("C-d")
    terminal.expect("exit 0")
    terminal.start("-r", "nope")
    terminal.expect("There is no session 'nope'", "exit 2")
    terminal.enter("stty -a | grep -o -- ' icanon'")
    assert eventually(lambda: terminal.screen().count(" icanon") == 2)


def test_the_agents_view_shows_a_shutdown_and_does_not_undo_it(whorl, model, terminal):
    model.script("Hello.")
    whorl.detach("hello")
    terminal.start("agents")
    terminal.expect("Idle 1")
    whorl("shutdown")
    terminal.expect("Inactive 1", without="Idle")
    eventually(lambda: not whorl.processes())


@pytest.mark.warm
def test_one_key_answers_a_question_and_free_text_is_typed(whorl, model, terminal):
    model.script(run("print(await ask('Which?', ['red', 'green']), await ask('Your name?'))"), "All done.")
    session = whorl.detach("go")
    terminal.start("attach", session)
    terminal.expect("┃ Which?", "┃ 1. red  2. green")
    terminal.press("2")
    terminal.expect("┃ Your name?")
    terminal.enter("1 Ada")
    terminal.expect("All done.", without="┃")
    assert model.requests[1].results == ["green 1 Ada"]


@pytest.mark.slow
def test_a_plan_is_edited_and_approved_and_then_the_conversation_is_cleared(whorl, model, terminal):
    (whorl.project / "notes.txt").write_text("the file's own text")
    model.script("1. Use port 80.", "1. Use port 81.", run("write('port', '82')"), "It is done.")
    terminal.enter("export EDITOR='sed -i s/81/82/'")
    terminal.start("--plan")
    terminal.expect("plan · ", "read-only")
    terminal.enter("Read @notes.txt and choose")
    terminal.expect("❯ Read @notes.txt and choose", "Carry out this plan?", without="own text")
    terminal.enter("One higher")
    terminal.expect("port 81", "Ctrl+G edits")
    terminal.press("C-g")
    terminal.expect("/approve Follow", "port 82")
    terminal.press("Enter")
    terminal.expect("It is done.", "workspace", without="plan · ")
    assert "port 82" in str(model.requests[-1].texts("user")) and (whorl.project / "port").exists()
    terminal.enter("/context")
    terminal.expect("Largest")
    terminal.enter("/cost")
    terminal.expect("4 calls")
    old = whorl.logs()[0].stem
    terminal.enter("/clear")
    terminal.expect(f"whorl -r {old}", without="It is done.")
    terminal.enter(f"/resume {old}")
    terminal.expect("It is done.")


@pytest.mark.slow
def test_search_finds_text_that_is_folded_or_on_an_earlier_page(whorl, model, terminal):
    hidden = "print('漢字 first Nee' + 'dle [x]', *range(40), sep='\\n')"
    whorl.cells(hidden, *(f"{number} + 1" for number in range(40)), "print('second nee' + 'dle [x]')")
    terminal.start("-c")
    terminal.expect("done", "workspace")
    terminal.press("C-f")
    terminal.type("needle [x")
    terminal.expect("Find: needle [x", "second needle")
    eventually(lambda: re.search(r"\[[\d;]*7m(\x1b\[[\d;]*m)*needle \[x\x1b", terminal.screen(coloured=True)))
    terminal.press("Up")
    terminal.expect("first Needle")
    terminal.press("Up")
    terminal.expect("No earlier match")
    terminal.press("Down")
    terminal.expect("second needle")
    terminal.type("zz")
    terminal.expect("No match")
    terminal.press("Escape")
    terminal.expect(without="Find:")
    terminal.type("hello")
    terminal.expect("❯ hello")


@pytest.mark.slow
def test_a_printed_plan_is_approved_with_one_key_later(whorl, model, terminal):
    model.script("The plan.", run("write('made.txt', 'x')"), "It is done.")
    whorl("-p", "--plan", "add a file")
    terminal.start("-c")
    terminal.expect("The plan.", "Press a number")
    terminal.press("1")
    terminal.expect("It is done.", without="Press a number")
    assert (whorl.project / "made.txt").exists()
