"""What can be undone and redone, as the log has it."""

from msgspec import Struct

from whorl.core.log.entries import Entry, FileEdited, Forked, Halt, Input, Reply, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK
from whorl.features.checkpoints.entries import Checkpoint, FilesChanged, Restored, Restoring

_EDITS_REMEMBERED = 200


class Prompt(Struct, frozen=True, array_like=True):
    """The `Input` that began a turn."""

    id: int
    parent: int
    is_users: bool


class Undo(Struct, frozen=True):
    """An undo: the last entry of the branch that it left, and what it did to the files."""

    left: int
    files: Restoring


class Turns(Fold):
    """The turns of the current branch."""

    prompts: list[Prompt] = []
    is_working: bool = False
    edited: dict[str, None] = {}
    """The paths whose diffs were shown, the latest last."""
    left: int = 0
    """The last entry of the branch that the latest rewind left."""
    undo: Undo | None = None
    """What `/redo` would take back."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Input():
                if self._begins_turn(entry):
                    self.prompts.append(Prompt(entry.id, entry.parent, entry.source == "user"))
                    self.undo = None
                self.is_working = True
            case Reply():
                self.is_working = bool(entry.message.calls)
            case Halt():
                self.is_working = False
            case Rewound():
                self.left = entry.left
                self.is_working = False
            case Restoring(redo=False):
                self.undo = Undo(self.left, entry)
            case Forked():  # the branch that was left stays with the other session
                self.undo = None
                self.is_working = False
            case FileEdited():
                self.edited.pop(entry.path, None)
                self.edited[entry.path] = None
                if len(self.edited) > _EDITS_REMEMBERED:
                    del self.edited[next(iter(self.edited))]

    def _begins_turn(self, entry: Input) -> bool:
        """Tell whether an input begins a turn. A gate's verdict, a job's end or a child's answer does not."""
        if entry.source == "user" or not self.prompts:
            return True
        is_message = entry.sender is not None
        return not self.is_working and (entry.source in (TICK, "goal") or is_message)


class RecordedStep(Struct, frozen=True, array_like=True):
    """The id of a step, with the turn and the workspace that it belongs to."""

    prompt: int
    root: str
    step: str


class Saved(Fold):
    """The checkpoints and steps of all branches."""

    # A checkpoint comes some entries after its prompt, so a branch can have the one without the other.
    whole_file = True

    by_prompt: dict[int, Checkpoint] = {}
    last_note: str = ""
    unfinished: Restoring | None = None
    standing: list[RecordedStep] = []
    """The steps that have not been undone, oldest first."""
    undone: dict[int, list[RecordedStep]] = {}
    """By the prompt whose undo took them back."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Checkpoint():
                self.by_prompt[entry.prompt] = entry
                self.last_note = entry.note
            case FilesChanged():
                self.standing.append(RecordedStep(entry.prompt, entry.root, entry.step))
            case Restoring():
                self.unfinished = entry
                if entry.redo:
                    self.standing += self.undone.pop(entry.prompt, [])
                elif entry.prompt:
                    self.undone[entry.prompt] = self.since(entry.prompt)
                    self.standing = [step for step in self.standing if step.prompt < entry.prompt]
            case Restored() | Forked():
                self.unfinished = None

    def since(self, prompt: int) -> list[RecordedStep]:
        """Return the steps of this prompt's turn and of all later ones, on any branch."""
        return [step for step in self.standing if step.prompt >= prompt]
