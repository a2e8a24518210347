"""Kill Whorl's processes at random moments of a round of attempts, and check what the session has taken."""

import json
import random
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

from testbed import chaos
from testbed.rivals import place_of
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, Step, run
from testbed.systems import without

_ATTEMPTS = 3
_STEPS = 4
_FILES = 150
"""How many files each attempt makes, so that a kill can land while they are being taken."""
_GATE = f'test "$(wc -l < steps)" = {_STEPS + 1} && ! grep -q "by 1" steps'
_STEP = """\
for place in range({files}): Path(f'made/{number}-{{place}}').write_text('whole')
maker = {number}
os.system('sed -i "1s/.*/{number}/" both')
if {step} > len(open('steps').readlines()) - 1: open('steps', 'a').write('{step} by {number}\\n')
open('ran', 'a').write('{number} {turn}\\n')
print('did', {step})"""
_ASK = "given = 'within'; best = await rlm.attempts('Do the steps.', n={}); print('did', best.number)"
_SHOW = "print('has', given, maker)"
_ANSWER = "The steps are done."
_ROLES = ("daemon", "daemon", "daemon", "zygote", "kernel", "kernel", "mount")
_MOMENTS = ("attempts_began", "attempts_ready", "attempt_changed", "attempt_chosen", "attempt_taken")


def survive_a_round(whorl: Scratch, seed: int) -> Counter[str]:
    """Raises `AssertionError` unless one winner was taken, whole and once. Returns what it killed.

    With an odd seed a cell begins the round, and every third seed has a system with no namespaces. The first
    attempt never passes, and the others race. Meanwhile the user edits a file that they all change.
    """
    rng = random.Random(seed)
    killed, seen = Counter[str](), set[psutil.Process]()
    (whorl.project / "made").mkdir()
    (whorl.project / "made/first").write_text("whole")
    (whorl.project / "steps").write_text("0\n")
    (whorl.project / "both").write_text("0\n\n\n\nlast\n")
    whorl("list", preexec_fn=without("unshare") if seed % 3 == 2 else None)  # which starts the daemon
    whorl.cells("given = 'before'")
    log = whorl.logs()[0]
    is_from_cell = bool(seed % 2)
    whorl.model.otherwise = lambda asked: _careful_model(asked, is_from_cell)
    flags = () if is_from_cell else ("--attempts", str(_ATTEMPTS))
    with chaos.explaining_stalls(whorl):
        client = whorl.start("-p", "-c", *flags, "--autonomous-gate", _GATE, "Do the steps.")
        for moment in _MOMENTS:
            eventually(lambda: f'"{moment}"' in log.read_text() or client.poll() is not None, 120)  # noqa: B023
            if moment == "attempts_ready":
                (whorl.project / "both").write_text("0\n\n\n\nmine\n")
            if moment == "attempt_chosen" or rng.random() < 0.6:
                is_taking = moment == "attempt_chosen"
                time.sleep(rng.uniform(0, 0.25 if is_taking else rng.choice((0.05, 1.0))))
                is_still_taking = is_taking and '"attempt_taken"' not in log.read_text()
                role = chaos.kill_one(whorl, rng, _ROLES, seen)
                killed.update([role] + ["while taking"] * is_still_taking if role else [])
        stdout, stderr = client.communicate(timeout=120)
        assert (client.returncode, stdout) == (0, f"{_ANSWER}\n"), stderr
        winner = _check_winner(whorl, is_from_cell)
        whorl.model.script(run(_SHOW), "Shown.")
        assert whorl("-p", "-c", "/autonomous off", "Show them.").returncode == 0
        shown = whorl.model.requests[-1].results[-1]
        assert shown.endswith(f"has {'within' if is_from_cell else 'before'} {winner}"), shown
        _check_spending(whorl, log)
        assert whorl("shutdown", "--force").returncode == 0
        chaos.check_none_is_left(whorl, seen)
    return killed


def _careful_model(asked: Asked, is_from_cell: bool) -> Step:
    """An attempt takes a step again if its cell was cut short, which is safe. No two cells are alike."""
    number, turn = place_of(asked)
    results = asked.results[len(asked.results) - turn :] if number else []
    done = [int(step) for result in results for step in re.findall(r"^did (\d+)$", result, re.MULTILINE)]
    if number and len(done) < _STEPS:
        step = len(done) + 1
        return run(_STEP.format(files=_FILES, number=number, step=step, turn=turn))
    if not number and is_from_cell and not any("Took attempt" in text for text in asked.texts("user")):
        return run(_ASK.format(_ATTEMPTS))
    return _ANSWER


def _check_winner(whorl: Scratch, is_from_cell: bool) -> int:
    """Check that the project and the conversation have one attempt's work, once. Return its number."""
    for kind in ("attempts_began", "attempt_chosen", "attempt_taken", "attempts_ended"):
        assert len(whorl.entries(kind)) == 1, (kind, whorl.entries("attempts_ended"))
    (ended,) = whorl.entries("attempts_ended")
    winner: int = ended["taken"]
    states = [attempt.get("state") for attempt in ended["attempts"]]
    assert states[0] in ("failed", "stopped") and states[winner - 1] == "passed", ended
    assert set(states[1:]) <= {"passed", "stopped"}, ended
    steps = (whorl.project / "steps").read_text().splitlines()
    assert steps == ["0", *(f"{step + 1} by {winner}" for step in range(_STEPS))]
    made = {path.name: path.read_text() for path in (whorl.project / "made").iterdir()}
    assert made == dict.fromkeys(["first", *(f"{winner}-{place}" for place in range(_FILES))], "whole")
    assert {path.name for path in whorl.project.iterdir()} == {"both", "made", "ran", "steps"}
    assert (whorl.project / "both").read_text().split() == [str(winner), "mine"]
    ran = (whorl.project / "ran").read_text().splitlines()
    assert len(ran) == len(set(ran)) >= _STEPS
    if not is_from_cell:
        log = whorl.logs()[0].with_suffix("") / "agents" / f"{ended['attempts'][winner - 1]['child']}.jsonl"
        winners = _replies(log)  # the session replies again if a kill ends the gate in the project
        assert _replies(whorl.logs()[0])[: len(winners)] == winners
        assert sum(bool(reply.get("is_copy")) for reply in whorl.entries("reply")) == len(winners) - 2
    return winner


def _check_spending(whorl: Scratch, log: Path) -> None:
    """Check that the bill has each request that the model got, and each reply's tokens once."""
    own = [_entries(log)]
    for path in log.with_suffix("").glob("agents/*.jsonl"):
        entries = _entries(path)
        own.append(entries[[entry["type"] for entry in entries].index("forked") :])
    calls = [entry for entries in own for entry in entries if entry["type"] == "call_started"]
    ends = [entry for entries in own for entry in entries if entry.get("start")]
    assert len(whorl.model.requests) <= len(calls) == len(ends)
    usages = [entry.get("usage", {}) for entry in ends]
    tokens = sum(usage.get(kind, 0) for usage in usages for kind in ("input", "output"))
    assert whorl.json("list")[0]["tokens"]["total"] == tokens > 0


def _entries(log: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in log.read_bytes().splitlines()]


def _replies(log: Path) -> list[object]:
    return [entry["message"] for entry in _entries(log) if entry["type"] == "reply"]
