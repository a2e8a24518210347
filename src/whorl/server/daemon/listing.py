"""Sessions as `whorl list` shows them."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.status import status_of
from whorl.core.causes import HaltCause
from whorl.core.errors import UsageError
from whorl.core.log import session_summary
from whorl.core.log.entries import Header
from whorl.core.log.lines import read_header
from whorl.core.log.location import Worktree
from whorl.core.log.outcome import Status
from whorl.core.log.recap import Recap, recap
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.spend import Bill
from whorl.features.subagents import subagent_tree
from whorl.features.subagents.subagent_tree import SubagentRow
from whorl.server.daemon.live_sessions import LiveSession, LiveSessions
from whorl.server.host.session import UNFINISHED, Outcome

State = Literal["running", "idle", "inactive"]
_ORDER = ("running", "idle", "inactive")
_FRESH_FOR = 24 * 3600
"""Seconds for which a failure or a limit keeps a session at the top of the list."""


class Row(Struct, frozen=True):
    """One session in a list."""

    id: str
    state: State
    status: Status
    needs_user: bool
    """Whether it waits for the user, or has lately failed or reached a limit."""
    question: str | None
    """The oldest question that waits for an answer."""
    recap: str
    """What a user who comes back to it is told. It is empty until the session has begun."""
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
    """The problem's cause, if that is known."""
    schedules: list[dict[str, Any]]
    working_directory: str = ""
    """Where its cells run. That is `cwd`, unless it has a worktree."""
    worktree: Worktree | None = None
    worktree_ending: str | None = None
    """`merged` or `discarded`, unless the session has gone on since."""
    awaits_review: bool = False
    """Whether it has finished in a worktree, and that work is neither merged nor discarded."""
    activity: str = ""
    agents: list[SubagentRow] = []
    """A live session's sub-agents that are at work, and the last few to finish."""
    halt: Outcome | None = None
    """How the work of a session that is not loaded ended, unless it finished."""


async def rows(sessions: LiveSessions, folder: Path | None) -> list[Row]:
    """List the sessions of one folder or, by default, those of the home and every live one."""
    parked = {Path(record.log) for record in sessions.parked.values() if not record.unlisted}
    found = live_rows(sessions)
    loaded = {Path(row.log) for row in found}

    def stored() -> list[Row]:
        read = []
        logs = (folder or sessions.host.home.sessions).resolve().glob("*.jsonl")
        for path in {*logs, *parked} - loaded:
            try:
                read.append(_stored(sessions, path))
            except (OSError, UsageError) as error:
                if folder is None and os.path.exists(path):  # a user's own folder may hold other files
                    read.append(_blank(path, str(error)))
        return read

    found += await asyncio.to_thread(stored)
    found = [row for row in found if folder is None or Path(row.log).parent == folder]
    return sorted(
        found,
        key=lambda row: (row.status != "waiting", not row.needs_user, _ORDER.index(row.state), -row.updated),
    )


def live_rows(sessions: LiveSessions) -> list[Row]:
    return [_live(live) for live in sessions.live.values() if not live.session.unlisted]


async def row(sessions: LiveSessions, path: Path) -> Row:
    live = sessions.at(path)
    return _live(live) if live else await asyncio.to_thread(_stored, sessions, path)


async def row_or_blank(sessions: LiveSessions, path: Path) -> Row:
    """Return a session's row, or a blank one if its log is damaged or was deleted as it stopped."""
    try:
        return await row(sessions, path)
    except (UsageError, OSError):
        return _blank(path)


def _blank(path: Path, problem: str | None = None) -> Row:
    made = _row(
        Header(id=path.stem, cwd="", time=0),
        path,
        SessionSummary(),
        "inactive",
        "failed" if problem else "stopped",
    )
    return replace(made, problem=problem)


def _live(live: LiveSession) -> Row:
    session = live.session
    log = session.agent.log
    state: State = "running" if session.is_occupied else "idle"
    made = _row(
        log.header, log.path, log.fold(SessionSummary), state, status_of(session.agent), session.agent.bill
    )
    return replace(made, activity=session.agent.activity.text, agents=subagent_tree.live(session.agent))


def _stored(sessions: LiveSessions, path: Path) -> Row:
    header = read_header(path)
    parked = sessions.parked.get(header.id)
    is_recovering = bool(parked and not parked.problem)
    summary = session_summary.read(path)
    status = summary.outcome.status(is_recovering and summary.outcome.is_unfinished)
    made = _row(header, path, summary, "running" if is_recovering else "inactive", status)
    if summary.outcome.halt:
        made = replace(made, halt=Outcome.of(summary.outcome.halt))
    elif summary.outcome.is_unfinished and not is_recovering:
        made = replace(made, halt=UNFINISHED)
    if not (parked and parked.problem):
        return made
    made = replace(made, problem=parked.problem, cause=parked.cause)
    if not summary.has_work_left or status == "waiting":
        return made
    facts = recap(header, summary, status, summary.spend.total()).lines
    told = Recap("Failed: it was not restarted", [parked.problem, *facts])
    halt = Outcome("failed", parked.problem, parked.cause)
    return replace(made, status="failed", needs_user=True, recap=told.text, halt=halt)


def _row(
    header: Header,
    path: Path,
    summary: SessionSummary,
    state: State,
    status: Status,
    bill: Bill | None = None,
) -> Row:
    bill = bill or summary.spend.total()
    outcome = summary.outcome
    cwd = summary.location.directory(header)
    has_gone_wrong = outcome.halt is not None and outcome.halt.reason != "interrupted"
    return Row(
        id=header.id,
        state=state,
        status=status,
        needs_user=status == "waiting" or (has_gone_wrong and time.time() < outcome.ended + _FRESH_FOR),
        question=next((asked.text for asked in outcome.open_questions), None),
        recap=recap(header, summary, status, bill).text if summary.has_begun or outcome.queued else "",
        name=summary.name or None,
        title=summary.title,
        cwd=cwd,
        working_directory=summary.location.cwd(header),
        worktree=summary.location.worktree,
        worktree_ending=summary.location.ended.how if summary.location.ended else None,
        awaits_review=summary.location.has_open_worktree and status in ("passed", "finished"),
        log=str(path),
        model=summary.model,
        updated=summary.updated or header.time,
        cursor=summary.cursor,
        tokens=bill.tokens,
        cost=bill.whole_cost,
        seconds=bill.seconds,
        subagents=bill.agents,
        problem=summary.halt.text if summary.halt else None,
        cause=summary.halt.cause if summary.halt else None,
        schedules=[schedule.describe(summary.halt) for schedule in summary.schedule_state.schedules.values()],
    )
