"""Which answer belongs to which message, when several clients talk to one session."""

import msgspec

from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry, Halt, Input
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK

_REMEMBERED = 256


class Answers(Fold):
    """The answers to recent messages. A message delivered at rest begins an exchange; steering joins one."""

    turn: Turn = msgspec.field(default_factory=Turn)
    current: list[str] = []
    """The keys of the messages in the latest exchange."""
    earlier: dict[str, str] = {}
    """By key, the answers that ended the exchanges before it."""
    ending: Halt | str | None = None
    """How the latest exchange ended, if the agent has worked only on schedules' ticks since."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Input(source="user"):
                if not self.turn.wants_reply or self.ending is not None:
                    self._begin_exchange()
                if entry.key:
                    self.current.append(entry.key)
            case Input() if entry.source != TICK:
                self.ending = None
            case Input() if self.ending is None and not self.turn.wants_reply:
                self.ending = self.turn.halt or self.turn.answer or ""
        self.turn.apply(entry)

    def _begin_exchange(self) -> None:
        answer = self.turn.answer if self.ending is None else self.ending
        if isinstance(answer, str):
            self.earlier |= dict.fromkeys(self.current, answer)
        self.current = []
        self.ending = None
        while len(self.earlier) > _REMEMBERED:
            del self.earlier[next(iter(self.earlier))]
