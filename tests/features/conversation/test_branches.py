import re

import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm


@pytest.fixture
def ids(whorl, model):
    """Of the entries of a session of two turns, by their text."""
    model.script(run("x = 1"), "Answer A", run("x = 2"), "Answer B")
    tree = whorl("-p", "Ask A", "Ask B", "/tree").stdout
    return {text: number for number, text in re.findall(r"(\d+) \w+: (\w+ [AB])", tree)}


def said(asked):
    return [text for text in asked.texts("user", "assistant") if re.fullmatch(r"\w+ [A-D]", text)]


def test_going_back_starts_a_branch_and_loses_nothing(whorl, model, ids):
    model.script(run("print(x, [e.text for e in history if e.role == 'user'])"), "Answer C")
    finished = whorl("-p", "-c", f"/tree {ids['Answer A']}", "Ask C", "/tree")
    assert said(model.requests[-1]) == ["Ask A", "Answer A", "Ask C"]
    assert model.requests[-1].last.endswith("1 ['Ask A', 'Ask C']")
    assert b"variables are as they were" in model.requests[-1].raw
    assert re.sub(r"\d+ ", "", finished.stdout).split("\n")[1:-1] == [
        "user: Ask A",
        "assistant: Answer A",
        "├ user: Ask B",
        "│ assistant: Answer B",
        "└ user: Ask C",
        "  assistant: Answer C  <- here",
    ]
    model.script("Answer D")
    whorl("-p", "-c", re.search(r"/tree \d+", finished.stderr)[0], "Ask D")
    assert said(model.requests[-1]) == ["Ask A", "Answer A", "Ask B", "Answer B", "Ask D"]
    assert "6 calls" not in (usage := whorl("-p", "-c", "/usage").stdout) and "7 calls" in usage


def test_going_back_into_a_turn_runs_nothing_again(whorl, model, ids):
    call = re.search(r"(\d+) assistant: x = 1", whorl("-p", "-c", "/tree all").stdout)[1]
    whorl("-p", "-c", f"/tree {call}")
    assert len(model.requests) == 4
    model.script("Answer C")
    assert whorl("-p", "-c", "Ask C").stdout == "Answer C\n"
    assert len(whorl.entries("cell_started")) == 2


def test_labels_and_a_summary_of_the_branch_that_is_left(whorl, model, ids):
    model.script("B led nowhere.", "Answer C")
    finished = whorl(
        "-p", "-c", f"/label good {ids['Answer A']}", "/label bad", "/tree good summary why", "Ask C", "/tree"
    )
    summary = model.requests[-2]
    assert summary.purpose == "summary" and "Answer B" in summary.last and "Answer A" not in summary.last
    assert summary.last.endswith("why") and b"B led nowhere." in model.requests[-1].raw
    assert "[good] assistant: Answer A" in finished.stdout and "[bad] assistant: Answer B" in finished.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("/tree 999", "no entry or label 999"),
        ("/tree god", "Did you mean good?"),
        ("/tree good sumary", "summary [focus]"),
        ("/label 12", "cannot be a label"),
        ("/fork ²", "no entry or label"),
    ],
)
def test_a_wrong_place_changes_nothing(whorl, ids, command, message):
    finished = whorl("-p", "-c", "/label good", command)
    assert finished.returncode == 2 and message in finished.stderr
    assert not whorl.entries("rewound") and len(whorl.logs()) == 1


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (("--fork", "SOURCE"), ["Ask A", "Answer A", "Ask B", "Answer B"]),
        (("-c", "/clone"), ["Ask A", "Answer A", "Ask B", "Answer B"]),
        (("-c", "/fork"), ["Ask A", "Answer A"]),
        (("-c", "/fork 0"), []),
    ],
)
def test_a_fork_has_the_past_and_the_variables_and_leaves_its_source_alone(whorl, model, ids, how, expected):
    (source,) = whorl.logs()
    model.script(run("print(globals().get('x', 0)); x = 3"), "Answer C", run("print(x)"), "Answer D")
    finished = whorl("-p", *(word.replace("SOURCE", source.stem) for word in how), "Ask C", "/usage")
    assert said(model.requests[-1]) == [*expected, "Ask C"] and "2 calls" in finished.stdout
    assert model.requests[-1].last.endswith(str(len(expected) // 2)) and len(whorl.logs()) == 2
    whorl("-p", "-r", source.stem, "Ask D")
    assert "Ask C" not in said(model.requests[-1]) and model.requests[-1].last.endswith("2")


def test_a_fork_keeps_flags_but_not_waiting_input(whorl, model):
    model.script(run("import time; time.sleep(60)"), "Answer A")
    whorl("-p", "--cell-timeout", "0.2", "Ask A")
    (source,) = whorl.logs()
    last = whorl.entries()[-1]["id"]
    with source.open("a") as log:
        print(
            f'{{"type":"queued","id":{last + 1},"parent":{last},"key":"k","content":[{{"type":"text","text":"Ask B"}}]}}',
            file=log,
        )
    (result,) = whorl.cells("import time; time.sleep(60)", flags=("--fork", str(source)))
    assert "timed out after 0.2 s" in result and b"Ask B" not in model.requests[-1].raw


def test_a_fork_that_cannot_open_leaves_nothing(whorl, ids):
    assert whorl("-p", "--fork", "nothing", "go").returncode == 2
    assert whorl("-p", "--fork", whorl.logs()[0].stem, "--model", "no/such", "go").returncode == 2
    assert len(whorl.logs()) == 1


def test_returning_to_undone_work_brings_its_files_back(whorl, model):
    model.script(run("open('made', 'w').close()"), "Answer A", "Answer B")
    whorl("-p", "Ask A", "/label end", "/undo", "/tree end", "Ask B")
    assert said(model.requests[-1]) == ["Ask A", "Answer A", "Ask B"] and (whorl.project / "made").exists()


def test_where_files_are_not_saved_the_rest_goes_back_and_the_model_is_told(whorl, model):
    whorl.settings(checkpoints=False)
    model.script(run("x = 1"), "Answer A", run("x = 2"), "Answer B", run("x"), "Answer C")
    whorl("-p", "Ask A", "/label one", "Ask B", "/tree one", "Ask C")
    assert model.requests[-1].last.endswith("1") and b"files did not go back" in model.requests[-1].raw
