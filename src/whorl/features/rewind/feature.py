"""The commands that rewind a session, and the one way in which they all do it."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.inbox import Queue
from whorl.agent.interfaces import (
    FilesNotKept,
    FileUndo,
    NetworkPolicy,
    Return,
    Rewinding,
    SavedVariables,
    StateNotKept,
)
from whorl.agent.roles import KernelRole
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import project_root
from whorl.core.log import places
from whorl.core.log.cells import cells_of
from whorl.core.log.entries import Entry, LastingEffect, Notice, Withdrawn
from whorl.core.log.places import Labels, Place
from whorl.core.log.transcript import excerpt, shown_text
from whorl.core.tasks import stop, uninterrupted
from whorl.features.rewind import lasting, listing, stubs
from whorl.features.rewind.lasting import NotedEffects
from whorl.kernel import overlay

_SOURCE = "rewind"
_PARTS = ("files", "variables")
_IN_ATTEMPT = "That is in the middle of an attempt, and only the attempt's last state was kept."
_UNDONE = "The user took back a request with /undo, and it is gone from this conversation."
_REWOUND = "The user went back to this point in the conversation."
_MOST_CELLS_TRIED = 20


class _Variables(Struct, frozen=True):
    """What becomes of the variables."""

    taken: Entry | None = None
    """The entry that moves them, unless they stay."""
    news: str = ""


class Rewinds(Feature, Rewinding):
    """Checks that every part can follow, ends the kernel, and then logs the whole move in one write."""

    folds = (Labels, NotedEffects)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._starting_kernel: asyncio.Task[None] | None = None

    def note_lasting_effect(self, kind: str, subject: str) -> None:
        log = self.agent.root.log
        effect = LastingEffect(kind, log.secrets.mask_known(subject))
        if log.fold(NotedEffects).is_news(effect):
            log.append(effect)
            log.sync_soon()

    async def go_to(self, entry: int, *entries: Entry) -> str:
        place = await asyncio.to_thread(places.at, self.agent.log, entry)
        news = []
        kept: Collection[str] = _PARTS if place.is_in_attempt else ()
        if place.is_in_attempt:
            news.append(_IN_ATTEMPT)
        try:
            files = await self._files.plan_return(place.entry, keeps_files=place.is_in_attempt)
        except FilesNotKept as error:
            files = await self._files.plan_return(place.entry, keeps_files=True)
            news.append(str(error))
            kept = ("files",)
        variables = _Variables() if place.is_in_attempt else await self._variables_if_kept(place.entry)
        news.append(_staying(kept))
        return await self._move(files, variables, _REWOUND, " ".join(filter(None, news)), entries)

    async def close(self) -> None:
        await stop(self._starting_kernel)

    @command("rewind", slash="rewind")
    async def rewind(self, cell: str | None = None, keep: str = "") -> str:
        """Return the conversation, variables and files to just after a cell. With no number, list the cells.

        `/rewind 12 keep files` leaves the files as they are, and `keep variables` the variables.
        """
        kept = _parts_to_keep(keep)
        if cell is None or cell == "all":
            await self._files.saved()
            await self.agent.log.sync()
            return await listing.describe(self.agent, is_whole=cell == "all")
        async with self.agent.resting():
            await self.agent.log.sync()
            return await self._rewind(await asyncio.to_thread(self._cell_or_label, cell), kept)

    @command(stubs.rewind_to_entry)
    async def rewind_to_entry(self, entry: str) -> str:
        """Do as `/rewind` does, for any entry of the tree."""
        log = self.agent.log
        async with self.agent.resting():
            await log.sync()
            number = await asyncio.to_thread(places.named, log, entry)
            return await self._rewind(await asyncio.to_thread(places.at, log, number))

    @command("undo", slash="undo")
    async def undo(self) -> str:
        """Take back the last turn: its part of the conversation, and what it did to variables and files."""
        async with self.agent.resting():
            files = await self._files.plan_undo()
            asked = await asyncio.to_thread(self.agent.log.read, files.prompt)
            report = await self._move(files, await self._variables_if_kept(files.entry), _UNDONE)
        words = excerpt(shown_text(asked), width=80) if asked else ""
        return f'Took back "{words}"; /redo returns to it. {report}'

    @command("redo", slash="redo")
    async def redo(self) -> str:
        """Take back the last /undo, /rewind or move in the /tree."""
        async with self.agent.resting():
            files = await self._files.plan_redo()
            report = await self._move(files, await self._variables_as_left(files.entry), "")
        return f"Back where you were. {report}"

    @property
    def _files(self) -> FileUndo:
        return self.agent.feature(FileUndo)

    def _cell_or_label(self, reference: str) -> Place:
        """Find the place that `/rewind` was given. The number of another kind of entry is likely a slip."""
        log = self.agent.log
        if not reference.isdecimal():
            return places.at(log, places.named(log, reference))
        with contextlib.suppress(UsageError):
            place = places.at(log, places.named(log, reference))
            if place.cell or place.is_in_attempt or not place.entry:
                return place
        raise UsageError(f"There is no cell {reference}. /rewind lists the cells with their numbers.")

    async def _rewind(self, place: Place, kept: Collection[str] = ()) -> str:
        """Move every part that is not to be `kept`, or else raise and change nothing."""
        try:
            if place.is_in_attempt:
                raise UsageError(_IN_ATTEMPT)
            files = await self._files.plan_return(place.entry, keeps_files="files" in kept)
            variables = _Variables() if "variables" in kept else await self._variables(place.entry)
        except (FilesNotKept, UsageError) as error:
            advice = f"/tree {place.cell or place.entry} goes there with the parts that can follow."
            raise WhorlError(f"Nothing was changed. {error} {advice}") from None
        report = await self._move(files, variables, _REWOUND, _staying(kept))
        return f"Rewound to {'just after ' if place.entry else ''}{place}; /redo returns. {report}"

    async def _variables(self, entry: int) -> _Variables:
        """Plan to return the variables to just after an entry. Raises `StateNotKept`."""
        saved = self.agent.feature(SavedVariables)
        if not saved.may_have_changed_since(entry):
            return _Variables()
        taken = await saved.return_to(entry)
        news = "The variables are as they were then."
        if unsaved := await saved.describe_unsaved(entry):
            news = f"The variables are as they were then, without those that could not be saved: {unsaved}."
        return _Variables(taken, news)

    async def _variables_if_kept(self, entry: int) -> _Variables:
        try:
            return await self._variables(entry)
        except StateNotKept as error:
            return _Variables(None, f"{error} {_staying(['variables'])}")

    async def _variables_as_left(self, entry: int) -> _Variables:
        """Plan the variables for a redo. If a crash lost the last cell's, a new kernel had those before."""
        with contextlib.suppress(StateNotKept):
            return await self._variables(entry)
        cells = await asyncio.to_thread(cells_of, self.agent.log.branch(entry))
        for cell in reversed(cells[-_MOST_CELLS_TRIED:]):
            with contextlib.suppress(StateNotKept):
                taken = await self.agent.feature(SavedVariables).return_to(cell.result)
                return _Variables(taken, f"The variables are the last saved, after cell {cell.number}.")
        return await self._variables_if_kept(entry)

    async def _move(
        self, files: Return, variables: _Variables, reason: str, news: str = "", more: Sequence[Entry] = ()
    ) -> str:
        """Make a move that has been planned, even if its client leaves, and return the report.

        `reason` is what the model is told, and a redo has none. `news` is for the model and the user.
        """
        return await uninterrupted(self._make_move(files, variables, reason, news, more))

    async def _make_move(
        self, files: Return, variables: _Variables, reason: str, news: str, more: Sequence[Entry]
    ) -> str:
        agent = self.agent
        have_cells_run = agent.feature(SavedVariables).may_have_changed_since(files.entry)
        jobs = await self._end_kernel() if variables.taken else ""
        await agent.log.sync()
        effects = await asyncio.to_thread(lasting.logged_after, agent.log, files.entry) if reason else []
        entries = [variables.taken] if variables.taken else []
        entries += await asyncio.to_thread(places.results_of_cells_not_run, agent.log, files.entry)
        news = " ".join(filter(None, (variables.news, news, jobs)))
        if reason:
            told = " ".join(filter(None, (reason, files.news, news)))
            entries.append(Notice(_SOURCE, _paragraphs(told, lasting.describe(effects))))

        report = await files.make([*entries, *more])

        if reason and have_cells_run:
            packages = await asyncio.to_thread(self._packages_installed, files.entry)
            if packages:
                await agent.log.commit(Notice(_SOURCE, lasting.describe(packages)))
            effects += [*packages, *self._unwatched()]
        if variables.taken and not agent.one_shot:
            self._starting_kernel = asyncio.create_task(self._start_kernel())
        return _paragraphs(news, report, lasting.describe(effects))

    async def _end_kernel(self) -> str:
        """End the kernel with its jobs, so that they change no more files. Return any news of them."""
        agent = self.agent
        await stop(self._starting_kernel)
        async with agent.cells.lock:
            news = " ".join(filter(None, (each.before_rewind() for each in agent.with_role(KernelRole))))
            await agent.cells.discard_kernel()
        waiting = agent.log.fold(Queue).waiting.values()
        agent.log.append(*(Withdrawn(message.key) for message in waiting if message.source == "kernel"))
        if news:  # for the branch that is left, to which a redo returns
            agent.log.append(Notice(_SOURCE, news))
        return news

    async def _start_kernel(self) -> None:
        """Load the variables while the user types. If that fails, the next cell tries again and says why."""
        with contextlib.suppress(WhorlError, OSError):
            async with self.agent.cells.lock:
                await self.agent.cells.ready()

    def _packages_installed(self, entry: int) -> list[LastingEffect]:
        agent = self.agent
        since = (agent.log.read(entry) or agent.log.header).time
        with contextlib.suppress(OSError):
            kernels: Path = overlay.ensure(agent.home.overlays, agent.project)
            return list(lasting.packages_installed(since, kernels, (agent.cwd, project_root(agent.cwd))))
        return []

    def _unwatched(self) -> list[LastingEffect]:
        sees_connections = self.agent.feature(NetworkPolicy).sees_connections
        unwatched = [] if sees_connections else ["requests over the network"]
        if self.agent.settings.sandbox == "off":
            unwatched.append("writes outside the project")
        return [LastingEffect("Not watched in this session", subject) for subject in unwatched]


def _parts_to_keep(words: str) -> set[str]:
    first, *parts = words.replace(",", " ").split() or [""]
    kept = set(parts) - {"and"}
    if words and not (first == "keep" and kept and kept <= set(_PARTS)):
        raise UsageError("Write /rewind N, /rewind N keep files, or /rewind N keep variables.")
    return kept


def _staying(parts: Collection[str]) -> str:
    if not parts:
        return ""
    names = " and ".join(part for part in _PARTS if part in parts)
    return f"The {names} did not go back: they may show other work than the conversation does."


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
