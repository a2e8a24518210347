"""The preamble: where the agent works, and what its user and project have asked of every session."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.core import size_limits
from whorl.core.errors import UsageError
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Notice, Opened, Preamble, Reply
from whorl.core.log.fold import Fold
from whorl.core.text import decode, encodable

_NAMES = ("AGENTS.md", "CLAUDE.md")
_LONGEST = 64_000
_ADVICE = "Fix it, or pass --no-context-files."
_SOURCE = "instructions"


class PromptUpdates(Fold):
    """What has been added to the frozen preamble by notice."""

    notices: list[str] = []
    reopened: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.reopened = True
            case Preamble():
                self.notices = []
                self.reopened = False
            case Notice(source=source) if source == _SOURCE:
                self.notices.append(entry.text)
            case Reply():
                self.reopened = False


class Instructions(Feature, TurnRole):
    """Puts the instruction files in the preamble, and tells a reopened session what has changed."""

    folds = (PromptUpdates,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        # A session that has begun must still open, so that `/undo` can take back a file that it enlarged.
        is_new = agent.parent is None and agent.log.fold(Context).preamble is None
        if is_new and agent.settings.context_files:
            for path in self._paths():
                try:
                    size_limits.check_size(path.stat().st_size, size_limits.LARGEST_PROMPT, str(path))
                except UsageError as error:
                    raise UsageError(f"{error} {_ADVICE}") from None

    async def preamble(self) -> Sequence[str]:
        today = time.strftime("%Y-%m-%d", time.localtime(self.agent.clock.now()))
        sections = [f"Working directory: {self.agent.cwd} ({os.uname().sysname})", f"Today is {today}."]
        if self.agent.settings.context_files:
            texts = await asyncio.to_thread(self._read_files)
            sections += [self._section(path, text) for path, text in texts.items() if text]
        return [encodable(section) for section in sections]

    async def before_request(self) -> Proposal:
        frozen = self.agent.log.fold(Context).preamble
        updates = self.agent.log.fold(PromptUpdates)
        if frozen is None:
            return await self.agent.calls.freeze()
        if not updates.reopened:
            return ()
        # Rewriting the preamble would void the provider's cache of the whole history.
        known = "\n".join((frozen, *updates.notices))
        sections = map(self.agent.secrets.mask_known, await self.agent.calls.sections())
        changed = [section for section in sections if section not in known]
        return [Notice(_SOURCE, "\n\n".join(("Your system prompt is updated:", *changed)))] if changed else ()

    def _paths(self) -> Iterator[Path]:
        """Yield the instruction files, from the most general to the most specific."""
        user = [Path(self.agent.env["HOME"])] if self.agent.env.get("HOME") else []
        seen = set()
        for folder in (self.agent.home.path, *user, *reversed(self.agent.cwd.parents), self.agent.cwd):
            path = next((folder / name for name in _NAMES if os.path.isfile(folder / name)), None)
            if path and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path

    def _read_files(self) -> dict[Path, str]:
        """Read enough of each file that cells may see to tell whether it is too long."""
        texts = {}
        for path in self._paths():
            if path.parent != self.agent.home.path and self.agent.conceals(path):
                continue
            try:
                with size_limits.open_file(path) as file:
                    texts[path] = decode(file.read(4 * _LONGEST + 8)).strip()
            except OSError as error:
                raise UsageError(f"Cannot read {path}: {error.strerror}. {_ADVICE}") from None
        return texts

    def _section(self, path: Path, text: str) -> str:
        if len(text) > _LONGEST:
            warning = f"{path} is over {_LONGEST:,} characters. The model is told to read the rest itself."
            if self.agent.parent is None:
                self.agent.say(encodable(warning))
            text = f"{text[:_LONGEST]}\n[Cut here. Read the rest in the file.]"
        return f"# Instructions from {path}\n{text}"


class Appendix(Feature):
    """Ends the system prompt with the text of the setting `appendSystemPrompt`."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        size = len(agent.settings.append_system_prompt)
        size_limits.check_size(size, size_limits.LARGEST_PROMPT, "The text of appendSystemPrompt")

    async def preamble(self) -> Sequence[str]:
        text = self.agent.settings.append_system_prompt
        return [encodable(text)] if text else ()
