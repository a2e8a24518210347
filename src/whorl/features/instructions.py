"""The preamble: where the agent works, and what its user and project have asked of every session."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from whorl.agent.feature import Feature, Proposal
from whorl.errors import UsageError
from whorl.log.context import Context
from whorl.log.entries import Entry, Notice, Opened, Preamble, Reply
from whorl.log.fold import Fold
from whorl.text import decode, scrub

_NAMES = ("AGENTS.md", "CLAUDE.md")
_LONGEST = 64_000
_SOURCE = "instructions"


class Told(Fold):
    """What has been added to the frozen preamble by notice."""

    notices: list[str] = []
    reopened: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                self.reopened = True
            case Preamble():
                self.notices, self.reopened = [], False
            case Notice(source=source) if source == _SOURCE:
                self.notices.append(entry.text)
            case Reply():
                self.reopened = False


class Instructions(Feature):
    folds = (Told,)

    async def preamble(self) -> Sequence[str]:
        agent = self.agent
        today = time.strftime("%Y-%m-%d", time.localtime(agent.clock.now()))
        sections = [f"Working directory: {agent.cwd} ({os.uname().sysname})", f"Today is {today}."]
        if agent.settings.context_files:
            sections += await asyncio.to_thread(lambda: list(self._files()))
        return [scrub(section) for section in sections]

    async def before_request(self) -> Proposal:
        frozen, told = self.agent.log.fold(Context).preamble, self.agent.log.fold(Told)
        if frozen is None:
            return await self.agent.calls.freeze()
        if not told.reopened:
            return ()
        # Rewriting the preamble would void the provider's cache of the whole history.
        known = "\n".join((frozen, *told.notices))
        changed = [section for section in await self.agent.calls.sections() if section not in known]
        return [Notice(_SOURCE, "\n\n".join(("Your system prompt is updated:", *changed)))] if changed else ()

    def _files(self) -> Iterator[str]:
        """From the most general to the most specific."""
        agent = self.agent
        user = [Path(agent.env["HOME"])] if agent.env.get("HOME") else []
        seen = set()
        for folder in (agent.home.path, *user, *reversed(agent.cwd.parents), agent.cwd):
            path = next((folder / name for name in _NAMES if os.path.isfile(folder / name)), None)
            if path is None or path.resolve() in seen:
                continue
            if folder != agent.home.path and any(feature.conceals(path) for feature in agent.features):
                continue
            seen.add(path.resolve())
            try:
                with path.open("rb") as file:
                    text = decode(file.read(4 * _LONGEST + 8)).strip()
            except OSError as error:
                raise UsageError(
                    f"Cannot read {path}: {error.strerror}. Fix it, or pass --no-context-files."
                ) from None
            if len(text) > _LONGEST:
                text = f"{text[:_LONGEST]}\n[Cut here. Read the rest in the file.]"
            if text:
                yield f"# Instructions from {path}\n{text}"


class Appendix(Feature):
    async def preamble(self) -> Sequence[str]:
        return [scrub(text)] if (text := self.agent.settings.append_system_prompt) else ()
