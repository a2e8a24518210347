"""Scripts for a session and its attempts on one scripted model."""

import re
import threading
from collections.abc import Callable, Sequence

from testbed.scratch import Scratch, eventually
from testbed.scripted import Asked, ScriptedModel, Step, run

_BRIEF = re.compile(r"You are attempt (\d+) of")


class Rivals:
    """Each attempt takes the step that its own history has reached, and the session takes `root` in order.

    A string that starts with `>` is a cell. Past its last step, an agent says "ok".
    """

    def __init__(self, model: ScriptedModel, *attempts: Sequence[Step], root: Sequence[Step] = ()) -> None:
        self._model = model
        self._attempts = attempts
        self._root = list(root)
        model.otherwise = self._answer

    def requests(self, number: int = 0) -> list[Asked]:
        """The turns of an attempt, or with 0 those of the session itself."""
        return [
            each for each in self._model.requests if each.purpose == "turn" and place_of(each)[0] == number
        ]

    def _answer(self, asked: Asked) -> Step:
        number, taken = place_of(asked)
        if number:
            steps = self._attempts[number - 1]
            step = steps[taken] if taken < len(steps) else "ok"
        else:
            step = self._root.pop(0) if self._root else "ok"
        while callable(step):
            step = step(asked)
        return run(step[1:].lstrip()) if isinstance(step, str) and step.startswith(">") else step


def place_of(asked: Asked) -> tuple[int, int]:
    """Return which attempt asks, or 0, and how many replies it has had since its brief."""
    number = replies = 0
    for message, text in zip(asked.body["messages"], asked.texts(), strict=True):
        replies += message["role"] == "assistant"
        if message["role"] == "user" and "The attempts are over." in text:
            number = 0
        elif message["role"] == "user" and (brief := _BRIEF.search(text)):
            number, replies = int(brief[1]), 0
    return number, replies


def once(condition: Callable[[], object], step: Step) -> Step:
    """A step that is taken only when the condition holds."""

    def wait(_: Asked) -> Step:
        eventually(condition, 90)
        return step

    return wait


def held(event: threading.Event, step: Step) -> Step:
    """A step that is taken only when the event is set."""
    return once(event.is_set, step)


def states(whorl: Scratch) -> dict[int, str]:
    """The latest state of each attempt that has changed, by its number."""
    changes = whorl.entries("attempt_changed")
    return {row["attempt"]["number"]: row["attempt"].get("state", "working") for row in changes}
