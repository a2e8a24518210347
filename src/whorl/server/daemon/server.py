"""The daemon's process: recover, serve, unload what is idle, and end when there is nothing left."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from typing import Any

from whorl import __version__
from whorl.agent.status import status_of
from whorl.agent.turn import Turn
from whorl.client import launch
from whorl.client.address import PROTOCOL, Address
from whorl.core import process_limits
from whorl.core.clock import Clock
from whorl.core.home import Home
from whorl.core.log.questions import OpenQuestions
from whorl.core.tasks import ends_within, stop
from whorl.server.daemon import stacks
from whorl.server.daemon.connection import LONGEST_LINE, Connection
from whorl.server.daemon.control import Ending
from whorl.server.daemon.keeper_channel import KeeperChannel
from whorl.server.daemon.live_sessions import LiveSession, LiveSessions
from whorl.server.daemon.records import Record, Records
from whorl.server.daemon.recovery import Recovery
from whorl.server.host.host import Host

IDLE_EXIT = 300.0
_PAUSE = 0.1
"""Seconds by which a chore is put off, so that it does not slow clients down."""
_HOME_CHECK_INTERVAL = 30.0

_logger = logging.getLogger(__name__)


class Daemon:
    """Accepts clients, unloads idle sessions, and decides when to exit or hand over."""

    def __init__(self, host: Host, keeper: KeeperChannel) -> None:
        self.build = launch.build()
        self._address = Address(host.home)
        self.token = self._address.token()
        self.sessions = LiveSessions(host, Records(self._address.live), keeper)
        self._host = host
        self._keeper = keeper
        self._connections: dict[Connection, asyncio.Task[Any]] = {}
        self._unloading: dict[str, asyncio.Task[None]] = {}
        self._recoveries: list[asyncio.Task[None]] = []
        self._sources = launch.sources()
        self._edit_check: asyncio.TimerHandle | None = None
        self._successor: list[str] | None = None
        self._ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._is_foreground = launch.FOREGROUND in os.environ
        self._started = time.time()
        self._last_used = host.clock.now()

    @property
    def is_ending(self) -> bool:
        return self._ending.done()

    @property
    def _has_sessions(self) -> bool:
        is_recovering = not all(task.done() for task in self._recoveries)
        return bool(self.sessions.live or self._unloading or is_recovering)

    async def run(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):  # only `doctor` reads it, and the disk may be full
            self._address.pid.write_text(f"{os.getpid()}\n")
        self._recoveries = Recovery(self.sessions, launch.starters_environment()).begin()
        self.sessions.outbox.resume()
        await asyncio.sleep(0)
        # Not asyncio's server, which would close the socket that a successor is to serve.
        accepting = asyncio.create_task(self._accept(listener))
        tasks = [accepting, asyncio.create_task(self._keeper.watch()), asyncio.create_task(self._housekeep())]
        everything: list[asyncio.Future[Any]] = [self._ending, *tasks]
        done, _ = await asyncio.wait(everything, return_when=asyncio.FIRST_COMPLETED)
        for finished in done:
            finished.result()  # if one of those failed, crash and be restarted
        await stop(*tasks)
        await self._close(self._ending.result())

    def end(self, why: Ending) -> None:
        """Pause every session at once, and have `run` close the daemon."""
        if not self.is_ending:
            self._ending.set_result(why)
            for live in self.sessions.live.values():
                live.session.agent.pause()

    def hand_over_to(self, command: list[str]) -> None:
        """Give way to `command` as soon as that cuts no cell, job or command short."""
        self._successor = command
        self._hand_over_if_safe()

    def hand_over_if_edited(self, command: list[str]) -> None:
        """Give way to `command` if Whorl's source files have changed since this daemon started."""

        def look() -> None:
            self._edit_check = None
            with contextlib.suppress(OSError):
                if launch.sources() != self._sources:
                    self.hand_over_to(command)

        self._edit_check = self._edit_check or asyncio.get_running_loop().call_later(_PAUSE, look)

    def make_way(self, limits: dict[str, list[int]]) -> None:
        """End, so that a caller with higher limits starts the next daemon, unless anybody would notice."""
        process_limits.check(limits)
        is_in_use = self._has_sessions or len(self._connections) > 1
        if process_limits.make_room(limits) and not (is_in_use or self._is_foreground):
            self.end("idle")

    def status(self) -> dict[str, Any]:
        counts = {"running": 0, "waiting": 0, "idle": 0}
        for live in self.sessions.live.values():
            if status_of(live.session.agent) == "waiting":
                counts["waiting"] += 1
            else:
                counts["running" if live.session.is_occupied else "idle"] += 1
        return {
            "running": True,
            "pid": os.getpid(),
            "version": __version__,
            "protocol": PROTOCOL,
            "stale": self._successor is not None,
            "started": self._started,
            "socket": str(self._address.socket),
            "clients": len(self._connections),
            "sessions": counts,
            "parked": {
                name: record.problem for name, record in self.sessions.parked.items() if record.problem
            },
        }

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        loop = asyncio.get_running_loop()
        while True:
            # Not `sock_accept`, which can take a client as it is cancelled, and then drops it.
            is_readable = asyncio.Event()
            loop.add_reader(listener, is_readable.set)
            try:
                await is_readable.wait()
            finally:
                loop.remove_reader(listener)
            try:
                client, _ = listener.accept()
            except OSError:  # out of descriptors, perhaps
                await asyncio.sleep(_PAUSE)
                continue
            connection = Connection(self, *await asyncio.open_connection(sock=client, limit=LONGEST_LINE))
            self._connections[connection] = asyncio.create_task(self._serve(connection))

    async def _serve(self, connection: Connection) -> None:
        try:
            await connection.serve()
        except Exception:
            _logger.exception("In a client's connection")
        finally:
            del self._connections[connection]
            self._last_used = self._host.clock.now()
            self.sessions.changed.fire()

    async def _housekeep(self) -> None:
        clock = self._host.clock
        next_home_check = time.monotonic() + _HOME_CHECK_INTERVAL
        while True:
            changed = self.sessions.changed.next()
            self._hand_over_if_safe()
            deadline = min(self._unload_what_is_due(), self._exit_if_unused())
            if time.monotonic() >= next_home_check:
                next_home_check = time.monotonic() + _HOME_CHECK_INTERVAL
                self._end_if_unreachable()
            await ends_within(changed, min(_HOME_CHECK_INTERVAL, clock.real_seconds(deadline - clock.now())))
            changed.cancel()
            if self._successor is None:
                await asyncio.sleep(_PAUSE)  # sessions that are at work change all the time

    def _unload_what_is_due(self) -> float:
        """Start to unload the sessions that are due, and return when the next one will be."""
        now = self._host.clock.now()
        soonest = float("inf")
        for name, live in self.sessions.live.items():
            due = live.due
            if due and due > now:
                soonest = min(soonest, due)
            elif due and name not in self._unloading:
                self._unloading[name] = asyncio.create_task(self._unload(name, live))
        return soonest

    async def _unload(self, name: str, live: LiveSession) -> None:
        try:
            await self.sessions.unload_if_due(live)
        except Exception:
            _logger.exception("In unloading session %s", name)
        finally:
            del self._unloading[name]
            self.sessions.changed.fire()

    def _exit_if_unused(self) -> float:
        """End the daemon if it has long been unused. Return when to check again."""
        now = self._host.clock.now()
        if self._has_sessions or self._connections or self.sessions.outbox.is_sending:
            self._last_used = now
        if now < self._last_used + IDLE_EXIT:
            return self._last_used + IDLE_EXIT
        if time.time() > self._started + 1 and not self._is_foreground:
            self.end("idle")
        return now + _HOME_CHECK_INTERVAL

    def _hand_over_if_safe(self) -> None:
        if self._successor is None or any(connection.is_in_a_command for connection in self._connections):
            return
        agents = (live.session.agent for live in self.sessions.live.values())
        if not any(agent.log.fold(Turn).started or agent.has_background_work for agent in agents):
            self.end("handover")

    def _end_if_unreachable(self) -> None:
        """End if the home was deleted or replaced, since no client can then find this daemon."""
        with contextlib.suppress(FileNotFoundError):
            if self._address.socket.stat() and self._address.token() == self.token:
                return
        self.end("signal")

    async def _close(self, why: Ending) -> None:
        sessions = self.sessions
        for connection in self._connections:
            if why == "shutdown":
                connection.client.send({"closing": "The daemon was shut down."})
            connection.hang_up()
        await stop(*self._recoveries)
        if pending := [*self._connections.values(), *self._unloading.values()]:
            await asyncio.wait(pending)

        async def unload(live: LiveSession) -> None:
            is_awaited = live.session.is_unfinished or live.one_shot
            goes_on = why == "handover" or (why == "signal" and is_awaited) or live.session.is_scheduled
            is_asking = live.session.agent.log.fold(OpenQuestions).waiting  # it goes on with the answer
            await sessions.unload(live, interrupt=why == "shutdown" and not is_asking, for_now=goes_on)
            if goes_on:  # this is no crash, whatever went before
                with contextlib.suppress(OSError):
                    record = await asyncio.to_thread(Record.of, live.session.reopening)
                    await asyncio.to_thread(sessions.records.write, live.session.id, record)

        unloading = [unload(live) for live in sessions.live.values()]
        for error in await asyncio.gather(*unloading, return_exceptions=True):
            if error:
                _logger.error("In unloading a session", exc_info=error)
        await self._host.close()
        await self._keeper.announce_exit(self._successor if why == "handover" else None)


async def _serve(listener: socket.socket, lock: int, channel: socket.socket) -> None:
    keeper = KeeperChannel(listener.fileno(), lock)
    daemon = Daemon(Host(Home.locate(os.environ), Clock.from_environment(os.environ)), keeper)
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(ending, daemon.end, "signal")
    stacks.write_on_signal()
    await keeper.connect(channel)
    await daemon.run(listener)


def run(listener: int, lock: int, channel: int) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    with asyncio.Runner() as runner:
        runner.run(_serve(socket.socket(fileno=listener), lock, socket.socket(fileno=channel)))
        os._exit(0)  # and wait for no thread
