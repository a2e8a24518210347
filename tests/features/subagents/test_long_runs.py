"""What only shows in a tree that is large, or that lives through crashes and outages."""

import gc
import time
import tracemalloc

import pytest

from testbed.hosted import hosted
from testbed.scratch import written
from testbed.scripted import Reply
from testbed.troupe import Troupe
from whorl.core.log.spend import Bill, Spend, Tallied
from whorl.core.messages import Usage

pytestmark = pytest.mark.warm


def test_a_total_reads_only_the_children_at_work():
    class Unreadable(dict):
        __iter__ = values = items = __or__ = None

    spend = Spend()
    for child, calls in (("a", 1), ("b", 2), ("a", 4)):
        spend.apply(Tallied(child, Bill(calls, Usage(10 * calls, estimated=child == "b"), agents=1)))
    spend.children = Unreadable(spend.children)
    assert spend.total() == Bill(6, Usage(60, estimated=True), agents=4)
    assert spend.total({"b": Bill(3, Usage(30), agents=1), "c": Bill(1)}) == Bill(
        8, Usage(70, estimated=True), agents=5
    )


@pytest.mark.cold
async def test_answers_that_were_taken_leave_memory_and_can_be_taken_again(whorl, model):
    long = " ".join(map(str, range(40_000)))
    troupe = Troupe(
        model,
        root=[
            "> _ = await rlm.map(['kid'] * 2)",
            "rested",
            "> _ = await rlm.map(['kid'] * 10)",
            "rested",
            "> len(await rlm.list_subagents()[3].result())",
        ],
        kid=[long],
    )
    async with hosted(whorl) as session:

        async def held_after(text):
            await session.send(text)
            await session.wait()
            gc.collect()
            return tracemalloc.get_traced_memory()[0]

        await held_after("root")
        tracemalloc.start()
        try:
            held = await held_after("more")
        finally:
            tracemalloc.stop()
        await held_after("again")
    assert held < 5 * len(long) and troupe.results()[-1] == str(len(long))


@pytest.mark.parametrize(
    "start",
    [
        "await rlm.map(['kid'] * 3, inherit=True)",
        "[await h.result() for h in [rlm('kid', inherit=True) for _ in range(3)]]",
    ],
)
def test_forks_queue_for_a_place_among_the_live_kernels(whorl, play, start):
    whorl.settings(maxKernels=1)
    troupe = play(root=[f"> numbers = (n for n in [7])\n{start}"], kid=["> rlm.reply(next(numbers))"])
    steps = [each["type"] for each in whorl.entries() if each["type"] in ("spawned", "reported")]
    assert troupe.results() == ["[7, 7, 7]"] and steps == ["spawned", "reported"] * 3


def test_a_fork_that_queues_uses_none_of_the_cells_time_and_ends_with_an_interrupt(whorl, model):
    whorl.settings(maxKernels=1, cellTimeout=3)
    hang = Reply(calls=('{"code": "!sleep 3.2; echo $$ > pid; sleep 999", "timeout": 999}',))
    Troupe(model, root=["> rlm('kid', inherit=True); rlm('kid', inherit=True)"], kid=[hang])
    session = whorl.detach("root")
    written(whorl.project / "pid")
    assert whorl("stop", session).returncode == 0
    assert [each["status"] for each in whorl.entries("cell_result")] == ["interrupted"]
    assert len(whorl.entries("spawned")) == 1


def test_a_new_child_waits_out_an_outage_of_a_provider_that_has_served_its_parent(whorl, play):
    whorl.env["WHORL_CLOCK"] = f"200@{time.time()}"
    drops = list(range(12))

    def unreachable(_):
        if drops:
            drops.pop()
            raise ConnectionError
        return "back"

    assert play(root=["> await rlm('kid').result()"], kid=[unreachable]).results() == ["'back'"]
