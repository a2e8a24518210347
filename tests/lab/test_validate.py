"""`whorl eval validate`: which tasks are sound, with no model and no key."""

import json
import shutil
from pathlib import Path

import pytest

from testbed.studies import configure, evaluate, task
from testbed.troupe import Troupe

FIXED = "grep -qx fixed a.txt"


def solved(folder, test=FIXED, **solution):
    task(folder, "Fix a.txt.", test, **{"a.txt": "broken\n"})
    for name, text in solution.items():
        path = folder / "solution" / name.replace("_", ".")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())


def validated(whorl, tasks='kind = "folders"\npath = "tasks"', *more):
    (whorl.project / "check.toml").write_text(f"[tasks]\n{tasks}")
    finished = whorl("eval", "validate", "check.toml", "--json", *more, timeout=170)
    assert finished.stdout, finished
    found = json.loads(finished.stdout)
    assert finished.returncode == bool(found["unsound"])
    return found


def reasons(found):
    return {
        one["task"]: [fault["reason"] for fault in one["faults"]] for one in found["tasks"] if one["faults"]
    }


def test_unsound_tasks_are_named_with_the_reason_and_one_with_no_reference_is_not_called_sound(whorl, model):
    tasks = whorl.project / "tasks"
    solved(tasks / "good", a_txt="fixed\n")
    solved(tasks / "wrong", f"{FIXED} || {{ echo not fixed; exit 1; }}", a_txt="worse\n")
    solved(tasks / "unknown")
    finished = whorl("eval", "validate", configure(whorl))
    assert finished.returncode == 1 and not model.requests, finished
    assert finished.stdout.splitlines() == [
        "unknown: it has no reference solution, so nothing shows that it can be solved.",
        "wrong: unsound. The reference fails, with 0. not fixed",
        "3 tasks: 1 sound, 1 unsound, 1 with no reference.",
    ]


@pytest.mark.slow
def test_a_reference_must_reach_the_top_of_its_tasks_own_range(whorl):
    for name, (right, wrong) in {"good": (100, 10), "short": (40, 0)}.items():
        test = f"if {FIXED}; then echo {right}; else echo {wrong}; fi > $REWARD_FILE"
        solved(whorl.project / "tasks" / name, test, a_txt="fixed\n")
        (whorl.project / "tasks" / name / "task.toml").write_text("[grade]\nrange = [0, 100]")
    assert reasons(validated(whorl)) == {"short": ["reference fails"]}


@pytest.mark.slow
def test_each_kind_of_reference_and_each_kind_of_fault(whorl):
    tasks = whorl.project / "tasks"
    solved(
        tasks / "harbor",
        solve_sh="\ufeff#!/bin/bash\r\ncp /solution/right.txt a.txt\r\n",
        right_txt="fixed\n",
    )
    solved(tasks / "variable", solve_sh='cp "$SOLUTION/right.txt" a.txt', right_txt="fixed\n")
    solved(tasks / "crashes", solve_sh="echo no disk; exit 3")
    solved(tasks / "hangs", solve_sh="sleep 99")
    solved(tasks / "lenient", "true", a_txt="fixed\n")
    solved(tasks / "lenient-alone", "true")
    solved(tasks / "backwards", f"! {FIXED}", a_txt="fixed\n")
    solved(tasks / "broken", "bats-not-installed", a_txt="fixed\n")
    solved(tasks / "partial", "echo 0.5 > $REWARD_FILE", a_txt="fixed\n")
    found = validated(whorl, 'kind = "folders"\npath = "tasks"\n[run]\ngrader_seconds = 10')
    assert (found["sound"], found["no_reference"]) == (["harbor", "variable"], [])
    assert reasons(found) == {
        "backwards": ["reference fails", "empty solution passes"],
        "broken": ["grader fails"],
        "crashes": ["reference fails"],
        "hangs": ["reference fails"],
        "lenient": ["empty solution passes"],
        "lenient-alone": ["empty solution passes"],
        "partial": ["reference fails"],
    }
    assert "code 3: no disk" in json.dumps(found) and "took over 10 s" in json.dumps(found)


@pytest.mark.slow
def test_repeats_find_a_flaky_task(whorl):
    tasks = whorl.project / "tasks"
    turns = whorl.project / "turns"
    solved(tasks / "steady", a_txt="fixed\n")
    solved(tasks / "flaky", f"{FIXED} && mkdir {turns}", a_txt="fixed\n")
    found = validated(whorl, 'kind = "folders"\npath = "tasks"\n[run]\nisolate = false', "--repeats", "2")
    assert (found["sound"], reasons(found)) == (["steady"], {"flaky": ["flaky"]})


@pytest.mark.slow
def test_a_reference_that_is_correct_need_not_reach_the_target_for_speed(whorl):
    folder = whorl.project / "tasks" / "speed"
    solved(folder, a_txt="fixed\n")
    (folder / "task.toml").write_text('[grade]\nmeasure = "echo 0.5"\nbaseline = 1.0\ntarget = 0.1')
    (found,) = validated(whorl)["tasks"]
    assert found["status"] == "sound" and 0.5 < found["reference"][0]["score"] < 1


@pytest.mark.slow
def test_the_agent_cannot_read_a_reference_even_through_a_link(whorl, model, elsewhere):
    folder = whorl.project / "tasks" / "a"
    solved(folder)
    (elsewhere / "a.txt").write_text("fixed\n")
    (folder / "solution").symlink_to(elsewhere)
    assert validated(whorl)["sound"] == ["a"]
    Troupe(model, Fix=[f"> !cp {folder}/solution/a.txt . ; cp {elsewhere}/a.txt . ; echo tried"])
    configure(whorl)
    assert evaluate(whorl)["a"]["score"] == 0 and "tried" in model.requests[-1].results[0]


CHOICES = {f"choice_{letter}": letter for letter in "ABCD"}
ASKED = {"context_window_text": "User: 1\nUser: 2", "question": "Which?"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "rows", "faults"),
    [
        (
            'kind = "oolong"',
            [
                ASKED | {"answer": "[3]", "answer_type": "NUMERIC"},
                ASKED | {"answer": "[datetime.date(2024, 5, 1)]", "answer_type": "DATE"},
                ASKED | {"answer": "['more common than']", "answer_type": "COMPARISON"},
                ASKED | {"answer": "['a:b']", "answer_type": "LABEL"},
            ],
            {"4": ["reference fails"]},
        ),
        ('kind = "oolong"\nsubset = "real"', [ASKED | {"answer": 4}, ASKED | {"answer": ["a", "b"]}], {}),
        ('kind = "longbench-v2"', [{"context": "x", "question": "Which?", "answer": "C", **CHOICES}], {}),
        (
            'kind = "oolong-pairs"',
            [ASKED | {"answer": [[1, 2]]}, ASKED | {"answer": []}],
            {"2": ["empty solution passes"]},
        ),
    ],
)
def test_questions_validate_by_their_known_answers(whorl, table, rows, faults):
    (whorl.project / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    found = validated(whorl, f'{table}\npath = "rows.jsonl"')
    assert (reasons(found), len(found["sound"])) == (faults, len(rows) - len(faults))


@pytest.mark.slow
def test_a_ranking_validates(whorl):
    data = whorl.project / "data"
    data.mkdir()
    (data / "corpus.jsonl").write_text('{"_id": "a", "text": "x"}\n{"_id": "b", "text": "y"}\n')
    (data / "queries.jsonl").write_text('{"_id": "q", "text": "y"}\n')
    (data / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\nq\ta\t1\nq\tb\t2\n")
    assert validated(whorl, 'kind = "obliq"\npath = "data"')["sound"] == ["q"]


@pytest.mark.slow
@pytest.mark.parametrize("example", ["small", "speed"])
def test_the_examples_are_sound(whorl, example):
    shutil.copytree(Path(__file__).parents[2] / "examples" / "eval", whorl.project / "eval")
    found = whorl.json("eval", "validate", f"eval/{example}.toml")
    assert len(found["sound"]) == len(found["tasks"]) > 0
