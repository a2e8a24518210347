"""`checklist`: the requirements of a long task, kept in view of the model and the user."""

from collections.abc import Sequence

from msgspec import Struct

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.client.items import Event, Item
from whorl.core.errors import UsageError
from whorl.core.log.entries import Compacted, Entry, Notice, Reply
from whorl.core.log.fold import Fold

_SOURCE = "checklist"
_MOST_STEPS = 50
_LONGEST_STEP = 300
_REPLIES_BETWEEN_REMINDERS = 15


class Step(Struct, frozen=True):
    text: str
    is_done: bool = False


class ChecklistChanged(Entry, frozen=True, tag="checklist"):
    """The whole checklist, from here on."""

    steps: tuple[Step, ...]

    is_taken_from_attempts = True


class ChecklistState(Fold):
    steps: tuple[Step, ...] = ()
    replies_since_shown: int = 0

    def apply(self, entry: Entry) -> None:
        match entry:
            case ChecklistChanged():
                self.steps = entry.steps
                self.replies_since_shown = 0
            case Compacted() | Notice(source="checklist"):
                self.replies_since_shown = 0
            case Reply():
                self.replies_since_shown += 1


class Checklist(Feature, TurnRole):
    guide = "Track a long task's requirements with `checklist.set([...])` and `checklist.done(item)`."
    folds = (ChecklistState,)

    @staticmethod
    def item_for(entry: Entry) -> Item | None:
        if isinstance(entry, ChecklistChanged):
            return Event.of_text("goal", _described(entry.steps), rows=_MOST_STEPS)
        return None

    async def carry_over(self) -> Sequence[str]:
        return [_described(self._steps)] if self._steps else ()

    async def before_request(self) -> Proposal:
        is_due = self.agent.log.fold(ChecklistState).replies_since_shown >= _REPLIES_BETWEEN_REMINDERS
        if is_due and not all(step.is_done for step in self._steps):
            return [Notice(_SOURCE, _described(self._steps))]
        return ()

    @command("checklist.set", kernel=True)
    async def set(self, items: list[str]) -> str:
        """Replace your checklist, which the user sees too. Items that were done stay done; [] clears it.

        Example:
            checklist.set(["parse dates", "add a test"])
        """
        texts = dict.fromkeys(map(self._tidied, items))
        if len(texts) > _MOST_STEPS or not all(0 < len(text) <= _LONGEST_STEP for text in texts):
            raise UsageError(f"Give up to {_MOST_STEPS} items, each of 1 to {_LONGEST_STEP} characters.")
        done = {step.text for step in self._steps if step.is_done}
        return self._change(tuple(Step(text, text in done) for text in texts))

    @command("checklist.done", kernel=True)
    async def done(self, item: str | int | list[str | int]) -> str:
        """Tick an item, or a list of them, by its text, a part that only it has, or its number from 1.

        Example:
            checklist.set(["parse dates", "add a test"])
            checklist.done("parse")
        """
        ticked = [self._find(name) for name in (item if isinstance(item, list) else [item])]
        return self._change(tuple(Step(step.text, step.is_done or step in ticked) for step in self._steps))

    @command("checklist.show", slash="checklist", kernel=True, any_agent=True)
    async def show(self) -> str:
        """Show the checklist of the task in hand.

        Example:
            checklist.show()
        """
        return _described(self._steps)

    @property
    def _steps(self) -> tuple[Step, ...]:
        return self.agent.log.fold(ChecklistState).steps

    def _tidied(self, text: str) -> str:
        """Return an item's text as the log keeps it."""
        return self.agent.secrets.mask_known(" ".join(text.split()))

    def _change(self, steps: tuple[Step, ...]) -> str:
        if steps != self._steps:
            self.agent.append(ChecklistChanged(steps))
        return _described(steps)

    def _find(self, name: str | int) -> Step:
        steps = self._steps
        if isinstance(name, int):
            found = [step for number, step in enumerate(steps, 1) if number == name]
        else:
            text = self._tidied(name)
            exact = [step for step in steps if step.text == text]
            found = exact or [step for step in steps if text.casefold() in step.text.casefold()]
        if len(found) != 1:
            problem = "Several items match" if found else "No item matches"
            raise UsageError(f"{problem} {name!r}, so nothing was ticked. {_described(steps)}")
        return found[0]


def _described(steps: Sequence[Step]) -> str:
    if not steps:
        return "The checklist is empty."
    heading = f"Checklist: {sum(step.is_done for step in steps)} of {len(steps)} done."
    rows = (f"{number}. [{'x' if step.is_done else ' '}] {step.text}" for number, step in enumerate(steps, 1))
    return "\n".join((heading, *rows))
