"""One reply as it streams, told as `message_update` events."""

from collections.abc import Callable

from whorl.frontends.rpc import prime_format
from whorl.frontends.rpc.prime_format import Json

_TYPES = {"text": "text", "reasoning": "thinking", "arguments": "toolCall"}


class Streaming:
    """A call's id is known only with the whole reply, so its `toolcall_end` is the first to have it."""

    def __init__(self, message: Json, emit: Callable[[Json], None]) -> None:
        self._message, self._emit = message, emit
        self._blocks: list[Json] = message["content"]
        self._ended: set[int] = set()
        emit({"type": "message_start", "message": message})

    def add(self, kind: str, text: str) -> None:
        wanted, blocks = _TYPES[kind], self._blocks
        if not blocks or blocks[-1]["type"] != wanted or (blocks[-1].get("arguments") and text.strip()):
            if blocks and blocks[-1]["type"] != "toolCall":
                self._end(len(blocks) - 1)
            call = {
                "id": "",
                "name": "ipython",
                "arguments": {},
                "partialArgs": "",
                "streamIndex": sum("id" in each for each in blocks),
            }
            blocks.append({"type": wanted, **(call if wanted == "toolCall" else {wanted: ""})})
            self._update(len(blocks) - 1, "start")
        block = blocks[-1]
        block[field := "partialArgs" if wanted == "toolCall" else wanted] += text
        if wanted == "toolCall":
            block["arguments"] = prime_format.arguments(block[field])
        self._update(len(blocks) - 1, "delta", delta=text)

    def finish(self, whole: Json) -> None:
        """A client that fell behind gets no deltas, so any block may be new here."""
        streamed, self._blocks = self._blocks, whole["content"]
        self._message = whole
        for index, block in enumerate(self._blocks):
            if index >= len(streamed):
                self._update(index, "start")
                self._update(index, "delta", delta=block.get(block["type"], ""))
            if index not in self._ended:
                self._end(index)
        self._emit({"type": "message_end", "message": whole})

    def _end(self, index: int) -> None:
        self._ended.add(index)
        block = self._blocks[index]
        self._update(
            index,
            "end",
            **{"toolCall": block} if block["type"] == "toolCall" else {"content": block[block["type"]]},
        )

    def _update(self, index: int, stage: str, **fields: object) -> None:
        event = {"type": f"{self._blocks[index]['type'].lower()}_{stage}", "contentIndex": index, **fields}
        self._emit({"type": "message_update", "message": self._message, "assistantMessageEvent": event})
