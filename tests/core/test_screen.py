import pytest

from whorl.core.screen import Screen
from whorl.core.text import as_shown

CASES = {
    "1%\r50%\rdone\r\n": "done\n",
    "a,b\r1,2\r3,4\r": "a,b\n1,2\n3,4",
    "row 1,x\nstep 9\r": "row 1,x\nstep 9",
    "\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\x07\x1b[?25l": "red link",
    "top\nx: wait\ny: wait\n\x1b[2A\x1b[2Kx: ok\n\x1b[2Ky: ok\n": "top\nx: ok\ny: ok\n",
    "top\nold\nold\n\x1b[2F\x1b[Jnew\n": "top\nnew\n",
    "resolving\x1b[2K\x1b[1Gresolved": "resolved",
    "kept\x1b[K\n\x1b[2J\x1b[Hnext": "kept\nnext",
    "\x1b[9Aé\x1b[9B": "é",
}


@pytest.mark.parametrize(("printed", "shown"), CASES.items())
def test_output_is_what_a_terminal_would_show_however_it_arrives(printed, shown):
    screen = Screen()
    bytewise = b"".join(screen.feed(bytes([byte])) for byte in printed.encode()) + screen.finish()
    assert as_shown(printed) == bytewise.decode() == shown


def test_a_counter_and_a_spinner_collapse_and_a_stray_backspace_stays_in_view():
    assert as_shown("step 9 of ten\rstep 10 of ten") == "step 10 of ten"
    assert as_shown("get 10%\b\b\b99% |\b/\b-\b") == "get 99% "
    assert as_shown("\bone\b|\btwo \b") == r"\x08one\x08|\x08two \x08"


def test_an_endless_line_is_not_held_in_memory_wherever_the_cursor_is():
    screen = Screen()
    screen.feed(b"a\nb\n\x1b[2A")
    assert screen.feed(b"x" * 100_000).startswith(b"xxx") and screen.finish() == b""
