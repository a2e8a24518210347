"""Choosing the sessions that `whorl session delete` and `prune` remove, and unloading them first."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from whorl.core.errors import UsageError, WhorlError
from whorl.server.daemon import listing
from whorl.server.daemon.live_sessions import LiveSessions
from whorl.server.host import deletion


class Deleted(Struct):
    """A session that was deleted, or would be."""

    id: str
    name: str | None
    title: str
    cwd: str
    log: str
    updated: float
    kept: list[str] = []
    """A sentence on each thing that was not deleted with it."""


async def delete(sessions: LiveSessions, logs: Sequence[Path], force: bool, dry_run: bool) -> list[Deleted]:
    """Delete these sessions. If one is not a session, or is running without `force`, none is deleted."""
    logs = list(dict.fromkeys(logs))
    for log in logs:
        if not deletion.withdrawn(log).exists():  # or this repeats a request that a crash interrupted
            await asyncio.to_thread(deletion.check, log, sessions.host.home)
        if not force:
            _refuse_running(sessions, log)
    chosen = [_describe(await listing.row_or_blank(sessions, log)) for log in logs]
    if dry_run:
        return chosen
    try:
        for log in logs:
            async with sessions.lock(log):
                if not force:
                    _refuse_running(sessions, log)
                await _withdraw(sessions, log)
    finally:
        for folder in {log.parent for log in logs}:
            await _free(sessions, folder, chosen)
    return chosen


async def prune(sessions: LiveSessions, folder: Path, seconds: float, dry_run: bool) -> list[Deleted]:
    """Delete the sessions of a folder that have done nothing for so long, and have nothing still to do."""
    before = sessions.host.clock.now() - seconds
    chosen = []
    for log in await asyncio.to_thread(sorted, folder.glob("*.jsonl")):
        async with sessions.lock(log):
            with contextlib.suppress(UsageError, OSError):  # it is no session, or another process has it open
                await asyncio.to_thread(deletion.check, log, sessions.host.home)
                row = await listing.row(sessions, log)
                is_scheduled = any(schedule["status"] != "paused" for schedule in row.schedules)
                if row.updated < before and not (is_scheduled or _is_running(sessions, log)):
                    if not dry_run:
                        await _withdraw(sessions, log)
                    chosen.append(_describe(row))
    if not dry_run:
        await _free(sessions, folder, chosen)
    return sorted(chosen, key=lambda session: session.updated)


def _is_running(sessions: LiveSessions, log: Path) -> bool:
    if live := sessions.at(log):
        return live.one_shot or live.session.is_occupied
    name = sessions.parked_at(log)
    return name is not None and not sessions.parked[name].problem  # recovery is about to start it


def _refuse_running(sessions: LiveSessions, log: Path) -> None:
    if _is_running(sessions, log):
        raise WhorlError(f"The session {log.stem} is running. To stop it and delete it, add --force.")


async def _withdraw(sessions: LiveSessions, log: Path) -> None:
    """Unload and withdraw a session. The caller holds its lock."""
    if live := sessions.at(log):
        await sessions.unload(live, interrupt=True)
    await asyncio.to_thread(deletion.withdraw, log)
    if name := sessions.parked_at(log):
        sessions.forget(name)


async def _free(sessions: LiveSessions, folder: Path, chosen: list[Deleted]) -> None:
    kept = await sessions.host.free_withdrawn(folder)
    for session in chosen:
        session.kept += kept.get(session.id, [])


def _describe(row: listing.Row) -> Deleted:
    return Deleted(row.id, row.name, row.title, row.cwd, row.log, row.updated)
