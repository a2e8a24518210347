"""Moving about in the session's tree, and forking it into new sessions."""

import asyncio
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import Rewinding, SavedVariables, StateNotKept
from whorl.client import items
from whorl.core.errors import UsageError
from whorl.core.log import forking, places
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Forked, Input, Labelled, ModelChosen, Notice, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.places import Labels
from whorl.core.log.plans import Planning, PlanState
from whorl.features.conversation import stubs, tree_rows
from whorl.features.conversation.summaries import summarise

_SOURCE = "tree"
_SUMMARY_SHARE = 0.05
_LONGEST_SUMMARY = 3000
_FILES_STAYED = (
    "The user forked the session at this point. The files did not go back with it: they may show work that "
    "is not above, or lack work that is."
)
_VARIABLES_STAYED = "The variables did not go back either."


class LastChange(Fold):
    """The latest entry, on any branch, that may have changed files or variables."""

    whole_file = True

    entry: int = 0

    def apply(self, entry: Entry) -> None:
        if entry.has_effects:
            self.entry = entry.id


class Moved(Struct, frozen=True):
    """The result of a command after which the client should go on in another session."""

    moved_to: str
    """The path of its log."""
    text: str


class Branches(Feature):
    """The commands that show the session's tree, go back in it, and fork it."""

    folds = (Labels, LastChange)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case Rewound():
                return items.Rewind()
            case Forked():
                title = f"All above was copied from the session {entry.session}"
                return items.Event("branch", title, level="record")
        return None

    @command(stubs.go_to_entry, slash="tree")
    async def tree(self, entry: str | None = None, summary: str | None = None) -> str:
        """Show the tree (`/tree all`: cells too), or return to an entry or label, with variables and files.

        `/tree 12 summary [focus]` brings along a summary of the branch that is left.
        """
        if entry is None or entry == "all":
            found, here = await self._nodes(with_cells=entry == "all")
            return "\n".join(tree_rows.rows(found, here)) or "The session is empty."
        word, _, focus = (summary or "").partition(" ")
        if word not in ("", "summary"):
            raise UsageError(f"Write /tree {entry}, or /tree {entry} summary [focus].")
        async with self.agent.resting():
            target = await self._find(entry)
            notes = await self._summary(target, focus) if word else ""
            notices = [Notice(_SOURCE, f"Notes on the branch that the user left:\n{notes}")] if notes else []
            left = self.agent.log.head
            report = await self.agent.feature(Rewinding).go_to(target, *notices)
        return f"Going on from {entry}; /redo or /tree {left} goes back. {report}"

    @command(stubs.tree_nodes)
    async def nodes(self) -> list[dict[str, Any]]:
        """Every message and cell of every branch, as they are drawn."""
        found, here = await self._nodes(with_cells=True)
        return [
            asdict(node) | {"indent": indent, "is_here": node.id == here}
            for node, indent in tree_rows.placed(found)
        ]

    @command(stubs.label_entry, slash="label")
    async def label(self, name: str, entry: str | None = None) -> str:
        """Name an entry, by default the latest, for /tree and /fork."""
        if name.isdecimal() or name == "all" or len(name.split()) != 1:
            raise UsageError(f"{name!r} cannot be a label: use one word, other than a number or `all`.")
        past = self.agent.log.fold(Context).past or [0]
        target = await self._find(entry) if entry else past[-1]
        self.agent.append(Labelled(name, target))
        return f"Entry {target} is now {name}."

    @command(stubs.fork, slash="fork")
    async def fork(self, entry: str | None = None) -> Moved:
        """Go on in a new session from a cell, entry or label, by default from before your last message."""
        head = await self._find(entry) if entry else await asyncio.to_thread(self._before_latest_request)
        return await self._fork(head)

    @command(stubs.clone, slash="clone")
    async def clone(self) -> Moved:
        """Go on in a copy of this session, with its variables."""
        return await self._fork(self.agent.log.head)

    @command("session.clear", slash="clear")
    async def clear(self) -> Moved:
        """Go on in an empty session with the same model and flags. This one can be resumed."""
        log = self.agent.log
        await log.sync()
        now = self.agent.clock.now()
        path = await asyncio.to_thread(
            forking.fork, log.path, log.path.parent, now, 0, *self._choices(), with_variables=False
        )
        old = log.header.id
        return Moved(str(path), f"The conversation is cleared. To go back to it: whorl -r {old}")

    def _choices(self) -> list[Entry]:
        """Return the entries that give a new session this one's model, and keep it planning."""
        log = self.agent.log
        model = ModelChosen(self.agent.calls.model, log.fold(Context).thinking)
        return [model, Planning(True)] if log.fold(PlanState).is_on else [model]

    async def _nodes(self, with_cells: bool) -> tuple[list[tree_rows.Node], int]:
        labels = dict(self.agent.log.fold(Labels).entries)
        return await asyncio.to_thread(tree_rows.nodes, self.agent.log.entries(), labels, with_cells)

    async def _fork(self, head: int) -> Moved:
        log = self.agent.log
        await self.agent.feature(SavedVariables).persist()
        await log.sync()
        place = await asyncio.to_thread(places.at, log, head)
        more = self._choices()
        if head < log.head:
            more += await asyncio.to_thread(places.results_of_cells_not_run, log, place.entry)
        news = ""
        if log.fold(LastChange).entry > place.entry:
            taken, news = await self._variables_at(place)
            more += [*taken, Notice(_SOURCE, f"{_FILES_STAYED} {news}")]
            news = f" The two share the files, which stay as they are. {news}"
        now = self.agent.clock.now()
        path = await asyncio.to_thread(forking.fork, log.path, log.path.parent, now, place.entry, *more)
        return Moved(str(path), f"Now in the session {path.stem}, a fork of {log.header.id}.{news}")

    async def _variables_at(self, place: places.Place) -> tuple[list[Entry], str]:
        """Return the entries that give a fork the variables of a place, and a sentence on those."""
        if place.is_in_attempt:
            return [], _VARIABLES_STAYED
        try:
            taken = await self.agent.feature(SavedVariables).return_to(place.entry)
        except StateNotKept as error:
            return [], f"{error} {_VARIABLES_STAYED}"
        return [taken], "The variables are as they were then."

    async def _find(self, reference: str) -> int:
        await self.agent.log.sync()
        return await asyncio.to_thread(places.named, self.agent.log, reference)

    def _before_latest_request(self) -> int:
        log = self.agent.log
        for entry in map(log.read, log.fold(Context).past[::-1]):
            if isinstance(entry, Input) and entry.source == "user":
                return entry.parent
        raise UsageError("There is no message to fork from yet.")

    async def _summary(self, target: int, focus: str) -> str:
        shared = set(await asyncio.to_thread(lambda: self.agent.log.tree().branch(target)))
        shown = (item.entry for item in self.agent.log.fold(Context).items)
        left = [(f"entry {entry}", entry) for entry in shown if entry not in shared]
        window = self.agent.calls.window
        length = min(_LONGEST_SUMMARY, int(window * _SUMMARY_SHARE))
        return await summarise(self.agent, left, window, length, focus)
