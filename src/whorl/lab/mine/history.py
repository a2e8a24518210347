"""Reading a repository's commits and files. Nothing in the repository changes. All of this blocks."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from whorl.core.errors import UsageError
from whorl.core.git import Git, GitError

MOST_COMMITS = 5000
_MOMENT = 0.001
_BLOBS_AT_ONCE = 200
_LARGEST_FILE = 10_000_000


class File(NamedTuple):
    mode: int
    blob: str

    @property
    def is_link(self) -> bool:
        return self.mode == 0o120000


class Change(NamedTuple):
    """A file before and after a commit. None stands for no file."""

    old: File | None
    new: File | None


@dataclass
class Commit:
    id: str
    parents: list[str]
    time: float
    """When it was committed, or if that is not after its parents' times, a moment after those."""
    message: str
    changes: dict[str, Change] = field(default_factory=dict)
    """By path. A merge and a first commit have none."""


class History:
    """The commits that lead to a checkout's `HEAD`. Its methods raise `GitError`."""

    def __init__(self, project: Path) -> None:
        """Raises `UsageError` if there are none."""
        self._git = Git(project, avoid_side_effects=True, repository="here")
        if not (project / ".git").exists():
            raise UsageError(f"{project} is not a git repository, so it has no commits to make tasks from.")
        try:
            self._run("rev-parse", "--verify", "HEAD^{commit}")
        except GitError as error:
            raise UsageError(f"{project} has no commit that can be read. {error}") from None

    def commits(self) -> list[Commit]:
        """Return the newest commits, the newest first."""
        options = (f"--max-count={MOST_COMMITS}", "--date-order", "--reverse", "--encoding=UTF-8")
        output = self._run("rev-list", *options, "--format=%x00%H%x00%P%x00%ct%x00%B%x00", "HEAD", "--")
        fields = output.decode(errors="replace").split("\0")
        found: dict[str, Commit] = {}
        for place in range(1, len(fields), 5):
            name, parents, time, message = fields[place : place + 4]
            after_parents = [found[parent].time + _MOMENT for parent in parents.split() if parent in found]
            found[name] = Commit(name, parents.split(), max([float(time or 0), *after_parents]), message)
        self._add_changes(found)
        return sorted(found.values(), key=lambda commit: (commit.time, commit.id), reverse=True)

    def files(self, commit: str) -> dict[str, File]:
        """Return a commit's files by their paths, without submodules and very large files."""
        found = {}
        for row in self._run("ls-tree", "-r", "-l", "-z", commit).split(b"\0")[:-1]:
            header, _, path = os.fsdecode(row).partition("\t")
            mode, kind, blob, size = header.split()
            if kind == "blob" and not (size.isdigit() and int(size) > _LARGEST_FILE):
                found[path] = File(int(mode, 8), blob)
        return found

    def contents(self, blobs: Sequence[str]) -> Iterator[bytes]:
        """Yield the content of each blob."""
        for first in range(0, len(blobs), _BLOBS_AT_ONCE):
            wanted = blobs[first : first + _BLOBS_AT_ONCE]
            output = self._run("cat-file", "--batch", given="".join(f"{blob}\n" for blob in wanted))
            position = 0
            for blob in wanted:
                start = output.index(b"\n", position) + 1
                size = output[position:start].split()[-1]
                if not size.isdigit():
                    raise GitError(f"This clone lacks the file {blob}.")
                yield output[start : start + int(size)]
                position = start + int(size) + 1

    def other_copies(self) -> list[Path]:
        """Return the repository's worktrees, and its remotes that are folders of this machine."""
        listed = os.fsdecode(self._run("worktree", "list", "--porcelain")).split("\n")
        places = [line.removeprefix("worktree ") for line in listed if line.startswith("worktree ")]
        remotes = self._git.run_blocking("config", "--get-regexp", r"^remote\..*\.url$").stdout
        places += [
            os.fsdecode(line).partition(" ")[2].removeprefix("file://") for line in remotes.splitlines()
        ]
        folders = [self._git.folder / place for place in places if place]
        return sorted({folder.resolve() for folder in folders if os.path.isdir(folder)})

    def _add_changes(self, commits: dict[str, Commit]) -> None:
        names = "".join(f"{name}\n" for name in commits)
        output = self._run("diff-tree", "--stdin", "-r", "-z", "--no-renames", "--raw", given=names)
        fields = iter(os.fsdecode(output).split("\0")[:-1])
        changes: dict[str, Change] = {}
        for text in fields:
            if text.startswith(":"):
                old_mode, new_mode, old, new, _ = text[1:].split()
                changes[next(fields)] = Change(_file(old_mode, old), _file(new_mode, new))
            else:
                changes = commits[text].changes

    def _run(self, *arguments: str, given: str | None = None) -> bytes:
        if given is None:
            return self._git.output_blocking(*arguments)
        done = self._git.run_blocking(*arguments, given=given.encode())
        if done.code:
            raise GitError(f"git says: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout


def _file(mode: str, blob: str) -> File | None:
    """Return None for a file that is not there, and for a submodule."""
    return None if mode in ("000000", "160000") else File(int(mode, 8), blob)
