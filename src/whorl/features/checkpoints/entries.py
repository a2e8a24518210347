"""The entries that record checkpoints, the changes of each turn, and undoing them."""

from whorl.core.log.entries import Entry


class Checkpoint(Entry, frozen=True, tag="checkpoint"):
    """The files under `root` as they were before any work on the `Input` with the id `prompt`."""

    prompt: int
    root: str
    snapshot: str | None = None
    note: str = ""
    """What the snapshot leaves out, or why there is none."""
    has_steps: bool = False
    """Whether `FilesChanged` entries say what the turn did. Whorl 0.1.0 wrote none."""

    def belongs_with(self) -> int:
        return self.prompt


class FilesChanged(Entry, frozen=True, tag="files_changed"):
    """The session changed files under `root`, in the turn that began with the `Input` `prompt`."""

    prompt: int
    root: str
    step: str
    """The id of the commit that lists the changes, in the project's store."""
    cell: int = 0
    """The root agent's `CellStarted` during which the changes were made, or 0 between its cells."""
    snapshot: str = ""
    """The files as they were after the changes."""

    def belongs_with(self) -> int:
        return self.cell


class Restoring(Entry, frozen=True, tag="restoring"):
    """Some steps are taken back, and others made again. It is durable before any file is touched."""

    root: str
    """Empty for a rewind that leaves the files as they are."""
    old: str = ""
    """The snapshot of the files before an undo."""
    new: str = ""
    """Whorl 0.1.0 named the snapshot that the files go to, and no `step`."""
    redo: bool = False
    step: str = ""
    """The changes that the undo makes. A redo makes them in reverse."""
    prompt: int = 0
    """For `/undo`, which takes back the steps of the turns from this one on."""
    taken_back: tuple[int, ...] = ()
    """For a return to an entry, the ids of the `FilesChanged` entries that it takes back."""
    made_again: tuple[int, ...] = ()

    has_effects = True


class Restored(Entry, frozen=True, tag="restored"):
    pass
