"""What is cut from output can be read with the call that the cut gives, and progress takes no room."""

import json
import re
import subprocess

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


@pytest.mark.parametrize("source", ["gate", "user"])
def test_what_is_cut_from_a_gate_or_from_the_users_command_can_be_read_masked(whorl, model, source):
    whorl.env["DB_PASSWORD"] = secret = "w1nter-of-our-disc0ntent"
    command = "test -e seen || { seq 3000; echo key $DB_PASSWORD; seq 3001 6000; false; }"

    def reply(asked):
        call = re.search(CALL, "\n".join(asked.texts("user")))
        return run(f"Path('seen').touch()\n{call[0]}") if call and not asked.results else "done"

    model.otherwise = reply
    if source == "gate":
        assert whorl("-p", "--autonomous-gate", command, "go").returncode == 0
    else:
        whorl("-p", "hello")
        with whorl.start("-c", "--mode", "rpc", stdin=subprocess.PIPE) as client:
            print(json.dumps({"type": "bash", "command": command}), file=client.stdin, flush=True)
            assert any('"response"' in line for line in client.stdout)
        whorl("-p", "-c", "go")
    assert f"\n3000\nkey {MARKER}\n3001\n" in model.requests[-1].results[0]
    kept = list(whorl.home.glob("sessions/*/output/command-*"))
    assert kept and not any(secret in path.read_text() for path in kept)


def test_several_long_reads_in_a_cell_each_say_how_to_go_on(whorl):
    (whorl.project / "long").write_text("a line of text\n" * 500)
    (result,) = whorl.cells("for _ in range(3): read('long')")
    assert "left out" not in result and result.count("[End of long]") == 1
    assert result.count("Next: read('long', start=") == 2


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
