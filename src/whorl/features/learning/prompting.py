"""The harness in the prompt: a digest when the system prompt is frozen, and notices of later edits."""

import asyncio
import re
from collections.abc import Sequence

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import DigestRole, LifecycleRole, Proposal, TurnRole
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Notice, Preamble, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.transcript import passage
from whorl.core.messages import text_of
from whorl.core.text import clip_middle, count, encodable
from whorl.features.learning import exchanges, model_edits
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import digest, undoing, usage
from whorl.features.learning.harness.digest import Digest
from whorl.features.learning.harness.ranking import Ranking
from whorl.features.learning.harness.records import HarnessEntry
from whorl.features.learning.harness.store import PastEdit
from whorl.features.learning.harness.usage import HarnessShown, HarnessUsed
from whorl.features.learning.skills import Skills
from whorl.models.tokens import CHARACTERS_PER_TOKEN

_CITATION = re.compile(r"(?<![\w\])])\[(\w[\w.-]*)\]")
_SHARE_OF_WINDOW = 0.1
_LONGEST_QUERY = 4000


class ShownToModel(Fold):
    """What the model has been shown of the harness since the system prompt was frozen."""

    cursors: dict[str, int] = {}
    """How many of each ledger's edits it has been told of."""
    shown: dict[str, str] = {}
    """The references of the entries, by id."""
    cited: list[str] = []
    """The references that it has cited, and that are not yet logged as used."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Preamble():
                self.cursors = {}
                self.shown = {}
            case HarnessShown():
                self.cursors |= entry.cursors
                self.shown |= {reference.rpartition("/")[2]: reference for reference in entry.entries}
            case Reply() if self.shown:
                if said := passage(entry):
                    self.cited += filter(None, map(self.shown.get, _CITATION.findall(said.text)))
            case HarnessUsed(how="cited"):
                self.cited = []


class Prompting(Feature, TurnRole, LifecycleRole, DigestRole):
    folds = (ShownToModel, Exchanges)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._handled_violation = 0
        """The latest violation whose entries have been put in quarantine."""
        self._has_reported = agent.parent is not None
        self._has_reopened = agent.parent is None and agent.log.fold(Context).preamble is not None
        agent.log.followers.append(self._record_usage)

    async def digest(self) -> tuple[str, Sequence[Entry]]:
        await self._quarantine_late()
        folders = await self.agent.feature(Skills).for_prompt()
        harness = harness_of(self.agent)
        query = self._task()
        folders.sort(
            key=lambda folder: folder.name not in query
        )  # those that the task names are sure of room
        budget = self._budget

        def compose() -> tuple[Digest, dict[str, int]]:
            cursors = {ledger.name: ledger.length for ledger in harness.refresh().ledgers if ledger.length}
            return digest.compose(harness.ranked(query), folders, budget), cursors

        made, cursors = await asyncio.to_thread(compose)
        self._report_problems()
        return encodable(made.text), [self._record_of(made, "digest", cursors)] if cursors else []

    async def before_request(self) -> Proposal:
        if citations := await self.at_rest():
            return citations
        if self._has_reopened:
            self._has_reopened = False
            if news := await self._new_folders():
                return news
        harness = harness_of(self.agent)
        told = self.agent.log.fold(ShownToModel).cursors
        if harness.is_stale or any(ledger.length != told.get(ledger.name, 0) for ledger in harness.ledgers):
            return await asyncio.to_thread(self._new_edits, dict(told))
        return ()

    async def at_rest(self) -> Proposal:
        await self._quarantine_late()
        cited = tuple(dict.fromkeys(self.agent.log.fold(ShownToModel).cited))
        return [HarnessUsed(cited, "cited")] if cited else ()

    async def while_halted(self) -> Proposal:
        return await self.at_rest()

    async def interrupted(self) -> None:
        await self._quarantine_late()

    @property
    def _budget(self) -> int:
        window = self.agent.calls.window
        return min(self.agent.settings.harness_budget, int(window * _SHARE_OF_WINDOW * CHARACTERS_PER_TOKEN))

    def _task(self) -> str:
        """Return the first and the latest request, by which entries are ranked."""
        requests = [item for item in self.agent.log.fold(Context).items if item.is_request]
        texts = (text_of(item.message.content) for item in (*requests[:1], *requests[1:][-1:]))
        return "\n".join(clip_middle(text, _LONGEST_QUERY) for text in texts)

    async def _new_folders(self) -> Proposal:
        """Return a notice of the skill folders that have appeared since the system prompt was frozen."""
        frozen = self.agent.log.fold(Context).preamble or ""
        if digest.NO_ROOM in frozen:
            return ()
        told = self.agent.log.fold(ShownToModel).shown
        folders = await self.agent.feature(Skills).for_prompt()
        new = [folder for folder in folders if digest.line(folder) not in frozen and folder.name not in told]
        if not new:
            return ()
        shown = HarnessShown(tuple(folder.reference for folder in new), "notice")
        return [Notice("harness", encodable(digest.compose(Ranking.of(()), new, self._budget).text)), shown]

    def _new_edits(self, told: dict[str, int]) -> Proposal:
        """Return a notice of the edits after the first `told` of each ledger. This blocks."""
        harness = harness_of(self.agent).refresh()
        cursors = {ledger.name: ledger.length for ledger in harness.ledgers}
        changed: dict[str, HarnessEntry] = {}
        gone: dict[str, str] = {}
        for ledger in harness.ledgers:
            for place in reversed(range(told.get(ledger.name, 0), cursors[ledger.name])):
                _, before, edit = PastEdit(ledger, place).change
                if edit.action == "check":
                    continue
                found = harness.usable(edit.key)
                if found and found.entry != before:
                    changed[edit.key] = found.entry
                elif before and (before.status == "active" or before.standing) and not found:
                    gone[edit.key] = f"{before.kind} [{before.id}]"
        heading = "The harness has changed. These now hold:"
        made = digest.compose(Ranking.of(changed.values()), (), self._budget, heading)
        parts = [made.text]
        if gone:
            withdrawn = f"These no longer hold, so disregard them: {', '.join(gone.values())}."
            parts.append(clip_middle(withdrawn, self._budget + 200))
        shown = self._record_of(made, "notice", cursors, tuple(gone))
        if text := "\n\n".join(filter(None, parts)):
            return [Notice("harness", encodable(text)), shown]
        return [shown] if any(length != told.get(name, 0) for name, length in cursors.items()) else ()

    def _record_of(
        self, made: Digest, how: str, cursors: dict[str, int], withdrawn: tuple[str, ...] = ()
    ) -> HarnessShown:
        references = harness_of(self.agent).references(made.shown)
        fingerprints = usage.fingerprints_of(made.shown)
        return HarnessShown(references, how, cursors, made.left_out, fingerprints, withdrawn)

    async def _quarantine_late(self) -> None:
        """Quarantine the entries that were saved before a violation came to light, as at a gate."""
        harness = harness_of(self.agent)
        root = self.agent.root.log
        state = root.fold(Exchanges)
        for violation in [found for found in state.violations if found.id > self._handled_violation]:
            moments = range(state.start_of(violation.id), violation.id + 1)
            why = exchanges.reason(violation)
            requests = await asyncio.to_thread(undoing.quarantining, harness, root.header.id, moments, why)
            if requests:
                await model_edits.quarantine(self.agent, requests)
            self._handled_violation = violation.id

    def _report_problems(self) -> None:
        """Tell the user, once, of damaged lines and of entries in quarantine."""
        if self._has_reported:
            return
        self._has_reported = True
        harness = harness_of(self.agent)
        for problem in harness.problems:
            self.agent.say(problem)
        notable = (ledger.entry(key) for ledger in harness.ledgers for key in list(ledger.index.notable))
        if held := sum(entry.status == "quarantined" for entry in notable if entry):
            self.agent.say(f"The harness has {count(held, 'item')} in quarantine: see `whorl harness list`.")

    def _record_usage(self, entry: Entry) -> None:
        if self.agent.is_in_attempt:  # the session records the uses of the one that it takes
            return
        # A child's digest is much the same as its root's, and a thousand of them would say nothing more.
        if isinstance(entry, HarnessUsed) or (isinstance(entry, HarnessShown) and self.agent.parent is None):
            usage.record(harness_of(self.agent).ledgers, entry, self.agent.root.log.header.id)
