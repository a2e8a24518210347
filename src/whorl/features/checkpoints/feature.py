"""When checkpoints are taken, and the commands that use them."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature, Proposal
from whorl.agent.turn import Turn
from whorl.errors import UsageError, WhorlError
from whorl.features.checkpoints import wording
from whorl.features.checkpoints.folds import Prompt, Saved, Steps
from whorl.log.entries import Entry, Input, Notice
from whorl.messages import ToolCall, text_of
from whorl.tasks import Signal, stop
from whorl.text import clip, count, scrub
from whorl.workspace.entries import Checkpoint, Restored, Restoring
from whorl.workspace.git import StoreError
from whorl.workspace.snapshot import Difference, Snapshot
from whorl.workspace.store import Pruned, Store, TooSlow

_SOURCE = "undo"
_UNDONE = (
    "The user took back a request with /undo: it is gone from this conversation, and the files are as they "
    "were before it. The kernel was not rewound, so variables, imports and jobs may still reflect that work."
)
_OFF = "the setting checkpoints is off"
_LISTED = 50
_CARRIED = 30
_WINDOW_FOR_A_FILE = 500
"""Tokens. A long list would fill a small window again at once."""
_HEAD_START = 0.03
"""Seconds that git leaves to the model request, which starting it would hold up."""
_PARTING = 3.0
"""Seconds that a run waits for a checkpoint that no cell has needed, and for pruning."""


class Checkpoints(Feature):
    folds = (Steps, Saved)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._catching_up: asyncio.Task[None] | None = None
        self._pruning: asyncio.Task[None] | None = None
        self._here: Store | None = None
        self._too_slow: TooSlow | None = None
        self._changing = asyncio.Lock()
        self._closed = False
        self._needed = Signal()
        agent.log.followers.append(self._follow)

    async def before_cell(self, call: ToolCall) -> Proposal:
        await self._caught_up()
        return ()

    async def background(self) -> None:
        self._begin()

    async def settle(self, final: bool) -> None:
        if final:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PARTING):
                    await self._caught_up()
                    if self._pruning:
                        await asyncio.shield(self._pruning)

    async def close(self) -> None:
        self._closed = True
        await stop(self._catching_up, self._pruning)

    async def carry_over(self) -> Sequence[str]:
        edited = list(reversed(self.agent.log.fold(Steps).edited))
        await self._caught_up()
        try:
            store, old, _ = await self._earliest()
            lines = wording.changed((await store.compare(old, await store.save(also=old))).files)
            lines = [path for path in edited if not Path(path).is_relative_to(store.root)] + lines
            heading = f"Files changed in this session, in {store.root}:"
        except StoreError:
            lines, heading = edited, "Files changed with edit() in this session:"
        most = min(_CARRIED, self.agent.calls.window // _WINDOW_FOR_A_FILE)
        return [heading + wording.rows(lines, most)] if lines else ()

    @command("files.diff", slash="diff")
    async def diff(self, since: Literal["prompt", "session"] = "prompt") -> str:
        """Show how the files have changed since your last prompt, or with `session` since your first."""
        await self._caught_up()
        if not (prompts := self.agent.log.fold(Steps).prompts):
            return "There is no prompt to compare with."
        with _explained("Cannot show what changed"):
            if since == "prompt":
                (store, old), start = await self._before(prompts[-1]), "your last prompt"
            else:
                store, old, prompt = await self._earliest()
                start = "the session began" if prompt == prompts[0] else "the oldest checkpoint that is left"
            new = await store.save(also=old)
            difference = await store.compare(old, new)
            files = difference.files
            patch, cut = await store.patch(old, new, [change.path for change in files])
        listing = wording.rows(wording.changed(files), _LISTED)
        return wording.paragraphs(
            f"{count(len(files), 'file')} changed since {start}{':' if files else '.'}{listing}",
            wording.reasons("Not compared", difference.unknown),
            patch,
            "The diff is too long, and is cut here." if cut else "",
        )

    @command("undo", slash="undo")
    async def undo(self) -> str:
        """Take back your last prompt: the files and the conversation go back to just before it."""
        async with self.agent.resting():
            await self._caught_up()
            if not (prompts := self.agent.log.fold(Steps).prompts):
                raise UsageError("There is nothing to undo.")
            prompt = prompts[-1]
            asked = await asyncio.to_thread(self.agent.log.read, prompt.id)
            with _explained("Nothing was undone"):
                store, wanted = await self._before(prompt)
                now = await store.save(also=wanted)
                difference = await store.compare(now, wanted)
            step = Restoring(str(store.root), now.id, wanted.id)
            report = await self._go(prompt.parent, step, difference, Notice(_SOURCE, _UNDONE))
        words = " ".join(text_of(asked.content).split()) if isinstance(asked, Input) else ""
        return f'Took back "{clip(words, 80)}"; /redo returns to it. {report}'

    @command("redo", slash="redo")
    async def redo(self) -> str:
        """Take back the last /undo, for the files and the conversation."""
        async with self.agent.resting():
            await self._caught_up()
            if not (undo := self.agent.log.fold(Steps).undo):
                raise UsageError("There is nothing to redo. /redo follows /undo, with no prompt in between.")
            step = Restoring(undo.files.root, undo.files.new, undo.files.old, redo=True)
            with _explained("Nothing was redone"):
                difference = await self._difference(step)
            return f"Took back the undo. {await self._go(undo.left, step, difference)}"

    async def _go(self, target: int, step: Restoring, difference: Difference, *more: Entry) -> str:
        """The conversation goes first, with a record from which the files can follow after a crash."""
        async with self._changing:
            await self.agent.rewind(target, step, *more)
            return await self._restore(step, difference)

    async def _restore(self, step: Restoring, difference: Difference | None = None) -> str:
        store = self._store(step.root)
        try:
            difference = difference or await self._difference(step)
            left = await store.restore(difference)
        except StoreError as error:
            report = trouble = scrub(f"Not all files were restored: {error}.")
        else:
            done = wording.changed([change for change in difference.files if change.path not in left])
            trouble = wording.reasons("Not restored, and left as they are", difference.unknown | left)
            listing = f"Restored {count(len(done), 'file')}:{wording.rows(done, _LISTED)}"
            saved = f"To get a saved version: git --git-dir {store.path} show {step.new[:12]}:files/PATH"
            report = wording.paragraphs(
                listing if done else "No file was changed.", trouble, saved if left else ""
            )
        self.agent.append(*([Notice(_SOURCE, trouble)] if trouble else []), Restored())
        await self.agent.log.sync()
        return report

    async def _difference(self, step: Restoring) -> Difference:
        store = self._store(step.root)
        return await store.compare(await store.load(step.old), await store.load(step.new))

    async def _before(self, prompt: Prompt) -> tuple[Store, Snapshot]:
        checkpoint = self.agent.log.fold(Saved).by_prompt.get(prompt.id)
        if not (checkpoint and checkpoint.snapshot):
            why = f", because {checkpoint.note}" if checkpoint else ""
            raise StoreError(f"the files were not saved before that prompt{why}")
        store = self._store(checkpoint.root)
        return store, await store.load(checkpoint.snapshot)

    async def _earliest(self) -> tuple[Store, Snapshot, Prompt]:
        """The first checkpoint of this branch that can still be had."""
        saved, prompts = self.agent.log.fold(Saved).by_prompt, self.agent.log.fold(Steps).prompts[:]
        if not prompts:
            raise StoreError("there has been no prompt")
        for prompt in prompts[:-1]:
            if prompt.id in saved and saved[prompt.id].snapshot:
                with contextlib.suppress(Pruned):
                    return *await self._before(prompt), prompt
        return *await self._before(prompts[-1]), prompts[-1]

    def _follow(self, entry: Entry) -> None:
        # On delivery and not on queueing, because the work in hand changes files while a prompt waits.
        if isinstance(entry, Input) and entry.source == "user":
            self._begin()

    def _begin(self, is_needed: bool = False) -> None:
        if not self._closed and (self._catching_up is None or self._catching_up.done()):
            self._catching_up = asyncio.create_task(self._catch_up(is_needed))

    async def _caught_up(self) -> None:
        if self._waiting() or self.agent.log.fold(Saved).unfinished:
            self._begin(is_needed=True)
            self._needed.fire()
            assert self._catching_up
            await asyncio.shield(self._catching_up)

    def _waiting(self) -> list[int]:
        """The prompts that lack a checkpoint, and can still get a true one since no cell has run."""
        log, waiting = self.agent.log, []
        for prompt in reversed(log.fold(Steps).prompts):
            if prompt.id < log.fold(Turn).last_cell or prompt.id in log.fold(Saved).by_prompt:
                break
            waiting.append(prompt.id)
        return waiting[::-1]

    async def _catch_up(self, is_needed: bool) -> None:
        """Do whatever the log shows to be owed."""
        agent = self.agent
        await asyncio.wait([self._needed.next()], timeout=0 if is_needed else _HEAD_START)
        async with self._changing:
            if step := agent.log.fold(Saved).unfinished:
                report = await self._restore(step)
                agent.say(f"Finished the /{'redo' if step.redo else 'undo'} that was cut short. {report}")
        while prompts := self._waiting():
            root, snapshot, note = await self._take()
            if note not in ("", _OFF, agent.log.fold(Saved).last_note):
                agent.say(note if snapshot else f"No checkpoint for /undo and /diff: {note}.")
            agent.append(*(Checkpoint(prompt, str(root), snapshot, note) for prompt in prompts))
            if snapshot and (self._pruning is None or self._pruning.done()):
                self._pruning = asyncio.create_task(self._prune(self._store(str(root))))

    async def _take(self) -> tuple[Path, str | None, str]:
        """The root, the snapshot if there is one, and the note."""
        agent = self.agent
        if self._too_slow or not agent.settings.checkpoints:
            return agent.cwd, None, scrub(str(self._too_slow or _OFF))
        try:
            store = self._here = self._here or await Store.around(
                agent.cwd, agent.home, agent.env, agent.settings, self._private()
            )
            snapshot = await store.save()
        except StoreError as error:
            if isinstance(error, TooSlow):  # or every prompt's first cell would wait as long
                self._too_slow = error
            return agent.cwd, None, scrub(str(error))
        return store.root, snapshot.id, wording.reasons("/undo will not cover", snapshot.left_out, 5)

    async def _prune(self, store: Store) -> None:
        try:
            await store.prune()
        except StoreError as error:
            self.agent.say(scrub(f"Old checkpoints were not pruned: {error}."))

    def _store(self, root: str) -> Store:
        agent = self.agent
        return Store(Path(root), agent.home, agent.env, agent.settings, self._private())

    def _private(self) -> list[Path]:
        """`--session-dir` can put logs in the workspace, and an undo must not take those back."""
        log = self.agent.log
        return [log.path, log.folder] if self.agent.cwd.is_relative_to(log.path.parent) else [log.path.parent]


@contextlib.contextmanager
def _explained(consequence: str) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise WhorlError(scrub(f"{consequence}: {error}.")) from None
