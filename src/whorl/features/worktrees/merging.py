"""Taking the work in a session's worktree into the user's checkout, or dropping it.

A merge is worked out apart from both checkouts. The user's then only moves forward to the result, which git
refuses to do if it would overwrite anything that is not committed.
"""

import asyncio
import os
from pathlib import Path

from msgspec import Struct

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.interfaces import GateRunner
from whorl.client import items
from whorl.core import mcp_servers, trust
from whorl.core.errors import UsageError, WhorlError
from whorl.core.git import GitError
from whorl.core.log.entries import Entry, Notice
from whorl.core.log.fold import Fold
from whorl.core.log.location import WorktreeEnded, WorktreeMade
from whorl.core.repository import git_folder
from whorl.core.text import count, encodable, escaped_controls
from whorl.features.worktrees import sharing, stubs
from whorl.features.worktrees.work import Work, session_name
from whorl.safety.sandbox.git import named_paths
from whorl.safety.worktrees import commits, lifecycle

_MOST_NAMED = 20
_CONFLICTS = 1
"""The exit code of `git merge-tree`."""


class SentBack(Entry, frozen=True, tag="conflicts_sent_back"):
    """The agent was asked to resolve the conflicts in these files."""

    paths: tuple[str, ...]


class Conflicts(Fold):
    """The files whose conflicts were last sent back."""

    whole_file = True

    paths: tuple[str, ...] = ()

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, SentBack):
            self.paths = entry.paths


class Merged(Struct, frozen=True):
    """How a merge went, if it did not fail."""

    text: str
    is_done: bool
    """False if conflicts went back to the agent."""


class Merging(Feature):
    folds = (Conflicts,)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, WorktreeEnded):
            return items.Event("branch", f"The work so far was {entry.how}.", level="transcript")
        return None

    async def preamble(self) -> list[str]:
        agent = self.agent
        if agent.worktree is None or agent.parent:
            return []
        return [
            f"You work in a git worktree, on the branch {agent.worktree.branch}. The user will review and "
            f"merge what you leave in it, committed or not. You cannot change {agent.project}."
        ]

    @command(stubs.merge)
    async def merge(self, resolve: bool = False) -> Merged:
        """Merge the session's work into the user's branch. With `resolve`, conflicts go to the agent."""
        work = await Work.of(self.agent)
        async with sharing.all_resting(self.agent):
            await self._refuse_half_done(work)
            target, branch = await work.target()
            cautions = await self._cautions()
            tip, remarks = await self._commit(work)
            result, conflicts = await _merged(work, target, tip)
            if conflicts:
                return await self._on_conflicts(work, target, branch, conflicts, resolve)
            changed = await work.changed(target, result)
            if changed:
                await self._refuse_unconfined(work, changed)
                await self._move_checkout(work, result, changed)
            self.agent.append(WorktreeEnded("merged"))
        if not changed:
            return Merged(_lines(f"Nothing to merge: {branch} has all of its changes.", *remarks), True)
        done = f"Merged {count(len(changed), 'file')} into {branch}:{_rows(changed)}"
        undo = f"To take that back: git reset --keep {target[:12]}"
        return Merged(_lines(done, *cautions, *remarks, undo), True)

    @command(stubs.discard)
    async def discard(self) -> str:
        """Save the session's work under a ref, and reset its worktree unless another session needs it."""
        work = await Work.of(self.agent)
        if others := await sharing.others_in_worktree(self.agent):
            return await self._leave_to(work, others)
        git = work.in_worktree
        async with sharing.all_resting(self.agent):
            base, tip = await work.as_it_stands()
            changed = await work.changed(base, tip)
            if base != tip:
                await git.line("update-ref", "--create-reflog", self._discarded_ref, tip)
                # Or `keep` would commit the files to whichever branch the agent has switched to.
                await git.line("add", "--all")
                await git.line("reset", "--hard", "--no-recurse-submodules")
            kept = await lifecycle.keep(work.worktree, git, work.subject, lists_ignored=False)
            await _put_at(work, (await work.target())[0])
            news = "The user has discarded your work so far. The files are as on their own branch again."
            self.agent.append(WorktreeEnded("discarded"), Notice("worktree", news))
        if base == tip:
            return _lines("It had no changes to discard.", *kept.remarks)
        done = f"Discarded its changes to {count(len(changed), 'file')}:{_rows(changed)}"
        return _lines(
            done, *kept.remarks, f"To get them back: whorl discard --undo {session_name(self.agent)}"
        )

    async def _leave_to(self, work: Work, others: list[str]) -> str:
        """End this session's part in a shared worktree, and change no file."""
        async with self.agent.resting():
            _, tip = await work.as_it_stands()
            await work.in_worktree.line("update-ref", "--create-reflog", self._discarded_ref, tip)
            self.agent.append(WorktreeEnded("discarded"))
        return _lines(
            "The session is marked as discarded, but its files stay: they are another session's too.",
            "To drop the files as well:",
            *(f"  whorl discard {name}" for name in others),
        )

    @command(stubs.restore)
    async def restore(self) -> str:
        """Bring back the work that was last discarded."""
        work = await Work.of(self.agent)
        name = session_name(self.agent)
        async with sharing.all_resting(self.agent):
            saved = await work.reader.find("rev-parse", "--verify", self._discarded_ref)
            if saved is None:
                raise UsageError("None of this session's work has been discarded.")
            base, tip = await work.as_it_stands()
            if base == tip:
                await _put_at(work, saved)
            elif await work.changed(saved, tip):
                raise UsageError(
                    "The session has other work now, which this would replace. "
                    f"The discarded work is the commit {saved[:12]}: git show {saved[:12]}"
                )
            made = WorktreeMade(work.worktree, str(self.agent.cwd))
            self.agent.append(
                made, Notice("worktree", "The user has brought back the work that they discarded.")
            )
        return f"Its work is back. Next: whorl review {name}"

    @property
    def _discarded_ref(self) -> str:
        return f"refs/whorl/discarded/{self.agent.log.header.id}"

    async def _cautions(self) -> list[str]:
        cautions = []
        for gate in await self.agent.feature(GateRunner).evidence():
            if not (gate.result and gate.result.passed and gate.is_current):
                cautions.append(f"The gate `{gate.command}` has not passed on this version of the work.")
        return cautions

    async def _refuse_half_done(self, work: Work) -> None:
        if operation := commits.half_done(Path(await work.reader.line("rev-parse", "--absolute-git-dir"))):
            raise self._not_merged(f"you are in the middle of a {operation}.", "Finish or abort it, and then")

    async def _commit(self, work: Work) -> tuple[str, list[str]]:
        """Commit all that is in the worktree. Return the commit, and remarks on any work that it lacks."""
        git = work.in_worktree
        name = session_name(self.agent)
        if unresolved := await asyncio.to_thread(
            _with_markers, git.folder, self.agent.log.fold(Conflicts).paths
        ):
            problem = f"these files still have conflict markers:{_rows(unresolved)}"
            raise self._not_merged(problem, f'Run whorl send {name} "Resolve the conflicts", and then')
        if await git.succeeds("rev-parse", "--verify", "MERGE_HEAD"):
            unmerged = await git.paths("diff", "--name-only", "--diff-filter=U")
            if not await asyncio.to_thread(_with_markers, git.folder, tuple(unmerged)):
                await git.line("add", "--all")
                await git.line("commit", "--no-edit", "--cleanup=strip")
        kept = await lifecycle.keep(work.worktree, git, work.subject, lists_ignored=False)
        if operation := commits.half_done(Path(await git.line("rev-parse", "--absolute-git-dir"))):
            problem = f"the agent has left a {operation} half done."
            raise self._not_merged(problem, f'Run whorl send {name} "Finish the {operation}", and then')
        _, tip = await work.as_it_stands()
        return tip, kept.remarks

    async def _on_conflicts(
        self, work: Work, target: str, branch: str, conflicts: list[str], resolve: bool
    ) -> Merged:
        name = session_name(self.agent)
        if not resolve:
            problem = f"it conflicts with {branch} in:{_rows(conflicts)}"
            raise self._not_merged(problem, "To have the agent resolve that", "--resolve ")
        # Begun here, so that the gates hold the agent to the tests that the user's branch brings.
        git = work.in_worktree
        begun = await git.run("merge", "--no-ff", "--no-commit", "--message", f"Merge {branch}", target)
        if not await git.succeeds("rev-parse", "--verify", "MERGE_HEAD"):
            reason = os.fsdecode(begun.stderr).strip()
            raise self._not_merged(f"{branch} cannot be merged into its worktree. Git says: {reason}", "Then")
        task = (
            f"Your work conflicts with {branch}, so I began to merge that into your worktree. Resolve the "
            f"conflicts, keeping the intent of both sides, and check the result. Leave the commit to me."
            f"{_rows(conflicts)}"
        )
        self.agent.append(SentBack(tuple(map(encodable, conflicts))), queued(task))
        self.agent.start()
        done = f"Your checkout is untouched. The agent is resolving conflicts in:{_rows(conflicts)}"
        return Merged(_lines(done, f"To watch: whorl attach {name}", f"Then:     whorl review {name}"), False)

    async def _refuse_unconfined(self, work: Work, changed: list[str]) -> None:
        """Refuse to bring in files that the sandbox guards, since a cell can still put them in a commit."""
        project = self.agent.project
        shared = git_folder(str(project)) or ""
        named = await asyncio.to_thread(named_paths.named_by, "git", str(project), shared, self.agent.env)
        guarded = [Path(os.fsdecode(path)) for path in (*named.hooks, *named.included)]
        guarded += [trust.settings_of(project), mcp_servers.project_file(project)]
        touched = [
            name
            for name in changed
            if any(
                (project / name).is_relative_to(path) or path.is_relative_to(project / name)
                for path in guarded
            )
        ]
        if touched:
            raise WhorlError(
                f"Nothing was merged: it changes what runs outside the sandbox:{_rows(touched)}\n"
                f"If you have read that and want it: git merge {work.worktree.branch}"
            )

    async def _move_checkout(self, work: Work, result: str, changed: list[str]) -> None:
        git = work.in_project
        status = await git.paths("status", "--porcelain", "--no-renames", "--untracked-files=all")
        if in_the_way := sorted({row[3:] for row in status}.intersection(changed)):
            problem = f"you have uncommitted changes to the same files:{_rows(in_the_way)}"
            raise self._not_merged(problem, "Commit or stash them, and then")
        try:
            await git.line("merge", "--ff-only", "--no-autostash", "--no-overwrite-ignore", result)
        except GitError as error:
            again = f"See `git status`, and then run: whorl merge {session_name(self.agent)}"
            raise WhorlError(_lines(f"The merge failed, and {error}", again)) from None

    def _not_merged(self, problem: str, advice: str, flag: str = "") -> WhorlError:
        again = f"{advice}: whorl merge {flag}{session_name(self.agent)}"
        return WhorlError(_lines(f"Nothing was merged: {problem}", again))


async def _merged(work: Work, target: str, tip: str) -> tuple[str, list[str]]:
    """Return a commit that joins the two, or else the files in conflict. This changes no checkout."""
    base = await work.reader.find("merge-base", target, tip)
    if base == tip:
        return target, []
    # After a merge in the worktree, moving forward would make the user's history a side branch.
    if base == target and not await work.reader.line("rev-list", "--merges", f"{target}..{tip}"):
        return tip, []
    git = work.in_project
    finished = await git.run("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", target, tip)
    tree, *conflicts = os.fsdecode(finished.stdout).removesuffix("\0").split("\0")
    if finished.code == _CONFLICTS and conflicts:
        return target, conflicts
    if finished.code:
        reason = os.fsdecode(finished.stderr).strip() or "the two conflict."
        by_hand = f"This needs git 2.38 or later. To merge by hand: git merge {work.worktree.branch}"
        raise WhorlError(_lines(f"Nothing was merged. Git says: {reason}", by_hand))
    message = f'Merge "{work.subject}"'
    return await git.line("commit-tree", "-p", target, "-p", tip, "-m", message, tree), []


async def _put_at(work: Work, commit: str) -> None:
    """Put the session's branch and files at a commit. Ignored files stay."""
    git = work.in_worktree
    await git.succeeds("rebase", "--quit")
    await git.line("add", "--all")  # so that new files go too
    await git.line("checkout", "--force", "-B", work.worktree.branch, commit)


def _with_markers(root: Path, names: tuple[str, ...]) -> list[str]:
    plain = (name for name in names if (root / name).is_file() and not (root / name).is_symlink())
    return [name for name in plain if b"\n<<<<<<< " in b"\n" + (root / name).read_bytes()]


def _rows(names: list[str]) -> str:
    rows = [name if name.isprintable() else ascii(name) for name in names[:_MOST_NAMED]]
    more = [f"and {len(names) - _MOST_NAMED:,} more"] if len(names) > _MOST_NAMED else []
    return "".join(f"\n  {row}" for row in (*rows, *more))


def _lines(*lines: str) -> str:
    return escaped_controls(encodable("\n".join(lines)))
