"""The sessions that a stored home holds. tests/test_stored_homes.py says what must come back of each."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, Step, error, run

PROJECTS = ("project", "studio", "orchard", "cellar", "tower")
STORED_KEY = "made-up-key-of-a-stored-home"

_SETTINGS = """{
  // Written by hand.
  "defaultModel": "mine/m",
  "autoRefine": false,
  "cellTimeout": 77,
  "appendSystemPrompt": "Prices are in euros.",
}
"""
_VARIABLES = """\
import fractions
rows = [{"item": "thé", "price": 3}, {"item": "jam", "price": 4}]
same, half, rate = rows, fractions.Fraction(1, 2), 2
def total():
    return rate * sum(row["price"] for row in rows)
class Basket:
    def __init__(self, owner):
        self.owner = owner
    def label(self):
        return f"{self.owner}: {total()}"
basket = Basket("Ada")
history.pin("The shop closes at six.")"""
_LESSONS = """\
for scope in ("session", "project", "global"):
    rlm.harness.create_prompt_note(f"{scope} note", f"A {scope} note.", id=f"{scope}_prompt", scope=scope)
    rlm.harness.create_memory(f"{scope} memory", "A first draft.", id=f"{scope}_memory", scope=scope)
    rlm.harness.update_memory(f"{scope}_memory", content=f"A {scope} memory.")
    rlm.harness.create_subagent(f"{scope} spec", f"A {scope} role.", id=f"{scope}_subagent", scope=scope,
                                max_turns=9)
    rlm.harness.create_skill(f"{scope} skill", f"A {scope} skill.", id=f"{scope}_skill", scope=scope,
                             code=f"def name(): return {scope!r}")"""
_CHILD = "counter = await rlm('Count the shelves.', name='counter')\nawait counter.result()"
_EDIT = "edit('prices.txt', 'jam 4', 'jam 5')\nopen('sale.txt', 'w').write('Friday')"

_MODULE = """\
class Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.width = width
        self.height = height

    def area(self) -> int:
        return self.width * self.height
"""
_SURROUNDINGS = """\
import os, sys, xml.dom.minidom
import painting
from painting import Canvas
canvas = Canvas(3, 4)
os.chdir("sketches")
os.environ["STUDIO_LIGHT"] = "north"
os.environ["PATH"] = "/opt/brushes:" + os.environ["PATH"]
sys.path.append("/opt/pigments")"""
_FUNCTIONS = """\
import functools
def make_counter():
    strokes = 0
    def stroke():
        nonlocal strokes
        strokes += 1
        return strokes
    return stroke
stroke = make_counter()
stroke()
@functools.lru_cache(maxsize=7)
def square(side):
    return side * side"""
_MAP = """\
tasks = [{"task": "Mix this colour.", "variables": {"colour": colour}} for colour in ("red", "blue", "grey")]
mixed = await rlm.map(tasks, concurrency=1)
mixer = rlm.list_subagents()[0]"""
_REPLY = "rlm.reply({colour: len(colour)})"
_RESULTS = """\
note = rlm.harness.create_skill("Framing", "Frames.", id="framing", code="def edge(side): return side + 2")
skill, harness, shell = framing, rlm.harness, bash
echoed = await bash("echo dry")
first = history[0]
nothing = history.unpin(history.pin("Wet paint."))
try:
    edit("list.txt", "no such text", "other text")
except ValueError as raised:
    bad_edit = raised"""
_CLASSES = """\
def whorls_classes():
    import importlib, re, sys
    offered = re.compile(r"whorl[.].*[.](in_kernel|functions|shell_commands)[.]")
    modules = list(filter(offered.match, sys.modules))
    for module in ("whorl.core.errors", *modules):
        for name, value in vars(importlib.import_module(module)).items():
            if isinstance(value, type) and value.__module__ == module:
                yield f"{module}:{name}", value
classes = dict(whorls_classes())
del whorls_classes"""
_UNFORKABLE = """\
class OnGpu:
    kernel = os.getpid()
    def __reduce__(self):
        if os.getpid() != self.kernel:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        return list, ([1, 2, 3],)
weights = OnGpu()"""
_LARGE = """\
class Paper:
    def __init__(self, size, maker):
        self.sheet, self.maker = bytearray(size), maker
    def __reduce__(self):  # large in memory, and small on disk
        return Paper, (len(self.sheet), self.maker)
maker = ["Arches"]
roll = same_roll = Paper(2_000_000, maker)"""


def run_all(scratch: Scratch) -> None:
    """Fill the home and the projects, and shut the daemon down."""
    (scratch.home / "settings.json").write_text(_SETTINGS)
    scratch.models({"id": "m", "contextWindow": 50_000, "cost": {"input": 1, "output": 2}})
    _expect(0, scratch("login", "mine", piped=STORED_KEY.encode()))
    _shop(_Project(scratch, "project", {"prices.txt": "thé 3\njam 4\n"}))
    _studio(_Project(scratch, "studio", {"painting.py": _MODULE, "sketches/list.txt": "A pear.\n"}))
    _orchard(_Project(scratch, "orchard", {"trees.txt": "apple\n", "tools/saw.txt": "sharp\n"}))
    _cellar(_Project(scratch, "cellar", {"wine.txt": "6 bottles\n", "cider.txt": "1 barrel\n"}))
    _tower(_Project(scratch, "tower", {"clock.txt": "noon\n"}))
    _expect(0, scratch("shutdown"))
    eventually(lambda: not scratch.processes())


class _Project:
    """A folder in which commands are run."""

    def __init__(self, scratch: Scratch, name: str, files: Mapping[str, str]) -> None:
        self.scratch = scratch
        self.path: Path = scratch.root / name
        self.write(files)

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text, "utf-8")

    def whorl(self, *arguments: str, steps: tuple[Step, ...] = (), exit_code: int = 0) -> None:
        self.scratch.model.script(*steps)
        _expect(exit_code, self.scratch(*arguments, cwd=self.path))

    def start(self, name: str, *arguments: str, steps: tuple[Step, ...]) -> None:
        """Run `whorl -p`, and name the session that it makes."""
        before = set(self.scratch.logs())
        self.whorl("-p", *arguments, steps=steps)
        (log,) = set(self.scratch.logs()) - before
        self.whorl("rename", log.stem, name)

    def git(self, *arguments: str) -> None:
        identity = ("-c", "user.name=Ada", "-c", "user.email=ada@example.invalid")
        subprocess.run(["git", *identity, *arguments], cwd=self.path, env=self.scratch.env, check=True)


def _expect(exit_code: int, finished: subprocess.CompletedProcess[str]) -> None:
    if finished.returncode != exit_code:
        raise AssertionError(finished)


def _shop(project: _Project) -> None:
    """Store variables, the harness, a sub-agent, a compaction, a goal, a checkpoint and a schedule."""

    def summary(asked: Asked) -> str:
        assert asked.purpose == "summary", asked.purpose
        return "The shop is stocked, and its shelves are counted."

    child = (run(_CHILD), run("shelves = 12"), "Twelve shelves.")
    project.start("shop", "Stock the shop.", steps=(run(_VARIABLES), run(_LESSONS), *child, "Stocked."))
    project.whorl("-p", "-c", "/compact", steps=(summary,))
    steps = (run(_EDIT), run("goal.block('The shop is closed.')"), "Raised.")
    goal = ("--goal", "Sell all the jam.")
    project.whorl("-p", "-c", *goal, "Raise the price of jam.", steps=steps, exit_code=3)
    options = ("--tz", "Europe/Paris", "--label", "nightly")
    project.whorl("schedule", "add", "0 3 * * *", "Check the stock.", *options)


def _studio(project: _Project) -> None:
    """Store every kind of pickle, a finished map, a fork, a trusted setting and an allowed variable."""
    project.write({".whorl/settings.json": json.dumps({"passEnv": ["GROQ_API_KEY"]})})
    project.whorl("trust")
    children = (run(_REPLY), "Mixed.", run(_REPLY), "Mixed.", error(400, "There is no grey."))
    steps = (run(_SURROUNDINGS), run(_FUNCTIONS), run(_MAP), *children, run(_RESULTS), run(_CLASSES))
    project.start("studio", "Set up the studio.", steps=(*steps, "Set up."))
    project.scratch.env["OPENAI_API_KEY"] = "made-up"
    project.whorl("-p", "-c", "/allow env OPENAI_API_KEY")
    del project.scratch.env["OPENAI_API_KEY"]
    _evict(project)
    widen = (run("canvas.width = 30"), "Widened.")
    project.start("copy", "--fork", "studio", "Try a wider canvas.", steps=widen)


def _evict(project: _Project) -> None:
    """Leave a snapshot with an evicted value, and a value that only the kernel itself could pickle."""
    scratch = project.scratch
    log = scratch.logs()[-1]

    def after_eviction(asked: Asked) -> Step:
        eventually(lambda: '"type":"tidied"' in log.read_text("utf-8"))
        return run(_UNFORKABLE)

    turns: list[Step] = [run(_LARGE), after_eviction, "Bought."]

    def answer(asked: Asked) -> Step:
        return json.dumps({"evict": ["roll"]}) if asked.purpose == "tidy" else turns.pop(0)

    otherwise = scratch.model.otherwise
    scratch.model.otherwise = answer
    scratch.settings(evictionThreshold=1)
    project.whorl("-p", "-c", "Buy paper.")
    (scratch.home / "settings.json").write_text(_SETTINGS)
    scratch.model.otherwise = otherwise


def _orchard(project: _Project) -> None:
    """Store two prompts' checkpoints in a repository that has an ignored file, and an allowed path."""
    project.write({".gitignore": ".env\n", ".env": "GATE=1234\n"})
    project.git("init", "--quiet", "--template=", "--initial-branch=main")
    project.git("add", ".")
    project.git("commit", "--quiet", "--message=Plant an apple tree")
    project.git("branch", "idea")
    plant = "edit('trees.txt', 'apple', 'apple, pear')\n!echo Monday > watering.txt"
    project.start("orchard", "Plant a pear tree.", steps=(run(plant), "Planted."))
    build = "!rm -r tools; mkdir shed; echo oak > shed/door.txt; echo Friday >> watering.txt"
    project.whorl("-p", "-c", "Build a shed.", steps=(run(build), "Built."))
    project.whorl("-p", "-c", "/allow write .git/config")


def _cellar(project: _Project) -> None:
    """Store a session just after an /undo."""
    project.start("cellar", "Count the bottles.", steps=("Six.",))
    party = "!echo '2 bottles' > wine.txt; rm cider.txt; echo 4 > empties.txt"
    project.whorl("-p", "-c", "Throw a party.", steps=(run(party), "Thrown."))
    project.whorl("-p", "-c", "/undo")


def _tower(project: _Project) -> None:
    """Store a live session that has variables and a heartbeat."""
    project.start("tower", "Hang the bells.", steps=(run("bells = 8"), "Hung."))
    project.whorl("send", "tower", "/heartbeat every 7 days Wind the clock.")
