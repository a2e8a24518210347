"""What a client may ask of the daemon. Each command is one method of docs/reference/daemon-protocol.md."""

import asyncio
import contextlib
import hmac
import json
import os
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from whorl import __version__
from whorl.agent.commands import command
from whorl.agent.describing import Describer
from whorl.client import methods
from whorl.client.address import GENERATION, PROTOCOL
from whorl.core import process_limits
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log import index, lines, naming, paging
from whorl.core.log.entries import Entry
from whorl.core.log.lines import read_header
from whorl.core.log.questions import OpenQuestions
from whorl.core.log.schedules import ScheduleState
from whorl.core.log.session_summary import SessionSummary
from whorl.core.tasks import unless
from whorl.core.text import count
from whorl.features.conversation.attachments import Attachment
from whorl.features.conversation.session_info import SessionInfo
from whorl.features.subagents import subagent_tree
from whorl.server.daemon import deleting, listing
from whorl.server.daemon.client_writer import ClientWriter
from whorl.server.daemon.control import DaemonControl
from whorl.server.daemon.watch import encode_item
from whorl.server.host import plugins
from whorl.server.host.answers import Answers
from whorl.server.host.open_request import OpenRequest, as_path
from whorl.server.host.session import Mode, Outcome, Session, queue_message


class Methods:
    """The protocol's methods, for one client."""

    def __init__(self, daemon: DaemonControl, client: ClientWriter) -> None:
        self.is_greeted = False
        self._daemon = daemon
        self._sessions = daemon.sessions
        self._client = client
        self._reopenings: dict[str, OpenRequest] = {}
        """The request that reloads each session that this client has opened, except one-shot ones."""

    @command(methods.hello)
    async def hello(
        self, token: str, protocol: int, build: str | None = None, command: list[str] | None = None
    ) -> dict[str, Any]:
        # Every version takes these four, so that any later client can have any daemon hand over.
        if not (token.isascii() and hmac.compare_digest(token, self._daemon.token)):
            raise UsageError("The token is wrong.")
        if command and build != self._daemon.build:
            self._daemon.hand_over_to(command)
        elif command:
            self._daemon.hand_over_if_edited(command)
        if protocol != PROTOCOL and not self._daemon.is_ending:
            raise UsageError(f"This daemon speaks protocol {PROTOCOL}, and not {protocol}.")
        self.is_greeted = not self._daemon.is_ending
        return {
            "protocol": PROTOCOL,
            "generation": GENERATION,
            "version": __version__,
            "pid": os.getpid(),
            "ending": not self.is_greeted,
            "limits": process_limits.current(),
        }

    @command(methods.make_way)
    async def make_way(self, limits: dict[str, list[int]]) -> dict[str, bool]:
        self._daemon.make_way(limits)
        return {"ending": self._daemon.is_ending}

    @command(methods.open_session)
    async def open(self, opening: OpenRequest) -> dict[str, Any]:
        session, joined = await self._sessions.open(opening, self)
        return self._describe(session, opening, joined)

    @command(methods.join)
    async def join(self, opening: OpenRequest, again: bool = False) -> dict[str, Any]:
        path = await self._sessions.locate(opening) if again else None
        if path:
            await self._recovered(path)
            self._sessions.check_reconnection(path, opening)
        session = await self._sessions.join(opening, self)
        if again and session.is_unfinished:
            session.agent.start()
        return self._describe(session, opening, joined=not opening.one_shot)

    @command(methods.find)
    async def find(self, opening: OpenRequest) -> listing.Row:
        path = await self._path(opening)
        async with self._sessions.lock(path):
            return await listing.row(self._sessions, path)

    @command(methods.watch)
    async def watch(self, log: str, after: int | None = None, items: bool = False) -> None:
        path = as_path(log)
        live = self._sessions.at(path)
        session = live.session.id if live else (await asyncio.to_thread(read_header, path)).id
        describer = await self._describer(path) if items else None
        await self._sessions.watches.add(self._client, session, path, after, describer).caught_up()

    @command(methods.unwatch)
    async def unwatch(self, session: str) -> None:
        self._sessions.watches.remove(self._client, session)

    @command(methods.parse)
    async def parse(self, session: str, texts: list[str]) -> list[tuple[str, dict[str, Any]] | None]:
        async with self._loaded(session) as loaded:
            return [loaded.agent.commands.parse(text) for text in texts]

    @command(methods.send)
    async def send(
        self,
        session: str,
        text: str,
        attachments: tuple[Attachment, ...] = (),
        mode: Mode = "steer",
        key: str | None = None,
        agent: str | None = None,
    ) -> None:
        deliver = partial(queue_message, text=text, attachments=attachments, mode=mode, key=key)
        async with self._loaded(session) as loaded:
            if agent is None:
                await deliver(loaded.agent)
            else:
                await subagent_tree.call_on(loaded.agent, agent, deliver)
        await loaded.agent.log.sync()

    @command(methods.run_command)
    async def run_command(
        self, session: str, name: str, arguments: dict[str, Any], agent: str | None = None
    ) -> Any:
        if session not in self._sessions.live:
            async with self._loaded(session):
                pass
        root = self._session(session).agent
        if agent is None:
            result = await root.commands.call(name, arguments)
        elif root.commands.is_for_any_agent(name):
            result = await subagent_tree.call_on(
                root, agent, lambda child: child.commands.call(name, arguments)
            )
        else:
            raise UsageError("That command is for the session itself, and not for a sub-agent.")
        await root.log.sync()
        return result

    @command(methods.glance)
    async def glance(self, session: str, agent: str | None = None) -> dict[str, Any] | None:
        live = self._sessions.live.get(session)
        found = live.session.agent if live else None
        if found and agent:
            found = subagent_tree.loaded(found, agent)
        return await found.feature(SessionInfo).glance() if found else None

    @command(methods.page)
    async def page(
        self, log: str, head: int | None = None, limit: Annotated[int, Meta(ge=1)] = 100, items: bool = False
    ) -> Any:
        path = as_path(log)
        name = (await asyncio.to_thread(read_header, path)).id
        describer = await self._describer(path) if items else None
        with open(log, "rb") as file:
            size = self._sessions.watches.durable_size(name, file.fileno())
            page = await asyncio.to_thread(paging.page, file.fileno(), size, head, limit)
        if describer:
            page = [encode_item(entry, describer) for entry in map(lines.decode, page) if entry]
        return [json.loads(line.decode(errors="replace")) for line in page]

    @command(methods.search)
    async def search(self, query: str, cwd: str, limit: Annotated[int, Meta(ge=1)] = 500) -> Any:
        home = self._sessions.host.home
        return await asyncio.to_thread(index.search, home.index, [home.sessions], query, as_path(cwd), limit)

    @command(methods.family)
    async def family(self, log: str) -> list[subagent_tree.SubagentRow]:
        path = as_path(log)
        if not path.name:
            raise UsageError(f"{log!r} is not a session's log.")
        return await asyncio.to_thread(subagent_tree.stored, path)

    @command(methods.wait)
    async def wait(
        self, session: str, final: bool = True, key: str | None = None, leaving: bool = False
    ) -> Outcome:
        if record := self._sessions.parked.get(session):
            await self._recovered(Path(record.log))
        outcome = Outcome("interrupted", "The session was stopped.")
        if live := self._sessions.live.get(session):
            waiting = live.session.wait(final, for_ticks=final and key is None, for_refinement=not leaving)
            outcome = await unless(live.unloaded.next(), waiting) or outcome
            if leaving and live.session.is_only_refining:
                live.session.agent.has_answered = live.owner is self
                live.session.agent.say("The harness is being refined in the background.")
            earlier = live.session.agent.log.fold(Answers).earlier
            if key in earlier and outcome.status != "limit":
                outcome = Outcome("finished", earlier[key])
        if self._daemon.is_ending:  # the work is only paused: the client is hung up on, and asks again
            await asyncio.Future()
        for watch in self._sessions.watches.of(session, self._client):
            await watch.caught_up()
        return outcome

    @command(methods.interrupt)
    async def interrupt(self, session: str, agent: str | None = None) -> None:
        root = self._session(session).agent
        await (subagent_tree.interrupt(root, agent) if agent else root.interrupt())

    @command(methods.stop)
    async def stop(self, opening: OpenRequest) -> listing.Row:
        path = await self._path(opening)
        await self._sessions.stop(path)
        return await listing.row_or_blank(self._sessions, path)

    @command(methods.remove_worktree)
    async def remove_worktree(self, opening: OpenRequest) -> list[str]:
        path = await self._path(opening)
        async with self._sessions.lock(path):
            if live := self._sessions.at(path):
                if live.session.agent.log.fold(SessionSummary).location.ended is None or live.owner:
                    return []  # it has gone on meanwhile, or is open in an editor
                await self._sessions.unload(live, interrupt=True)
            return await asyncio.to_thread(self._sessions.host.remove_worktree, path)

    @command(methods.rename)
    async def rename(self, opening: OpenRequest, name: str) -> listing.Row:
        path = await self._path(opening)
        async with self._sessions.lock(path):
            live = self._sessions.at(path)
            await naming.rename(path, name, live.session.agent.log if live else None)
        return await listing.row(self._sessions, path)

    @command(methods.unschedule)
    async def unschedule(self, opening: OpenRequest, schedule: str, pause: bool = False) -> None:
        def change(schedule_state: ScheduleState) -> list[Entry]:
            found = schedule_state.schedules.get(schedule)
            if found is None:
                return []
            return schedule_state.pausing(found) if pause else schedule_state.cancelling(found)

        path = await self._path(opening)
        async with self._sessions.lock(path):
            await self._sessions.reschedule(path, change)

    @command(methods.delete)
    async def delete(
        self, opening: OpenRequest, sessions: list[str], force: bool = False, dry_run: bool = False
    ) -> list[deleting.Deleted]:
        logs = [await self._sessions.locate(replace(opening, resume=name)) for name in sessions]
        return await deleting.delete(self._sessions, list(filter(None, logs)), force, dry_run)

    @command(methods.prune)
    async def prune(
        self, folder: str, seconds: Annotated[float, Meta(ge=0)], dry_run: bool = False
    ) -> list[deleting.Deleted]:
        return await deleting.prune(self._sessions, as_path(folder).resolve(), seconds, dry_run)

    @command(methods.list_sessions)
    async def list_sessions(self, folder: str | None = None, live: bool = False) -> list[listing.Row]:
        if live:
            return listing.live_rows(self._sessions)
        return await listing.rows(self._sessions, as_path(folder) if folder else None)

    @command(methods.status)
    async def status(self) -> dict[str, Any]:
        return self._daemon.status()

    @command(methods.shutdown)
    async def shutdown(self, force: bool = False) -> None:
        for record in list(self._sessions.parked.values()):
            async with self._sessions.lock(Path(record.log)):
                pass  # recovery has dealt with it, so it counts below, and is stopped with the rest
        working = [name for name, live in self._sessions.live.items() if live.session.is_occupied]
        if working and not force:
            listed = f"{count(len(working), 'session')} at work: {', '.join(working[:8])}"
            raise WhorlError(f"The daemon has {listed}. To stop that too, add --force.")
        self._daemon.end("shutdown")

    @command(methods.close)
    async def close(self) -> None:
        await self._sessions.release(self)

    @contextlib.asynccontextmanager
    async def _loaded(self, session: str) -> AsyncIterator[Session]:
        """Yield a session, loaded again if need be, and locked so that it cannot unload meanwhile."""
        sessions = self._sessions
        reopening = self._reopenings.get(session)
        async with sessions.lock(Path((reopening or self._session(session).reopening).resume or "")):
            if reopening and session not in sessions.live:
                agent = (await sessions.load(reopening, self)).agent
                while agent.log.problems:
                    agent.say(agent.log.problems.pop(0))
            yield self._session(session)

    def _describe(self, session: Session, opening: OpenRequest, joined: bool) -> dict[str, Any]:
        if joined or not opening.one_shot:
            self._reopenings[session.id] = replace(
                session.reopening, env=opening.env, umask=opening.umask, limits=opening.limits, one_shot=False
            )
        log = session.agent.log
        notices, log.problems = log.problems, []
        return {
            "session": session.id,
            "log": str(log.path),
            "cwd": str(session.agent.cwd),
            "model": session.agent.calls.model,
            "cursor": log.head,
            "joined": joined,
            "is_asking": bool(log.fold(OpenQuestions).waiting),
            "notices": notices,
        }

    async def _describer(self, path: Path) -> Describer:
        """Return a log's describer. If it is loaded this never waits, so no request overtakes a `watch`."""
        if live := self._sessions.at(path):
            return live.session.agent.describer
        return await asyncio.to_thread(plugins.describer)

    async def _recovered(self, path: Path) -> None:
        """Return once recovery has dealt with the session, unless it has set it aside."""
        async with self._sessions.lock(path):
            parked = self._sessions.parked
        for name, record in parked.items():
            if Path(record.log) == path and record.cause == "internal":
                raise WhorlError(f"The session {name} was {record.problem}. `whorl send` starts it again.")

    async def _path(self, opening: OpenRequest) -> Path:
        path = await self._sessions.locate(opening)
        if path is None:
            raise UsageError("Name a session.")
        if not (self._sessions.at(path) or self._sessions.parked_at(path)):
            await asyncio.to_thread(read_header, path)
        return path

    def _session(self, session: str) -> Session:
        if session not in self._sessions.live:
            raise WhorlError(f"The session {session} is not loaded: it was stopped, or has not been joined.")
        return self._sessions.live[session].session
