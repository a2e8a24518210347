"""Whichever write meets a full disk, the work pauses and then goes on. The soak fills a real one."""

import errno
import json
import os
import resource

import psutil
import pytest

from testbed.hosted import hosted
from testbed.scratch import written
from testbed.scripted import run
from testbed.troupe import Troupe
from whorl.agent.feature import Feature
from whorl.agent.roles import KernelRole

LIMIT = 60_000
GATE = "!echo $$ > here; until [ -e go ]; do sleep 0.01; done"


async def test_a_kernel_that_cannot_start_for_want_of_room_is_started_later(whorl, model):
    refusals, said = [OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "jobs")] * 2, []

    class Cramped(Feature, KernelRole):
        def confine(self, start):
            if refusals:
                raise refusals.pop()
            return start

    model.script(run("6 * 7"), lambda asked: asked.last)
    async with hosted(whorl, Cramped) as session:
        session.agent.watchers.append(lambda event: said.append(getattr(event, "text", "")))
        await session.send("go")
        assert (await session.wait()).text == "42"
    assert sum("Paused: cannot write jobs" in each for each in said) == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_variables_replies_and_refinements_wait_for_room(whorl, model):
    """Only files that are larger than the logs are refused, so that the logs do not pause the work first."""
    fill = "rlm.harness.create_memory(f'Note {n}', f'{n} ' * 1000, scope='project')"
    Troupe(
        model,
        root=[
            f"> import os\nfor n in range(60): {fill}",
            f"> {GATE}\nprint(len(await rlm('kid', variables=dict(data=os.urandom({LIMIT}))).result()))",
            "> refine.run()",
        ],
        kid=["> rlm.reply(data * 2)"],
    )
    whorl.settings(harnessBudget=0)
    turns, lesson = model.otherwise, {"action": "create", "kind": "memory", "scope": "project"}
    plan = json.dumps({"edits": [lesson | {"title": "Late", "content": "It waited."}]})
    model.otherwise = lambda asked: plan if asked.purpose == "refine" else turns
    client = whorl.start("-p", "root", "/jobs")  # a command waits for the refinement
    written(whorl.project / "here")
    daemon = psutil.Process(whorl.daemon())
    (ledger,) = whorl.home.glob("harness/projects/*.jsonl")
    limits = [LIMIT, 2 * LIMIT, 2 * LIMIT + 5000]
    assert ledger.stat().st_size > limits[-1]
    for limit in limits:
        daemon.rlimit(resource.RLIMIT_FSIZE, (limit, -1))
        (whorl.project / "go").touch()
        assert any("Paused: cannot write" in line for line in client.stderr)
    daemon.rlimit(resource.RLIMIT_FSIZE, (-1, -1))
    assert client.wait(60) == 0 and whorl.entries("refined")[0]["status"] == "applied"
    assert whorl.entries("cell_result")[1]["content"][0]["text"] == str(2 * LIMIT)
