"""Which answer belongs to which message, when several clients talk to one session."""

import msgspec

from whorl.agent.turn import Turn
from whorl.core.log.entries import Entry, Halt, Input
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK

_REMEMBERED = 256


class Answers(Fold):
    """Steering joins the exchange in hand. A user's message that is delivered at rest begins the next."""

    turn: Turn = msgspec.field(default_factory=Turn)
    current: list[str] = []
    """The keys of the messages in the latest exchange."""
    earlier: dict[str, str] = {}
    """By key, the answers that ended the exchanges before it."""
    ending: Halt | str | None = None
    """How the latest exchange ended, if the agent has worked only on schedules' ticks since."""

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Input) and entry.source == "user":
            if not self.turn.wants_reply or self.ending is not None:
                if isinstance(answer := self.turn.answer if self.ending is None else self.ending, str):
                    self.earlier |= dict.fromkeys(self.current, answer)
                self.current, self.ending = [], None
                while len(self.earlier) > _REMEMBERED:
                    del self.earlier[next(iter(self.earlier))]
            self.current += [entry.key] if entry.key else []
        elif isinstance(entry, Input) and entry.source != TICK:
            self.ending = None
        elif isinstance(entry, Input) and self.ending is None and not self.turn.wants_reply:
            self.ending = self.turn.halt or self.turn.answer or ""
        self.turn.apply(entry)
