"""The host's side of `rlm.harness` and `/harness`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import Rewinding
from whorl.agent.status import outcome_of
from whorl.core.errors import UsageError
from whorl.core.log.lessons import LessonsDropped
from whorl.features.learning import model_edits, stubs
from whorl.features.learning.agent_harness import fresh_harness, harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import digest, formatting, ranking, undoing, user_actions
from whorl.features.learning.harness.edit_requests import EditRequest, new_id
from whorl.features.learning.harness.records import USER, Kind, Refinement, Scope
from whorl.features.learning.harness.store import Found, Harness, PastEdit
from whorl.features.learning.harness.usage import HarnessShown, HarnessUsed, fingerprints_of
from whorl.features.learning.skills import Skills

_FIELDS = {"title", "content", "code", "check", "about_user", "model", "thinking", "limits"}
_FIELDS_OUT_OF_USE = ("kind", "id", "version", "scope", "status", "reason", "edit_id")
_LONGEST_HISTORY = 200
_Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class Editing(Feature):
    kernel_code = {"whorl.features.learning.in_kernel.harness": ("rlm.harness",)}
    guide = (
        "`rlm.harness` keeps notes, memories, skills and sub-agent specs for later work. Save what the user "
        "asks you to remember, and lessons that cost you effort: `help(rlm.harness)`."
    )

    @command(stubs.perform, slash="harness", any_agent=True)
    async def perform(self, action: user_actions.UserAction = "list", id: str | None = None) -> str:
        """What has been learned: list, show, history, rollback, release, pin, unpin, delete or curate."""
        folders = await self.agent.feature(Skills).described()
        answer = await asyncio.to_thread(user_actions.perform, harness_of(self.agent), action, id, folders)
        learned = outcome_of(self.agent).learned
        if action == "rollback" and learned and id == learned.refinement:
            self.agent.append(LessonsDropped(answer.data[0]["refinement"]))
        return answer.text

    @command(stubs.write, hidden=True)
    async def write(
        self,
        kind: Kind,
        id: str | None,
        fields: dict[str, Any] | None,
        is_new: bool,
        scope: Scope | None = None,
        cause: str = "",
        effect: str = "",
    ) -> dict[str, Any]:
        harness = await fresh_harness(self.agent)
        if unknown := set(fields or ()) - _FIELDS:
            raise UsageError(f"An entry has no {', '.join(sorted(unknown))}.")
        if is_new:
            ledger = harness.ledger(scope or "session")
            requests = [EditRequest("create", kind, ledger.name, id, fields or {})]
        else:
            requests = model_edits.requests_to_change(self.agent, kind, id or "", fields, scope)
        made = await self._commit([replace(request, cause=cause, effect=effect) for request in requests])
        written = [past for past in made if past.change.edit.after]  # a move deletes too
        ledger, _, edit = (written or made)[0].change
        if edit.after is None:
            return {"kind": kind, "id": id, "status": "deleted", "edit_id": edit.id}
        return self._entry_data(Found(ledger, edit.after)) | {"edit_id": edit.id}

    @command(stubs.rollback, hidden=True)
    async def rollback(self, edit_id: str) -> list[dict[str, Any]]:
        harness = await fresh_harness(self.agent)
        edits = undoing.edits_named(harness, edit_id)
        for past in edits:
            ledger, before, edit = past.change
            if ledger is not harness.ledger(ledger.scope):
                raise UsageError(f"{edit.id} is in an ancestor's session, which you can only read.")
            is_quarantined = any(entry.status == "quarantined" for entry in (before, edit.after) if entry)
            if past.refinement.author == USER or is_quarantined:
                raise UsageError(
                    f"Only the user can roll back {edit.id}: it is theirs, or about a quarantine."
                )
        return [_edit_data(harness, past) for past in await self._commit(undoing.rolling_back(edits))]

    @command(stubs.get, hidden=True)
    async def get(self, kind: Kind, id: str) -> dict[str, Any] | None:
        harness = await fresh_harness(self.agent)
        if found := harness.usable(f"{kind}/{id}"):
            self.agent.append(HarnessUsed.of(found, "read"))
            return self._entry_data(found)
        folder = await self.agent.feature(Skills).find(kind, id)
        if folder:
            self.agent.append(HarnessUsed((folder.reference,), "read"))
            return formatting.folder_data(folder) | {"content": await asyncio.to_thread(folder.instructions)}
        return next(map(self._entry_data, harness.find(id, kind)), None)

    @command(stubs.search, hidden=True)
    async def search(
        self, query: str | None, kind: Kind | None, limit: _Count | None
    ) -> list[dict[str, Any]]:
        """With no query, all."""
        harness = await fresh_harness(self.agent)
        ranked = await asyncio.to_thread(harness.ranked, query or "", query is not None)
        entries = await asyncio.to_thread(ranked.entries, kind, limit)
        found = list(filter(None, (harness.usable(entry.key) for entry in entries)))
        terms = ranking.terms(query or "")
        folders = [
            formatting.folder_data(folder)
            for folder in await self.agent.feature(Skills).for_model()
            if kind in (None, folder.kind)
            if terms & ranking.terms(f"{folder.name} {folder.description}")
            or (query, kind) == (None, "subagent")
        ]
        folders.sort(key=lambda folder: -len(terms & ranking.terms(f"{folder['id']} {folder['content']}")))
        if query is not None and found:
            references = tuple(match.reference for match in found)
            fingerprints = fingerprints_of(match.entry for match in found)
            self.agent.append(HarnessShown(references, "search", fingerprints=fingerprints))
        return [*await asyncio.to_thread(lambda: list(map(self._entry_data, found))), *folders[:limit]]

    @command(stubs.overview, hidden=True)
    async def overview(self) -> str:
        ranked = await asyncio.to_thread((await fresh_harness(self.agent)).ranked, "")
        folders = await self.agent.feature(Skills).for_model()
        return digest.compose(ranked, folders, self.agent.settings.output_limit // 2).text

    @command(stubs.history, hidden=True)
    async def history(self, name: str | None) -> list[dict[str, Any]]:
        harness = await fresh_harness(self.agent)
        edits = await asyncio.to_thread(harness.history, name)
        return [_edit_data(harness, past) for past in edits[-_LONGEST_HISTORY:]]

    @command(stubs.record_refinement, hidden=True)
    async def record_refinement(
        self, trigger: str, changes: list[str], evidence: str, outcome: str
    ) -> dict[str, Any]:
        agent = self.agent
        harness = await fresh_harness(self.agent)
        edits = {
            edit.id: ledger for ledger in harness.ledgers for edit in ledger.edits() if edit.id in changes
        }
        notes = [change for change in changes if change not in edits]
        if evidence:
            notes.append(f"Evidence: {evidence}")
        trigger = model_edits.clean(agent, trigger)
        summary = model_edits.clean(agent, "\n".join(notes))
        author = model_edits.author(agent)
        made = Refinement(new_id("r"), agent.clock.now(), author, trigger, summary, groups=tuple(edits))
        for ledger in set(edits.values()) or [harness.ledger("session")]:
            await asyncio.to_thread(harness.note, ledger, [made])
        if outcome:
            await self.record_outcome(made.id, outcome)
        return {
            "id": made.id,
            "trigger": trigger,
            "changes": changes,
            "evidence": evidence,
            "outcome": outcome,
        }

    @command(stubs.record_outcome, hidden=True)
    async def record_outcome(self, edit_id: str, outcome: str) -> None:
        harness = await fresh_harness(self.agent)
        text = model_edits.clean(self.agent, outcome)
        await asyncio.to_thread(harness.record_outcome, edit_id, model_edits.author(self.agent), text)

    async def _commit(self, requests: Sequence[EditRequest]) -> list[PastEdit]:
        agent = self.agent
        # The exchange before is evidence too, since "now save that" is a message of its own.
        first = agent.log.fold(Exchanges).start_of(agent.log.head, back=1)
        source = model_edits.evidence(agent, first, agent.log.head)
        requests = [replace(request, evidence=source) for request in requests]
        requests = await model_edits.screen(agent, requests)
        author = model_edits.author(agent)
        made = await asyncio.to_thread(harness_of(agent).commit, requests, author, "a cell")
        model_edits.announce(agent, made)
        model_edits.record_sources(agent, made)
        if not agent.root.busy:
            agent.root.wake()  # so that the user is told, though the model has answered
        for past in made:
            agent.feature(Rewinding).note_lasting_effect("Lessons changed", f"edit {past.change.edit.id}")
        return made

    def _entry_data(self, found: Found) -> dict[str, Any]:
        """Return what an agent may see of an entry: of one that is out of use, not what it says."""
        now = self.agent.clock.now()
        data = formatting.entry_data(found, now)
        if found.entry.in_force(now) is found.entry and harness_of(self.agent).allows(found.entry):
            return {name: value for name, value in data.items() if name in (*_FIELDS, "id") or value}
        if data["status"] == "active":
            data["status"] = "denied"
        return {name: data[name] for name in _FIELDS_OUT_OF_USE}


def _edit_data(harness: Harness, past: PastEdit) -> dict[str, Any]:
    """Return what an agent may see of an edit: nothing that gives away a quarantined or denied text."""
    ledger, before, edit = past.change
    data = formatting.edit(past)
    versions = filter(None, (ledger.entry(edit.key), before, edit.after))
    if any(entry.status == "quarantined" or not harness.allows(entry) for entry in versions):
        data |= dict.fromkeys(("diff", "cause", "effect", "check", "summary"), "")
    return data
