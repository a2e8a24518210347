"""Sessions as `whorl list` shows them."""

import asyncio
import os
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from whorl.core.causes import HaltCause
from whorl.core.errors import UsageError
from whorl.core.log import session_summary
from whorl.core.log.entries import Header
from whorl.core.log.lines import read_header
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.spend import Bill
from whorl.features.subagents import subagent_tree
from whorl.features.subagents.subagent_tree import SubagentRow
from whorl.server.daemon.live_sessions import LiveSession, LiveSessions

State = Literal["running", "idle", "inactive"]
_ORDER = ("running", "idle", "inactive")


class Row(Struct, frozen=True):
    id: str
    state: State
    name: str | None
    title: str
    cwd: str
    log: str
    model: str
    updated: float
    cursor: int
    tokens: dict[str, int]
    cost: float | None
    """USD. None if any call had no price."""
    seconds: dict[str, float]
    subagents: int
    """This, the tokens, the cost and the seconds are of its whole tree."""
    problem: str | None
    """Why it stopped, or was not restarted."""
    cause: HaltCause | None
    """Of the problem, if that is known."""
    schedules: list[dict[str, Any]]
    activity: str = ""
    agents: list[SubagentRow] = []
    """Of a live session, the sub-agents at work and the last few to finish."""


async def rows(sessions: LiveSessions, folder: Path | None) -> list[Row]:
    """Those of one folder or, by default, those of the home and every live one."""
    paths = {*map(Path, (record.log for record in sessions.parked.values() if not record.unlisted))}
    live = {each.session.agent.log.path: each for each in sessions.live.values() if not each.session.unlisted}

    def stored() -> list[Row]:
        found = []
        logs = (folder or sessions.host.home.sessions).resolve().glob("*.jsonl")
        for path in {*logs, *paths} - live.keys():
            try:
                found.append(_stored(sessions, path))
            except (OSError, UsageError) as error:
                if folder is None and os.path.exists(path):  # a user's own folder may hold other files
                    found.append(unreadable(path, str(error)))
        return found

    found = [*map(_live, live.values()), *await asyncio.to_thread(stored)]
    found = [each for each in found if folder is None or Path(each.log).parent == folder]
    return sorted(found, key=lambda each: (_ORDER.index(each.state), -each.updated))


def live_rows(sessions: LiveSessions) -> list[Row]:
    return [_live(each) for each in sessions.live.values() if not each.session.unlisted]


async def row(sessions: LiveSessions, path: Path) -> Row:
    live = sessions.at(path)
    return _live(live) if live else await asyncio.to_thread(_stored, sessions, path)


def unreadable(path: Path, problem: str | None = None) -> Row:
    """For a log that is damaged, or was deleted as its session stopped."""
    made = _row(Header(id=path.stem, cwd="", time=0), path, SessionSummary(), "inactive")
    return replace(made, problem=problem)


def _live(live: LiveSession) -> Row:
    session, log = live.session, live.session.agent.log
    state: State = "running" if session.is_occupied else "idle"
    made = _row(log.header, log.path, log.fold(SessionSummary), state, session.agent.bill)
    return replace(made, activity=session.agent.activity.text, agents=subagent_tree.live(session.agent))


def _stored(sessions: LiveSessions, path: Path) -> Row:
    header = read_header(path)
    parked = sessions.parked.get(header.id)
    is_recovering = parked and not parked.problem
    made = _row(header, path, session_summary.read(path), "running" if is_recovering else "inactive")
    return replace(made, problem=parked.problem, cause=parked.cause) if parked and parked.problem else made


def _row(header: Header, path: Path, facts: SessionSummary, state: State, bill: Bill | None = None) -> Row:
    bill = bill or facts.spend.total()
    return Row(
        id=header.id,
        state=state,
        name=facts.name or None,
        title=facts.title,
        cwd=facts.location.directory(header),
        log=str(path),
        model=facts.model,
        updated=facts.updated or header.time,
        cursor=facts.cursor,
        tokens=bill.tokens,
        cost=bill.whole_cost,
        seconds=bill.seconds,
        subagents=bill.agents,
        problem=facts.halt.text if facts.halt else None,
        cause=facts.halt.cause if facts.halt else None,
        schedules=[each.describe(facts.halt) for each in facts.schedule_state.schedules.values()],
    )
