import pytest

from testbed.scripted import run

pytestmark = pytest.mark.warm

HALF = "Checklist: 1 of 2 done.\n1. [x] parse\n2. [ ] test"


def test_the_list_is_shown_and_survives_compaction_and_a_restart(whorl, model):
    model.script(run('checklist.set(["parse", "test"]); checklist.done("parse")'), "ok", "A summary.")
    assert HALF in whorl("-p", "go").stderr
    whorl("-p", "-c", "/compact")
    assert whorl("-p", "-c", "/checklist").stdout == f"{HALF}\n"
    last = whorl.cells("print(checklist.done(2))", flags=("-c",))[-1]
    assert any(HALF in text for text in model.requests[-1].texts("user"))
    assert "Checklist: 2 of 2 done." in last


def test_items_are_found_by_a_part_and_bad_input_changes_nothing(whorl):
    cases = {
        "checklist.done('a')": "The checklist is empty.",
        "checklist.set(('parse', 'parse  dates', 'Test it', 'parse'))": "0 of 3 done",
        "checklist.done('pars')": "Several items match 'pars'",
        "checklist.done(['parse', 0])": "No item matches 0",
        "checklist.set('parse')": "Call it as checklist.set(items)",
        "checklist.set(['a', ' '])": "1 to 300 characters",
        "checklist.set([str(n) for n in range(51)])": "up to 50 items",
        "checklist.show()": "0 of 3 done",
        "print(checklist.done(['parse', 'test']))": "1. [x] parse\n2. [ ] parse dates\n3. [x] Test it",
        "print(checklist.set(['parse', 'test']))": HALF,
        "checklist.set([])": "The checklist is empty.",
    }
    for result, expected in zip(whorl.cells(*cases), cases.values(), strict=True):
        assert expected in result


def test_the_model_is_reminded_while_items_are_open(whorl, model):
    start = 'checklist.set(["parse", "test"]); checklist.done("parse");'
    whorl.cells(start, *map(str, range(17)), "checklist.done('test');", *map(str, range(16)))
    assert model.requests[-1].texts("user") == ["go", f'<notice from="checklist">\n{HALF}\n</notice>']
