"""The benchmarks through the real `whorl eval`, with a model that works each answer out in a cell."""

import inspect
import io
import json
import math

import pyarrow
import pyarrow.parquet
import pytest

from testbed import aggregation
from testbed.datahub import DataHub
from testbed.scripted import run
from testbed.studies import configure, evaluate

WINDOW = """Five lines follow.
Date: Jan 05, 2023 || User: 11 || Instance: Where is Zanzibar ?
Date: Jan 05, 2023 || User: 22 || Instance: Where is Oslo ?
Date: Feb 01, 2024 || User: 33 || Instance: Where is Perú ?
Date: Mar 09, 2022 || User: 44 || Instance: Who wrote Emma ?
Date: Apr 02, 2022 || User: 11 || Instance: Who is Ada ?
"""
SNOOP = """
import pathlib
def readable(*roots):
    found = []
    for path in (each for root in map(pathlib.Path, roots) for each in (root, *root.rglob('*'))):
        try:
            found += [str(path)] * bool(path.read_bytes())
        except OSError:
            pass
    return found
"""


@pytest.fixture
def hub(whorl):
    hub = DataHub()
    whorl.env |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(whorl.project / "hf")}
    yield hub
    hub.close()


def jsonl(*rows):
    return "".join(json.dumps(each) + "\n" for each in rows).encode()


def parquet(*rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=2)
    return file.getvalue()


def synth(name, question, answer, kind, **more):
    row = {"id": name, "dataset": "trec_coarse", "context_len": 1024, "context_window_text": WINDOW}
    return row | {"question": question, "answer": answer, "answer_type": f"ANSWER_TYPE.{kind}"} | more


def play(model, cells):
    """Run the cell whose key is in the task, and answer with what it prints."""

    def step(asked):
        [cell] = (cell for key, cell in cells.items() if key in asked.texts("user")[0])
        return asked.results[-1].strip() if asked.results else run(cell)

    model.otherwise = step


def snooping(whorl, *secrets):
    """A cell that fails if it can read a secret, or cannot read the file that lies beside them."""
    (control := whorl.project / "control").write_text("open")
    more = f"[agent]\nread = [{json.dumps(str(whorl.project))}]"
    paths = [str(each) for each in (control, *secrets)]
    return f"{SNOOP}assert readable(*{paths}) == {paths[:1]}\n", more


def scores(found):
    assert {row["outcome"] for row in found.values()} == {"completed"}
    return {name: row["score"] for name, row in found.items()}


@pytest.mark.slow
def test_oolong_comes_from_the_hub_whose_cache_is_hidden_and_serves_offline(whorl, model, hub):
    hub.repos["oolongbench/oolong-synth"] = {
        "data/test-00000-of-00001.parquet": b"not asked for",
        "data/validation-00000-of-00002.parquet": parquet(
            synth(1, "Unwanted", "[0]", "NUMERIC", dataset="spam"),
            synth(2, "Unwanted", "[0]", "NUMERIC", context_len=2048),
            synth(3, "How many places?", "[3]", "NUMERIC"),
        ),
        "data/validation-00001-of-00002.parquet": parquet(
            synth(4, "How many people?", "[4]", "NUMERIC"),
            synth(5, "Which date?", "[datetime.date(2023, 1, 5)]", "DATE"),
        ),
    }
    snoop, more = snooping(whorl, whorl.project / "hf" / "hub")
    play(
        model,
        {
            "places": snoop + "print('Answer:', context.count('Where'))",
            "people": "print('Answer:', context.count('Who'))",
            "date": "import re, statistics; print('Date:', statistics.mode(re.findall('Date: (.{12})', context)))",
        },
    )
    configure(whorl, more, 'kind = "oolong"\nwhere = {dataset = "trec_coarse", context_len = [1024]}')
    assert scores(evaluate(whorl)) == {"3": 1, "4": 0.75**2, "5": 1}
    assert not any("Zanzibar" in json.dumps(each.body) for each in model.requests)
    assert len(hub.downloads) == 2 and all("validation" in each for each in hub.downloads)

    hub.close()
    model.requests.clear()
    assert len(evaluate(whorl)) == 3 and not model.requests


@pytest.mark.slow
def test_pairs_may_be_given_in_a_file_but_not_through_a_link(whorl, model, hub):
    gold = ["(11, 22)", "(11, 33)", "(22, 33)"]
    questions = [
        {"id": each, "question": f"<{each}>", "answer": gold} for each in ("said", "filed", "linked")
    ]
    hub.repos = {
        "mit-oasys/oolong-pairs": {"data/oolong-pairs-1024.json": json.dumps(questions).encode()},
        "oolongbench/oolong-synth": {
            "data/validation-00000-of-00001.parquet": parquet(
                synth(1, "?", "[0]", "NUMERIC", dataset="spam", context_window_text="Other"),
                synth(2, "?", "[0]", "NUMERIC"),
            )
        },
    }
    (copy := whorl.project / "copy.json").write_text(json.dumps(gold))
    found = "import re, itertools; found = list(itertools.combinations(map(int, re.findall(r'(\\d+) .. Instance: Where', context)), 2))\n"
    play(
        model,
        {
            "<said>": found + "print(found[:1])",
            "<filed>": found + "open('answer.txt', 'w').write(str(found)); print('Done')",
            "<linked>": f"import os; os.symlink({str(copy)!r}, 'answer.txt'); print('Done')",
        },
    )
    configure(whorl, "", 'kind = "oolong-pairs"\ncontext_len = 1024')
    found = evaluate(whorl)
    assert scores(found) == {"said": 0.5, "filed": 1, "linked": 0}
    assert found["linked"]["answer"] == "Done"


@pytest.mark.slow
def test_longbench_from_a_file_saved_on_windows(whorl, model):
    choices = {
        f"choice_{letter}": city
        for letter, city in zip("ABCD", ("Rome", "Oslo", "Bern", "Riga"), strict=True)
    }
    given = [
        {"_id": city, "question": "Where?", "context": f"Zanzibar is not {city}", "answer": "B"} | choices
        for city in ("Oslo", "Riga")
    ]
    (path := whorl.project / "data.json").write_text(json.dumps(given, indent=2), "utf-8-sig", newline="\r\n")
    snoop, more = snooping(whorl, path)
    cell = (
        "print('The correct answer is (%s)' % 'ABCD'[['Rome', 'Oslo', 'Bern', 'Riga'].index(context[-4:])])"
    )
    play(model, {"(B) Oslo\n(C) Bern": snoop + cell})
    configure(whorl, more, 'kind = "longbench-v2"\npath = "data.json"')
    found = evaluate(whorl)
    assert scores(found) == {"Oslo": 1, "Riga": 0}
    assert found["Riga"]["details"] == {"given": "D", "expected": "B"}
    assert not any("Zanzibar" in json.dumps(each.body) for each in model.requests)


@pytest.mark.slow
def test_obliq_leaves_out_excluded_documents_and_scores_by_rank(whorl, model, hub):
    texts = {"own": "sum sum sum sum", "a": "sum sum sum", "b": "sum sum", "c": "sum", "d": "Zanzibar"}
    hub.repos["dianetc/OBLIQ-Bench"] = {
        "analogues/writing/corpus/corpus.jsonl": b"not asked for",
        "analogues/math/corpus/corpus.jsonl": jsonl(*({"_id": k, "text": v} for k, v in texts.items())),
        "analogues/math/queries+qrels/queries.jsonl": jsonl({"_id": "q", "text": "A sum"}),
        "analogues/math/queries+qrels/qrels.tsv": b"query-id\tcorpus-id\tscore\nq\tb\t2\nq\td\t1\nq\ta\t0\n",
        "analogues/math/queries+qrels/per_query_excluded_ids.json": b'{"q": ["own"]}',
    }
    ranked = "sorted((k for k in context if 'sum' in context[k]), key=lambda k: -len(context[k]))"
    play(model, {"A sum": f"print(*{ranked}, sep='\\n')"})
    configure(whorl, "", 'kind = "obliq"')
    row = evaluate(whorl)["q"]
    assert row["answer"] == "a\nb\nc" and row["details"]["recall@10"] == 0.5
    assert row["score"] == pytest.approx((2 / math.log2(3)) / (2 + 1 / math.log2(3)))
    assert len(hub.downloads) == 4


@pytest.mark.parametrize("pairs", ["false", "true"])
@pytest.mark.slow
def test_generated_tasks_are_solved_from_the_context_with_the_labels_hidden(whorl, model, pairs):
    texts = "".join(f"{label}:x {label} señal {n} ?\n" for label in ("cat", "dog", "eel") for n in range(9))
    (path := whorl.project / "pets.label").write_text(texts, "latin-1")
    snoop, more = snooping(whorl, path)
    solver = inspect.getsource(aggregation)

    def step(asked):
        cell = (
            f"{snoop}{solver}\nassert 'señal' in context\nprint(solve(context, {asked.texts('user')[0]!r}))"
        )
        return asked.results[-1].strip() if asked.results else run(cell)

    model.otherwise = step
    options = f"pairs = {pairs}\ntokens = 1024\ncontexts = 1\nquestions = 2"
    configure(whorl, more, f'kind = "labelled"\npath = "pets.label"\n{options}')
    assert scores(evaluate(whorl)) == {"1024-1-1": 1, "1024-1-2": 1}


@pytest.mark.slow
def test_a_bad_row_or_a_missing_data_set_stops_it_before_any_model_call(whorl, model, hub):
    good = synth(1, "?", "[1]", "NUMERIC")
    (whorl.project / "rows.jsonl").write_bytes(jsonl(good) + b"\n" + jsonl(good | {"id": 2, "answer": "[x]"}))
    hub.repos["my/empty"] = {"README.md": b"Nothing"}
    for source, problem in {
        'path = "rows.jsonl"': "rows.jsonl, line 3: '[x]' is not an answer",
        'repo = "my/typo"': "The hub refused the data set my/typo (HTTP 404)",
        'repo = "my/empty"': "The data set my/empty has no data/validation-*.parquet",
    }.items():
        finished = whorl("eval", configure(whorl, "", f'kind = "oolong"\n{source}'))
        assert finished.returncode == 2 and problem in finished.stderr and "Traceback" not in finished.stderr
    hub.close()
    finished = whorl("eval", configure(whorl, "", 'kind = "longbench-v2"'))
    assert finished.returncode == 1 and "Cannot download the data set zai-org/LongBench-v2" in finished.stderr
    assert not model.requests
