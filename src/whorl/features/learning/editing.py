"""The host's side of `rlm.harness` and `/harness`."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.core.errors import UsageError
from whorl.features.learning import model_edits, stubs
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import digest, formatting, ranking, undoing, user_actions
from whorl.features.learning.harness.edit_requests import EditRequest, new_id
from whorl.features.learning.harness.records import USER, Kind, Refinement, Scope
from whorl.features.learning.harness.store import Found, Harness, PastEdit
from whorl.features.learning.harness.usage import HarnessShown, HarnessUsed
from whorl.features.learning.skills import Skills

_FIELDS = {"title", "content", "code", "check", "about_user", "model", "thinking", "limits"}
_HISTORY = 200
_Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class Editing(Feature):
    kernel_code = {"whorl.features.learning.in_kernel.harness": ("rlm.harness",)}
    guide = (
        "`rlm.harness` keeps notes, memories, skills and sub-agent specs for later work. Save what the user "
        "asks you to remember, and lessons that cost you effort: `help(rlm.harness)`."
    )

    @command("harness", slash="harness", any_agent=True)
    async def perform(self, action: user_actions.UserAction = "list", id: str | None = None) -> str:
        """What has been learned: list, show, history, rollback, release, pin, unpin, delete or curate."""
        folders = (await self.agent.feature(Skills).shelf()).values()
        return (
            await asyncio.to_thread(user_actions.perform, harness_of(self.agent), action, id, list(folders))
        ).text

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
        harness = await self._fresh()
        if unknown := set(fields or ()) - _FIELDS:
            raise UsageError(f"An entry has no {', '.join(sorted(unknown))}.")
        if is_new:
            wishes = [EditRequest("create", kind, harness.ledger(scope or "session").name, id, fields or {})]
        else:
            wishes = model_edits.changing(self.agent, kind, id or "", fields, scope)
        made = await self._commit([replace(each, cause=cause, effect=effect) for each in wishes])
        ledger, _, edit = max((each.change for each in made), key=lambda each: each.edit.after is not None)
        if edit.after is None:
            return {"kind": kind, "id": id, "status": "deleted", "edit_id": edit.id}
        return self._record(Found(ledger, edit.after)) | {"edit_id": edit.id}

    @command(stubs.rollback, hidden=True)
    async def rollback(self, edit_id: str) -> list[dict[str, Any]]:
        edits = undoing.edits_named(await self._fresh(), edit_id)
        for each in edits:
            ledger, before, edit = each.change
            if ledger is not harness_of(self.agent).ledger(ledger.scope):
                raise UsageError(f"{edit.id} is in an ancestor's session, which you can only read.")
            if each.refinement.author == USER or any(
                s.status == "quarantined" for s in (before, edit.after) if s
            ):
                raise UsageError(
                    f"Only the user can roll back {edit.id}: it is theirs, or about a quarantine."
                )
        return [
            _story(harness_of(self.agent), each) for each in await self._commit(undoing.rolling_back(edits))
        ]

    @command(stubs.get, hidden=True)
    async def get(self, kind: Kind, id: str) -> dict[str, Any] | None:
        harness = await self._fresh()
        if found := harness.usable(f"{kind}/{id}"):
            self.agent.append(HarnessUsed((found.reference,), "read"))
            return self._record(found)
        if kind == "skill" and (folder := await self.agent.feature(Skills).folder(id)):
            self.agent.append(HarnessUsed((f"folder/skill/{folder.name}",), "read"))
            return formatting.folder(folder) | {"content": await asyncio.to_thread(folder.instructions)}
        return next(map(self._record, harness.find(id, kind)), None)

    @command(stubs.search, hidden=True)
    async def search(
        self, query: str | None, kind: Kind | None, limit: _Count | None
    ) -> list[dict[str, Any]]:
        """With no query, all."""
        harness, words = await self._fresh(), ranking.terms(query or "")
        ranked = await asyncio.to_thread(harness.ranked, query or "", query is not None)
        keys = [each.key for each in await asyncio.to_thread(ranked.entries, kind, limit)]
        found = list(filter(None, map(harness.usable, keys)))
        folders = [
            formatting.folder(each)
            for each in (await self.agent.feature(Skills).shelf()).values()
            if kind in (None, "skill") and not each.is_for_user
            if query is not None and words & ranking.terms(f"{each.name} {each.description}")
        ]
        if query is not None and found:
            self.agent.append(HarnessShown(tuple(each.reference for each in found), "search"))
        return [*await asyncio.to_thread(lambda: list(map(self._record, found))), *folders[:limit]]

    @command(stubs.overview, hidden=True)
    async def overview(self) -> str:
        ranked = await asyncio.to_thread((await self._fresh()).ranked, "")
        folders = [
            each for each in (await self.agent.feature(Skills).shelf()).values() if not each.is_for_user
        ]
        return digest.compose(ranked, folders, self.agent.settings.output_limit // 2).text

    @command(stubs.history, hidden=True)
    async def history(self, name: str | None) -> list[dict[str, Any]]:
        past = await asyncio.to_thread((await self._fresh()).history, name)
        return [_story(harness_of(self.agent), each) for each in past[-_HISTORY:]]

    @command(stubs.record_refinement, hidden=True)
    async def record_refinement(
        self, trigger: str, changes: list[str], evidence: str, outcome: str
    ) -> dict[str, Any]:
        agent, harness = self.agent, await self._fresh()
        edits = {
            edit.id: ledger for ledger in harness.ledgers for edit in ledger.edits() if edit.id in changes
        }
        words = [each for each in changes if each not in edits] + [f"Evidence: {evidence}"] * bool(evidence)
        trigger, summary = model_edits.clean(agent, trigger), model_edits.clean(agent, "\n".join(words))
        made = Refinement(
            new_id("r"), agent.clock.now(), model_edits.author(agent), trigger, summary, (), tuple(edits)
        )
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
        author, text = model_edits.author(self.agent), model_edits.clean(self.agent, outcome)
        await asyncio.to_thread((await self._fresh()).record_outcome, edit_id, author, text)

    async def _fresh(self) -> Harness:
        return await asyncio.to_thread(harness_of(self.agent).refresh)

    async def _commit(self, wishes: Sequence[EditRequest]) -> list[PastEdit]:
        """The exchange before counts too, since "now save that" is a message of its own."""
        agent, head = self.agent, self.agent.log.head
        source = model_edits.evidence(agent, agent.log.fold(Exchanges).start_of(head, back=1), head)
        vetted = await model_edits.screen(agent, [replace(each, evidence=source) for each in wishes])
        made = await asyncio.to_thread(harness_of(agent).commit, vetted, model_edits.author(agent), "a cell")
        model_edits.announce(agent, made)
        return made

    def _record(self, found: Found) -> dict[str, Any]:
        """An agent learns that an entry is out of use, and not what it says."""
        record = formatting.entry(found, self.agent.clock.now())
        if harness_of(self.agent).is_usable(found.entry):
            return {name: value for name, value in record.items() if name in (*_FIELDS, "id") or value}
        record["status"] = "denied" if record["status"] == "active" else record["status"]
        return {
            name: record[name] for name in ("kind", "id", "version", "scope", "status", "reason", "edit_id")
        }


def _story(harness: Harness, past: PastEdit) -> dict[str, Any]:
    """With no diff or notes, by which a quarantined or denied text could be read back."""
    record = formatting.edit(past)
    current = past.ledger.entry(past.change.edit.key)
    is_held = any(
        each and (each.status == "quarantined" or not harness.allows(each))
        for each in (current, past.change.before, past.change.edit.after)
    )
    return record | dict.fromkeys(("diff", "cause", "effect", "check", "summary") if is_held else (), "")
