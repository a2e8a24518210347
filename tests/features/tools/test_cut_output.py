"""What is cut from output can be read with the call that the cut gives, and progress takes no room."""

import re

import pytest

from testbed.scripted import run
from whorl.core.secrets.marker import MARKER

pytestmark = pytest.mark.warm

CALL = r"read_output\(.*\)"


def pages_of(whorl, model, code):
    """Run a cell, and then each call that a result gives. Return the cut result and the pages."""

    def reply(asked):
        if not asked.results:
            return run(code)
        call = re.search(CALL, asked.results[-1])
        return run(call[0]) if call else "done"

    model.otherwise = reply
    assert whorl("-p", "go").stdout == "done\n"
    cut, *pages = model.requests[-1].results
    return cut, [re.sub(rf"\n\[\.\.\. {CALL} shows more \.\.\.\]$", "", page) for page in pages]


def test_following_the_calls_shows_exactly_the_missing_lines(whorl, model):
    code = r"""await bash(r"for n in $(seq 9000); do printf '5%%\r\033[32m%s\033[0m\n' $n; done")"""
    cut, pages = pages_of(whorl, model, code)
    head, gap, tail = re.split(r"\n(\[.*\])\n", cut)
    missing = "\n".join(pages).split("\n")
    assert f"in lines {missing[0]}-{missing[-1]} of 9000;" in gap and len(pages) == 2
    assert [*head.split("\n"), *missing, *tail.split("\n")] == [str(n) for n in range(1, 9001)]


@pytest.mark.parametrize(
    ("unit", "shown"), [("'é'", "é"), ("'\\0'", "\\x00"), ("secret + '.'", f"{MARKER}.")]
)
def test_one_long_line_is_paged_without_dividing_a_character_or_a_secret(whorl, model, unit, shown):
    whorl.settings(outputLimit=2000)
    whorl.env["DB_PASSWORD"] = "w1nter-of-our-disc0ntent"
    code = f"import os; secret = os.environ['DB_PASSWORD']; unit = {unit}; n = 2500 // len(unit.encode())\n"
    cut, pages = pages_of(whorl, model, code + "print('<' + unit * n + '>', n)")
    head, gap, _ = cut.split("\n")
    line, number = (head + "".join(pages)).rsplit(" ", 1)
    assert "in line 1 of 1;" in gap and line == f"<{shown * int(number)}>"


def test_progress_collapses_before_anything_is_cut_in_cells_and_jobs(whorl):
    (whorl.project / "bars").write_bytes(
        b"start\n"
        + b"".join(b"\ra %d%%\n\x1b[31mb %d%%\x1b[0m\x1b[A" % (n, n) for n in range(9000))
        + b"\n\nend\n"
    )
    results = whorl.cells(
        "!cat bars",
        "job = bash('cat bars'); await job; print(job.tail())",
        "print((await bash('cat bars', tty=True)).output)",
        "(await job).output == open('bars', newline='').read()",
    )
    assert results == [*["start\na 8999%\nb 8999%\nend"] * 3, "True"]
