"""Limits on turns, tokens, cost and time. They are the root's, and every call in its tree counts."""

import asyncio

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, LifecycleRole, Proposal, TurnRole
from whorl.core.budget import Budget, Meter, Spending
from whorl.core.errors import OverBudget, UsageError
from whorl.core.log.entries import Entry, Halt, Notice
from whorl.core.log.fold import Fold
from whorl.core.log.questions import OpenQuestions
from whorl.core.log.run_entries import RunStarted
from whorl.core.tasks import unless
from whorl.features.autonomy.runs import Run
from whorl.models.naming import split_thinking

_NEAR_THE_END = 0.8
_FLAGS = {
    "cost": "--max-cost",
    "turns": "--autonomous-max-turns",
    "tokens": "--autonomous-max-tokens",
    "time": "--autonomous-timeout-ms",
}
_ADVICE = "Finish what matters most, leave the work in a sound state, and report what remains."


class Warned(Entry, frozen=True, tag="budget_warning"):
    meter: str
    """Its name, which differs from run to run."""


class Warnings(Fold):
    meters: list[str] = []

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Warned):
            self.meters = [*self.meters[-20:], entry.meter]


class TimeWaited(OpenQuestions):
    """How long the present run has waited for the user's answers. Its time limit leaves that out."""

    seconds: float = 0.0
    as_of: float = 0.0

    def until(self, now: float) -> float:
        return self.seconds + (now - self.as_of if self.waiting else 0)

    def apply(self, entry: Entry) -> None:
        self.seconds = 0 if isinstance(entry, RunStarted) else self.until(entry.time)
        self.as_of = entry.time
        super().apply(entry)


def warning(agent: Agent, meter: Meter, name: str) -> Proposal:
    """Return a notice that a limit is near, unless the agent has had one under this name."""
    if meter.used < meter.limit * _NEAR_THE_END or name in agent.log.fold(Warnings).meters:
        return ()
    return [Warned(name), Notice("budget", f"The budget is nearly spent: {meter}. {_ADVICE}")]


def stopped_by(meter: Meter, limit_name: str = "") -> OverBudget:
    """Return the refusal for a limit that is reached. By default it names the limit's flag."""
    text = f"Stopped by {limit_name or _FLAGS[meter.resource]}: {meter} used."
    return OverBudget(text, halt_cause=meter.resource)


def meters(root: Agent) -> dict[str, Meter]:
    """Return the session's limit on cost and the limits of its autonomous run, by name."""
    settings = root.settings
    run = root.log.fold(Run).started
    if not (run or settings.max_cost):
        return {}
    bill = root.bill
    of_session = Budget(cost=settings.max_cost).meters(Spending.of(bill))
    found = {f"cost {meter.limit}": meter for meter in of_session}
    if run:
        budget = Budget(
            turns=settings.autonomous_max_turns,
            tokens=settings.autonomous_max_tokens,
            time=settings.autonomous_timeout_ms / 1000,
        )
        now = root.clock.now()
        seconds = now - run.time - root.log.fold(TimeWaited).until(now)
        spent = Spending.of(bill - run.spent, root.limits.calls_in_flight, seconds)
        found |= {f"{meter.resource} {run.id}": meter for meter in budget.meters(spent)}
    return found


def _refusal(readings: dict[str, Meter]) -> OverBudget | None:
    return next((stopped_by(meter) for meter in readings.values() if meter.is_reached), None)


class Budgets(Feature, TurnRole, AccessRole, LifecycleRole):
    """Warns an agent as a limit comes near, and stops it there."""

    folds = (Run, Warnings, TimeWaited)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._stopping = asyncio.Lock()
        fallback = split_thinking(agent.settings.fallback_model)[0]
        for model in filter(None, (agent.calls.model, fallback)):
            problem = None if agent.parent else self._unpriced(model)
            if problem:
                raise UsageError(problem)

    def forbids_call(self, model: str) -> OverBudget | None:
        if self.agent.parent:
            return None
        if problem := self._unpriced(model):
            return OverBudget(problem)
        return _refusal(meters(self.agent))

    async def before_request(self) -> Proposal:
        readings = meters(self.agent.root)
        if refusal := _refusal(readings):
            return [Halt.of(refusal)]
        for name, meter in readings.items():
            if proposal := warning(self.agent, meter, name):
                return proposal
        return ()

    async def background(self) -> None:
        """Stop a run whose time is up, even in the middle of a cell, a gate or an outage."""
        agent = self.agent
        run = agent.log.fold(Run)
        waited = agent.log.fold(TimeWaited)

        def running() -> RunStarted | None:
            return None if run.is_halted or waited.waiting else run.started

        while agent.parent is None:
            await agent.log.until(running)
            started = running()
            assert started
            ended = asyncio.ensure_future(agent.log.until(lambda: running() is not started))  # noqa: B023
            deadline = started.time + agent.settings.autonomous_timeout_ms / 1000
            await unless(ended, agent.clock.sleep_until(deadline + waited.seconds))
            if running() is started and agent.clock.now() >= deadline + waited.seconds:
                async with self._stopping:
                    time = next(meter for meter in meters(agent).values() if meter.resource == "time")
                    halt = Halt.of(stopped_by(time), "" if time.is_reached else "Time is up.")
                    await agent.interrupt(even_at_rest=True, why=halt)
                    agent.wake()

    async def settle(self, final: bool) -> None:
        """Wait for a stop that is under way, or a client would leave before the run is summed up."""
        async with self._stopping:
            pass

    def _unpriced(self, model: str) -> str | None:
        if self.agent.settings.max_cost is None or self.agent.models.is_priced(model):
            return None
        return (
            f"--max-cost cannot be kept with {model}, whose price is unknown. Give its cost in models.json."
        )
