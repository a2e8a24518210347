"""The harness in the prompt: a digest while the prefix is being frozen, and notices after that."""

import asyncio
import re
from collections.abc import Sequence

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import PromptDigest
from whorl.agent.roles import LifecycleRole, Proposal, TurnRole
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Notice, Preamble, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.transcript import passage
from whorl.core.messages import text_of
from whorl.core.text import clip_middle, count, scrub
from whorl.features.learning import exchanges, model_edits
from whorl.features.learning.agent_harness import harness_of
from whorl.features.learning.exchanges import Exchanges
from whorl.features.learning.harness import digest, undoing, usage
from whorl.features.learning.harness.ranking import Ranking
from whorl.features.learning.harness.records import Edit, HarnessEntry
from whorl.features.learning.harness.usage import HarnessShown, HarnessUsed
from whorl.features.learning.skills import Skills
from whorl.models.tokens import CHARACTERS_PER_TOKEN

_CITATION = re.compile(r"(?<![\w\])])\[(\w[\w.-]*)\]")
_SHARE_OF_WINDOW = 0.1
_LONGEST_QUERY = 4000


class Heard(Fold):
    """Since the preamble was frozen."""

    cursors: dict[str, int] = {}
    shown: dict[str, str] = {}
    """References, by id."""
    cited: list[str] = []
    """And not yet on record."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Preamble():
                self.cursors, self.shown = {}, {}
            case HarnessShown():
                self.cursors |= entry.cursors
                self.shown |= {each.rpartition("/")[2]: each for each in entry.entries}
            case Reply() if self.shown and (said := passage(entry)):
                self.cited += filter(None, map(self.shown.get, _CITATION.findall(said.text)))
            case HarnessUsed(how="cited"):
                self.cited = []


class Prompting(Feature, TurnRole, LifecycleRole, PromptDigest):
    folds = (Heard, Exchanges)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._swept = 0
        """The latest violation whose span has been gone through."""
        self._has_reported = agent.parent is not None
        self._has_reopened = agent.parent is None and agent.log.fold(Context).preamble is not None
        agent.log.followers.append(self._count)

    async def digest(self) -> tuple[str, Sequence[Entry]]:
        await self._sweep()
        folders = await self.agent.feature(Skills).for_prompt()
        harness, query, budget = harness_of(self.agent), self._task(), self._budget

        def compose() -> tuple[digest.Digest, dict[str, int]]:
            cursors = self._cursors()
            return digest.compose(harness.ranked(query), folders, budget), cursors

        made, cursors = await asyncio.to_thread(compose)
        self._report()
        shown = HarnessShown(harness.references(made.shown), "digest", cursors, made.left_out)
        return scrub(made.text), [shown] if cursors else []

    async def before_request(self) -> Proposal:
        if chores := await self.at_rest():
            return chores
        if self._has_reopened:
            self._has_reopened = False
            if news := await self._new_folders():
                return news
        harness, heard = harness_of(self.agent), self.agent.log.fold(Heard).cursors
        if harness.is_stale or any(each.length != heard.get(each.name, 0) for each in harness.ledgers):
            return await asyncio.to_thread(self._news, dict(heard))
        return ()

    async def at_rest(self) -> Proposal:
        await self._sweep()
        cited = tuple(dict.fromkeys(self.agent.log.fold(Heard).cited))
        return [HarnessUsed(cited, "cited")] if cited else ()

    async def while_halted(self) -> Proposal:
        return await self.at_rest()

    async def interrupted(self) -> None:
        await self._sweep()

    @property
    def _budget(self) -> int:
        window = self.agent.calls.window
        return min(self.agent.settings.harness_budget, int(window * _SHARE_OF_WINDOW * CHARACTERS_PER_TOKEN))

    def _task(self) -> str:
        requests = [item for item in self.agent.log.fold(Context).items if item.is_request]
        texts = (text_of(each.message.content) for each in (*requests[:1], *requests[1:][-1:]))
        return "\n".join(clip_middle(text, _LONGEST_QUERY) for text in texts)

    async def _new_folders(self) -> Proposal:
        frozen, heard = self.agent.log.fold(Context).preamble or "", self.agent.log.fold(Heard).shown
        if digest.NO_ROOM in frozen:
            return ()
        shelf = await self.agent.feature(Skills).for_prompt()
        if not (
            new := [each for each in shelf if digest.line(each) not in frozen and each.name not in heard]
        ):
            return ()
        shown = HarnessShown(tuple(f"folder/skill/{each.name}" for each in new), "notice")
        return [Notice("harness", scrub(digest.compose(Ranking.of(()), new, self._budget).text)), shown]

    def _cursors(self) -> dict[str, int]:
        return {each.name: each.length for each in harness_of(self.agent).refresh().ledgers if each.length}

    def _news(self, heard: dict[str, int]) -> Proposal:
        harness, now = harness_of(self.agent), self._cursors()
        cursors = {each.name: now.get(each.name, 0) for each in harness.ledgers}
        changed, gone = dict[str, HarnessEntry](), dict[str, None]()
        for ledger in harness.ledgers:
            for place in reversed(range(heard.get(ledger.name, 0), cursors[ledger.name])):
                edit, before = ledger.edit(place), ledger.before(place)
                if edit.action == "check":
                    continue
                if (found := harness.usable(edit.key)) and found.entry != before:
                    changed[edit.key] = found.entry
                elif before and (before.status == "active" or before.standing) and not found:
                    gone[f"{before.kind} [{before.id}]"] = None
        made = digest.compose(
            Ranking.of(changed.values()), (), self._budget, "The harness has changed. These now hold:"
        )
        withdrawn = clip_middle(
            f"These no longer hold, so disregard them: {', '.join(gone)}.", self._budget + 200
        )
        text = "\n\n".join(filter(None, (made.text, withdrawn if gone else "")))
        shown = HarnessShown(harness.references(made.shown), "notice", cursors, made.left_out)
        is_news = text or any(count != heard.get(name, 0) for name, count in cursors.items())
        return [*[Notice("harness", scrub(text))] * bool(text), shown] if is_news else ()

    async def _sweep(self) -> None:
        """A violation may come to light, at a gate for one, after the lesson has been saved."""
        agent, root = self.agent, self.agent.root.log
        state = root.fold(Exchanges)
        for violation in [each for each in state.violations if each.id > self._swept]:
            span = range(state.start_of(violation.id), violation.id + 1)

            def is_tainted(edit: Edit, span: range = span) -> bool:
                return edit.evidence.root == root.header.id and edit.evidence.moment in span

            await asyncio.to_thread(harness_of(agent).refresh)
            if wishes := await asyncio.to_thread(
                undoing.quarantining, harness_of(agent), is_tainted, exchanges.reason(violation)
            ):
                model_edits.announce(
                    agent, await asyncio.to_thread(harness_of(agent).commit, wishes, "whorl", "a violation")
                )
            self._swept = violation.id

    def _report(self) -> None:
        if not self._has_reported:
            self._has_reported, ledgers = True, harness_of(self.agent).ledgers
            for problem in (each for ledger in ledgers for each in ledger.index.problems):
                self.agent.say(problem)
            notable = (ledger.entry(key) for ledger in ledgers for key in list(ledger.index.notable))
            if held := sum(each.status == "quarantined" for each in notable if each):
                self.agent.say(
                    f"The harness has {count(held, 'item')} in quarantine: see `whorl harness list`."
                )

    def _count(self, entry: Entry) -> None:
        # A child's digest is much the same as its root's, and a thousand of them would say nothing more.
        is_echo = isinstance(entry, HarnessShown) and self.agent.parent is not None
        if isinstance(entry, HarnessShown | HarnessUsed) and not is_echo:
            usage.record(harness_of(self.agent).ledgers, entry, self.agent.root.log.header.id)
