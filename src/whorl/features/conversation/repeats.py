"""Stops an agent that goes round in circles: first with a word, then for good."""

import re
import zlib

from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.core.log.entries import CellResult, Entry, Halt, Input, Notice, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import TICK
from whorl.core.messages import text_of

_SOURCE = "repeats"
_LONGEST_CYCLE = 4
_WAITING = 10.0
"""Seconds. A cell that takes this long is polling, which may rightly give the same output many times."""
_LENIENCY = 10
_INCIDENTAL = re.compile(r"<cell \d+>|cell-\d+\.txt|0x[0-9a-f]{6,}")


class RepeatCounts(Fold):
    recent: list[tuple[int, int]] = []
    """Checksums of the last few cells' code and output."""
    calls: dict[str, int] = {}
    same_code: int = 0
    same_output: int = 0
    warned: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Reply(message=message):
                self.calls = {call.id: zlib.crc32(call.arguments.encode()) for call in message.calls}
                if len(self.calls) > 1:  # a batch is one decision, however much it repeats itself
                    self.calls = {message.calls[-1].id: zlib.crc32(str(list(self.calls.values())).encode())}
            case CellResult() if (code := self.calls.get(entry.call_id)) is not None:
                cell = (code, zlib.crc32(_INCIDENTAL.sub("", text_of(entry.content)).encode()))
                self.same_code = self.same_code + 1 if any(code == each for each, _ in self.recent) else 0
                self.same_output = (
                    self.same_output + 1 if cell in self.recent and entry.seconds < _WAITING else 0
                )
                self.warned &= self.same_code > 0
                self.recent = [*self.recent, cell][-_LONGEST_CYCLE:]
            case Notice(source=source) if source == _SOURCE:
                self.warned = True
            case Input(source="user") | Halt():
                self._forget()
            case Input(source=source) if source == TICK and not self.calls:  # a schedule rightly repeats
                self._forget()

    def _forget(self) -> None:
        self.recent, self.same_code, self.same_output, self.warned = [], 0, 0, False


class Repeats(Feature, TurnRole):
    folds = (RepeatCounts,)

    async def before_request(self) -> Proposal:
        repeats, limit = self.agent.log.fold(RepeatCounts), self.agent.settings.repeat_limit
        if not limit or (share := max(repeats.same_output, repeats.same_code / _LENIENCY) / limit) < 0.5:
            return ()
        stuck = repeats.same_output * _LENIENCY >= repeats.same_code
        what = (
            f"{repeats.same_output} times in a row, with the same output"
            if stuck
            else f"{repeats.same_code} times in a row"
        )
        if share >= 1:
            text = f"Stopped: the model repeated a cell {what}. The limit is the setting repeatLimit."
            return [Halt("failed", text, "repetition")]
        advice = "Try something else, loop inside one cell, or say what blocks you. More repeats end the run."
        return () if repeats.warned else [Notice(_SOURCE, f"You have repeated a cell {what}. {advice}")]
