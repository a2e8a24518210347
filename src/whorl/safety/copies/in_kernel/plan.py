"""What the host asks a kernel to apply, and what it is told in return."""

from typing import Literal

from msgspec import Struct

from whorl.core.text import count, encodable, escaped_controls, listed

Job = Literal["take", "take_back"]

_MOST_NAMED = 20


class Plan(Struct, frozen=True):
    job: Job
    project: str
    name: str
    """The copy's."""
    commit: str
    """The one that the copy began at."""
    paths: list[str]


class Taken(Struct):
    """What became of a copy's changes. Paths start from the project's root."""

    paths: list[str] = []
    """The files that have the change now."""
    merged: list[str] = []
    """Those of them that the user had changed too."""
    conflicts: list[str] = []
    """The files that stay as the user has them."""
    refused: list[str] = []
    """The files that the sandbox does not let the agent change."""
    has_moved_head: bool = False
    branches: list[str] = []
    """New branches, with the commits that the user's branch lacks."""
    problem: str = ""
    """Why commits could not be brought over."""

    @property
    def note(self) -> str:
        """All of this in sentences, for the user and the model."""
        lines = [f"Changed {count(len(self.paths), 'file')} in the project."]
        for words, names in (
            ("Merged with edits that were made meanwhile", self.merged),
            ("Left as they are, since they were edited meanwhile", self.conflicts),
            ("Left as they are, since they are protected", self.refused),
            ("Commits are kept on", self.branches),
        ):
            if names:
                lines.append(f"{words}: {listed(names[:_MOST_NAMED], len(names))}.")
        if self.has_moved_head:
            lines.append("The branch has moved with them.")
        if self.problem:
            lines.append(f"Its commits are only in the copy. {self.problem}")
        return escaped_controls(encodable(" ".join(lines)))
