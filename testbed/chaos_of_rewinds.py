"""Kill Whorl's processes at random moments of rewinds, and check that each happened wholly or not at all."""

import random
import re
import time
from collections import Counter

import psutil

from testbed import chaos
from testbed.scratch import Scratch, eventually
from testbed.scripted import run

_STEPS = 4
_REWINDS = 4
_FILES = 200
"""How many files each step changes, so that a kill can land while they are being put back."""
_STEP = """\
step = {step}
for place in range({files}): Path(f'made/{{place}}').write_text('{step}')
Path('made/only-{step}').write_text('{step}'); Path('made/only-{earlier}').unlink(missing_ok=True)
both = Path('both'); both.write_text('{step}' + both.read_text()[1:])
print('did', step)"""
_ROLES = ("daemon", "daemon", "daemon", "daemon", "zygote", "kernel", "keeper")
_SHARED_LINES = "0\n" + "between\n" * 5


def survive_rewinds(whorl: Scratch, seed: int) -> Counter[str]:
    """Raises `AssertionError` if the conversation, variables and files ever part. Returns what it killed."""
    rng = random.Random(seed)
    killed, seen = Counter[str](), set[psutil.Process]()
    both = whorl.project / "both"
    both.write_text(_SHARED_LINES)
    (whorl.project / "made").mkdir()
    steps = range(1, _STEPS + 1)
    whorl.cells(*(_STEP.format(step=step, earlier=step - 1, files=_FILES) for step in steps))
    cells = dict(zip(steps, (entry["id"] for entry in whorl.entries("cell_started")), strict=True))
    present = _STEPS
    users_lines = ""
    with chaos.explaining_stalls(whorl):
        for number in range(_REWINDS):
            wanted = rng.choice([step for step in steps if step != present])
            command = f"/rewind {cells[wanted]}"
            if rng.random() < 0.3:
                assert whorl("-p", "-c", command).returncode == 0
                command, present, wanted = "/redo", wanted, present
            users_lines += f"mine {number}\n"
            both.write_text(both.read_text() + f"mine {number}\n")
            has_answered = _run_and_kill(whorl, command, rng, killed, seen)

            eventually(lambda: len(whorl.entries("restoring")) == len(whorl.entries("restored")), 60)
            step = _whole_step(whorl)
            assert step == wanted or (step == present and not has_answered), (command, step, present, wanted)
            assert both.read_text() == f"{step}{_SHARED_LINES[1:]}{users_lines}"
            killed["took place" if step == wanted else "did not take place"] += 1
            present = step
        assert whorl("shutdown", "--force").returncode == 0
        chaos.check_none_is_left(whorl, seen)
    return killed


def _run_and_kill(
    whorl: Scratch, command: str, rng: random.Random, killed: Counter[str], seen: set[psutil.Process]
) -> bool:
    """Run a command after a turn that starts a kernel, and kill once or twice. Return whether it ran."""
    begun = len(whorl.entries("restoring"))
    before = () if command == "/redo" else ("Rest.",)
    whorl.model.otherwise = lambda asked: run("pass") if asked.last == "Rest." else "Rested."
    client = whorl.start("-p", "-c", *before, command)
    replies = len(whorl.entries("reply")) + 2 * len(before)
    eventually(lambda: len(whorl.entries("reply")) >= replies, 120)
    if rng.random() < 0.7:
        eventually(lambda: len(whorl.entries("restoring")) > begun or client.poll() is not None, 120)
    for pause in (0.05, 1.5)[: rng.choice((1, 1, 2))]:  # the second may land in the recovery from the first
        time.sleep(rng.uniform(0, pause))
        is_midway = len(whorl.entries("restoring")) > len(whorl.entries("restored"))
        if role := chaos.kill_one(whorl, rng, _ROLES, seen):
            killed.update([role] + ["midway"] * is_midway)
    client.communicate(timeout=120)
    return client.returncode == 0


def _whole_step(whorl: Scratch) -> int:
    """Return the step that the files, the variables and the conversation are all at."""
    made = {path.name: path.read_text() for path in (whorl.project / "made").iterdir()}
    step = made["0"]
    whole = dict.fromkeys([*map(str, range(_FILES)), f"only-{step}"], step)
    assert made == whole, (made.items() ^ whole.items(), whorl.entries("notice")[-2:])
    whorl.model.otherwise = lambda asked: run("print('has', step)") if asked.last == "Look." else "Seen."
    looked = whorl("-p", "-c", "Look.")
    assert looked.returncode == 0, looked.stderr
    results = whorl.model.requests[-1].results
    assert results[-1].endswith(f"has {step}"), results[-1]
    assert re.findall(r"did (\d)", "\n".join(results)) == [str(each + 1) for each in range(int(step))]
    return int(step)
