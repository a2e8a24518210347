"""Start-up is recovery: each session that the home records as live goes on from its log."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.errors import MissingKey, WhorlError
from whorl.core.log.entries import CellResult, Entry
from whorl.core.tasks import ends_within, unless
from whorl.server.daemon.environment import KeptEnvironment
from whorl.server.daemon.live_sessions import LiveSessions, tell_of_environment
from whorl.server.daemon.notifier import tell_of_parked
from whorl.server.daemon.records import Record
from whorl.server.host.open_request import OpenRequest

_ONLY_PARTLY_KEPT = (
    "An earlier version of Whorl kept only PATH, the locale and the like of this session's environment. "
    "Any other variable that it had is no longer set."
)
_SUSPECT_AFTER = 2
_PROBATION = 5.0
_MOST_STRIKES = 4
_MOST_CRASHES = 12

_logger = logging.getLogger(__name__)


class Recovery:
    """Restarts the recorded sessions, one at a time if they have seen several crashes and no progress.

    That tells the one that causes the crashes from those that only suffer them.
    """

    def __init__(self, sessions: LiveSessions, offered: Mapping[str, str]) -> None:
        """`offered` is the environment of the command that started the daemon."""
        self._sessions = sessions
        self._one_at_a_time = asyncio.Lock()
        sessions.parked = {
            name: self._with_environment(name, record, offered)
            for name, record in sessions.records.all().items()
        }

    def _with_environment(self, name: str, record: Record, offered: Mapping[str, str]) -> Record:
        """See that the keeper has the session's environment, or return a record that says what is missing.

        That problem is not written down, since the next daemon's starter may have what this one lacks.
        """
        keeper = self._sessions.keeper
        kept = record.environment
        if request := keeper.kept(name):
            return record if kept else replace(record, environment=KeptEnvironment.of(request), env=None)
        if kept is None or record.one_shot or record.problem or not os.path.exists(record.log):
            return record
        if missing := kept.missing(offered):
            advice = "`whorl send` goes on with the environment of the shell that you run it in."
            return _parked(record, MissingKey(f"it lost {', '.join(missing)}. {advice}"))
        keeper.keep(name, kept.rebuilt(offered, record.log, record.unlisted))
        return record

    def begin(self) -> list[asyncio.Task[None]]:
        """Start the recoveries. From the event loop's next turn, each locks its log against clients."""
        records = sorted(self._sessions.parked.items(), key=lambda pair: -pair[1].strikes)
        steps = (
            self._tell(name, record) if record.problem else self._recover(name, record)
            for name, record in records
        )
        return list(map(asyncio.create_task, steps))

    async def _tell(self, name: str, record: Record) -> None:
        await tell_of_parked(self._sessions.host, self._sessions.outbox, name, record)

    async def _recover(self, name: str, record: Record) -> None:
        sessions = self._sessions
        async with contextlib.AsyncExitStack() as probation:
            async with sessions.lock(Path(record.log)):
                is_suspect = record.crashes >= _SUSPECT_AFTER
                if is_suspect:
                    await probation.enter_async_context(self._one_at_a_time)
                counted = replace(record, crashes=record.crashes + 1, strikes=record.strikes + is_suspect)
                agent = await self._restart(name, counted)
                if agent is None:
                    return
            live = sessions.live[name]

            async def note(crashes: int) -> None:
                async with sessions.lock(Path(record.log)):
                    if sessions.live.get(name) is live:
                        await self._write(name, replace(record, crashes=crashes, strikes=0))

            progress = asyncio.ensure_future(_progress(agent))
            try:
                if not await ends_within(progress, _PROBATION):
                    await note(counted.crashes)
                    await probation.aclose()
                await progress
                await note(0)
            finally:
                progress.cancel()

    async def _restart(self, name: str, record: Record) -> Agent | None:
        sessions = self._sessions
        request = sessions.keeper.kept(name)
        if not Path(record.log).exists() or (record.one_shot and request is None):
            sessions.forget(name)  # if its client is still there, it brings the session back itself
            return None
        try:
            if record.strikes > _MOST_STRIKES or record.crashes > _MOST_CRASHES:
                raise WhorlError(f"the daemon died {record.crashes} times in a row while this session ran")
            await self._write(name, record)
            if request is None and record.env is None:
                raise MissingKey("Its key or its provider's address was lost with the daemon's keeper.")
            partial = OpenRequest(cwd="/", env=record.env or {}, resume=record.log, unlisted=record.unlisted)
            agent = (await sessions.load(request or partial, None, is_recorded=True)).agent
            if request is None:
                tell_of_environment(agent, _ONLY_PARTLY_KEPT)
        except Exception as error:
            if not isinstance(error, WhorlError):
                _logger.exception("In recovering session %s", name)
            sessions.parked[name] = _parked(record, error)
            await self._write(name, sessions.parked[name])
            await self._tell(name, sessions.parked[name])
            return None
        agent.start()
        return agent

    async def _write(self, name: str, record: Record) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep the session from pausing and going on
            await asyncio.to_thread(self._sessions.records.write, name, record)


def _parked(record: Record, error: Exception) -> Record:
    """Return the record of a session that an error keeps from restarting."""
    if isinstance(error, MissingKey):
        return replace(record, problem=f"needs credentials: {error}", cause="credentials")
    return replace(record, problem=f"set aside: {error}", cause="internal")


async def _progress(agent: Agent) -> None:
    """Return once a cell has run to its end, or the agent rests."""
    ran: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def on_entry(entry: Entry) -> None:
        if isinstance(entry, CellResult) and entry.status in ("ok", "error") and not ran.done():
            ran.set_result(None)

    agent.log.followers.append(on_entry)
    try:
        await unless(ran, agent.asleep())
    finally:
        agent.log.followers.remove(on_entry)
