"""Every later version opens the homes in tests/homes. If this fails, change the product, and never the home."""

import hashlib
import json
import re
import shutil
import time

import pytest

from testbed.scratch import eventually
from testbed.scripted import run
from testbed.stored_home import ADDRESS, HOMES, ROOT, rewrite

SCOPES = ("session", "project", "global")
KINDS = ("prompt", "memory", "skill", "subagent")


def digest(project):
    return hashlib.sha256(bytes(project)).hexdigest()


@pytest.fixture(params=sorted(path.name for path in HOMES.iterdir()))
def stored(request, whorl, model):
    """A copy, as if it had been made where it now lies. Its clock is a day past its schedule's first time."""
    for name, folder in (("home", whorl.home), ("project", whorl.project)):
        shutil.copytree(HOMES / request.param / name, folder, copy_function=shutil.copy, dirs_exist_ok=True)
    rewrite(whorl.home, {str(ROOT): str(whorl.root), ADDRESS: model.url})
    old, new = digest(ROOT / "project"), digest(whorl.project)
    (whorl.home / "checkpoints" / old[:16]).rename(whorl.home / "checkpoints" / new[:16])
    for path in list((whorl.home / "harness" / "projects").iterdir()):
        path.rename(path.with_name(path.name.replace(old[:12], new[:12])))
    due = float(re.search(r'"due":([\d.]+)', "".join(log.read_text() for log in whorl.logs()))[1])
    whorl.env["WHORL_CLOCK"] = f"2@{2 * time.time() - (due + 90_000)}"
    return whorl


def test_a_stored_home_opens_whole(stored, model):
    whorl, model.otherwise = stored, "Checked."

    (schedule,) = whorl.json("schedule", "list")
    assert [schedule[key] for key in ("label", "when", "zone")] == ["nightly", "0 3 * * *", "Europe/Paris"]
    assert "Check the stock." in model.wait_for(1).last
    eventually(lambda: any("Checked." in log.read_text() for log in whorl.logs()))

    listed = whorl.json("harness", "list")
    expected = {f"{scope}_{kind}" for scope in SCOPES for kind in KINDS}
    assert expected == {each["id"] for each in listed}
    history = whorl("harness", "history", "project_memory").stdout
    assert re.search(r"\n-.*A first draft.\n\+.*A project memory.", history), history

    assert (
        "Sell all the jam." in (status := whorl("-p", "-r", "shop", "/goal").stdout) and "blocked" in status
    )
    assert "$0.0" in whorl("-p", "-r", "shop", "/usage").stdout
    undone = whorl("-p", "-r", "shop", "/undo")
    assert (undone.returncode, undone.stderr) == (0, "")
    assert {path.name: path.read_text() for path in whorl.project.iterdir()} == {
        "prices.txt": "thé 3\njam 4\n"
    }

    cells = [
        "rate = 10\nrows, same is rows, half, total(), basket.label(), isinstance(basket, Basket)",
        "session_skill.name(), project_skill.name(), global_skill.name()",
        "[each.name for each in rlm.list_subagents()], await counter.result(), len(history.search('Basket'))",
        "await agent_message.send('Again.', 'child', 'counter')\nawait counter.result()",
        "shelves",
    ]
    model.script(*map(run, cells), lambda asked: asked.last.split()[-1], "Done.")
    finished = whorl("-p", "-r", "shop", "/goal clear", "Go on.")
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "Done.\n", "The goal is cleared.\n")
    child, last = model.requests[-2:]
    variables, skills, family, answer = last.results[-4:]
    assert "Lost" not in variables
    assert re.sub(r"\s+", " ", variables).endswith(
        "([{'item': 'thé', 'price': 3}, {'item': 'jam', 'price': 4}], True, Fraction(1, 2), 70, 'Ada: 70', True)"
    )
    assert skills == "('session', 'project', 'global')"
    assert family.startswith("(['counter'], 'Twelve shelves.', ") and not family.endswith(" 0)")
    assert answer == "'12'" and "Count the shelves." in child.texts("user")[0]
    context = "\n".join(last.texts())
    kept = ["Stock the shop.", "The shop is stocked", "The shop closes at six.", "Prices are in euros."]
    kept += (f"A {scope} {kind}." for scope in SCOPES for kind in ("note", "memory", "skill", "role"))
    assert [each for each in kept if each not in context] == []
    assert "import fractions" not in json.dumps(last.body), "the compaction still holds"


def test_a_stored_home_names_no_real_place():
    for path in filter(lambda path: path.is_file(), HOMES.rglob("*")):
        assert not re.findall(
            rb"(?<![\w-])/(?:home|root|Users|tmp(?!/whorl-stored-home))/", path.read_bytes()
        ), path
