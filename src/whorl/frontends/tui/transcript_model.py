"""From a log's entries, and the events between them, to blocks."""

from typing import Any

from whorl.frontends.tui.blocks.block import Block
from whorl.frontends.tui.blocks.cell import Cell, Draft, code_in
from whorl.frontends.tui.blocks.edit import Edit
from whorl.frontends.tui.blocks.event import Event, Output, Spawns
from whorl.frontends.tui.blocks.speech import Answer, Request, Thought

Entry = dict[str, Any]

_SHOWN_OTHERWISE = ("gate", "continuation")
_PROMPTINGS = {"goal": "Going on with the goal", "review": "Checking the work against the request"}


class TranscriptModel:
    def __init__(self, cwd: str = "") -> None:
        self.blocks: list[Block] = []
        self.earlier = 0
        """The entry before the first that it has, if there is one."""
        self.is_open = False
        self._cwd = cwd
        self._cells: dict[str, Cell] = {}
        """Those with no result yet, by call."""
        self._orphans: dict[str, Cell] = {}
        """Results whose calls are on an earlier page."""
        self._running: Cell | None = None
        self._streaming: dict[str, Answer | Thought | Draft] = {}

    @classmethod
    def of(cls, page: list[Entry], cwd: str) -> "TranscriptModel":
        story = cls(cwd)
        story.earlier = page[0].get("parent", 0) if page else 0
        for entry in page:
            story.apply(entry)
        return story

    def prepend(self, page: list[Entry]) -> None:
        older = TranscriptModel.of(page, self._cwd)
        for call, cell in older._cells.items():
            if orphan := self._orphans.pop(call, None):
                cell.end(orphan.status, orphan.output, orphan.seconds)
                self.blocks = [each for each in self.blocks if each is not orphan]
        self.blocks[:0], self.earlier = older.blocks, older.earlier
        self._orphans |= older._orphans

    def trim(self, kept: int) -> None:
        """What goes can be paged in again. Entries that follow each other in a branch have adjacent ids."""
        for place in range(len(self.blocks) - kept, 0, -1):
            if (
                (entry := self.blocks[place].entry)
                and self.blocks[place - 1].entry != entry
                and isinstance(self.blocks[place], Request | Cell)
            ):
                self.blocks, self.earlier = self.blocks[place:], entry - 1
                return

    def add(self, block: Block) -> None:
        """Much that the log records is also said in a status line, and should show once."""
        block.is_open |= self.is_open
        for other in self.blocks[-4:] if block.gist else ():
            if _repeats(block, other):
                return
            if _repeats(other, block):
                self.blocks.remove(other)
        self.blocks.append(block)

    def stream(self, kind: str, text: str) -> None:
        if kind == "output":
            if self._running:
                self._running.add_output(text)
            return
        if kind not in self._streaming:
            self._streaming[kind] = (
                Answer() if kind == "text" else Thought() if kind == "reasoning" else Draft()
            )
            self.add(self._streaming[kind])
        self._streaming[kind].text += text
        self._streaming[kind].changed()

    def drop_stream(self) -> None:
        if drafts := list(self._streaming.values()):
            self.blocks, self._streaming = [each for each in self.blocks if each not in drafts], {}

    def apply(self, entry: Entry) -> None:
        blocks = self._blocks_of(entry)
        if entry["type"] in ("reply", "failure", "halt"):
            self.drop_stream()
        for block in blocks:
            block.entry = entry["id"]
            self.add(block)

    def _blocks_of(self, entry: Entry) -> list[Block]:
        match entry:
            case {"type": "input", "content": content}:
                return _input(entry.get("source", "user"), content)
            case {"type": "reply", "message": {"content": content}}:
                return [block for each in content if (block := self._said(each))]
            case {"type": "cell_started", "call_id": call} if call in self._cells:
                self._running = self._cells[call]
                self._running.end("running", "")
            case {"type": "cell_result", "call_id": call, "content": content}:
                known, self._running = self._cells.pop(call, None), None
                cell = known or self._orphans.setdefault(call, Cell())
                cell.end(entry.get("status", "ok"), _text(content), entry.get("seconds", 0))
                return [] if known else [cell]
            case {"type": "spawned", "name": name}:
                if not (self.blocks and isinstance(last := self.blocks[-1], Spawns)):
                    return [Spawns(name)]
                last.names.append(name)
                last.changed()
            case {"type": "shell", "command": command, "output": output, "exit_code": code}:
                return [shell(command, output, code)]
            case {"type": "file_edited", "path": path, "diff": diff}:
                return [Edit(path.removeprefix(f"{self._cwd}/"), diff)]
            case _ if event := _event(entry):
                return [event]
        return []

    def _said(self, said: Entry) -> Block | None:
        if said["type"] == "call":
            return self._cells.setdefault(said["id"], Cell(code_in(said["arguments"])))
        if not said["text"].strip():
            return None
        # The block that streamed stays, and so does the place of whoever is reading it.
        kind, key = (Answer, "text") if said["type"] == "text" else (Thought, "reasoning")
        if streamed := self._streaming.pop(key, None):
            self.blocks.remove(streamed)
        block = streamed or kind()
        block.text = said["text"]
        block.changed()
        return block


def shell(command: str, output: str, code: int, note: str = "") -> Cell:
    (cell := Cell(command, "shell", note)).end(f"exit code {code}" if code else "ok", output)
    return cell


def _input(source: str, content: list[Entry]) -> list[Block]:
    if source == "user":
        *attached, last = content
        names = [
            each["text"].split("\n")[0].removeprefix('<file name="').removesuffix('">')
            for each in attached
            if "text" in each
        ]
        return [Request(last.get("text", "(image)"), [each.removesuffix(":") for each in names])]
    text, (role, _, name) = _text(content), source.partition(" ")
    if role in ("child", "sibling"):
        is_answer = text.startswith("Its answer")
        return [
            Event(
                "agent",
                f"{name} {'answers' if is_answer else 'says'}",
                text.partition("\n")[2] if is_answer else text,
            )
        ]
    if source in _PROMPTINGS:
        return [Event("goal", _PROMPTINGS[source], text, rows=0)]
    return (
        []
        if source in _SHOWN_OTHERWISE
        else [Event("goal" if source == "schedule" else "note", *_split(text))]
    )


def _event(entry: Entry) -> Event | None:
    match entry:
        case {"type": "compacted", "summary": summary}:
            return Event("compaction", "Compacted the context", summary, rows=0)
        case {"type": "failure", "fault": fault} if fault["kind"] != "cancelled":
            return Event("note", fault["message"])
        case {"type": "retry", "reason": reason}:
            return Event("retry", reason)
        case {"type": "gate", "command": command, "verdict": verdict, "passed": passed}:
            title = f"The gate `{command}` {verdict}."
            return Event(
                "passed" if passed else "failed", title, entry.get("output", ""), rows=0 if passed else 4
            )
        case {"type": "refined", "text": text, "status": status}:
            return Event("error" if status == "failed" else "refinement", *_split(text), rows=8)
        case {"type": "goal", "objective": objective}:
            return Event("goal", "Goal", objective)
        case {"type": "goal_changed", "status": status}:
            return Event("goal", f"The goal is {status}.", entry.get("note", ""))
        case {"type": "run_ended", "summary": summary}:
            return Event("goal", *_split(summary), rows=12)
        case {"type": "violation", "detail": detail}:
            return Event("error", f"Refused: {detail}" if entry["kind"] == "denied" else detail)
        case {"type": "halt", "text": text}:
            return Event("note" if entry["reason"] == "interrupted" else "error", text)
    return None


def _repeats(lesser: Block, other: Block) -> bool:
    is_note = isinstance(lesser, Event) and lesser.kind == "note"
    is_telling = isinstance(other, Event) and other.kind != "note"
    return is_telling and (is_note or isinstance(lesser, Output)) and lesser.gist.rstrip(".") in other.gist


def _split(text: str) -> tuple[str, str]:
    title, _, detail = text.strip().partition("\n")
    return title, detail


def _text(content: list[Entry]) -> str:
    return "\n".join(each.get("text", "(image)") for each in content)
