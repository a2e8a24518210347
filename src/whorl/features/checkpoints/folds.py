"""What can be undone and redone, as the log has it."""

from msgspec import Struct

from whorl.core.log.entries import (
    CellResult,
    CellStarted,
    Entry,
    FileEdited,
    Forked,
    Halt,
    Input,
    Reply,
    Rewound,
)
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK
from whorl.features.checkpoints.entries import Checkpoint, FilesChanged, Restored, Restoring

NOT_BY_CELL = "an earlier release of Whorl did not save the files after each cell"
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
            case CellStarted():
                self.undo = None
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
    """What a `FilesChanged` entry says."""

    id: int
    prompt: int
    root: str
    step: str
    cell: int
    snapshot: str
    position: int
    """The entry as of which it holds: its own, or the result of its cell if that was logged first."""


class Move(Struct, frozen=True, array_like=True):
    """What a `Restoring` entry did to the steps, which go by the ids of their entries."""

    id: int
    taken_back: tuple[int, ...]
    made_again: tuple[int, ...]


class Saved(Fold):
    """The checkpoints and steps of all branches."""

    # A checkpoint comes some entries after its prompt, so a branch can have the one without the other.
    whole_file = True

    by_prompt: dict[int, Checkpoint] = {}
    last_note: str = ""
    unfinished: Restoring | None = None
    steps: list[RecordedStep] = []
    moves: list[Move] = []
    not_standing: set[int] = set()
    """The steps that are taken back at present."""
    undone: dict[int, tuple[int, ...]] = {}
    """By the prompt whose undo took them back."""
    last_cells: dict[int, int] = {}
    """The last cell of each turn that ran any, by its prompt."""
    last_cell: int = 0
    last_result: int = 0
    """The result of `last_cell`, once there is one."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Checkpoint():
                self.by_prompt[entry.prompt] = entry
                self.last_note = entry.note
            case CellStarted():
                self.last_cell, self.last_result = entry.id, 0
                self.last_cells[next(reversed(self.by_prompt), 0)] = entry.id
            case CellResult():
                self.last_result = self.last_result or entry.id
            case FilesChanged():
                # Earlier releases named no cell and no snapshot.
                is_last_cells = (entry.cell and entry.cell == self.last_cell) or not entry.snapshot
                position = (is_last_cells and self.last_result) or entry.id
                fields = (entry.prompt, entry.root, entry.step, entry.cell, entry.snapshot)
                self.steps.append(RecordedStep(entry.id, *fields, position))
            case Restoring():
                self.unfinished = entry
                move = self._move_of(entry)
                self.moves.append(move)
                self.not_standing = self.not_standing.union(move.taken_back).difference(move.made_again)
            case Restored() | Forked():
                self.unfinished = None

    @property
    def standing(self) -> list[RecordedStep]:
        """The steps that have not been taken back, oldest first."""
        return [step for step in self.steps if step.id not in self.not_standing]

    def standing_after(self, entry: int) -> list[RecordedStep]:
        """Return the steps that were standing just after an entry, oldest first."""
        gone: set[int] = set()
        for move in self.moves:
            if move.id <= entry:
                gone = gone.union(move.taken_back).difference(move.made_again)
        return [step for step in self.steps if step.position <= entry and step.id not in gone]

    def snapshot_after(self, entry: int) -> tuple[str, str]:
        """Return the root and the id of the last snapshot as of an entry, or empty strings."""
        named = [(prompt, each.root, each.snapshot or "") for prompt, each in self.by_prompt.items()]
        named += [(step.position, step.root, step.snapshot) for step in self.steps]
        earlier = sorted((row for row in named if row[0] <= entry), key=lambda row: row[0])
        return earlier[-1][1:] if earlier else ("", "")

    def why_not_recorded(self, entry: int) -> str | None:
        """Return a clause that says why, unless steps tell what every cell since an entry did."""
        for prompt in (prompt for prompt, cell in self.last_cells.items() if cell > entry):
            checkpoint = self.by_prompt.get(prompt)
            if not (checkpoint and checkpoint.snapshot):
                why = f", because {checkpoint.note}" if checkpoint else ""
                return f"the files were not saved in every turn{why}"
            if not checkpoint.has_steps:
                return NOT_BY_CELL
        if any(not step.snapshot and step.prompt <= entry < step.position for step in self.steps):
            return NOT_BY_CELL
        return None

    def since(self, prompt: int) -> list[RecordedStep]:
        """Return the steps of this prompt's turn and of all later ones, on any branch."""
        return [step for step in self.standing if step.prompt >= prompt]

    def _move_of(self, entry: Restoring) -> Move:
        taken_back = entry.taken_back
        if entry.prompt and entry.redo:
            taken_back = self.undone.pop(entry.prompt, ())
        elif entry.prompt:
            taken_back = self.undone[entry.prompt] = tuple(step.id for step in self.since(entry.prompt))
        if entry.redo:
            return Move(entry.id, entry.made_again, taken_back)
        return Move(entry.id, taken_back, entry.made_again)
