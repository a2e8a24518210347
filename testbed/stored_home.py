"""Adds a home that this version of Whorl has written to tests/homes: `python -m testbed.stored_home`."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path

import whorl
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, ScriptedModel, Step, run

HOMES = Path(__file__).parent.parent / "tests" / "homes"
ROOT = Path("/tmp/whorl-stored-home")
"""Where it is made, since it records its paths."""
ADDRESS = "http://model.invalid/v1"
"""What stands for the scripted model's."""

_NOT_KEPT = ("overlays", "packages", "cache", "daemon.log", "token", "pid", "lock", "*.sock", "socket")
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


def live_in(scratch: Scratch) -> None:
    def say(*arguments: str, steps: tuple[Step, ...] = ()) -> None:
        scratch.model.script(*steps)
        if (finished := scratch(*arguments)).returncode:
            raise AssertionError(finished)

    def summary(asked: Asked) -> str:
        assert asked.purpose == "summary", asked.purpose
        return "The shop is stocked, and its shelves are counted."

    (scratch.home / "settings.json").write_text(_SETTINGS)
    (scratch.project / "prices.txt").write_text("thé 3\njam 4\n")
    scratch.models({"id": "m", "contextWindow": 50_000, "cost": {"input": 1, "output": 2}})
    child = (run(_CHILD), run("shelves = 12"), "Twelve shelves.")
    say("-p", "Stock the shop.", steps=(run(_VARIABLES), run(_LESSONS), *child, "Stocked."))
    say("rename", scratch.logs()[0].stem, "shop")
    goal = ("--goal", "Sell all the jam.")
    say("-p", "-c", "/compact", steps=(summary,))
    scratch.model.script(run(_EDIT), run("goal.block('The shop is closed.')"), "Raised.")
    if (blocked := scratch("-p", "-c", *goal, "Raise the price of jam.")).returncode != 3:
        raise AssertionError(blocked)
    say("schedule", "add", "0 3 * * *", "Check the stock.", "--tz", "Europe/Paris", "--label", "nightly")
    say("shutdown")
    eventually(lambda: not scratch.processes())


def main() -> None:
    if (target := HOMES / whorl.__version__).exists():
        sys.exit(f"{target} is there already, and a stored home is never made again.")
    ROOT.mkdir()
    try:
        with (
            contextlib.closing(ScriptedModel()) as model,
            contextlib.closing(Scratch(ROOT, model)) as scratch,
        ):
            scratch.env["PATH"] = os.defpath
            live_in(scratch)
        shutil.copytree(scratch.home, target / "home", ignore=shutil.ignore_patterns(*_NOT_KEPT))
        shutil.copytree(scratch.project, target / "project")
    finally:
        shutil.rmtree(ROOT)
    rewrite(target, {model.url: ADDRESS, str(Path(whorl.__file__).parent): "/opt/whorl"})


def rewrite(folder: Path, replacements: dict[str, str]) -> None:
    for path in folder.rglob("*.json*"):
        text = path.read_text("utf-8")
        for old, new in replacements.items():
            text = text.replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1])
        path.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
