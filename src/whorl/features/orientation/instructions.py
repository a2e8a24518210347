"""The preamble: where the agent works, and what its user and project have asked of every session."""

import asyncio
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.commands import Started, command, refuse_control_word
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.roles import Proposal, TurnRole
from whorl.client import items
from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.log.context import Context
from whorl.core.log.entries import ChangeSet, Entry, Notice, Opened, Preamble, Reply
from whorl.core.log.fold import Fold
from whorl.core.text import encodable, escaped_controls
from whorl.features.orientation import instruction_files, stubs
from whorl.features.orientation.instruction_files import ADVICE, LONGEST, Reader

_SOURCE = "instructions"
_CHARACTERS_PER_WINDOW_TOKEN = 0.4
"""The room for subfolders' instructions, which comes to about a tenth of the model's window."""


class FoldersReached(Entry, frozen=True, tag="folders_reached"):
    """Work has reached these folders, which have instructions. They are relative to the project's root."""

    folders: tuple[str, ...]

    is_taken_from_attempts = True


class PromptUpdates(Fold):
    """What has been added to the frozen preamble by notice, and what may be due."""

    notices: list[str] = []
    reopened: bool = False
    folders: list[str] = []
    """Those of every `FoldersReached`."""
    changed_folders: list[str] = []
    """Where files have changed since the last reply."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.reopened = True
            case Preamble():
                self.notices = []
                self.reopened = False
            case Notice(source=source) if source == _SOURCE:
                self.notices.append(entry.text)
            case FoldersReached():
                self.folders += entry.folders
            case ChangeSet(child=None):
                self.changed_folders += set(map(os.path.dirname, entry.paths))
            case Reply():
                self.reopened = False
                self.changed_folders = []


class Instructions(Feature, TurnRole):
    """Puts the instruction files in the preamble, and sends by notice those that change or come to apply."""

    folds = (PromptUpdates,)
    kernel_code = {"whorl.features.orientation.in_kernel": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._visited: set[str] = set()
        """The folders that cells have reported since the last look."""
        self._warnings: set[str] = agent.root.feature(Instructions)._warnings if agent.parent else set()
        # A session that has begun must still open, so that `/undo` can take back a file that it enlarged.
        is_new = agent.parent is None and agent.log.fold(Context).preamble is None
        if is_new and agent.settings.context_files:
            self._check_sizes()

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, FoldersReached):
            title = f"Loaded the instructions of {', '.join(entry.folders)}."
            return items.Event("note", title, level="line")
        return None

    async def preamble(self) -> Sequence[str]:
        today = time.strftime("%Y-%m-%d", time.localtime(self.agent.clock.now()))
        sections = [f"Working directory: {self.agent.cwd} ({os.uname().sysname})", f"Today is {today}."]
        if self.agent.settings.context_files:
            sections += await self._file_sections(self.agent.log.fold(PromptUpdates).folders)
        return [encodable(section) for section in sections]

    async def before_request(self) -> Proposal:
        updates = self.agent.log.fold(PromptUpdates)
        if self.agent.log.fold(Context).preamble is None:
            return await self.agent.calls.freeze()
        if updates.reopened and (notice := self._notice_of(await self.agent.calls.sections())):
            return notice
        folders = await self._newly_reached()
        sections = await self._file_sections([*updates.folders, *folders]) if folders else []
        self._visited.clear()
        return [FoldersReached(folders), *self._notice_of(sections)] if folders else ()

    @command("instructions.write", slash="init")
    async def init(self, focus: str = "") -> Started:
        """Have the model study the project, and write or improve its AGENTS.md."""
        refuse_control_word("init", focus, "It has the model write AGENTS.md.")
        request = Path(__file__).with_name("prompts").joinpath("init.md").read_text("utf-8")
        message = queued(encodable(f"{request}\n{focus}".strip()), mode="follow_up")
        self.agent.append(message)
        self.agent.start()
        return Started(message.key, "Writing AGENTS.md.")

    @command(stubs.reached, hidden=True)
    async def reached(self, folders: list[str]) -> None:
        self._visited.update(folders)

    def _notice_of(self, sections: Iterable[str]) -> Proposal:
        """Tell the model the sections that it lacks. A new preamble would void the provider's cache."""
        frozen = self.agent.log.fold(Context).preamble or ""
        known = "\n".join((frozen, *self.agent.log.fold(PromptUpdates).notices))
        masked = (self.agent.secrets.mask_known(encodable(section)) for section in sections)
        changed = [section for section in masked if section not in known]
        return [Notice(_SOURCE, "\n\n".join(("Your system prompt is updated:", *changed)))] if changed else ()

    async def _newly_reached(self) -> tuple[str, ...]:
        """Return the folders with instructions that work has reached for the first time."""
        agent = self.agent
        updates = agent.log.fold(PromptUpdates)
        visited = {*self._visited, *updates.changed_folders} - {str(agent.cwd)}
        if not (visited and agent.settings.context_files):
            return ()
        found = await asyncio.to_thread(instruction_files.subfolders_on_the_way, visited, agent.cwd)
        return tuple(name for name in map(encodable, found) if name not in updates.folders)

    async def _file_sections(self, subfolders: Sequence[str]) -> list[str]:
        warnings: list[str] = []
        room = self.agent.calls.window * _CHARACTERS_PER_WINDOW_TOKEN if subfolders else 0
        sections = await asyncio.to_thread(self._read_files, subfolders, room, warnings)
        for warning in warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                self.agent.root.say(escaped_controls(encodable(warning)))
        return sections

    def _read_files(self, subfolders: Sequence[str], room: float, warnings: list[str]) -> list[str]:
        """Return a section for each file. Those of subfolders that do not fit in `room` are only named."""
        reader = Reader(self.agent, warnings.append)
        sections = []
        for folder in instruction_files.starting_folders(self.agent):
            sections += [_section(str(path), text, warnings) for path, text in reader.read(folder)]
        for name in subfolders:
            folder = project_root(self.agent.cwd) / name
            try:
                files = list(reader.read(folder))
            except UsageError as error:  # which should not stop work that is under way
                warnings.append(str(error))
                continue
            for path, text in files:
                if len(text) > room:
                    text = "[There is no room for them here. Read the file before you work there.]"
                room -= len(text)
                sections.append(_section(f"{path}, for work in {name}/", text, warnings))
        return sections

    def _check_sizes(self) -> None:
        for folder in instruction_files.starting_folders(self.agent):
            for path in instruction_files.files_in(folder):
                try:
                    size_limits.check_size(path.stat().st_size, size_limits.LARGEST_PROMPT, str(path))
                except UsageError as error:
                    raise UsageError(f"{error} {ADVICE}") from None


def _section(source: str, text: str, warnings: list[str]) -> str:
    if len(text) > LONGEST:
        warnings.append(
            f"{source} is over {LONGEST:,} characters. The model is told to read the rest itself."
        )
        text = f"{text[:LONGEST]}\n[Cut here. Read the rest in the file.]"
    return f"# Instructions from {source}\n{text}"


class Appendix(Feature):
    """Ends the system prompt with the text of the setting `appendSystemPrompt`."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        size = len(agent.settings.append_system_prompt)
        size_limits.check_size(size, size_limits.LARGEST_PROMPT, "The text of appendSystemPrompt")

    async def preamble(self) -> Sequence[str]:
        text = self.agent.settings.append_system_prompt
        return [encodable(text)] if text else ()
