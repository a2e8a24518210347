"""Children's handles and answers, in the form that a kernel is sent."""

import asyncio
from typing import Any

from whorl.agent.agent import Agent
from whorl.core import moved_folders
from whorl.core.log.store import folder_of
from whorl.features.subagents.child_records import ChildRecords, Reported, Spawned, answer_key
from whorl.features.subagents.loaded_children import LoadedChildren

Outcome = dict[str, Any]


def failure(text: str) -> Outcome:
    """The outcome of a task that has no child."""
    return {"status": "failed", "text": text, "handle": None}


class Outcomes:
    def __init__(self, parent: Agent, loaded: LoadedChildren) -> None:
        self._parent, self._log, self._loaded = parent, parent.log, loaded

    def handle(self, spawned: Spawned) -> dict[str, Any]:
        return {
            "rlm_child_id": spawned.child,
            "name": spawned.name,
            "session_dir": str(folder_of(self._loaded.path(spawned.child))),
            "model": spawned.model,
            "cwd": moved_folders.follow(spawned.cwd, self._parent.moves),
            "first_branch": spawned.worktree.branch if spawned.worktree else None,
        }

    async def of(self, spawned: Spawned, entry: int | None = None) -> Outcome:
        """The outcome that this entry of the log reports. By default it is the child's latest."""
        report = await self._report(spawned.child, entry)
        await self._log.sync()
        payload = None
        if report.parcel:
            file = folder_of(self._loaded.path(spawned.child)) / report.parcel
            payload = await asyncio.to_thread(file.read_bytes)
        return {
            "status": report.status,
            "text": report.text if report.status == "finished" else f"{spawned.name}: {report.text}",
            "payload": payload,
            "json": report.json,
            "upto": report.upto,
            "elsewhere": report.elsewhere,
            "handle": self.handle(spawned),
        }

    async def _report(self, child: str, entry: int | None) -> Reported:
        records = self._log.fold(ChildRecords)
        receipt = records.reports.get(child)
        if receipt and entry in (None, receipt.entry):
            entry = receipt.entry
            if waiting := records.undelivered.get(answer_key(child, receipt.upto)):
                return waiting
        if not entry:
            return Reported(child, 0, "failed", "It was deleted.")
        report = await asyncio.to_thread(self._log.read, entry)
        if isinstance(report, Reported):
            return report
        upto = receipt.upto if receipt else 0
        return Reported(child, upto, "failed", "The line of the log that has its answer is damaged.")
