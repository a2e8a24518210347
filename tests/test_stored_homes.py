"""Every later version opens the homes in tests/homes. If this fails, change the product, and never the home.

testbed/stored_sessions.py shows what each session did.
"""

import json
import pickle
import pickletools
import re
import subprocess
import time

import pytest

from testbed.scratch import eventually
from testbed.scripted import run
from testbed.stored_home import HOMES, unpack
from testbed.stored_sessions import STORED_KEY

NAMES = sorted(path.name for path in HOMES.iterdir() if path.is_dir())
SCOPES = ("session", "project", "global")
KINDS = ("prompt", "memory", "skill", "subagent")

# What a pickle that commit 231bed2 wrote can name.
CLASSES = {
    "whorl.errors": "WhorlError UsageError MissingKey OverBudget",
    "whorl.kernel.api.calling": "Ready _Nothing _Plain _Truth",
    "whorl.kernel.api.commands": "Group",
    "whorl.kernel.api.editing": "EditError",
    "whorl.kernel.api.harness": "Record Harness",
    "whorl.kernel.api.history": "Record History",
    "whorl.kernel.api.pending": "NotAwaited Pending Tracker",
    "whorl.kernel.api.queries": "QueryFailed _Queries",
    "whorl.kernel.api.recursion": "ChildFailed Handle _Map Rlm",
    "whorl.kernel.api.shell": "BashResult Job",
    "whorl.kernel.api.skills": "Skill _Finder",
    "whorl.kernel.api.slow": "SlowCall",
}
FUNCTIONS = {
    "whorl.kernel.api.skills": "_named",
    "whorl.kernel.inside.eviction": "_reborn",
    "whorl.kernel.inside.pickling": "_function _set_attributes _code _cell _module _cache",
    "whorl.kernel.inside.snapshot": "_unpack _item",
}


def set_clock(whorl, days_later):
    """Start the home's clock so long after its schedules were made, whatever today's date is."""
    lines = [line for log in whorl.logs() for line in log.read_bytes().splitlines()]
    made = min(entry["time"] for entry in map(json.loads, lines) if entry["type"] == "scheduled")
    whorl.env["WHORL_CLOCK"] = f"2@{2 * time.time() - (made + days_later * 86_400)}"


@pytest.fixture(params=[name for name in NAMES if name != "0.1.0"])  # which has only the shop
def stored(request, whorl):
    """An unpacked home in which no tick is due."""
    unpack(request.param, whorl)
    set_clock(whorl, days_later=0.001)
    return whorl


def say(whorl, *arguments, steps=()):
    """Run `whorl -p`, which must succeed and use all the steps and no more. Return the last request."""
    expected = len(whorl.model.requests) + len(steps)
    whorl.model.script(*steps)
    finished = whorl("-p", *arguments)
    assert finished.returncode == 0, finished
    assert len(whorl.model.requests) == expected
    return whorl.model.requests[-1] if steps else None


def evaluate(whorl, flags, expressions):
    """Evaluate expressions in a session, in order, and return their values by expression."""
    rows = "".join(f"    {expression!r}: {expression},\n" for expression in expressions)
    cell = f"import json, os\nprint('VALUES', json.dumps({{\n{rows}}}))"
    result = say(whorl, *flags, "Look.", steps=(run(cell), "Looked.")).results[-1]
    found = re.search(r"^VALUES (.*)", result, re.MULTILINE)
    assert found, result
    return json.loads(found[1])


def conversation(whorl):
    """All that the model is shown when the project's session goes on."""
    return "\n".join(say(whorl, "-c", "Go on.", steps=("Done.",)).texts())


def contents(folder):
    """The text of each file outside .git, by its relative path."""
    paths = [path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts]
    return {str(path.relative_to(folder)): path.read_text("utf-8") for path in paths}


def git(whorl, *arguments):
    return subprocess.check_output(["git", *arguments], cwd=whorl.project, env=whorl.env, text=True)


def references(table):
    return {f"{module}:{name}" for module, names in table.items() for name in names.split()}


def named_in(snapshot):
    """The classes and functions that a snapshot's pickles name. It loads none of them."""
    with snapshot.open("rb") as file:
        variables = pickle.load(file)
        pickles = [list(pickletools.genops(file)) for _ in ("the prelude", *variables)]
    named, pushed, memo = set(), [], []
    for opcode, argument, _ in (step for steps in pickles for step in steps):
        if opcode.name == "MEMOIZE":
            memo.append(pushed[-1])
        elif opcode.name in ("BINGET", "LONG_BINGET"):
            pushed.append(memo[argument])
        elif opcode.name != "FRAME":
            if opcode.name == "STACK_GLOBAL":
                named.add(":".join(pushed[-2:]))
            elif opcode.name == "PERSID":
                named.add(argument)
            pushed.append(argument)
    return named


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_home_opens_whole(name, whorl, model):
    unpack(name, whorl)
    set_clock(whorl, days_later=2)
    model.otherwise = "Checked."

    (schedule,) = [schedule for schedule in whorl.json("schedule", "list") if schedule["label"] == "nightly"]
    assert (schedule["when"], schedule["zone"]) == ("0 3 * * *", "Europe/Paris")
    assert "Check the stock." in "\n".join(model.wait_for(1).texts("user"))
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


def test_one_stored_snapshot_names_all_that_a_pickle_can():
    snapshots = (HOMES / "231bed2" / "home" / "sessions").glob("*/kernel/*.snapshot")
    fullest = max(map(named_in, snapshots), key=len)
    expected = references(CLASSES) | references(FUNCTIONS)
    # A pickle names what a kernel preloads by its place in `builtins`.
    expected -= {"whorl.kernel.api.queries:QueryFailed", "whorl.kernel.api.recursion:ChildFailed"}
    expected |= {"builtins:QueryFailed", "builtins:ChildFailed"}
    assert expected - fullest == set()


@pytest.mark.parametrize(("session", "area"), [("studio", 12), ("copy", 120)])
def test_every_kind_of_value_returns_in_a_session_and_in_its_fork(stored, session, area):
    stored.project = stored.root / "studio"
    expected = {
        # The surroundings
        "os.getcwd()": str(stored.project / "sketches"),
        "os.environ['STUDIO_LIGHT']": "north",
        "os.environ['PATH'].split(':')[0]": "/opt/brushes",
        "'/opt/pigments' in sys.path": True,
        # Modules
        "canvas.area()": area,
        "type(canvas) is Canvas is painting.Canvas": True,
        "painting.Canvas(2, 5).area()": 10,
        "xml.dom.minidom.parseString('<pear/>').firstChild.tagName": "pear",
        # Functions
        "[stroke(), stroke(), make_counter()()]": [2, 3, 1],
        "[square(3), square.cache_info().maxsize]": [9, 7],
        # An evicted value, and one that could not be pickled in a fork
        "len(roll.sheet)": 2_000_000,
        "[roll is same_roll, roll.maker is maker, type(roll) is Paper]": [True, True, True],
        "weights": [1, 2, 3],
        # What Whorl's own functions returned
        "[echoed.exit_code, echoed.output]": [0, "dry\n"],
        "[first.role, first.text]": ["user", "Set up the studio."],
        "[note.id, note['id']]": ["framing", "framing"],
        "[skill.edge(3), skill is framing, shell is bash]": [5, True, True],
        "harness.get('skill', 'framing').id": "framing",
        "await nothing": None,
        "isinstance(bad_edit, ValueError)": True,
        "mixed[:2]": [{"red": 3}, {"blue": 4}],
        "[isinstance(mixed[2], ChildFailed), mixed[2].handle.name, mixer.name]": [True, "agent-3", "agent-1"],
        "sorted(name for name, value in classes.items() if isinstance(value, type))": sorted(
            references(CLASSES)
        ),
    }
    assert evaluate(stored, ("-r", session), expected) == expected
    # They also outlast the snapshot that this version has now written.
    expected["[stroke(), stroke(), make_counter()()]"] = [4, 5, 1]
    assert evaluate(stored, ("-r", session), expected) == expected


def test_a_finished_map_keeps_its_answers_and_runs_no_task_again(stored):
    stored.project = stored.root / "studio"
    expected = {
        "[child.status for child in rlm.list_subagents()]": ["finished", "finished", "failed"],
        "await mixer.result()": {"red": 3},
    }
    assert evaluate(stored, ("-r", "studio"), expected) == expected
    assert evaluate(stored, ("-r", "copy"), ["rlm.list_subagents()"]) == {"rlm.list_subagents()": []}
    context = "\n".join(stored.model.requests[-1].texts("user"))
    assert "Set up the studio." in context and "Try a wider canvas." in context


def test_the_stored_key_the_trusted_setting_and_the_allowed_variable_hold(stored):
    stored.project = stored.root / "studio"
    stored.env |= dict.fromkeys(("GROQ_API_KEY", "OPENAI_API_KEY", "MISTRAL_API_KEY"), "made-up")
    passed = "sorted(name for name in os.environ if name.endswith('_API_KEY'))"
    assert evaluate(stored, (), [passed]) == {passed: ["GROQ_API_KEY"]}
    assert evaluate(stored, ("-r", "studio"), [passed]) == {passed: ["GROQ_API_KEY", "OPENAI_API_KEY"]}
    assert {asked.headers["Authorization"] for asked in stored.model.requests} == {f"Bearer {STORED_KEY}"}


def test_an_allowed_path_can_still_be_written(stored):
    stored.project = stored.root / "orchard"
    say(stored, "-c", "Name it.", steps=(run("!git config orchard.name Eden"), "Named."))
    assert git(stored, "config", "orchard.name") == "Eden\n"


def test_two_prompts_are_undone_in_turn_and_the_repository_is_left_whole(stored):
    stored.project = stored.root / "orchard"
    branches = git(stored, "show-ref", "--head")
    unchanged = {".env": "GATE=1234\n", ".gitignore": ".env\n"}
    saw = {"tools/saw.txt": "sharp\n"}

    say(stored, "-c", "/undo")
    assert contents(stored.project) == unchanged | saw | {
        "trees.txt": "apple, pear\n",
        "watering.txt": "Monday\n",
    }
    assert not (stored.project / "shed").exists()

    say(stored, "-c", "/undo")
    assert contents(stored.project) == unchanged | saw | {"trees.txt": "apple\n"}
    assert git(stored, "show-ref", "--head") == branches
    assert git(stored, "status", "--porcelain") == git(stored, "fsck") == ""
    context = conversation(stored)
    assert "Plant a pear tree." not in context and "Build a shed." not in context


@pytest.mark.parametrize("caches", ["kept", "deleted"])
def test_a_stored_undo_can_be_redone(stored, caches):
    stored.project = stored.root / "cellar"
    if caches == "deleted":
        for path in list(stored.home.rglob("*.cache")):
            path.unlink()
    assert contents(stored.project) == {"wine.txt": "6 bottles\n", "cider.txt": "1 barrel\n"}

    say(stored, "-c", "/redo")
    assert contents(stored.project) == {"wine.txt": "2 bottles\n", "empties.txt": "4\n"}
    context = conversation(stored)
    assert "Count the bottles." in context and "Throw a party." in context


def test_a_live_session_gets_its_heartbeat_and_keeps_its_variables(stored, model):
    stored.project = stored.root / "tower"
    set_clock(stored, days_later=8)
    model.otherwise = "Ticked."

    (heartbeat,) = stored.json("schedule", "list", "tower")
    assert heartbeat["when"] == "every 7 days"
    model.wait_for(2)  # the shop's nightly tick is due too
    contexts = ["\n".join(asked.texts("user")) for asked in model.requests]
    (tick,) = [context for context in contexts if "Wind the clock." in context]
    assert "Hang the bells." in tick
    assert evaluate(stored, ("-r", "tower"), ["bells"]) == {"bells": 8}


def test_a_stored_home_names_no_real_place():
    places = rb"(?<![\w-])/(?:home|root|work|Users|tmp(?!/whorl-stored-home))/|site-packages|127\.0\.0\.1"
    for path in filter(lambda path: path.is_file(), HOMES.rglob("*")):
        assert not re.findall(places, path.read_bytes()), path


def test_a_stored_home_holds_nothing_that_a_clone_would_lack():
    for path in HOMES.glob("*/**/*"):
        assert not path.name.startswith(".") and path.name != "__pycache__", path
        assert path.is_file() or any(path.iterdir()), path
