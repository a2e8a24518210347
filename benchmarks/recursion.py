"""What a sub-agent costs, through the real command: its first result, its memory, and a thousand."""

import asyncio
import json
import time
from pathlib import Path

import psutil

from benchmarks import bench, report
from benchmarks.kernel_start import ipykernel
from testbed.scratch import Scratch, eventually
from testbed.troupe import Troupe

ROUNDS = 15
LIVE = 30
CROWDS = (250, 1000)


def to_first_result(whorl: Scratch) -> float:
    """The seconds from calling `rlm` until the first cell's result is in the child's log."""
    spawn = "> import time; at = time.time(); h = rlm('kid'); await h.result(); print(at, h.session_dir)"
    troupe = Troupe(whorl.model, root=["> 1", spawn], kid=["> print(6 * 7)"])
    whorl("-p", "root")
    assert troupe.results("kid") == ["42"]
    began, folder = troupe.results()[1].split(" ", 1)
    entries = map(json.loads, Path(f"{folder}.jsonl").read_text().splitlines())
    return float(next(each["time"] for each in entries if each["type"] == "cell_result")) - float(began)


def first_result(whorl: Scratch) -> bool:
    """From calling `rlm` until the first cell's result is in the child's log, beside an ipykernel start"""
    ours, theirs = [], []
    for _ in range(ROUNDS + 1):
        ours.append(to_first_result(whorl))
        theirs.append(asyncio.run(ipykernel(whorl.project)))
    ratio = report.milliseconds("Spawn to first result", ours[1:]) / report.milliseconds(
        "ipykernel", theirs[1:]
    )
    return report.target("Ratio", ratio, 1 / 15)


def memory(whorl: Scratch) -> bool:
    """The growth of the daemon and all under it, while children sit in their second cells"""
    return report.target("MiB PSS for each live child", size_of_a_child(whorl), 8)


def size_of_a_child(whorl: Scratch) -> float:
    hold = "> import os, time; open(f'{os.getpid()}.held', 'w').close(); time.sleep(999)"
    Troupe(
        whorl.model,
        root=["> 1", "ready", f"> await rlm.map(['kid'] * {LIVE}, {LIVE})"],
        kid=["> x = 1", hold],
    )
    whorl("attach", session := whorl.detach("root"))
    before = pss(whorl)
    whorl("send", session, "go")
    eventually(lambda: len(list(whorl.project.glob("*.held"))) == LIVE)
    each = (pss(whorl) - before) / LIVE
    whorl("stop", session)
    return each


def pss(whorl: Scratch) -> float:
    (daemon,) = whorl.processes("daemon")
    family: list[psutil.Process] = [daemon, *daemon.children(recursive=True)]
    return float(sum(each.memory_full_info().pss for each in family) / 2**20)


def crowds(whorl: Scratch) -> bool:
    """Children spawned all at once, so that most queue for a model call and a kernel"""
    each = []
    for size in CROWDS:
        spawn = f"> hs = [rlm('kid', variables={{'n': n}}) for n in range({size})]\n"
        check = f"[await h.result() for h in hs] == [n * n for n in range({size})]"
        troupe = Troupe(whorl.model, root=[spawn + check], kid=["> rlm.reply(n * n)"])
        whorl.model.requests.clear()
        began = time.perf_counter()
        assert whorl("-p", "root", timeout=900).returncode == 0
        each.append((time.perf_counter() - began) / size)
        assert troupe.results() == ["True"], "a reply was lost"
        report.milliseconds(f"Each of {size:,} children", [each[-1]])
    return report.target(f"Time for each, {CROWDS[1]:,} over {CROWDS[0]}", each[1] / each[0], 1.25)


if __name__ == "__main__":
    bench.main(first_result, memory, crowds)
