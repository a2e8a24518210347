"""The blocks of a conversation, kept current as items arrive."""

from dataclasses import dataclass, field

from whorl.client import items
from whorl.frontends.tui.attempts import EndedRound
from whorl.frontends.tui.blocks import (
    Answer,
    Block,
    Cell,
    Draft,
    Edit,
    Event,
    Fault,
    Offered,
    Reasoning,
    Spawns,
    UserMessage,
    code_in,
)

Streamed = Answer | Reasoning | Draft

_STREAMED: dict[str, type[Streamed]] = {"text": Answer, "reasoning": Reasoning, "arguments": Draft}


@dataclass(eq=False)
class TranscriptModel:
    cwd: str = ""
    earlier: int = 0
    """The entry before the first that it has, or 0."""
    blocks: list[Block] = field(default_factory=list)
    is_open: bool = False
    offered: Offered | None = None
    """The block whose offer stands."""
    _cells: dict[str, Cell] = field(default_factory=dict)
    """Those with no result yet, by call."""
    _orphans: dict[str, Cell] = field(default_factory=dict)
    """Results whose calls are on an earlier page."""
    _running: Cell | None = None
    _streaming: dict[str, Streamed] = field(default_factory=dict)

    @classmethod
    def of(cls, page: list[items.Logged], cwd: str) -> "TranscriptModel":
        model = cls(cwd, page[0].parent if page else 0)
        for logged in page:
            model.apply(logged)
        return model

    def prepend(self, page: list[items.Logged]) -> None:
        older = TranscriptModel.of(page, self.cwd)
        for call, cell in older._cells.items():
            if orphan := self._orphans.pop(call, None):
                cell.number = cell.number or orphan.number
                cell.update(orphan.status, orphan.output, orphan.seconds)
                self.blocks = [block for block in self.blocks if block is not orphan]
        self.blocks[:0] = older.blocks
        self.earlier = older.earlier
        self._orphans |= older._orphans

    def trim(self, kept: int) -> None:
        """Drop old blocks, which can be paged in again. Neighbours in a branch have adjacent ids."""
        for place in range(len(self.blocks) - kept, 0, -1):
            block = self.blocks[place]
            starts_an_entry = block.entry and self.blocks[place - 1].entry != block.entry
            if starts_an_entry and isinstance(block, UserMessage | Cell):
                self.blocks = self.blocks[place:]
                self.earlier = block.entry - 1
                return

    def add(self, block: Block) -> None:
        block.is_open |= self.is_open
        self.blocks.append(block)

    def stream(self, delta: items.Delta) -> None:
        if delta.kind == "output":
            if self._running:
                self._running.add_output(delta.text)
            return
        if delta.kind not in self._streaming:
            self._streaming[delta.kind] = _STREAMED[delta.kind]()
            self.add(self._streaming[delta.kind])
        self._streaming[delta.kind].text += delta.text
        self._streaming[delta.kind].changed()

    def drop_stream(self) -> None:
        if drafts := list(self._streaming.values()):
            self.blocks = [block for block in self.blocks if block not in drafts]
            self._streaming = {}

    def apply(self, logged: items.Logged) -> None:
        blocks = self._blocks_of(logged.item)
        if isinstance(logged.item, items.CellStart):
            self._number_cell(logged.item.call, logged.id)
        if isinstance(logged.item, items.Reply | items.Failure | items.Halt):
            self.drop_stream()
        match logged.item:
            case items.Event(kind="retry") | items.Halt(reason="failed"):  # each quotes the fault before it
                self._drop_fault()
            case items.Message() | items.Rewind() | items.Event(ends_offer=True):
                self.end_offer()
        for block in blocks:
            block.entry = logged.id
            self.add(block)

    def end_offer(self) -> None:
        if self.offered:
            self.offered.name_key(None)
        self.offered = None

    def _blocks_of(self, item: items.Item | None) -> list[Block]:
        match item:
            case items.Message():
                return [UserMessage(item)]
            case items.Prompt():
                return self._blocks_of(item.event)
            case items.Reply():
                return list(filter(None, map(self._block_of_part, item.parts)))
            case items.CellStart() if item.call in self._cells:
                self._running = self._cells[item.call]
                self._running.update("running", "")
            case items.CellResult():
                return self._end_cell(item)
            case items.Spawn():
                return self._spawned(item.name)
            case items.Shell():
                return [Cell.of_shell(item)]
            case items.Edit():
                return [Edit(item.path.removeprefix(f"{self.cwd}/"), item.diff, item.note)]
            case items.Event(attempts=items.Attempts(has_ended=True) as round):
                return [EndedRound(item, round)]
            case items.Event(attempts=items.Attempts()) if item.child:  # the panel above the prompt has it
                return []
            case items.Event(offer=items.Offer() as offer):
                self.end_offer()
                self.offered = Offered(item.kind, offer)
                return [self.offered]
            case items.Event(level="status" | "line" | "transcript"):
                return [Event(item.kind, item.title, item.detail, item.rows)]
            case items.Failure() if item.kind != "cancelled":
                return [Fault("note", item.text)]
            case items.Halt():
                return [Event("note" if item.reason == "interrupted" else "error", item.text)]
        return []

    def _block_of_part(self, part: items.Text | items.Reasoning | items.Cell) -> Block | None:
        if isinstance(part, items.Cell):
            code = code_in(part.code) if part.language == "json" else part.code
            return self._cells.setdefault(part.call, Cell(code))
        if not part.text.strip():
            return None
        # The block that streamed stays, and so does the place of whoever is reading it.
        if streamed := self._streaming.pop(part.tag, None):
            self.blocks.remove(streamed)
        block = streamed or _STREAMED[part.tag]()
        block.text = part.text
        block.changed()
        return block

    def _number_cell(self, call: str, number: int) -> None:
        cell = self._cells.get(call) or self._orphans.setdefault(call, Cell())
        cell.number = number

    def _end_cell(self, result: items.CellResult) -> list[Block]:
        self._running = None
        known = self._cells.pop(result.call, None)
        cell = known or self._orphans.setdefault(result.call, Cell())
        output = "" if result.is_silent else items.text_of(result.parts, image="(image)")
        cell.update(result.status, output, result.seconds)
        return [] if known else [cell]

    def _spawned(self, name: str) -> list[Block]:
        match self.blocks[-1:]:
            case [Spawns() as together]:
                together.names.append(name)
                together.changed()
                return []
        return [Spawns([name])]

    def _drop_fault(self) -> None:
        last = next((block for block in reversed(self.blocks) if block.entry), None)
        if isinstance(last, Fault):
            self.blocks.remove(last)
