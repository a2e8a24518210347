"""The daemon's live sessions: loading them, knowing whose they are, and unloading them."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core import process_limits
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log import session_summary
from whorl.core.log.entries import Entry, Notice
from whorl.core.log.schedules import ScheduleState
from whorl.core.log.store import Log
from whorl.core.tasks import Signal, ends_within
from whorl.features.notifications.outbox import Outbox
from whorl.features.schedules.feature import Schedules
from whorl.server.daemon import environment
from whorl.server.daemon.keeper_channel import KeeperChannel
from whorl.server.daemon.memory import Reclaimer
from whorl.server.daemon.notifier import Notifier
from whorl.server.daemon.records import Record, Records
from whorl.server.daemon.watch import Watches
from whorl.server.host import moving
from whorl.server.host.host import Host
from whorl.server.host.open_request import OpenRequest
from whorl.server.host.session import Session

IDLE_UNLOAD = 1800.0
ORPHAN_GRACE = 30.0
_LOG_PATIENCE = 2.0
_REFINEMENT_PATIENCE = 5.0
_OUT_OF_REACH = (
    "This session cannot have its caller's {}, because the daemon was started with less and may not raise "
    "that. Once other sessions can spare the daemon, run `whorl shutdown` and start again from this shell."
)

_logger = logging.getLogger(__name__)


class LiveSession(Struct, eq=False):
    """A loaded session, and what decides when it is unloaded."""

    session: Session
    one_shot: bool
    owner: object | None
    """The connection of a one-shot session's client. None after a crash, until the client is back."""
    since: float
    """When it was loaded or, unless it is an orphan, last did anything."""
    notifier: Notifier
    unloaded: Signal = field(default_factory=Signal)

    @property
    def path(self) -> Path:
        return self.session.agent.log.path

    @property
    def is_orphan(self) -> bool:
        """Whether it is a one-shot session with no client: that has left, or not come back since a crash."""
        return self.one_shot and self.owner is None

    @property
    def due(self) -> float | None:
        """When it is to be unloaded, as things stand."""
        if self.is_orphan and self.session.is_only_refining:
            return None
        if self.is_orphan:
            return self.since + (0 if self.session.agent.has_answered else ORPHAN_GRACE)
        stays = self.owner or self.session.is_occupied or self.session.is_scheduled
        return None if stays else self.since + IDLE_UNLOAD


class LiveSessions:
    """The loaded and the parked sessions. Loading or unloading holds the log's `lock`, uncancelled."""

    def __init__(self, host: Host, records: Records, keeper: KeeperChannel) -> None:
        self.host = host
        self.records = records
        self.keeper = keeper
        self.live: dict[str, LiveSession] = {}
        self.parked: dict[str, Record] = {}
        """The sessions that recovery could not restart, or has yet to."""
        self.watches = Watches()
        self.outbox = Outbox(host.home, host.clock)
        self.changed = Signal()
        self._locks = weakref.WeakValueDictionary[Path, asyncio.Lock]()
        self._reclaimer = Reclaimer()

    def lock(self, path: Path) -> asyncio.Lock:
        return self._locks.setdefault(path, asyncio.Lock())

    async def locate(self, request: OpenRequest) -> Path | None:
        """Return the log that a request continues. A live one is found in whichever folder it is."""
        if request.resume is None and not request.latest:
            return self.host.locate(request)  # which looks at one name
        known = {name: Path(record.log) for name, record in self.parked.items()}
        known |= {name: live.path for name, live in self.live.items()}
        if request.resume in known:
            return known[request.resume]
        return await asyncio.to_thread(self.host.locate, request, list(known.values()))

    def at(self, path: Path) -> LiveSession | None:
        return next((live for live in self.live.values() if live.path == path), None)

    def parked_at(self, path: Path) -> str | None:
        return next((name for name, record in self.parked.items() if Path(record.log) == path), None)

    async def open(self, request: OpenRequest, owner: object) -> tuple[Session, bool]:
        """Load a session with the caller's environment and flags, or only join one that is at work.

        Return it, and whether it was only joined.
        """
        path = await self.locate(request)
        if path is None:
            return await self.load(request, owner), False
        async with self.lock(path):
            await self._take_over_refinement(path)
            await self._follow_move(path, request)
            if live := self.at(path):
                session = live.session
                is_own = live.is_orphan or session.id == request.id
                if live.owner is not None:
                    raise UsageError(
                        f"The session {session.id} is in use by a `whorl -p` or an editor. Try `whorl send`."
                    )
                if (session.is_occupied or session.is_scheduled) and not is_own:
                    if request.has_choices:
                        why = "is at work" if session.is_occupied else "has a schedule"
                        raise UsageError(
                            f"The session {session.id} {why}. To change its flags, stop it first."
                        )
                    return session, True
                await self.unload(live, interrupt=live.is_orphan)
            return await self.load(request.of_log(path), owner, is_chosen=True), False

    async def join(self, request: OpenRequest, owner: object) -> Session:
        """Return a live session as it is, or load it with the caller's environment."""
        path = await self.locate(request)
        if path is None:
            raise UsageError("Name the session to join.")
        async with self.lock(path):
            await self._take_over_refinement(path)
            await self._follow_move(path, request)
            live = self.at(path)
            if live is None:
                return await self.load(request.of_log(path), owner)
            if request.one_shot and live.is_orphan:
                live.owner = owner
            return live.session

    async def _take_over_refinement(self, path: Path) -> None:
        """Unload a session that stayed only to refine. If that takes long, its next load goes on with it."""
        live = self.at(path)
        if live and live.is_orphan and live.session.agent.has_answered:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(live.session.agent.settled(final=False), _REFINEMENT_PATIENCE)
            await self.unload(live)

    async def _follow_move(self, path: Path, request: OpenRequest) -> None:
        """Load a resting session again, with its own environment, if the caller shows that it has moved."""
        live = self.at(path)
        if live is None or live.one_shot or live.session.is_occupied:
            return
        log = live.session.agent.log
        location = log.fold(session_summary.SessionSummary).location
        if new := moving.destination(log.header, location, request):
            await self.unload(live, for_now=True)
            await self.load(replace(live.session.reopening, cwd=str(new), is_cwd_chosen=True), None)

    def check_reconnection(self, path: Path, request: OpenRequest) -> None:
        """Refuse a client that only reconnects, if it lacks what a parked session is waiting for."""
        name = self.parked_at(path)
        record = self.parked[name] if name else None
        if (
            record
            and record.problem
            and record.environment
            and record.environment.missing_variables(request.env)
        ):
            raise WhorlError(f"The session {name} {record.problem}")

    async def load(
        self, request: OpenRequest, owner: object | None, is_recorded: bool = False, is_chosen: bool = False
    ) -> Session:
        """Load a session. With `is_chosen` the user chose this environment, so new variables go untold."""
        out_of_reach = process_limits.make_room(request.limits)
        session = await self.host.open(request)
        try:
            if out_of_reach:
                session.agent.log.problems.append(_OUT_OF_REACH.format(", ".join(out_of_reach)))
            session.agent.log.sync_soon()
            self.keeper.keep(session.id, session.reopening)
            if not is_recorded:
                await self._record(session, is_chosen)
            await session.agent.log.sync()
        except BaseException:
            await self.host.unload(session)
            raise
        is_watched = partial(self.watches.is_watched, session.id)
        # Only after a crash or a handover can the log hold an event that was never looked at.
        notifier = Notifier(
            session.agent, self.outbox, is_watched, 0 if is_recorded else session.agent.log.head
        )
        live = LiveSession(
            session, request.one_shot, owner if request.one_shot else None, self.host.clock.now(), notifier
        )
        self.live[session.id] = live
        self.parked.pop(session.id, None)

        def on_entry(_: Entry) -> None:
            if not live.is_orphan:
                live.since = self.host.clock.now()
            self.changed.fire()

        session.agent.log.followers.append(on_entry)
        session.agent.load_watchers.append(lambda _, is_loaded: None if is_loaded else self._reclaimer.soon())
        self.watches.connect(session.agent)
        self.changed.fire()
        if session.is_scheduled:
            session.agent.start()
        return session

    async def _record(self, session: Session, is_chosen: bool) -> None:
        """Record it as live, and say how its environment differs from the one that it last had."""
        folder, parked = session.agent.log.folder, self.parked.get(session.id)

        def record_it() -> str:
            record = Record.of(session.reopening)
            assert record.environment
            last = (parked and parked.environment) or environment.last_used(folder)
            self.records.write(session.id, record)
            environment.remember(folder, record.environment)
            return last.differences(session.reopening.env, with_new=not is_chosen) if last else ""

        if differences := await asyncio.to_thread(record_it):
            tell_of_environment(
                session.agent, f"The session now has this caller's environment. {differences}"
            )

    async def unload(self, live: LiveSession, interrupt: bool = False, for_now: bool = False) -> None:
        """Unload a session. With `for_now`, the next daemon loads it again."""
        session = live.session
        try:
            if interrupt and not for_now:
                session.agent.feature(Schedules).pause_all()
            if interrupt:
                await _interrupt(session)
        except OSError:  # the log cannot be written, and the session must stop all the same
            _logger.exception("In session %s", session.id)
        try:
            await live.notifier.close(for_now)
            del self.live[session.id]
            live.unloaded.fire()
            if not for_now:
                self.forget(session.id)
            await self.host.unload(session, for_now)
        finally:
            self.watches.disconnect(session.agent)
            self._reclaimer.soon()
            self.changed.fire()

    async def stop(self, path: Path) -> None:
        """Interrupt and unload, and see that no recovery starts it again."""
        async with self.lock(path):
            if live := self.at(path):
                await self.unload(live, interrupt=True)
            else:
                with contextlib.suppress(UsageError, OSError):  # a damaged log has nothing to start
                    await self.reschedule(
                        path, lambda schedule_state: schedule_state.pausing(*schedule_state.active)
                    )
            if name := self.parked_at(path):
                self.forget(name)

    async def reschedule(self, path: Path, change: Callable[[ScheduleState], list[Entry]]) -> None:
        """Change a session's schedules without loading it, so that no model or key is needed."""
        if live := self.at(path):
            agent = live.session.agent
            agent.append(*change(agent.log.fold(ScheduleState)))
            await agent.log.sync()
        elif entries := change((await asyncio.to_thread(session_summary.read, path)).schedule_state):
            log = await asyncio.to_thread(Log, path)
            try:
                await log.commit(*entries)
            finally:
                await log.close()

    async def release(self, owner: object) -> None:
        """Stop the one-shot sessions of a client that has gone. One that has answered may finish refining."""
        for live in [live for live in self.live.values() if live.owner is owner]:
            agent = live.session.agent
            if not (agent.has_answered and live.session.is_only_refining):
                await self.stop(live.path)
                continue
            async with self.lock(live.path), agent.cells.lock:
                await agent.cells.close()  # its jobs end with the run
                live.owner = None
            self.changed.fire()

    async def unload_if_due(self, live: LiveSession) -> None:
        async with self.lock(live.path):
            due = live.due
            if self.live.get(live.session.id) is live and due and due <= self.host.clock.now():
                await self.unload(live, interrupt=live.is_orphan)

    def forget(self, session: str) -> None:
        self.parked.pop(session, None)
        self.records.remove(session)
        self.keeper.forget(session)


def tell_of_environment(agent: Agent, news: str) -> None:
    """Tell the model before its next request, and the client that next takes the session up."""
    agent.log.append(Notice("environment", news))
    agent.log.problems.append(news)


async def _interrupt(session: Session) -> None:
    """Interrupt a session, but do not wait out a full disk. Closing the log ends that write."""
    interrupting = asyncio.create_task(session.agent.interrupt())
    interrupting.add_done_callback(lambda task: task.cancelled() or task.exception())
    while not await ends_within(interrupting, _LOG_PATIENCE):
        if not session.agent.log.is_synced:
            return
    interrupting.result()
