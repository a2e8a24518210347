"""The terminal shows a round's attempts side by side, while they work and afterwards."""

import re
import threading

import pytest

from testbed.rivals import Rivals, held

pytestmark = [pytest.mark.warm, pytest.mark.slow]

GATE = ("--autonomous-gate", "grep -q right answer.txt")


@pytest.fixture
def hold(whorl):
    """An event that a reply waits for. It is set when the test ends."""
    whorl.models({"id": "m", "cost": {"input": 10, "output": 50}})
    event = threading.Event()
    yield event
    event.set()


def test_each_attempts_state_gate_diff_and_cost_show_live_and_stay_in_the_conversation(
    whorl, model, terminal, hold
):
    Rivals(
        model,
        ["> !echo wrong > answer.txt", "Guessed."],
        ["> !seq 11 > more.txt; echo right > answer.txt", held(hold, "Fixed.")],
        ["> import signal; signal.pause()"],
    )
    terminal.start(*GATE, "--attempts-hint", "guess", "--attempts-hint", "think")
    terminal.enter("/attempts 3 fix it")
    screen = terminal.expect("Likely cost: about", "✗ failed", "+12 -0", "not yet: running import")
    assert re.search(r"1 +✗ failed +\+1 -0 in 1 file +\S+k +\$0\.0[1-9] +failed with exit code 1", screen), (
        screen
    )
    assert re.search(r"2 +● working +\+12 -0 in 2 files +\S+k +\$0\.0[1-9] +not yet: thinking", screen), (
        screen
    )

    terminal.press("Left")
    terminal.expect("● attempt 2", "● attempt 3")
    terminal.press("Escape")
    terminal.tmux("resize-window", "-x", "120", "-y", "70")
    terminal.expect("Approach", "think  ")
    hold.set()
    screen = terminal.expect("Fixed.", "± more.txt", "✓ passed, taken", "■ stopped", without="Esc interrupts")
    assert screen.count("State") == 1 and "working" not in screen

    terminal.enter("/attempts take 1")
    terminal.expect("✗ failed, taken", "Guessed.", without="Fixed.")
    assert (whorl.project / "answer.txt").read_text() == "wrong\n"


def test_sixteen_attempts_fit_a_small_terminal_and_escape_stops_them(whorl, model, terminal, hold):
    Rivals(model, ["> !seq 1200 > answer.txt", "Guessed."], *[[held(hold, "No.")]] * 15)
    terminal.start(*GATE, "--attempts", "16", "fix it")
    screen = terminal.expect("Likely cost: about", "✗ gate failed +1.2k -0", "Waiting for 15 attempts")
    assert len(re.findall(r"\d+ +● working +\+0 -0 +\$0\.00", screen)) == 15, screen
    terminal.press("Escape")
    terminal.expect("16  ■ stopped", without="● working")
    assert not (whorl.project / "answer.txt").exists()
