"""One reply as it streams, told as `message_update` events."""

from collections.abc import Callable

from whorl.core.stubs import Json
from whorl.frontends.rpc import prime_format

_TYPES = {"text": "text", "reasoning": "thinking", "arguments": "toolCall"}


class Streaming:
    """A reply in progress. A call's id comes only with the whole reply, so `toolcall_end` first has it."""

    def __init__(self, message: Json, emit: Callable[[Json], None]) -> None:
        self._message = message
        self._emit = emit
        self._blocks: list[Json] = message["content"]
        self._ended: set[int] = set()
        emit({"type": "message_start", "message": message})

    def add(self, kind: str, text: str) -> None:
        wanted = _TYPES[kind]
        last = self._blocks[-1] if self._blocks else {}
        if last.get("type") != wanted or (last.get("arguments") and text.strip()):
            self._begin(wanted)
        block = self._blocks[-1]
        if wanted == "toolCall":
            block["partialArgs"] += text
            block["arguments"] = prime_format.arguments(block["partialArgs"])
        else:
            block[wanted] += text
        self._update(len(self._blocks) - 1, "delta", delta=text)

    def finish(self, whole: Json) -> None:
        """End the reply. A client that fell behind gets no deltas, so any block may be new here."""
        streamed = self._blocks
        self._blocks = whole["content"]
        self._message = whole
        for index, block in enumerate(self._blocks):
            if index >= len(streamed):
                self._update(index, "start")
                self._update(index, "delta", delta=block.get(block["type"], ""))
            if index not in self._ended:
                self._end(index)
        self._emit({"type": "message_end", "message": whole})

    def _begin(self, kind: str) -> None:
        if self._blocks and self._blocks[-1]["type"] != "toolCall":
            self._end(len(self._blocks) - 1)
        calls = sum("id" in block for block in self._blocks)
        empty_call = {"id": "", "name": "ipython", "arguments": {}, "partialArgs": "", "streamIndex": calls}
        self._blocks.append({"type": kind, **(empty_call if kind == "toolCall" else {kind: ""})})
        self._update(len(self._blocks) - 1, "start")

    def _end(self, index: int) -> None:
        self._ended.add(index)
        block = self._blocks[index]
        fields = {"toolCall": block} if block["type"] == "toolCall" else {"content": block[block["type"]]}
        self._update(index, "end", **fields)

    def _update(self, index: int, stage: str, **fields: object) -> None:
        event = {"type": f"{self._blocks[index]['type'].lower()}_{stage}", "contentIndex": index, **fields}
        self._emit({"type": "message_update", "message": self._message, "assistantMessageEvent": event})
