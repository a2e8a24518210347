"""Following each live session, and putting its events in the outbox unless the user is watching."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.status import outcome_of, status_of
from whorl.core import settings
from whorl.core.errors import UsageError
from whorl.core.log import lines, session_summary
from whorl.core.log.session_summary import SessionSummary
from whorl.core.secrets.redactor import Redactor
from whorl.core.tasks import stop, unless
from whorl.features.notifications import messages
from whorl.features.notifications.outbox import Outbox
from whorl.features.notifications.sender import REMEMBERED_FOR
from whorl.server.daemon.records import Record
from whorl.server.host.host import Host

_SECONDS_BETWEEN_LOOKS = 1.0
_SECONDS_AFTER_FAULT = 30.0

_logger = logging.getLogger(__name__)


class Notifier:
    """Tells the user of one live session's events. They are read from its log, so a crash loses none."""

    def __init__(self, agent: Agent, outbox: Outbox, is_watched: Callable[[], bool], after: int) -> None:
        """Events up to the entry `after` are left out."""
        self._agent = agent
        self._outbox = outbox
        self._is_watched = is_watched
        self._after = after
        self._told: set[str] = set()
        self._following = asyncio.create_task(self._follow())

    async def close(self, for_now: bool) -> None:
        """Stop following. Queue what is left, unless the next daemon loads the session again."""
        await stop(self._following)
        if not for_now and self._agent.log.is_synced:
            await self._tell()

    async def _follow(self) -> None:
        agent = self._agent
        while True:
            changed = agent.log.grew.next()
            is_winding_down = not outcome_of(agent).wants_reply and status_of(agent) == "working"
            if not agent.is_awake:
                await unless(changed, agent.woke.next())
            elif not await self._tell():
                await unless(changed, asyncio.sleep(_SECONDS_AFTER_FAULT))
            elif is_winding_down:  # coming to rest leaves no entry
                await unless(changed, agent.asleep() if agent.busy else asyncio.sleep(_SECONDS_BETWEEN_LOOKS))
            else:
                await changed

    async def _tell(self) -> bool:
        """Queue the events that are new, and return whether that could be done."""
        agent = self._agent
        oldest = agent.clock.now() - REMEMBERED_FOR
        events = [event for event in messages.events(agent) if event.entry > self._after]
        new = [event for event in events if event.key not in self._told and event.time > oldest]
        is_watched = self._is_watched()
        try:
            urls = await asyncio.to_thread(self._urls) if new else ()
            for event in new if urls else ():
                await agent.log.sync()
                summary = agent.log.fold(SessionSummary)
                message = None
                if not is_watched:
                    message = await asyncio.to_thread(event.message, summary, agent.secrets)
                name = f"{agent.log.header.id}-{event.key}"
                await self._outbox.post(name, message, urls, agent.unconfined_env)
        except Exception as error:  # no fault here may keep a session from working or unloading
            why = error if isinstance(error, OSError) else agent.explain(error)
            _logger.warning("A notification of session %s was not queued: %s", agent.log.header.id, why)
            return False
        self._told = {event.key for event in events}
        return True

    def _urls(self) -> Sequence[str]:
        """Return the URLs as they are now, so that adding or removing one affects work that is under way."""
        agent = self._agent
        try:
            return settings.load(agent.home, agent.users_directory, {}).notify
        except UsageError:
            return agent.settings.notify


async def tell_of_parked(host: Host, outbox: Outbox, session: str, record: Record) -> None:
    """Tell the user of a session that has work left, and that recovery could not restart."""

    def prepare() -> tuple[SessionSummary, Path, Sequence[str]]:
        log = Path(record.log)
        summary = session_summary.read(log)
        cwd = Path(summary.location.directory(lines.read_header(log)))
        return summary, cwd, settings.load(host.home, cwd, {}).notify

    try:
        summary, cwd, urls = await asyncio.to_thread(prepare)
        if urls and record.problem and summary.has_work_left and not record.one_shot:
            event = messages.not_restarted(session, summary, record.problem, record.cause == "credentials")
            message = await asyncio.to_thread(event.message, summary, Redactor.for_session({}, cwd))
            await outbox.post(f"{session}-{event.key}", message, urls, os.environ)
    except (OSError, UsageError) as error:
        _logger.warning("A notification of session %s was not queued: %s", session, error)
