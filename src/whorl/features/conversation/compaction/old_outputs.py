"""Which old outputs can give way to pointers into `history`, and when that pays for the broken cache."""

import re
import zlib
from bisect import bisect_left

from msgspec import Struct

from whorl.core.log.context import message_of
from whorl.core.log.entries import CellResult, Compacted, Entry, Hidden, OutputsReplaced, Reply
from whorl.core.log.fold import Fold
from whorl.core.log.transcript import code_of
from whorl.core.messages import Image
from whorl.models import tokens
from whorl.models.spec import Price

_LEAST_OUTPUT = 150
"""Tokens. A pointer takes about 25, and a short output is often the very fact that the work needs."""
_OPEN_ERRORS = 8
"""An error that is mended by other code is never seen to close, so only the latest ones count as open."""
_INSTRUCTION_FILE = re.compile(r"\b(?:SKILL|AGENTS|CLAUDE|CLAUDE\.local)\.md\b")
_USUAL_PRICE = Price(input=1, output=5, cache_read=0.1, cache_write=1.25)


class CommandFailed(Entry, frozen=True, tag="command_failed"):
    """The running cell was given the result of a shell command whose exit code was not 0."""


class Output(Struct, frozen=True, array_like=True):
    """A long output that the context still shows. Its size and place are in estimated tokens."""

    size: int
    end: int


class Batch(Struct, frozen=True):
    """The outputs that are old enough to be replaced now. Sizes are in estimated tokens."""

    entries: tuple[int, ...]
    freed: int
    reread: int
    """How much of them the requests since the last batch or compaction have carried while they were old."""
    reach: int
    """How much has been added to the context from the first of them on."""

    def pays(self, rewritten: int, price: Price | None, has_long_cache: bool) -> bool:
        """Tell whether to replace them now, if `rewritten` cached tokens must then be sent as new text.

        Keeping an old output costs one cache read in every request. Replacing costs a cache write in the
        place of a read, once, for all that follows. Nobody knows how long a session will last, so the time
        to replace is when keeping has cost as much as replacing would. That never costs more than twice the
        best choice, and when outputs come at a steady rate it gives the cheapest size of batch.

        A model that costs nothing never pays: there a read takes no time, and a write takes a long one.
        """
        price = price or _USUAL_PRICE
        read = price.input if price.cache_read is None else price.cache_read
        write = 2 * price.input if has_long_cache else max(price.input, price.cache_write or 0)
        return self.reread * read > rewritten * (write - read)


class Outputs(Fold):
    """The long outputs in the context, without those that hold instructions."""

    shown: dict[int, Output] = {}
    open_errors: dict[int, int] = {}
    """The entry of each failed cell's output, by a checksum of its code, until that code is run again."""
    replaced: dict[int, int] = {}
    """The size of each output that was replaced since the last compaction."""
    added: int = 0
    """The size of all that has ever entered the context. Places are measured along this."""
    requests: list[int] = []
    """The place at which each request ended, since the last batch or compaction."""
    code_by_call: dict[str, str] = {}
    cell_has_failed: bool = False
    cell_has_instructions: bool = False

    def apply(self, entry: Entry) -> None:
        start = self.added
        if message := message_of(entry):
            self.added += tokens.estimate([message])
        match entry:
            case Reply():
                self.requests.append(start)
                self.code_by_call = {call.id: code_of(call) for call in entry.message.calls}
                self.cell_has_failed = self.cell_has_instructions = False
            case CommandFailed():
                self.cell_has_failed = True
            case CellResult():
                self._take(entry)
                self.cell_has_failed = self.cell_has_instructions = False
            case Hidden():
                gone = {number: self.shown.pop(number) for number in entry.entries if number in self.shown}
                if isinstance(entry, OutputsReplaced):
                    self.replaced |= {number: output.size for number, output in gone.items()}
                self.requests = []
            case Compacted():
                self.shown = {
                    number: output for number, output in self.shown.items() if number > entry.through
                }
                self.replaced = {}
                self.requests = []
            case _ if entry.gives_instructions:
                self.cell_has_instructions = True

    def older_than(self, recent: float) -> Batch | None:
        """Return the outputs after which the model has read `recent` more tokens, if there are any."""
        errors = set(self.open_errors.values())
        entries = []
        freed = reread = 0
        for number, output in self.shown.items():
            requests_while_old = len(self.requests) - bisect_left(self.requests, output.end + recent)
            if requests_while_old and number not in errors:
                entries.append(number)
                freed += output.size
                reread += output.size * requests_while_old
        if not entries:
            return None
        first = self.shown[entries[0]]
        return Batch(tuple(entries), freed, reread, reach=self.requests[-1] - first.end + first.size)

    def _take(self, result: CellResult) -> None:
        code = self.code_by_call.get(result.call_id, "")
        checksum = zlib.crc32(code.strip().encode())
        self.open_errors.pop(checksum, None)
        images = (block for block in result.content if isinstance(block, Image))
        size = sum(map(tokens.estimate_block, (*result.content[:1], *images)))
        if size < _LEAST_OUTPUT or self.cell_has_instructions or _INSTRUCTION_FILE.search(code):
            return
        self.shown[result.id] = Output(size, self.added)
        if result.status != "ok" or self.cell_has_failed:
            self.open_errors[checksum] = result.id
            self.open_errors = dict(list(self.open_errors.items())[-_OPEN_ERRORS:])
