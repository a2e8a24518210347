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
from whorl.features.subagents.parent_side import ParentSide

T = TypeVar("T")

_AT_WORK_SHOWN, _FINISHED_SHOWN = 100, 5


class SubagentRow(Struct, frozen=True):
    id: str
    parent: str
    name: str
    log: str
    status: str
    activity: str
    tokens: int
    cost: float | None


def live(parent: Agent) -> list[SubagentRow]:
    """Those at work and the last few to finish, from memory."""
    records, loaded, found = (
        parent.log.fold(ChildRecords),
        parent.feature(ParentSide).loaded,
        list[SubagentRow](),
    )
    finished = (each for each in reversed(records.children) if each not in records.at_work)
    latest = list(itertools.islice(finished, _FINISHED_SHOWN))[::-1]
    for name in (*itertools.islice(records.at_work, _AT_WORK_SHOWN), *latest):
        child = parent.children.get(name)
        bill = child.bill if child else parent.log.fold(Spend).children.get(name, Bill())
        doing = child.activity.text if child else ""
        facts = (records.children[name].name, str(loaded.path(name)), records.status(name), doing)
        found.append(SubagentRow(name, parent.log.header.id, *facts, bill.usage.total, bill.whole_cost))
        found += live(child) if child else ()
    return found


def stored(root: Path) -> list[SubagentRow]:
    """All that have begun, oldest first, from their logs. This blocks."""
    found = []
    for path in (folder_of(root) / "agents").glob("*.jsonl"):
        with contextlib.suppress(UsageError, OSError):
            header, facts = read_header(path), session_summary.read(path)
            if (lineage := header.lineage) and facts.has_begun:
                status, bill = facts.halt.reason if facts.halt else "finished", facts.spend.total()
                state = (status, facts.title, bill.usage.total, bill.whole_cost)
                relative = SubagentRow(header.id, lineage.parent, lineage.name, str(path), *state)
                found.append((header.time, relative))
    return [relative for _, relative in sorted(found, key=lambda pair: pair[0])]


def loaded(parent: Agent, name: str) -> Agent | None:
    return parent.children.get(name) or next(
        filter(None, (loaded(each, name) for each in parent.children.values())), None
    )


async def call_on(root: Agent, name: str, errand: Callable[[Agent], Awaitable[T]]) -> T:
    """Any descendant. Those between are woken too, so that its answer has somewhere to go."""
    route = await asyncio.to_thread(_route, root, name)

    async def descend(parent: Agent, steps: list[str]) -> T:
        if not steps:
            return await errand(parent)
        return await parent.feature(ParentSide).call_on(steps[0], lambda child: descend(child, steps[1:]))

    root.start()
    return await descend(root, route)


async def interrupt(root: Agent, name: str) -> None:
    """Its parent hears of that."""
    if (child := loaded(root, name)) and child.parent:
        children = child.parent.feature(ParentSide).loaded
        await children.shielded(children.interrupt(name))


def _route(root: Agent, name: str) -> list[str]:
    route, loaded = list[str](), root.feature(ParentSide).loaded
    while name != root.log.header.id:
        is_there = name.isalnum() and name not in route and loaded.path(name).exists()
        if not (is_there and (lineage := read_header(loaded.path(name)).lineage)):
            raise UsageError(f"The session has no sub-agent {name!r}.")
        route.insert(0, name)
        name = lineage.parent
    return route
