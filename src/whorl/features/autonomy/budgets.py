"""Limits on turns, tokens, cost and time. They are the root's, and every call in its tree counts."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, LifecycleRole, Proposal, TurnRole
from whorl.core.errors import UsageError
from whorl.core.log.entries import Entry, Halt, Notice
from whorl.core.log.fold import Fold
from whorl.core.tasks import unless
from whorl.core.text import count, duration
from whorl.features.autonomy.runs import Run, RunStarted
from whorl.models.naming import split_thinking

_NEAR_THE_END = 0.8
_ADVICE = "Finish what matters most, leave the work in a sound state, and report what remains."


class Warned(Entry, frozen=True, tag="budget_warning"):
    meter: str


class Warnings(Fold):
    meters: list[str] = []

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Warned):
            self.meters = [*self.meters[-20:], entry.meter]


class Meter(Struct, frozen=True):
    name: str
    """It differs from run to run."""
    used: float
    limit: float
    flag: str
    show: Callable[[float], str]

    @property
    def reading(self) -> str:
        return f"{self.show(self.used)} of {self.show(self.limit)}"

    @property
    def ending(self) -> str | None:
        return f"Stopped by {self.flag}: {self.reading} used." if self.used >= self.limit else None

    def warning(self, agent: Agent) -> Proposal:
        if self.used < self.limit * _NEAR_THE_END or self.name in agent.log.fold(Warnings).meters:
            return ()
        return [Warned(self.name), Notice("budget", f"The budget is nearly spent: {self.reading}. {_ADVICE}")]


def meters(root: Agent) -> list[Meter]:
    settings, run, found = root.settings, root.log.fold(Run).started, []
    if not (run or settings.max_cost):
        return []
    bill = root.bill
    if settings.max_cost:
        found.append(
            Meter(f"cost {settings.max_cost}", bill.cost, settings.max_cost, "--max-cost", "${:,.4f}".format)
        )
    if run:
        # With those in flight, or many agents that asked at once would all be let through.
        turns = (
            bill.calls - bill.unserved - run.spent.calls + run.spent.unserved + root.limits.calls_in_flight
        )
        tokens, seconds = bill.fresh_tokens - run.spent.fresh_tokens, root.clock.now() - run.time
        found += [
            Meter(
                f"turns {run.id}",
                turns,
                settings.autonomous_max_turns,
                "--autonomous-max-turns",
                lambda turns: count(int(turns), "turn"),
            ),
            Meter(
                f"tokens {run.id}",
                tokens,
                settings.autonomous_max_tokens,
                "--autonomous-max-tokens",
                "{:,} tokens".format,
            ),
            Meter(
                f"time {run.id}",
                seconds,
                settings.autonomous_timeout_ms / 1000,
                "--autonomous-timeout-ms",
                duration,
            ),
        ]
    return found


class Budgets(Feature, TurnRole, AccessRole, LifecycleRole):
    folds = (Run, Warnings)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._stopping = asyncio.Lock()
        fallback = split_thinking(agent.settings.fallback_model)[0]
        for model in filter(None, (agent.calls.model, fallback)) if agent.parent is None else ():
            if problem := self._unpriced(model):
                raise UsageError(problem)

    def forbids_call(self, model: str) -> str | None:
        if self.agent.parent:
            return None
        return self._unpriced(model) or next(filter(None, (each.ending for each in meters(self.agent))), None)

    async def before_request(self) -> Proposal:
        readings = meters(self.agent.root)
        if ending := next(filter(None, (each.ending for each in readings)), None):
            return [Halt("limit", ending)]
        return next(filter(None, (each.warning(self.agent) for each in readings)), ())

    async def background(self) -> None:
        """Time also runs out in the middle of a cell, a gate or an outage."""
        agent, run = self.agent, self.agent.log.fold(Run)

        def running() -> RunStarted | None:
            return None if run.is_halted else run.started

        while agent.parent is None:
            await agent.log.until(running)
            started = running()
            assert started
            ended = asyncio.ensure_future(agent.log.until(lambda: running() is not started))  # noqa: B023
            await unless(
                ended, agent.clock.sleep_until(started.time + agent.settings.autonomous_timeout_ms / 1000)
            )
            if running() is started:
                async with self._stopping:
                    halt = Halt("limit", meters(agent)[-1].ending or "Time is up.")
                    await agent.interrupt(even_at_rest=True, why=halt)
                    agent.wake()

    async def settle(self, final: bool) -> None:
        """Or a client would leave at the halt, before the tree has stopped and the run is summed up."""
        async with self._stopping:
            pass

    def _unpriced(self, model: str) -> str | None:
        if self.agent.settings.max_cost is None or self.agent.models.is_priced(model):
            return None
        return (
            f"--max-cost cannot be kept with {model}, whose price is unknown. Give its cost in models.json."
        )
