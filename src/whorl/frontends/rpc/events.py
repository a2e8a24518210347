"""Translating what the daemon says of a session into Prime Agent's events."""

import datetime
import time
from collections.abc import Callable

from whorl.core.stubs import Json
from whorl.frontends.rpc import prime_format

_LIVE_OUTPUT = 16_000
_CUT_OFF = "The run was cut off."
_BLOCK_TYPES = {"text": "text", "reasoning": "thinking", "arguments": "toolCall"}


def header(opened: Json) -> Json:
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    session = {"id": opened["session"], "timestamp": now, "cwd": opened["cwd"]}
    return {"type": "session", "version": 3, **session, "rlmDepth": 0}


class Streaming:
    """A reply in progress. A call's id comes only with the whole reply, so `toolcall_end` first has it."""

    def __init__(self, message: Json, emit: Callable[[Json], None]) -> None:
        self._message = message
        self._emit = emit
        self._blocks: list[Json] = message["content"]
        self._ended: set[int] = set()
        emit({"type": "message_start", "message": message})

    def add(self, kind: str, text: str) -> None:
        wanted = _BLOCK_TYPES[kind]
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


class Events:
    """The state of the current run, turn and reply, which decides what events each entry causes."""

    def __init__(self, emit: Callable[[Json], None]) -> None:
        """`emit` must encode an event at once, since its message goes on changing."""
        self.model: Json = {}
        self.is_running = self.is_compacting = self.owes_a_reply = False
        self.compaction: Json | None = None
        """The latest."""
        self._emit = emit
        self._messages: list[Json] = []
        self._is_in_turn = False
        self._streaming: Streaming | None = None
        self._reply: Json | None = None
        self._calls: dict[str, Json] = {}
        self._results: list[Json] = []
        self._running = self._output = self._fault = ""
        self._attempt = self._tokens = 0
        self._reason = "threshold"

    def hear(self, message: Json) -> None:
        match message.get("entry") or message.get("event") or {}:
            case {"type": "delta", "kind": "output", "text": text} if self._running in self._calls:
                self._output = (self._output + text)[-_LIVE_OUTPUT:]
                partial = {"content": [{"type": "text", "text": self._output}], "details": {"status": "ok"}}
                self._emit(self._tool_event("update", self._running) | {"partialResult": partial})
            case {"type": "delta", "kind": kind, "text": text} if kind != "output":
                self._stream().add(kind, text)
            case {"type": "reconnecting"} if self._streaming:
                self._fail({}, "aborted", "The daemon restarted.")
            case {"id": _} as entry:
                self._apply(entry)

    def cut_off(self) -> None:
        """End a run of which no more will be heard, and whatever had begun in it."""
        for call in list(self._calls):
            content = [{"type": "text", "text": _CUT_OFF}]
            result = {"call_id": call, "status": "interrupted", "content": content, "time": time.time()}
            self._apply({"type": "cell_result", **result})
        if self.owes_a_reply or self._streaming:
            self._halted({"time": time.time()}, "aborted", _CUT_OFF)
        self._end_compaction(None, aborted=True)
        self.end_run()

    def end_run(self) -> None:
        if self.is_running:
            self._end_turn()
            self._emit({"type": "agent_end", "messages": self._messages})
        self.is_running = self.owes_a_reply = False
        self._messages = []

    def say(self, kind: str, text: str) -> None:
        self._emit_message(prime_format.custom(kind, text, True) | {"timestamp": round(time.time() * 1000)})

    def _apply(self, entry: Json) -> None:
        message = prime_format.message(entry, self.model)
        match entry:
            case {"type": "input"} if message:
                self._begin_turn()
                self.owes_a_reply = True
                self._emit_message(message)
            case {"type": "notice"} if message:
                self._emit_message(message)
            case {"type": "reply"} if message:
                self._tokens = message["usage"]["totalTokens"]
                self.owes_a_reply = message["stopReason"] != "stop"
                self._end_retries(success=True)
                self._replied(message)
            case {"type": "failure", "fault": fault}:
                self._reason = "overflow" if fault["kind"] == "overflow" else self._reason
                self._fail(entry, "aborted" if fault["kind"] == "cancelled" else "error", fault["message"])
            case {"type": "retry", "at": at}:
                self._attempt += 1
                delay = max(0, round((at - entry["time"]) * 1000))
                facts = {"attempt": self._attempt, "maxAttempts": None, "delayMs": delay}
                self._emit({"type": "auto_retry_start", **facts, "errorMessage": self._fault})
            case {"type": "cell_started", "call_id": call} if call in self._calls:
                self._running = call
                self._output = ""
                self._emit(self._tool_event("start", call))
            case {"type": "cell_result", "call_id": call} if message and call in self._calls:
                self._ran(call, prime_format.result(entry), message)
            case {"type": "compaction_asked"} if not entry.get("withdrawn"):
                self._reason = "manual"
                self._begin_compaction()
            case {"type": "compacted", "summary": summary, "through": through}:
                self._begin_compaction()
                self.compaction = {
                    "summary": summary,
                    "firstKeptEntryId": str(through + 1),
                    "tokensBefore": self._tokens,
                    "details": {"readFiles": [], "modifiedFiles": []},
                }
                self._end_compaction(self.compaction)
            case {"type": "named", "name": name}:
                self._emit({"type": "session_info_changed", "name": name})
            case {"type": "halt", "reason": reason, "text": text}:
                self._halted(entry, "aborted" if reason == "interrupted" else "error", text)

    def _begin_turn(self) -> None:
        if not self.is_running:
            self.is_running = True
            self._emit({"type": "agent_start"})
        if not self._is_in_turn:
            self._is_in_turn = True
            self._emit({"type": "turn_start"})

    def _end_turn(self) -> None:
        if self._reply:
            self._emit({"type": "turn_end", "message": self._reply, "toolResults": self._results})
        self._is_in_turn = False
        self._reply = None
        self._results = []
        self._calls = {}

    def _stream(self) -> Streaming:
        self._begin_turn()
        if not self._streaming:
            self._streaming = Streaming(prime_format.assistant({"time": time.time()}, self.model), self._emit)
        return self._streaming

    def _replied(self, message: Json) -> None:
        self._stream().finish(message)
        self._messages.append(message)
        self._streaming = None
        self._reply = message
        self._calls = {block["id"]: block for block in message["content"] if block["type"] == "toolCall"}
        if not self._calls:
            self._end_turn()

    def _fail(self, entry: Json, stop: str, text: str) -> None:
        self._fault = text
        self._replied(prime_format.assistant(entry, self.model) | {"stopReason": stop, "errorMessage": text})

    def _ran(self, call: str, result: Json, message: Json) -> None:
        if call != self._running:  # it was refused
            self._emit(self._tool_event("start", call))
        ending = {"toolCallId": call, "toolName": self._calls.pop(call)["name"], "result": result}
        self._emit({"type": "tool_execution_end", **ending, "isError": result["isError"]})
        self._emit_message(message)
        self._results.append(message)
        if not self._calls:
            self._end_turn()

    def _halted(self, entry: Json, stop: str, text: str) -> None:
        """End with a message that says why, since Prime Agent's scripts look at the last one."""
        self.owes_a_reply = False
        self._end_compaction(None, aborted=stop == "aborted", errorMessage=text)
        if self.is_running and not (self._messages and self._messages[-1].get("stopReason") == stop):
            self._fail(entry, stop, text)
        self._end_retries(success=False, finalError=text)

    def _end_retries(self, **facts: object) -> None:
        if self._attempt:
            self._emit({"type": "auto_retry_end", "attempt": self._attempt, **facts})
        self._attempt = 0

    def _begin_compaction(self) -> None:
        if not self.is_compacting:
            self.is_compacting = True
            self._emit({"type": "compaction_start", "reason": self._reason})

    def _end_compaction(self, result: Json | None, **facts: object) -> None:
        if self.is_compacting:
            ending = {"type": "compaction_end", "reason": self._reason, "result": result, "aborted": False}
            self._emit({**ending, "willRetry": self._reason == "overflow", **facts})
        self.is_compacting = False
        self._reason = "threshold"

    def _emit_message(self, message: Json) -> None:
        if self.is_running:
            self._messages.append(message)
        for stage in ("start", "end"):
            self._emit({"type": f"message_{stage}", "message": message})

    def _tool_event(self, stage: str, call: str) -> Json:
        block = self._calls[call]
        fields = {"toolCallId": call, "toolName": block["name"], "args": block["arguments"]}
        return {"type": f"tool_execution_{stage}", **fields}
