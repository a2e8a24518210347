"""Kill the daemon, its zygote, a kernel or the keeper at random moments of a task, and check what is left."""

import contextlib
import random
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from testbed.scratch import KEY, Scratch, alive, eventually
from testbed.scripted import Asked, Step, error, run

STEPS = 30
_CELL = (
    "total = globals().get('total', 0) + 1\n!echo {step} {attempt} >> steps; sleep 0.02\nprint('did', {step})"
)
_CHECK = "print('did', len({line.split()[0] for line in open('steps')}))  # %d"
_ANSWER = f"All {STEPS} steps are done."
_ROLES = ("daemon", "daemon", "daemon", "zygote", "kernel", "kernel", "keeper")


def careful_model(asked: Asked) -> Step:
    """It takes the next step, and after a cell that was cut short it looks before it goes on."""
    if asked.headers["Authorization"] != f"Bearer {KEY}":
        return error(401, "Wrong key.")
    turns = len(asked.results)
    done = re.search(r"^did (\d+)$", asked.results[-1] if turns else "did 0", re.MULTILINE)
    if done is None:
        return run(_CHECK % turns)
    step = int(done[1]) + 1
    return _ANSWER if step > STEPS else run(_CELL.format(step=step, attempt=turns))


def survive(whorl: Scratch, seed: int) -> Counter[str]:
    """Raises `AssertionError` if anything was lost, doubled or left running. Returns what it killed."""
    with explaining_stalls(whorl):
        return _survive(whorl, seed)


@contextlib.contextmanager
def explaining_stalls(whorl: Scratch) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, subprocess.TimeoutExpired) as stall:
        stall.add_note(state_of(whorl))
        raise


def kill_one(
    whorl: Scratch, rng: random.Random, roles: Sequence[str], seen: set[psutil.Process]
) -> str | None:
    """Kill a process with one of these roles, and return its role. All that were running join `seen`."""
    family = _family(whorl)
    seen.update(each for group in family.values() for each in group)
    role = rng.choice(roles)
    with contextlib.suppress(psutil.Error):
        if victims := family[role]:
            (rng.choice(victims) if len(victims) > 1 else victims[0]).kill()
            return role
    return None


def check_none_is_left(whorl: Scratch, seen: set[psutil.Process]) -> None:
    eventually(lambda: not (whorl.processes() or any(alive(each.pid) and each.is_running() for each in seen)))
    eventually(lambda: not _working_in(whorl))


def state_of(whorl: Scratch) -> str:
    """What tells why a run has stalled: its processes, the end of its log, and where the daemon waits."""
    family = _family(whorl)
    everyone = {*family["keeper"], *family["daemon"], *family["all"], *_working_in(whorl)}
    lines = ["The processes:", *map(_describe, sorted(everyone, key=lambda process: process.pid))]
    for log in whorl.logs():
        lines.append(f"The end of {log.name}, at {time.time():.3f}:")
        lines += [line[:600] for line in log.read_text().splitlines()[-15:]]
    trace = whorl.home / "daemon.log"
    size = trace.stat().st_size
    with contextlib.suppress(psutil.Error, TimeoutError):
        for daemon in family["daemon"]:
            daemon.send_signal(signal.SIGUSR1)
            eventually(lambda: b"The tasks:" in trace.read_bytes()[size:], 10)
    return "\n".join([*lines, "daemon.log:", trace.read_text()])


def _describe(process: psutil.Process) -> str:
    """With the function of Linux's own that each of its threads waits in."""
    try:
        waits = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/wchan")]
        command = " ".join(process.cmdline()).rpartition("; from ")[2][:100]
        return f"{process.pid}, child of {process.ppid()}, {process.status()} in {waits}: {command}"
    except (psutil.Error, OSError):
        return f"{process.pid} has ended"


def _survive(whorl: Scratch, seed: int) -> Counter[str]:
    rng, steps = random.Random(seed), whorl.project / "steps"
    killed, seen, senders = Counter[str](), set[psutil.Process](), list[subprocess.Popen[str]]()
    steps.touch()
    whorl.models({"id": "m"}, apiKey="CHAOS_API_KEY")
    whorl.model.otherwise = careful_model
    client = whorl.start("-p", "Do the steps.", env=whorl.env | {"CHAOS_API_KEY": KEY})
    for step in sorted(rng.sample(range(STEPS - 2), 6)):
        eventually(lambda: steps.read_text().count("\n") >= step or client.poll() is not None, 120)  # noqa: B023
        if step and rng.random() < 0.5:
            senders.append(whorl.start("send", whorl.logs()[0].stem, f"Note {len(senders)}."))
        for _ in range(rng.choice((1, 1, 2))):  # a second kill may land in the recovery from the first
            time.sleep(rng.uniform(0, rng.choice((0.05, 0.6))))
            if role := kill_one(whorl, rng, _ROLES, seen):
                killed[role] += 1
    stdout, stderr = client.communicate(timeout=120)
    assert (client.returncode, stdout) == (0, f"{_ANSWER}\n"), stderr
    accepted = [f"Note {number}." for number, sender in enumerate(senders) if sender.wait(120) == 0]
    assert whorl("shutdown", "--force").returncode == 0

    assert [line.split()[0] for line in steps.read_text().splitlines()] == [str(n + 1) for n in range(STEPS)]
    started = [entry["call_id"] for entry in whorl.entries("cell_started")]
    assert len(started) == len(set(started)) and len(whorl.logs()) == 1
    queued, delivered = (
        [e["content"][0]["text"] for e in whorl.entries(kind)] for kind in ("queued", "input")
    )
    for text in ("Do the steps.", *accepted):
        # One that came as the run ended stays in the queue, for whoever continues the session.
        assert queued.count(text) == 1 and (delivered.count(text) == 1 or _came_last(whorl, text)), text
    check_none_is_left(whorl, seen)
    killed["messages sent"] = len(accepted)
    return killed


def _came_last(whorl: Scratch, text: str) -> bool:
    (queued,) = (entry for entry in whorl.entries("queued") if entry["content"][0]["text"] == text)
    return bool(queued["id"] > whorl.entries("cell_result")[-1]["id"])


def _family(whorl: Scratch) -> dict[str, list[psutil.Process]]:
    family = {role: whorl.processes(role) for role in ("keeper", "daemon")}
    family.update(zygote=[], kernel=[], mount=[], all=[])
    with contextlib.suppress(psutil.Error):
        for daemon in family["daemon"]:
            family["all"] += daemon.children(recursive=True)
            family["zygote"] += [each for each in daemon.children() if "zygote" in " ".join(each.cmdline())]
            family["mount"] += [each for each in daemon.children() if "layering" in " ".join(each.cmdline())]
        for zygote in family["zygote"]:
            family["kernel"] += zygote.children()
    return family


def _working_in(whorl: Scratch) -> list[psutil.Process]:
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(whorl.project)]
