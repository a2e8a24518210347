"""Loading the benchmarks' files, and their scoring rules."""

import json
import math
import pickle
import random
import re
import tracemalloc

import pytest

from testbed.aggregation import solve
from whorl.core.errors import UsageError
from whorl.lab import config

ROW = {
    "context_window_text": "User: 1 User: 2 User: 3 é",
    "question": "?",
    "answer": "[1]",
    "answer_type": "NUMERIC",
}
OBLIQ = {
    "corpus.jsonl": "".join(json.dumps({"_id": f"d{n}", "text": "x"}) + "\n" for n in range(20)),
    "queries.jsonl": '{"_id": "q", "text": "?"}\n',
    "qrels.tsv": "query_id\tcorpus_id\tscore\nq\td1\t2\nq\td2\t1\n",
}
PETS = "".join(f"{label} {label} {n}\n" for label in ("cat", "dog", "eel") for n in range(30))


@pytest.fixture
def load(tmp_path):
    def load(kind, files, more=""):
        """One file is the path; several are a folder."""
        (folder := tmp_path / "data").mkdir(exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        path = "data" if len(files) > 1 else f"data/{next(iter(files), 'absent')}"
        tasks = f'[tasks]\nkind = "{kind}"\npath = "{path}"\n{more}'
        (tmp_path / "eval.toml").write_text(f'[model]\nid = "mine/m"\n{tasks}')
        return config.load(tmp_path / "eval.toml").tasks

    return load


def jsonl(*rows):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows)


def marks(task, answers):
    _, key = pickle.loads(pickle.dumps(task)).unpack()
    return {answer: key.mark(answer, {}) for answer in answers}


@pytest.mark.parametrize(
    ("kind", "gold", "expected"),
    [
        ("NUMERIC", "[12]", {"So: Answer: **12**": 1, "Answer: [10]": 0.5625, "13": 0.75, "Answer: 12.": 0}),
        (
            "NUMERIC",
            12,
            {"After counting them all I get 12": 1, "Answer: " + "9" * 999: 0, " " * 30: 0, "": 0},
        ),
        (
            "LABEL",
            "['human being', 'entity']",
            {"Label: human being": 1, "Label: Human being": 0, "entity": 0},
        ),
        ("NUMERIC", "[3]", {"Answer: 3.0": 1, "Answer: **4.00**": 0.75, "Answer: 3.5": 0, "30": 0.75**27}),
        ("NUMERIC", [3.0], {"Answer: 3": 1}),
        ("USER", "[123]", {"User: 123": 1, "User: 124": 0}),
        (
            "COMPARISON",
            "['more common than']",
            {
                "Answer: entity is more common than location": 1,
                "Answer: more common": 1,
                "Answer: less common": 0,
            },
        ),
        (
            "DATE",
            "[datetime.date(2023, 1, 5)]",
            {
                "Date: 01/05/2023": 1,
                "Date: Jan 5, 2023": 1,
                "Date: 05/01/2023": 0,
                "Date: Jan 5": 0,
                "Date: ?": 0,
            },
        ),
    ],
)
def test_oolong_synth_is_marked_as_published(load, kind, gold, expected):
    [task] = load("oolong", {"a.jsonl": jsonl(ROW | {"answer": gold, "answer_type": f"ANSWER_TYPE.{kind}"})})
    assert marks(task, expected) == expected


@pytest.mark.parametrize(
    ("gold", "expected"),
    [
        ("7", {r"\boxed{7}": 1, r"\boxed{7.0}": 1, r"It is \boxed{9}.": 0.5625, "7": 0}),
        ("Fire Bolt", {r"\boxed{\text{fire bolt}}": 1, r"\boxed{Fire}": 0}),
        ("Bless, Hex", {r"\boxed{Hex, Bless}": 1, r"\boxed{Hex, Aid, Fly}": 0.5, r"\boxed{Hex}": 0}),
    ],
)
def test_oolong_real_is_marked_as_published(load, gold, expected):
    [task] = load("oolong", {"a.jsonl": jsonl(ROW | {"answer": gold})}, 'subset = "real"')
    assert marks(task, expected) == expected


def test_pairs_are_unordered_and_marked_by_f1(load):
    rows = jsonl(ROW | {"answer": ["(1, 2)", [3, 1]]}, ROW | {"answer": []})
    some, none = load("oolong-pairs", {"a.jsonl": rows})
    expected = {
        "(2,1) (1, 3) (1,2)": 1,
        "(1, 2), (2, 3)": 0.5,
        "(1, 2) of 1,3": 2 / 3,
        "1, 2\n1, 3": 1,
        "[]": 0,
    }
    assert marks(some, expected) == expected
    assert marks(none, ["There are none.", "(1, 2)"]) == {"There are none.": 1, "(1, 2)": 0}


def test_pairs_take_their_context_from_oolong_rows_which_are_hidden_too(load, tmp_path):
    (windows := tmp_path / "w.jsonl").write_text(
        jsonl(ROW | {"dataset": "trec_coarse", "context_len": 32768})
    )
    [task] = load("oolong-pairs", {"a.jsonl": jsonl({"question": "?", "answer": []})}, 'contexts = "w.jsonl"')
    assert task.unpack()[0] == ROW["context_window_text"] and str(windows.resolve()) in task.hidden


def test_longbench_takes_the_first_answer_in_the_published_form(load):
    row = {"context": "x", "question": "?", "answer": "B"} | {f"choice_{each}": "{}" for each in "ABCD"}
    [task] = load("longbench-v2", {"a.jsonl": jsonl(row)})
    expected = {
        "The correct answer is **(B)**": 1,
        "The correct answer is B.": 1,
        "The correct answer is (A). The correct answer is (B)": 0,
        "The correct answer is A. The correct answer is (B)": 1,
        "(B)": 0,
    }
    assert marks(task, expected) == expected


def test_rankings_are_marked_by_ndcg_at_10(load):
    [task] = load("obliq", OBLIQ)
    ideal = 2 + 1 / math.log2(3)
    expected = {
        "Here they are:\n1. `d1`\n2. d2": 1,
        '["d1", "d2"]': 1,
        "d2\nd1": (1 + 2 / math.log2(3)) / ideal,
        "d1\nd1\nd1": 2 / ideal,
        "\n".join(f"d{n}" for n in (*range(3, 12), 2, 1)): 1 / math.log2(11) / ideal,
        "": 0,
    }
    assert marks(task, expected) == pytest.approx(expected)
    pool = {"qrels_pool.tsv": "query-id\tcorpus-id\tscore\nq\td7\t1\n"}
    assert marks(load("obliq", OBLIQ | pool, 'judgments = "pooled"')[0], ["d7", "d1"]) == {"d7": 1, "d1": 0}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_load_however_they_were_saved(load, encoding):
    rows = [ROW, ROW | {"question": "Other"}]
    plain = load("oolong", {"a.jsonl": jsonl(*rows)})
    for name, text in {
        "a.jsonl": jsonl(*rows),
        "a.json": json.dumps(rows, indent=1, ensure_ascii=False),
    }.items():
        saved = load("oolong", {name: f"\n{text}".replace("\n", "\r\n \r\n").encode(encoding)})
        assert [(each.id, each.digest) for each in saved] == [(each.id, each.digest) for each in plain]


def test_the_digest_follows_the_context_the_question_and_the_answer(load):
    changes = [{}, {"context_window_text": "x"}, {"question": "!"}, {"answer": "[2]"}, {"unused": 1}]
    digests = [each.digest for each in load("oolong", {"a.jsonl": jsonl(*(ROW | each for each in changes))})]
    assert len(set(digests)) == 4 and digests[0] == digests[-1]


@pytest.mark.parametrize(
    ("kind", "files", "more", "problem"),
    [
        (
            "oolong",
            {"a.jsonl": jsonl(ROW) + '\n{"question": '},
            "",
            "a.jsonl, line 3: this is not a row of JSON",
        ),
        ("oolong", {"a.jsonl": jsonl(ROW, [1])}, "", "line 2: a row must be an object"),
        (
            "oolong",
            {"a.jsonl": jsonl(ROW | {"question": None})},
            "",
            "line 1: Expected `str`, got `null` - at `question`",
        ),
        ("oolong", {"a.jsonl": jsonl(ROW | {"answer": "[]"})}, "", "line 1: '[]' is not an answer"),
        ("oolong", {"a.jsonl": jsonl(*[ROW | {"id": 7}] * 2)}, "", "line 2: the id '7' is also that of"),
        (
            "oolong",
            {"a.json": json.dumps([ROW, {}], indent=1)},
            "",
            "line 8 (row 2): Object missing required field",
        ),
        ("oolong", {"a.json": "[\n{},\n{]\n"}, "", "a.json, line 3: JSON is malformed"),
        ("oolong", {"a.parquet": "PAR1 cut"}, "", "a.parquet is not a whole parquet file"),
        ("oolong", {"a.jsonl.gz": b"\x1f\x8b\x08\0\0\0\0\0\2\3"}, "", "is not text"),
        ("oolong", {"a.jsonl": ""}, "", "a.jsonl has no row."),
        ("oolong", {"a.jsonl": jsonl(ROW)}, "where = {question = 'x'}", "has no row with question = x"),
        ("oolong", {"a.jsonl": jsonl(ROW)}, "where = {qestion = 'x'}", "Did you mean question?"),
        ("oolong", {"a.jsonl": jsonl(ROW)}, "repo = 'a/b'", "cannot go with a path"),
        ("oolong", {}, "", "eval.toml, line 5: There is no"),
        (
            "oolong-pairs",
            {"a.jsonl": jsonl(ROW | {"answer": ["1"]})},
            "",
            "line 1: '1' in the answer is not a pair",
        ),
        (
            "oolong-pairs",
            {"a.jsonl": jsonl(ROW | {"answer": [[1, 9]]})},
            "",
            "the user 9, who is not in the context",
        ),
        (
            "oolong-pairs",
            {"a.jsonl": jsonl({"question": "?", "answer": []})},
            "",
            "tasks.contexts is not set",
        ),
        ("longbench-v2", {"a.jsonl": jsonl({"answer": "E"})}, "", "line 1: Invalid enum value 'E'"),
        (
            "obliq",
            OBLIQ | {"qrels.tsv": OBLIQ["qrels.tsv"] + "q\tzz\t1"},
            "",
            "line 4: the corpus has no document",
        ),
        ("obliq", OBLIQ | {"qrels.tsv": OBLIQ["qrels.tsv"] + "q\td3"}, "", "line 4: it has 2 columns"),
        (
            "obliq",
            OBLIQ | {"queries.jsonl": '{"_id": 5, "text": "?"}'},
            "",
            "line 1: qrels.tsv has no relevant",
        ),
        ("obliq", OBLIQ, "judgments = 'pooled'", "has no file named qrels_pool"),
        (
            "labelled",
            {"a.label": "cat purrs\n\ndog\n"},
            "",
            "a.label, line 3: it needs a label and then a text",
        ),
        ("labelled", {"a.label": "cat purrs\ndog purrs\neel swims"}, "", "at least two labels"),
        ("labelled", {"a.csv": "text,label\nx,a\ny,b:c"}, "", "line 3: the label 'b:c' has one of"),
        (
            "labelled",
            {"a.csv": "text;label\nx;cat\ny;Cat."},
            "",
            "line 3: the label 'Cat.' is another spelling",
        ),
        ("labelled", {"a.txt": "big cat\tx\nbig dog y"}, "", "line 2: it needs a label and then a text"),
        ("labelled", {"a.label": PETS}, "names = {caat = 'x'}", "Did you mean cat?"),
        ("labelled", {"a.label": PETS}, "tokens = 256\nquestions = 9000", "Lower tasks.questions"),
    ],
)
def test_bad_input_is_named(load, kind, files, more, problem):
    with pytest.raises(UsageError, match=re.escape(problem)):
        load(kind, files, more)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_context_that_many_rows_repeat_is_held_once(load, name):
    row = ROW | {"context_window_text": random.Random(0).randbytes(50_000).hex()}
    load("oolong", {"small.jsonl": jsonl(ROW)})  # so that imports are not counted
    data = (jsonl(*[row] * 200) if name == "a.jsonl" else json.dumps([row] * 200)).encode()
    tracemalloc.start()
    try:
        tasks = load("oolong", {name: data})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(tasks) == 200 and peak < len(data) / 10


@pytest.mark.parametrize("pairs", ["false", "true"])
def test_generated_answers_are_those_of_an_independent_solver(load, pairs):
    tasks = load("labelled", {"a.label": PETS}, f"pairs = {pairs}\ntokens = [512, 4096]\nquestions = 20")
    assert len(tasks) == 80
    for task in tasks:
        context, key = task.unpack()
        assert key.mark(solve(context, task.prompt), {}) == 1 and key.mark("None", {}) == 0
        assert len(context) / 4 == pytest.approx(int(task.id.split("-")[0]), abs=80)


def test_the_seed_decides_the_tasks_and_asking_for_more_keeps_the_earlier_ones(load):
    def digests(more):
        return {(each.id, each.digest) for each in load("labelled", {"a.label": PETS}, more)}

    assert digests("") < digests("tokens = [512, 8192]\ncontexts = 3\nquestions = 11")
    assert digests("").isdisjoint(digests("seed = 1"))


def test_labels_are_named_and_never_shown_on_a_line(load):
    trec = "".join(
        f"{each}:sub Text {n} ?\n" for n, each in enumerate(["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"])
    )
    heading, _, lines = (
        load("labelled", {"a.label": trec}, "names = {LOC = 'place'}")[0].unpack()[0].split("\n", 2)
    )
    assert "'human being', 'numeric value', 'place'" in heading
    assert re.fullmatch(r"(Date: \w{3} \d\d, \d{4} \|\| User: \d{5} \|\| Instance: Text \d \?\n)+", lines)
    assert "'HUM/sub'" in load("labelled", {"a.label": trec}, "fine = true")[0].unpack()[0]
