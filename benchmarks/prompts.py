"""What requests cost: the size of the first, and whether each later one extends the one before."""

import itertools
import json
from collections import defaultdict

from benchmarks import bench, report
from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, Step, error
from testbed.troupe import Troupe

_LESSON = {"edits": [{"action": "create", "kind": "prompt", "title": "Brevity", "content": "Be brief."}]}
_CELLS = (
    "rlm.harness.create_memory('Port', 'It is 8181.', scope='project')",
    "rlm.harness.create_skill('Twice', 'Doubles.', code='def of(n): return 2 * n', id='twice')",
    "await rlm.map(['kid one', 'kid two'])",
    "await (await rlm('kid three', inherit=True)).result()",
    "open('AGENTS.md', 'w').write('Use tabs.')",
    "job = bash('echo built')",
    "await refine.run()",
    "await llm_query('Say something.')",
    "history.pin('Keep this.'); import os; os._exit(0)",
    "await goal.create('Finish.')",
    "await rlm_heartbeat.create('Look around.', interval='1s'); import time; time.sleep(1.5)",
    "[await rlm_heartbeat.delete(each['id']) for each in await rlm_heartbeat.list()]; await goal.complete()",
    "print('x' * 100_000); 1 / 0",
)


def first_request(whorl: Scratch) -> bool:
    """The first request in an empty project"""
    whorl.model.script("ok")
    whorl("-p", "hi")
    return report.target("Bytes", len(whorl.model.requests[0].raw), 6000)


def prefix_breaks(whorl: Scratch) -> bool:
    """Prefix breaks, through harness edits, sub-agents, a goal, ticks, an outage, kills and resumes"""
    steps: list[Step] = [f"> {each}" for each in _CELLS]
    outage = iter([error(503, "Busy.")])
    Troupe(whorl.model, root=[*steps, lambda _: next(outage, "ok")], kid=["> 1", "> 2"])
    turn = whorl.model.otherwise
    whorl.model.otherwise = lambda asked: turn if asked.purpose == "turn" else json.dumps(_LESSON)
    session = whorl.detach("root")
    assert whorl("attach", session).returncode == 0
    (daemon,) = whorl.processes("daemon")
    daemon.kill()
    eventually(lambda: whorl.processes("daemon") not in ([], [daemon]))
    for words in (["again"], ["/refine --global", "and again"], ["--autonomous-gate", "true", "once more"]):
        finished = whorl("-p", "-r", session, *words)
        assert finished.returncode == 0, finished
    failed = [each["status"] for each in whorl.entries("cell_result") if each.get("status", "ok") != "ok"]
    assert failed == ["died", "error"], failed
    by_agent = defaultdict[str, list[Asked]](list)
    for asked in (each for each in whorl.model.requests if each.purpose == "turn"):
        by_agent[
            next(text for text in reversed(asked.texts("user")) if text.startswith(("root", "kid")))
        ].append(asked)
    pairs = [pair for requests in by_agent.values() for pair in itertools.pairwise(requests)]
    assert len(pairs) > len(_CELLS)
    return report.target(
        f"Breaks in {len(pairs)} pairs of requests", sum(not _extends(*each) for each in pairs), 0
    )


def _extends(earlier: Asked, later: Asked) -> bool:
    before, after = earlier.body, later.body
    return bool(
        before["tools"] == after["tools"]
        and before["messages"] == after["messages"][: len(before["messages"])]
    )


if __name__ == "__main__":
    bench.main(first_request, prefix_breaks)
