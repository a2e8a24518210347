"""The entries that tell the user what a task has taught. Recaps read them."""

from whorl.core.log.entries import Entry


class Learned(Entry, frozen=True, tag="learned"):
    """All that agents have changed in the harness since the user gave the task."""

    summary: str
    """One line, which has no control characters."""
    edits: tuple[str, ...]
    refinement: str
    """The id that rolls all of `edits` back."""
    command: str
    """The shell command that does so."""

    forks = False

    @property
    def line(self) -> str:
        return f"{self.summary} To drop that: {self.command}"


class LessonsDropped(Entry, frozen=True, tag="lessons_dropped"):
    """The user rolled back what the latest `Learned` told of."""

    rollback: str
    """The id of the refinement that did so."""

    forks = False
