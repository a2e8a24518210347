"""A session's sub-agents, as a user sees and reaches them."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError
from whorl.core.log import session_summary
from whorl.core.log.lines import read_header
from whorl.core.log.spend import Bill, Spend
from whorl.core.log.store import folder_of
from whorl.features.subagents.child_records import ChildRecords
from whorl.features.subagents.loaded_children import log_path
from whorl.features.subagents.parent_side import ParentSide

T = TypeVar("T")

_AT_WORK_SHOWN = 100
_FINISHED_SHOWN = 5


class SubagentRow(Struct, frozen=True):
    """One sub-agent in a listing."""

    id: str
    parent: str
    name: str
    log: str
    status: str
    activity: str
    tokens: int
    cost: float | None


def live(parent: Agent) -> list[SubagentRow]:
    """List an agent's descendants that are at work, and the last few to finish, from memory."""
    records = parent.log.fold(ChildRecords)
    found = []
    finished = (child for child in reversed(records.children) if child not in records.at_work)
    latest = list(itertools.islice(finished, _FINISHED_SHOWN))[::-1]
    for name in (*itertools.islice(records.at_work, _AT_WORK_SHOWN), *latest):
        child = parent.children.get(name)
        bill = child.bill if child else parent.log.fold(Spend).children.get(name, Bill())
        doing = child.activity.text if child else ""
        facts = (records.children[name].name, str(log_path(parent, name)), records.status(name), doing)
        found.append(SubagentRow(name, parent.log.header.id, *facts, bill.usage.total, bill.whole_cost))
        found += live(child) if child else ()
    for name, child in parent.children.items():
        lineage = child.log.header.lineage
        if lineage and lineage.is_attempt:
            facts = (lineage.name, str(child.log.path), "running", child.activity.text)
            bill = child.bill
            found.append(SubagentRow(name, lineage.parent, *facts, bill.usage.total, bill.whole_cost))
            found += live(child)
    return found


def stored(root: Path) -> list[SubagentRow]:
    """List all of a session's sub-agents that have begun, oldest first, from their logs. This blocks."""
    found = []
    for path in (folder_of(root) / "agents").glob("*.jsonl"):
        with contextlib.suppress(UsageError, OSError):
            header = read_header(path)
            facts = session_summary.read(path)
            lineage = header.lineage
            if lineage and facts.has_begun:
                status = facts.halt.reason if facts.halt else "finished"
                bill = facts.spend.total()
                state = (status, facts.title, bill.usage.total, bill.whole_cost)
                relative = SubagentRow(header.id, lineage.parent, lineage.name, str(path), *state)
                found.append((header.time, relative))
    return [relative for _, relative in sorted(found, key=lambda pair: pair[0])]


def loaded(parent: Agent, name: str) -> Agent | None:
    """Return the descendant with this id, if it is in memory."""
    deeper = (loaded(child, name) for child in parent.children.values())
    return parent.children.get(name) or next(filter(None, deeper), None)


async def call_on(root: Agent, name: str, action: Callable[[Agent], Awaitable[T]]) -> T:
    """Call `action` with any descendant. Those between are woken too, to receive its answer."""
    route = await asyncio.to_thread(_route, root, name)

    async def descend(parent: Agent, steps: list[str]) -> T:
        if not steps:
            return await action(parent)
        return await parent.feature(ParentSide).call_on(steps[0], lambda child: descend(child, steps[1:]))

    root.start()
    return await descend(root, route)


async def interrupt(root: Agent, name: str) -> None:
    """Stop a descendant. Its parent is told."""
    child = loaded(root, name)
    if child and child.is_attempt:
        await child.interrupt()
    elif child and child.parent:
        await child.parent.feature(ParentSide).stop_child(name)


def _route(root: Agent, name: str) -> list[str]:
    """Return the ids of the agents that lead from the root to a descendant."""
    route: list[str] = []
    while name != root.log.header.id:
        path = log_path(root, name)
        is_there = name.isalnum() and name not in route and path.exists()
        lineage = read_header(path).lineage if is_there else None
        if not lineage:
            raise UsageError(f"The session has no sub-agent {name!r}.")
        if lineage.is_attempt:
            raise UsageError(
                "An attempt takes no messages of its own. Send to its session, to steer them all."
            )
        route.insert(0, name)
        name = lineage.parent
    return route
