"""The work in a session's worktree, set beside the user's checkout."""

from pathlib import Path

from msgspec import Struct

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError
from whorl.core.git import Git
from whorl.core.log.location import Worktree
from whorl.core.log.session_summary import SessionSummary
from whorl.core.text import clip, typed_name
from whorl.kernel.frames import Purpose
from whorl.safety.worktrees import commits
from whorl.safety.worktrees.git import confined_git, users_git

_TRUE_OBJECTS = {"GIT_NO_REPLACE_OBJECTS": "1"}
"""With `git replace`, a cell could have one change reviewed and another merged."""
_LONGEST_SUBJECT = 72


def session_name(agent: Agent) -> str:
    """Return the session as the user would type it in a command."""
    return typed_name(agent.log.fold(SessionSummary).name, agent.log.header.id)


class Work(Struct, frozen=True):
    """Git in the two checkouts of a session that has a worktree."""

    worktree: Worktree
    in_worktree: Git
    in_project: Git
    """Both are confined, since a filter or a merge driver may run the agent's code."""
    reader: Git
    """It is not confined, so it may only read commits and settings."""
    subject: str
    """The message for a commit of this work."""

    @classmethod
    async def of(cls, agent: Agent) -> "Work":
        worktree = agent.worktree
        if worktree is None:
            raise UsageError(
                "This session has no worktree, so its changes are already in your files. "
                f"To take back its last turn: whorl send {session_name(agent)} /undo"
            )
        reader = users_git(agent.project, agent.env).with_variables(_TRUE_OBJECTS)
        reader = reader._replace(avoid_side_effects=True)
        identity = {
            key: value for key in ("user.name", "user.email") if (value := await reader.find("config", key))
        }

        async def git_in(folder: Path, purpose: Purpose) -> Git:
            git = confined_git(folder, await agent.cells.describe(purpose)).with_variables(_TRUE_OBJECTS)
            return git._replace(settings={**git.settings, **identity})

        summary = agent.log.fold(SessionSummary)
        subject = clip(summary.title or f"Work of the session {agent.log.header.id}", _LONGEST_SUBJECT)
        in_worktree = await git_in(Path(worktree.root), "review")
        return cls(worktree, in_worktree, await git_in(agent.project, "merge"), reader, subject)

    async def target(self) -> tuple[str, str]:
        """Return the commit that the user has checked out, and the name of its branch."""
        commit = await self.reader.line("rev-parse", "--verify", "HEAD^{commit}")
        return commit, await self.reader.line("branch", "--show-current") or "your detached HEAD"

    async def as_it_stands(self) -> tuple[str, str]:
        """Return the commit at which the work left the user's branch, and one with the files as they are."""
        git = self.in_worktree
        heads = await git.lines("rev-list", "--no-walk", "--ignore-missing", "HEAD", "MERGE_HEAD", "--")
        tip = await commits.commit_aside(git, self.subject) or await git.line("rev-parse", "HEAD")
        target, _ = await self.target()
        return await self.reader.find("merge-base", target, *heads) or self.worktree.base, tip

    async def changed(self, old: str, new: str) -> list[str]:
        return await self.reader.paths("diff-tree", "-r", "--name-only", old, new)
