"""Claude's prompt cache outlasts a long wait. The clock moves only when the test says so."""

import asyncio
import contextlib
import json
import sys

import pytest

from testbed import wires
from testbed.hosted import hosted
from testbed.wires import refuse, stream
from testbed.wires.said import Said
from whorl.agent.roles import LifecycleRole
from whorl.core.clock import Clock
from whorl.core.log.entries import CellStarted, ModelCall, Reply
from whorl.core.messages import Usage
from whorl.core.tasks import Signal

pytestmark = pytest.mark.xdist_group("sdks")

API = "anthropic-messages"
WRITTEN = Usage(10, 5, 0, 9000)
RENEWED = Said("I", stop="length", usage=Usage(10, 1, 9000))
WAITING_CELL = "import os, time\nwhile not os.path.exists('ready'): time.sleep(0.01)"
WAITING_COMMAND = "until [ -e ready ]; do sleep 0.05; done"
SERVER = f"{sys.executable} -u -m http.server 0 --bind 127.0.0.1"


class SteppedClock(Clock):
    def __init__(self):
        super().__init__()
        self._now = super().now()
        self._moved = Signal()

    def now(self):
        return self._now

    async def sleep_until(self, moment):
        while self._now < moment:
            await self._moved.next()

    def advance(self, seconds):
        self._now += seconds
        self._moved.fire()


class Waiter:
    """A session, and the steps of a wait in it."""

    def __init__(self, whorl, session, clock):
        self.whorl, self.model, self.session, self.clock = whorl, whorl.model, session, clock
        self.log = session.agent.log
        self.entries = []
        self.log.followers.append(self.entries.append)

    async def start_cell(self):
        (self.whorl.project / "ready").unlink(missing_ok=True)
        self.model.script(
            stream(API, Said(calls=(json.dumps({"code": WAITING_CELL}),), stop="tool", usage=WRITTEN))
        )
        await self.session.send("go")
        await self._until_next(CellStarted)

    async def leave_running(self, cell):
        """Have the model start some work in a cell, and answer while that goes on."""
        call = Said(calls=(json.dumps({"code": cell}),), stop="tool", usage=WRITTEN)
        waits = Said(calls=(json.dumps({"code": WAITING_CELL}),), stop="tool")

        def answer(asked):
            is_child = "KID" in str(asked.body["messages"][0])
            return stream(API, waits if is_child else Said("started", usage=WRITTEN))

        self.model.script(stream(API, call), answer, *[answer] * ("rlm" in cell))
        await self.session.send("go")
        await self.log.until(lambda: sum(isinstance(entry, Reply) for entry in self.entries) == 2)

    async def renewal(self):
        self.clock.advance(260)
        await self.log.until(lambda: any(type(entry) is ModelCall for entry in self.entries))

    async def let_pass(self, seconds):
        """Move the clock, and wait for any call that this starts."""
        await self._run_ready_tasks()
        before = len(self.entries)
        self.clock.advance(seconds)
        await self._run_ready_tasks()
        await self.log.sync()
        if len(self.entries) > before:
            await self.log.until(lambda: any(type(entry) is ModelCall for entry in self.entries[before:]))

    async def finish(self):
        self.model.script(stream(API, Said("done", usage=WRITTEN)))
        (self.whorl.project / "ready").touch()
        await self.session.wait()

    async def ask(self):
        self.model.script(stream(API, Said("done", usage=WRITTEN)))
        await self.session.send("more")
        await self.session.wait()

    @property
    def purposes(self):
        return [asked.purpose for asked in self.model.requests]

    @property
    def ttl(self):
        return self.model.requests[-1].body["cache_control"].get("ttl")

    async def _until_next(self, kind):
        before = len(self.entries)
        await self.log.until(lambda: any(isinstance(entry, kind) for entry in self.entries[before:]))

    async def _run_ready_tasks(self):
        for _ in range(50):
            await asyncio.sleep(0)


@pytest.fixture
def waiter(whorl, model):
    model.otherwise = lambda asked: stream(API, RENEWED)

    @contextlib.asynccontextmanager
    async def opened(id="claude-opus-5-5", **settings):
        whorl.models({"id": id, "api": API, "reasoning": True})
        whorl.settings(checkpoints=False, **settings)
        clock = SteppedClock()
        async with hosted(whorl, clock=clock) as session:
            yield Waiter(whorl, session, clock)
        for asked in model.requests:
            wires.check(asked)

    return opened


async def test_a_long_cell_keeps_its_cache_while_that_is_cheaper_and_a_long_wait_buys_an_hour(waiter, model):
    async with waiter() as waiting:
        await waiting.start_cell()
        await waiting.let_pass(200)
        assert waiting.purposes == ["turn"]
        await waiting.let_pass(60)
        turn, renewal = (asked.body for asked in model.requests)
        assert renewal == turn | {"max_tokens": 1} and waiting.ttl is None
        for _ in range(12):
            await waiting.let_pass(260)
        assert waiting.purposes == ["turn", *["cache"] * 11] and model.requests[-1].body == renewal
        await waiting.finish()
        assert waiting.ttl == "1h" and len(model.requests[-1].body["messages"]) == 3
        assert "13 calls" in await waiting.session.agent.commands.call("usage", {})

        model.requests.clear()
        await waiting.start_cell()
        await waiting.let_pass(3000)
        assert waiting.purposes == ["turn"]
        await waiting.let_pass(100)
        assert waiting.purposes == ["turn", "cache"] and waiting.ttl == "1h"
        await waiting.finish()


@pytest.mark.parametrize(("pause", "ttl"), [(260, None), (900, "1h"), (8 * 3600, None)])
async def test_at_rest_nothing_is_renewed_and_only_a_pause_that_an_hour_covers_buys_one(waiter, pause, ttl):
    async with waiter() as waiting:
        await waiting.ask()
        await waiting.let_pass(pause)
        await waiting.ask()
        assert (waiting.purposes, waiting.ttl) == (["turn", "turn"], ttl)


async def test_a_server_that_refuses_the_hour_still_gets_cache_marks(waiter, model):
    async with waiter() as waiting:
        await waiting.ask()
        await waiting.let_pass(900)
        model.script(refuse(API, 400, "system.0.cache_control.ephemeral.ttl: Extra inputs are not permitted"))
        await waiting.ask()
        marks = [asked.body["cache_control"] for asked in model.requests[1:]]
        assert marks == [{"type": "ephemeral", "ttl": "1h"}, {"type": "ephemeral"}]


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["miss", "error"])
async def test_a_renewal_that_does_not_read_the_cache_is_the_last(waiter, model, answer):
    async with waiter() as waiting:
        await waiting.start_cell()
        model.script(
            stream(API, Said("I", usage=WRITTEN)) if answer == "miss" else refuse(API, 429, "Slow down.")
        )
        await waiting.let_pass(260)
        await waiting.let_pass(260)
        await waiting.finish()
        assert waiting.purposes == ["turn", "cache", "turn"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("id", "settings", "pause"),
    [
        ("claude-opus-5-5", {"keepCacheAlive": False}, 260),
        ("claude-haiku-4-5", {"defaultThinkingLevel": "high"}, 260),
        ("kimi-k3", {}, 260),
        ("claude-opus-5-5", {}, 400),  # The machine slept, and the cache is gone.
    ],
)
async def test_where_a_renewal_is_unwanted_or_would_miss_none_is_sent(waiter, id, settings, pause):
    async with waiter(id, **settings) as waiting:
        await waiting.start_cell()
        await waiting.let_pass(pause)
        await waiting.finish()
        assert waiting.purposes == ["turn", "turn"]


async def test_renewals_use_up_no_turns(waiter):
    async with waiter(autonomous=True, autonomousMaxTurns=2) as waiting:
        await waiting.start_cell()
        for _ in range(3):
            await waiting.let_pass(260)
        await waiting.finish()
        assert waiting.purposes == ["turn", "cache", "cache", "cache", "turn"]


@pytest.mark.slow
@pytest.mark.parametrize("work", ["job", "gate", "sub-agent"])
async def test_the_cache_is_renewed_during_other_waits(waiter, work):
    gates = {"autonomous": True, "autonomousGates": [WAITING_COMMAND]} if work == "gate" else {}
    cells = {"job": f"job = bash({WAITING_COMMAND!r})", "gate": "1", "sub-agent": "kid = rlm('KID')"}
    async with waiter(**gates) as waiting:
        await waiting.leave_running(cells[work])
        await waiting.renewal()
        assert waiting.purposes.count("cache") == 1


@pytest.mark.slow
async def test_a_server_that_is_left_running_keeps_no_cache_alive(waiter):
    async with waiter() as waiting:
        await waiting.leave_running(f"job = bash({SERVER!r}); await job.wait_for('port')")
        await waiting.session.agent.asleep()
        await waiting.let_pass(260)
        for feature in waiting.session.agent.with_role(LifecycleRole):
            assert not await feature.still_expects_news()
        await waiting.let_pass(1)
        assert waiting.purposes == ["turn", "turn"] and waiting.session.agent.has_background_work
