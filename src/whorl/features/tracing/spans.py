"""Turning one agent's entries into spans, under OpenTelemetry's conventions for generative AI."""

from collections.abc import Iterator
from typing import Any

from whorl.agent.tool import IPYTHON
from whorl.core.log import entries
from whorl.core.log.entries import Entry, Header
from whorl.core.messages import AssistantMessage, Content, Reasoning, Text, ToolCall, text_of
from whorl.features.tracing.frames import Begin, End

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "chatgpt": "openai",
    "foundry": "azure.ai.inference",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}
"""The conventions' names, where they differ from Whorl's."""
_FINISH_REASONS = {"stop": "stop", "tool": "tool_call", "length": "length", "pause": "pause"}


class Spans:
    """One agent's open spans. An `invoke_agent` span lasts from an input to the answer, or to a halt."""

    def __init__(self, header: Header, parent: str | None) -> None:
        self._session = header.id
        self._name = header.lineage.name if header.lineage else "whorl"
        self._parent = parent
        self._invocation: str | None = None
        """The key of the latest `invoke_agent` span."""
        self._is_working = False
        self._cell: str | None = None
        self._arguments: dict[str, str] = {}
        self._unsent: list[dict[str, Any]] = []
        """The messages that the model has been given since its last reply."""

    @property
    def innermost(self) -> str | None:
        """The key of the span that any work begun now belongs to."""
        return self._cell or self._invocation or self._parent

    def of(self, entry: Entry, model: str) -> Iterator[Begin | End]:
        """Yield what an entry begins and ends. `model` is the agent's present one."""
        match entry:
            case entries.Input():
                self._unsent.append(_from_user(entry.content))
                yield from self._begin_invocation(entry, model)
            case entries.CallStarted():
                if entry.purpose == "turn":
                    yield from self._begin_invocation(entry, model)  # if it resumes in the middle of a turn
                yield self._begin_chat(entry)
            case entries.ModelCall():
                yield self._end_chat(entry)
                if isinstance(entry, entries.Reply):
                    yield from self._replied(entry.time, entry.message)
            case entries.CellStarted():
                yield from self._begin_invocation(entry, model)
                yield self._begin_cell(entry)
            case entries.CellResult():
                yield from self._end_cell(entry)
            case entries.Halt():
                yield from self.end_invocation(entry.time, error=entry.cause or entry.reason)

    def end_invocation(self, time: float, **fields: Any) -> Iterator[End]:
        if self._is_working and self._invocation:
            self._is_working = False
            yield End(key=self._invocation, time=time, **fields)

    def _begin_invocation(self, entry: Entry, model: str) -> Iterator[Begin]:
        if not self._is_working:
            self._is_working = True
            self._invocation = f"{self._key(entry.id)}:agent"
            agent = {"gen_ai.agent.name": self._name, "gen_ai.agent.id": self._session}
            yield Begin(
                f"invoke_agent {self._name}",
                self._parent,
                key=self._invocation,
                time=entry.time,
                attributes=self._operation("invoke_agent") | _model(model) | agent,
                content={"gen_ai.input.messages": self._unsent[:]},
            )

    def _begin_chat(self, call: entries.CallStarted) -> Begin:
        return Begin(
            f"chat {call.model.partition('/')[2]}",
            self.innermost,
            is_client=True,
            key=self._key(call.id),
            time=call.time,
            attributes=self._operation("chat") | _model(call.model) | {"whorl.purpose": call.purpose},
            content={"gen_ai.input.messages": self._unsent[:]} if call.purpose == "turn" else {},
        )

    def _end_chat(self, call: entries.ModelCall) -> End:
        attributes: dict[str, Any] = {
            "gen_ai.usage.input_tokens": call.usage.prompt,
            "gen_ai.usage.output_tokens": call.usage.output,
            "gen_ai.usage.cache_read.input_tokens": call.usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": call.usage.cache_write,
            "whorl.usage.estimated": call.usage.estimated,
        }
        if call.cost is not None:
            attributes["whorl.cost_usd"] = call.cost
        if call.version:
            attributes["gen_ai.response.model"] = call.version
        content = {}
        if isinstance(call, entries.Reply):
            attributes.setdefault("gen_ai.response.model", call.model.partition("/")[2])
            attributes["gen_ai.response.finish_reasons"] = [_FINISH_REASONS[call.message.stop]]
            content = _output(call.message)
        error = call.fault.kind if isinstance(call, entries.Failure) else None
        return End(error, key=self._key(call.start), time=call.time, attributes=attributes, content=content)

    def _replied(self, time: float, message: AssistantMessage) -> Iterator[End]:
        self._unsent = []
        self._arguments = {call.id: call.arguments for call in message.calls}
        if not (message.calls or message.is_cut):
            yield from self.end_invocation(time, content=_output(message))

    def _begin_cell(self, cell: entries.CellStarted) -> Begin:
        self._cell = self._key(cell.id)
        tool = {
            "gen_ai.tool.name": IPYTHON.name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": cell.call_id,
        }
        return Begin(
            f"execute_tool {IPYTHON.name}",
            self._invocation,
            key=self._cell,
            time=cell.time,
            attributes=self._operation("execute_tool") | tool,
            content={"gen_ai.tool.call.arguments": self._arguments.get(cell.call_id, "")},
        )

    def _end_cell(self, result: entries.CellResult) -> Iterator[End]:
        output = text_of(result.content)
        part = {"type": "tool_call_response", "id": result.call_id, "response": output}
        self._unsent.append({"role": "tool", "parts": [part]})
        if self._cell:
            error = None if result.status == "ok" else result.status
            yield End(error, key=self._cell, time=result.time, content={"gen_ai.tool.call.result": output})
        self._cell = None

    def _operation(self, name: str) -> dict[str, Any]:
        return {"gen_ai.operation.name": name, "gen_ai.conversation.id": self._session}

    def _key(self, entry: int) -> str:
        return f"{self._session}:{entry}"


def _model(name: str) -> dict[str, Any]:
    provider, _, model = name.partition("/")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model}


def _from_user(content: Content) -> dict[str, Any]:
    return {"role": "user", "parts": [{"type": "text", "content": text_of(content)}]}


def _output(message: AssistantMessage) -> dict[str, Any]:
    parts = []
    for block in message.content:
        match block:
            case Text():
                parts.append({"type": "text", "content": block.text})
            case Reasoning():
                parts.append({"type": "reasoning", "content": block.text})
            case ToolCall():
                parts.append(
                    {"type": "tool_call", "id": block.id, "name": block.name, "arguments": block.arguments}
                )
    reply = {"role": "assistant", "parts": parts, "finish_reason": _FINISH_REASONS[message.stop]}
    return {"gen_ai.output.messages": [reply]}
