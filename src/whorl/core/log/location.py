"""Where a session's directory is now, and the worktree or private copy that an agent has in place of that."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from whorl.core.log.entries import Entry, Header, Input, LastingEffect, Moved, Opened
from whorl.core.log.fold import Fold


class Worktree(Struct, frozen=True):
    """A git worktree that Whorl has made."""

    root: str
    branch: str
    base: str
    """The commit that it started from."""


class WorktreeMade(Entry, frozen=True, tag="worktree_made"):
    """The session works in this worktree, at `cwd`. Its directory is still the one that it was started in."""

    worktree: Worktree
    cwd: str

    forks = False  # a fork is given the latest, whichever branch it was on


class WorktreeEnded(Entry, frozen=True, tag="worktree_ended"):
    """The user has taken or dropped all the work in the session's worktree."""

    how: Literal["merged", "discarded"]

    forks = False

    def lasting_effect(self) -> LastingEffect | None:
        is_merged = self.how == "merged"
        return LastingEffect("Merges", "the worktree's work, into your checkout") if is_merged else None


class Copy(Struct, frozen=True):
    """A private copy of a project."""

    folder: str
    project: str
    is_layered: bool
    """Whether it is a mount over the frozen project, which cells see at the project's own path."""
    commit: str = ""
    """The one that was checked out when it was made."""
    shared: tuple[str, ...] = ()
    """The folders in the project that are not copied, such as Whorl's home."""

    @property
    def name(self) -> str:
        return "-".join(Path(self.folder).parts[-2:])

    @property
    def base(self) -> Path:
        """The project as it was when the copy was made."""
        return Path(self.folder).with_name("base")

    @property
    def files(self) -> Path:
        """All its files, or if it is layered only those that have changed."""
        return Path(self.folder, "files")

    @property
    def root(self) -> Path:
        """Where cells see it."""
        return Path(self.project) if self.is_layered else self.files

    def moved(self, path: Path) -> Path:
        """Return the path at which cells see the copy's version of one of the project's paths."""
        is_copied = path.is_relative_to(self.project) and not any(map(path.is_relative_to, self.shared))
        return self.root / path.relative_to(self.project) if is_copied else path


class WorksInCopy(Entry, frozen=True, tag="works_in_copy"):
    """A sub-agent, with all that it starts, works in this copy and not in the project."""

    copy: Copy
    rivals: tuple[str, ...] = ()
    """The ids of the sub-agents whose logs and variables its cells may not read."""

    forks = False


class InCopy(Fold):
    """The copy that a sub-agent was given."""

    whole_file = True

    entry: WorksInCopy | None = None

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, WorksInCopy):
            self.entry = entry


class Location(Fold):
    """The moves of a session's directory, how to recognise it after another, and the session's worktree."""

    whole_file = True

    moves: list[Moved] = []
    identity: str = ""
    """The directory's `moved_folders.identity` when the session was last opened."""
    made: WorktreeMade | None = None
    ended: WorktreeEnded | None = None
    """None again once the session goes on."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Moved():
                self.moves.append(entry)
            case Opened():
                self.identity = entry.directory or self.identity
            case WorktreeMade():
                self.made = entry
                self.ended = None
            case WorktreeEnded():
                self.ended = entry
            case Input():
                self.ended = None

    @property
    def worktree(self) -> Worktree | None:
        return self.made.worktree if self.made else None

    @property
    def has_open_worktree(self) -> bool:
        """Whether it has a worktree whose work is neither merged nor discarded."""
        return self.made is not None and self.ended is None

    def directory(self, header: Header) -> str:
        """Return the user's directory, in which the session was started."""
        return self.moves[-1].new if self.moves else header.cwd

    def cwd(self, header: Header) -> str:
        """Return where the session's cells run."""
        return self.made.cwd if self.made else self.directory(header)
