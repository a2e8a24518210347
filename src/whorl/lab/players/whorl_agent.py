"""A rollout by Whorl: a real session, with a home of its own."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, KernelRole
from whorl.agent.turn import Turn
from whorl.core.errors import OverBudget
from whorl.core.log.entries import Halt
from whorl.core.tasks import stop
from whorl.features.attempts.rounds import AttemptsAsked
from whorl.features.conversation.attachments import Attachments
from whorl.features.conversation.retries import Outage
from whorl.kernel.process import Kernel
from whorl.lab.config import Config
from whorl.lab.players import sandboxed_session
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.results import logs
from whorl.server.host.session import Outcome, Session

_DEFAULTS = {"checkpoints": False, "discoverSkills": False, "autoRefine": False}
"""Settings that keep the user's own things, and calls that were not asked for, out of a result."""
_AUTONOMOUS_LIMITS = ("autonomousMaxTurns", "autonomousMaxTokens", "autonomousTimeoutMs")
_GATED = {"autonomous": True} | dict.fromkeys(_AUTONOMOUS_LIMITS, 10**12)
"""Settings for a rollout with gates. The evaluation's limits hold, and not those of autonomous mode."""
_LONG_OUTAGE = 0.1
"""The share of the time allowed that an outage must take for running out of time to be the model's fault."""


def flags(config: Config, task_gates: Sequence[str] = ()) -> dict[str, Any]:
    """Return the settings of a rollout's session."""
    agent = config.agent
    if not (agent.gates or task_gates):
        return _DEFAULTS | agent.settings
    gates = dict.fromkeys((*agent.settings.get("autonomousGates", agent.gates), *task_gates))
    return _DEFAULTS | _GATED | agent.settings | {"autonomousGates": list(gates)}


async def play(context: RolloutContext) -> RolloutResult:
    model = context.config.model
    settings = flags(context.config, context.task.gates)
    if context.task.is_offline:
        settings.setdefault("network", False)
    features = (_limits_and_checkpoints(context), *context.attempt.features)
    async with sandboxed_session.session(
        context.host, context.env, context.sandbox, model, settings, context.harness, context.folder, features
    ) as session:
        outcome = await _do_task(session, context)
    await keep_lessons(session.agent.home.harness, context)
    log = session.agent.log.path
    facts, violations = await asyncio.to_thread(logs.facts, log, model.id)
    outage = await asyncio.to_thread(outage_in, log, model.id, outcome.cause == "time", context)
    result = RolloutResult("completed", session.agent.bill, facts=facts)
    if violations:
        result.end_with("violation", violations[0])
    elif outage:  # whatever came of it, since running only the failures again would favour this side
        result.end_with("model failure", outage, is_excused=True)
    elif outcome.status == "finished":
        result.answer = outcome.text
    elif outcome.status == "limit":
        result.end_with("out of budget", outcome.text)
    else:
        is_ours = outcome.status == "interrupted" or outcome.cause == "internal"
        result.end_with("harness failure" if is_ours else "model failure", outcome.text)
    return result


async def keep_lessons(store: Path, context: RolloutContext) -> None:
    """Copy a session's harness to the rollout's files, if it learned something."""
    ledgers = store.rglob("*.jsonl")
    if any(path.stat().st_size > len(context.harness) or path.parent.name == "projects" for path in ledgers):
        await asyncio.to_thread(shutil.copytree, store, context.folder / "harness")


def outage_in(log: Path, model: str, is_out_of_time: bool, context: RolloutContext) -> str | None:
    """Return how a provider's outage cut into the work that a log records, if one did."""
    outage = logs.outage(log, model)
    if is_out_of_time and not outage:
        lost = logs.seconds_in_outages(log)
        if lost >= _LONG_OUTAGE * context.most_seconds:
            return f"Time ran out, and failed calls had taken {lost:.0f} s of it."
    return outage


async def _do_task(session: Session, context: RolloutContext) -> Outcome:
    agent = session.agent
    answered: Outcome | None = None

    async def stop_on_time() -> None:
        nonlocal answered
        halt = Halt.of(await context.time_is_up())
        retries = agent.log.fold(Outage).retry_policy
        lost = agent.clock.now() - (retries.since or float("inf"))
        if lost >= _LONG_OUTAGE * context.most_seconds:
            faults = " ".join(f"{name}: {last.fault.message}" for name, last in retries.by_model.items())
            halt = Halt("failed", f"Time ran out after {lost:.0f} s of failed calls. {faults}", "outage")
        turn = agent.log.fold(Turn)
        if not (agent.busy or agent.children or turn.halt or turn.answer is None):
            answered = Outcome("finished", turn.answer)  # and only a background job kept it open
        await agent.interrupt(even_at_rest=True, why=halt)

    variables = context.attempt.variables
    notes = [await agent.feature(Attachments).bind_objects(variables)] if variables else []
    if context.config.agent.attempts > 1:
        agent.log.append(AttemptsAsked(context.config.agent.attempts))
    await session.send("\n\n".join((*notes, context.task.prompt)))
    timer = asyncio.create_task(stop_on_time())
    try:
        outcome = await session.wait()
        return answered or outcome
    finally:
        await stop(timer)


def _limits_and_checkpoints(context: RolloutContext) -> type[Feature]:
    class LimitsAndCheckpoints(Feature, KernelRole, AccessRole):
        def forbids_call(self, model: str) -> OverBudget | None:
            agent = self.agent
            if context.config.limits.cost and not agent.models.is_priced(model):
                return OverBudget(f"The limit on cost cannot be kept with {model}, whose price is unknown.")
            return None if agent.parent else context.exceeded(agent.bill, agent.limits.calls_in_flight)

        async def after_cell(self, kernel: Kernel, cell: int) -> None:
            await context.checkpoint(self.agent.root.bill)

    return LimitsAndCheckpoints
