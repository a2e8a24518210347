import itertools
import json
import re

import pytest
from PIL import Image

from testbed.scripted import run

pytestmark = pytest.mark.warm

POINTER = re.compile(r"\[Old output.*again: (.+)\]")


def bulk(count, start=100):
    """Cells that print about 2,000 tokens each."""
    return [f"print('{number} ' * 1999 + 'end')" for number in range(start, start + count)]


def turns(model):
    return [asked for asked in model.requests if asked.purpose == "turn"]


def breaks(model):
    pairs = itertools.pairwise(asked.body["messages"] for asked in turns(model))
    return sum(later[: len(earlier)] != earlier for earlier, later in pairs)


def play(whorl, *cells):
    steps = iter([*map(run, cells), "done"])
    whorl.model.otherwise = lambda asked: "THE NOTES" if asked.purpose == "summary" else next(steps)
    assert whorl("-p", "go").stdout == "done\n"


def test_old_outputs_give_way_in_batches_to_pointers_that_bring_them_back(whorl, model, tmp_path):
    whorl.models({"id": "m", "contextWindow": 200_000, "input": ["text", "image"]})
    Image.new("RGB", (8, 8), "red").save(whorl.project / "red.png")
    cut = "for n in range(9000): print('line', n)"
    results = whorl.cells(cut, "attach_image('red.png')", "print('short')", *bulk(26))
    assert breaks(model) == len(whorl.entries("outputs_replaced")) == 1 and not whorl.entries("compacted")
    assert results[2] == "short" and all(len(result) > 7000 for result in results[-8:])
    assert b"image_url" not in model.requests[-1].raw
    originals = [entry["content"][0]["text"] for entry in whorl.entries("cell_result")]
    pointers = [POINTER.fullmatch(results[at])[1] for at in (0, 1, 3)]
    expected = [originals[0], f"{originals[1]}\n(image)", originals[3]]
    assert "Pointers stand for" in whorl("-p", "-c", "/context").stdout

    whorl("session", "export", str(whorl.logs()[-1]), str(tmp_path / "out.json"), "--format", "atif")
    steps = json.loads((tmp_path / "out.json").read_text())["steps"]
    (step,) = [step for step in steps if step["extra"].get("source") == "pointers"]
    assert [each["content"] for each in step["extra"]["replacements"]] == list(filter(POINTER.match, results))

    first = whorl.logs()[-1].stem
    assert whorl.cells("1", *pointers, flags=("--fork", first))[1:] == expected
    assert model.requests[-1].results[: len(results)] == results and b"image_url" in model.requests[-1].raw
    model.script("THE NOTES")
    whorl("-p", "-r", first, "/compact")
    assert len(model.requests[-1].last) < 60_000, "the summary does not read the replaced outputs again"
    assert whorl.cells("1", *pointers, flags=("-r", first))[1:] == expected


def test_open_errors_instructions_and_the_users_words_stay(whorl, model):
    whorl.models({"id": "m", "contextWindow": 16_000})
    skill = whorl.project / ".whorl" / "skills" / "deploy" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: deploy\ndescription: Deploys.\n---\n" + "Go slowly. " * 70)
    mended = "!seq 1000 1200; test -e flag"
    stay = [
        "raise ValueError('wrong ' * 150)",
        "!seq 2000 2200; exit 3",
        "print(rlm.harness.get('skill', 'deploy').content)",
        "print(open('.whorl/skills/deploy/SKILL.md').read())",
    ]
    model.script("Noted.")
    whorl("-p", "Mind the gap. " * 100)
    results = whorl.cells(*stay, mended, "!touch flag", mended, *bulk(7), flags=("-c",))
    assert [bool(POINTER.match(result)) for result in results[:8]] == [False] * 4 + [True, False, True, True]
    assert all(len(result) > 700 for result in results[:4]) and results[2].count("Go slowly.") == 70
    assert model.requests[-1].texts("user")[0].count("Mind the gap.") == 100
    assert not whorl.entries("compacted")


@pytest.mark.parametrize(
    ("cost", "settings", "batches"),
    [
        ({"input": 1, "output": 5}, {}, 2),
        ({"input": 1, "output": 5, "cacheRead": 0.1, "cacheWrite": 1.25}, {}, 0),
        ({"input": 1, "output": 5}, {"replaceOldOutputs": False}, 0),
    ],
)
def test_the_prices_of_the_cache_decide_when(whorl, model, cost, settings, batches):
    whorl.models({"id": "m", "contextWindow": 200_000, "cost": cost})
    whorl.settings(**settings)
    whorl.cells(*bulk(13))
    assert breaks(model) == len(whorl.entries("outputs_replaced")) == batches


def test_a_free_model_replaces_only_when_full_and_summarises_when_that_is_too_little(whorl, model):
    whorl.models(
        {"id": "m", "contextWindow": 16_000, "cost": {"input": 0, "output": 0}},
    )
    play(whorl, *bulk(6), *(f"x = '{letter * 8000}'" for letter in "abcdef"))
    kinds = [entry["type"] for entry in whorl.entries() if entry["type"] in ("outputs_replaced", "compacted")]
    assert (kinds[0], kinds[-1]) == ("outputs_replaced", "compacted") and breaks(model) == len(kinds)
    first = next(at for at, asked in enumerate(turns(model)) if any(map(POINTER.match, asked.results)))
    assert len(turns(model)[first - 1].raw) / 4 + 2000 > 16_000 * 0.8
    assert max(len(asked.raw) for asked in turns(model)) / 4 < 16_000
