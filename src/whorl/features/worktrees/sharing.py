"""The other sessions in a session's worktree, which a fork or `/clear` puts there."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from whorl.agent.agent import Agent
from whorl.agent.status import status_of
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log import session_summary
from whorl.core.log.location import Worktree
from whorl.core.log.session_summary import SessionSummary
from whorl.core.text import typed_name
from whorl.features.worktrees.work import session_name


async def others_in_worktree(agent: Agent) -> list[str]:
    """Name the other sessions in the worktree that are at work, or whose work is still open."""

    def read_all() -> dict[str, SessionSummary]:
        summaries = {}
        for log in agent.session_logs():
            with contextlib.suppress(UsageError, OSError):  # it is damaged, or has just been deleted
                summaries[log.stem] = session_summary.read(log)
        return summaries

    summaries = await asyncio.to_thread(read_all)
    loaded = {other.log.header.id: other for other in _loaded_others(agent)}
    summaries |= {session: other.log.fold(SessionSummary) for session, other in loaded.items()}
    return [
        typed_name(summary.name, session)
        for session, summary in summaries.items()
        if session != agent.log.header.id
        and _is_same(summary.location.worktree, agent.worktree)
        and (summary.location.has_open_worktree or (session in loaded and loaded[session].busy))
    ]


@contextlib.asynccontextmanager
async def all_resting(agent: Agent) -> AsyncIterator[None]:
    """Keep every loaded session in the worktree at rest. Raises `WhorlError` if another is at work."""
    async with contextlib.AsyncExitStack() as held:
        await held.enter_async_context(agent.resting())
        for other in _loaded_others(agent):
            try:
                await held.enter_async_context(other.resting())
            except UsageError:
                raise _at_work(other) from None
            if status_of(other) == "working":  # it has a job that it waits for
                raise _at_work(other)
        yield


def _loaded_others(agent: Agent) -> list[Agent]:
    others = (other for other in agent.loaded_sessions() if other is not agent)
    return [other for other in others if _is_same(other.worktree, agent.worktree)]


def _is_same(one: Worktree | None, other: Worktree | None) -> bool:
    return one is not None and other is not None and one.root == other.root


def _at_work(other: Agent) -> WhorlError:
    name = session_name(other)
    return WhorlError(
        f"Nothing was changed: the session {name} is at work in the same worktree.\n"
        f"Wait for it, or run: whorl stop {name}"
    )
