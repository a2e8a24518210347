"""Warning an agent that keeps running the same cells, and then stopping it."""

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
"""The same code with new output may repeat this many times as often."""
_INCIDENTAL = re.compile(r"<cell \d+>|cell-\d+\.txt|0x[0-9a-f]{6,}")


class RepeatCounts(Fold):
    """How many cells in a row have repeated a recent one's code, or its code and output."""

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
            case CellResult() if entry.call_id in self.calls:
                code = self.calls[entry.call_id]
                cell = (code, zlib.crc32(_INCIDENTAL.sub("", text_of(entry.content)).encode()))
                is_same_code = any(code == earlier for earlier, _ in self.recent)
                is_same_output = cell in self.recent and entry.seconds < _WAITING
                self.same_code = self.same_code + 1 if is_same_code else 0
                self.same_output = self.same_output + 1 if is_same_output else 0
                self.warned &= is_same_code
                self.recent = [*self.recent, cell][-_LONGEST_CYCLE:]
            case Notice(source=source) if source == _SOURCE:
                self.warned = True
            case Input(source="user") | Halt():
                self._forget()
            case Input(source=source) if source == TICK and not self.calls:  # a schedule rightly repeats
                self._forget()

    def _forget(self) -> None:
        self.recent = []
        self.same_code = self.same_output = 0
        self.warned = False


class Repeats(Feature, TurnRole):
    folds = (RepeatCounts,)

    async def before_request(self) -> Proposal:
        repeats = self.agent.log.fold(RepeatCounts)
        limit = self.agent.settings.repeat_limit
        share = max(repeats.same_output, repeats.same_code / _LENIENCY) / limit if limit else 0
        if share < 0.5:
            return ()
        what = f"{repeats.same_code} times in a row"
        if repeats.same_output * _LENIENCY >= repeats.same_code:
            what = f"{repeats.same_output} times in a row, with the same output"
        if share >= 1:
            text = f"Stopped: the model repeated a cell {what}. The limit is the setting repeatLimit."
            return [Halt("failed", text, "repetition")]
        advice = "Try something else, loop inside one cell, or say what blocks you. More repeats end the run."
        return () if repeats.warned else [Notice(_SOURCE, f"You have repeated a cell {what}. {advice}")]
