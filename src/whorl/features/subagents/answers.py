"""Reading a sub-agent's handle and answer, in the form that its parent's kernel is sent."""

import asyncio
from typing import Any

from whorl.agent.agent import Agent
from whorl.core import moved_folders
from whorl.core.log.store import Log, folder_of
from whorl.features.subagents.child_records import ChildRecords, Reported, Spawned, answer_key
from whorl.features.subagents.loaded_children import log_path

Outcome = dict[str, Any]


def failure(text: str) -> Outcome:
    """Return the outcome of a task that has no sub-agent."""
    return {"status": "failed", "text": text, "handle": None}


def handle(parent: Agent, spawned: Spawned) -> dict[str, Any]:
    return {
        "rlm_child_id": spawned.child,
        "name": spawned.name,
        "session_dir": str(folder_of(log_path(parent, spawned.child))),
        "model": spawned.model,
        "cwd": moved_folders.follow(spawned.cwd, parent.moves),
        "first_branch": spawned.worktree.branch if spawned.worktree else None,
    }


async def outcome(parent: Agent, spawned: Spawned, entry: int | None = None) -> Outcome:
    """Return the outcome that an entry of the parent's log reports, by default the sub-agent's latest."""
    report = await _report(parent.log, spawned.child, entry)
    await parent.log.sync()
    payload = None
    if report.parcel:
        file = folder_of(log_path(parent, spawned.child)) / report.parcel
        payload = await asyncio.to_thread(file.read_bytes)
    return {
        "status": report.status,
        "text": report.text if report.status == "finished" else f"{spawned.name}: {report.text}",
        "payload": payload,
        "json": report.json,
        "upto": report.upto,
        "elsewhere": report.elsewhere,
        "handle": handle(parent, spawned),
    }


async def _report(log: Log, child: str, entry: int | None) -> Reported:
    records = log.fold(ChildRecords)
    latest = records.reports.get(child)
    if latest and entry in (None, latest.entry):
        entry = latest.entry
        if waiting := records.undelivered.get(answer_key(child, latest.upto)):
            return waiting
    if not entry:
        return Reported(child, 0, "failed", "It was deleted.")
    report = await asyncio.to_thread(log.read, entry)
    if isinstance(report, Reported):
        return report
    upto = latest.upto if latest else 0
    return Reported(child, upto, "failed", "The line of the log that has its answer is damaged.")
