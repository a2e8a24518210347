"""A rollout by Whorl: a real session, with a home of its own."""

import asyncio
import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, KernelRole
from whorl.agent.turn import Turn
from whorl.core.errors import OverBudget
from whorl.core.log import lines
from whorl.core.log.entries import CellResult, Entry, Halt, Input, ModelCall, Violation
from whorl.core.log.store import folder_of
from whorl.core.tasks import stop
from whorl.features.conversation.attachments import Attachments
from whorl.features.conversation.retries import Outage
from whorl.features.learning.harness.usage import HarnessShown, HarnessUsed
from whorl.features.subagents.child_records import Reported, Spawned, Woken
from whorl.kernel.process import Kernel
from whorl.lab.config import Config
from whorl.lab.players import sandboxed_session
from whorl.lab.players.context import RolloutContext, RolloutResult
from whorl.lab.results.row import listed
from whorl.server.host.session import Outcome, Session

_DEFAULTS = {"checkpoints": False, "discoverSkills": False, "autoRefine": False}
"""So that nothing of the user's, and no call that was not asked for, is in a result."""
_GATED = {"autonomous": True} | dict.fromkeys(
    ("autonomousMaxTurns", "autonomousMaxTokens", "autonomousTimeoutMs"), 10**12
)
"""The limits are the evaluation's, and not those that autonomous mode has by default."""
_LONG_OUTAGE = 0.1
"""As a share of the time allowed."""


def flags(config: Config) -> dict[str, Any]:
    gates = _GATED | {"autonomousGates": list(config.agent.gates)} if config.agent.gates else {}
    return _DEFAULTS | gates | config.agent.settings


async def play(stage: RolloutContext) -> RolloutResult:
    config, model, features = stage.config, stage.config.model, (_proctor(stage), *stage.attempt.features)
    async with sandboxed_session.session(
        stage.lender, stage.env, stage.sandbox, model, flags(config), stage.harness, stage.place, features
    ) as session:
        outcome = await _work(session, stage)
    learned = session.agent.home.harness
    if any(
        each.stat().st_size > len(stage.harness) or each.parent.name == "projects"
        for each in learned.rglob("*.jsonl")
    ):
        await asyncio.to_thread(shutil.copytree, learned, stage.place / "harness")
    facts, violations = await asyncio.to_thread(_facts, session.agent.log.path, model.id)
    played = RolloutResult("completed", session.agent.bill, facts=facts)
    if violations:
        played.outcome, played.problem = "violation", violations[0]
    elif outcome.status == "finished":
        played.answer = outcome.text
    elif outcome.status == "limit":
        played.outcome, played.problem = "out of budget", outcome.text
    else:
        is_ours = outcome.status == "interrupted" or outcome.cause == "internal"
        played.outcome, played.problem = "harness failure" if is_ours else "model failure", outcome.text
    return played


async def _work(session: Session, stage: RolloutContext) -> Outcome:
    agent, variables, answered = session.agent, stage.attempt.variables, list[Outcome]()

    async def keep_time() -> None:
        halt, troubles = Halt.of(await stage.time_is_up()), agent.log.fold(Outage).retry_policy
        lost = agent.clock.now() - (troubles.since or float("inf"))
        if lost >= _LONG_OUTAGE * stage.config.limits.seconds:
            faults = " ".join(f"{name}: {each.fault.message}" for name, each in troubles.by_model.items())
            halt = Halt("failed", f"Time ran out after {lost:.0f} s of failed calls. {faults}", "outage")
        if not (agent.busy or agent.children or (turn := agent.log.fold(Turn)).halt or turn.answer is None):
            answered.append(Outcome("finished", turn.answer))  # and only a background job kept it open
        await agent.interrupt(even_at_rest=True, why=halt)

    notes = [await agent.feature(Attachments).bind_objects(variables)] if variables else []
    await session.send("\n\n".join((*notes, stage.task.prompt)))
    timer = asyncio.create_task(keep_time())
    try:
        outcome = await session.wait()
        return answered[0] if answered else outcome
    finally:
        await stop(timer)


def _proctor(stage: RolloutContext) -> type[Feature]:
    class Proctor(Feature, KernelRole, AccessRole):
        def forbids_call(self, model: str) -> OverBudget | None:
            agent = self.agent
            if stage.config.limits.cost and not agent.models.is_priced(model):
                return OverBudget(f"The limit on cost cannot be kept with {model}, whose price is unknown.")
            return None if agent.parent else stage.exceeded(agent.bill, agent.limits.calls_in_flight)

        async def after_cell(self, kernel: Kernel, cell: int) -> None:
            await stage.checkpoint(self.agent.root.bill)

    return Proctor


def _facts(root: Path, model: str) -> tuple[dict[str, Any], list[str]]:
    """Of the whole tree, from its logs; and its violations."""
    began, last = lines.read_header(root).time, 0.0
    statuses, requests, violations = list[str](), 0, list[str]()
    models, versions = set[str](), set[str]()
    seen: dict[type[Entry], set[str]] = {HarnessShown: set(), HarnessUsed: set()}
    at_work, stretches, births = dict[str, float](), list[tuple[float, float]](), list[float]()
    for path in (root, *(folder_of(root) / "agents").glob("*.jsonl")):
        for entry in entries(path):
            last = max(last, moment := round(entry.time - began, 3))
            match entry:
                case CellResult():
                    statuses.append(entry.status)
                case Input(source="user") if path == root:
                    requests += 1
                case ModelCall() if entry.usage.total:
                    models.add(entry.model)
                    versions.add(entry.version * (entry.model == model))
                case Violation():
                    violations.append(entry.detail)
                case HarnessShown() | HarnessUsed():
                    seen[type(entry)].update(each.partition("/")[2] for each in entry.entries)
                case Spawned() | Woken():
                    at_work[entry.child] = moment
                    births += [moment] * isinstance(entry, Spawned)
                case Reported() if entry.child in at_work:
                    stretches.append((at_work.pop(entry.child), moment))
    return {
        "model_version": listed(versions),
        "other_models": sorted(models - {model}),
        "cells": len(statuses),
        "tool_failures": len(statuses) - statuses.count("ok"),
        "interventions": max(0, requests - 1),
        "agents": sorted((*stretches, *((each, last) for each in at_work.values()))),
        "births": sorted(births),
        "subagents": len(births),
        "shown": sorted(seen[HarnessShown]),
        "used": sorted(seen[HarnessUsed]),
    }, violations


def entries(path: Path) -> Iterator[Entry]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        yield from filter(None, map(lines.decode, file))
