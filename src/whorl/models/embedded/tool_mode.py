"""Chooses between native tool calls and fenced code, by trying the model on a few small tasks."""

import json
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from whorl.core import files, jsonfile
from whorl.core.events import Emit, Status
from whorl.models.embedded.engine import Engine
from whorl.models.provider_errors import ProviderFault

_SYSTEM = "Do each task by running Python with your tool. Never guess a result. Then answer in a few words."
_TASKS = ("How many lines does notes.txt have?", "Add up the numbers in sizes.txt.")
_OUTPUT = "4817"
_NAME = "ipython"
_TOOL = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": "Run Python code and return its output.",
        "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
    },
}
_LONGEST_REPLY = 200
_LONGEST_REASONED_REPLY = 1500


class _Choice(Struct):
    model: str
    tools: Literal["native", "fenced"]


async def has_native_tools(engine: Engine, name: str, reasons: bool, record: Path, emit: Emit) -> bool:
    """Return the choice that is in `record`. If there is none, try the model and write one."""
    if record.exists():
        return jsonfile.convert(jsonfile.read_object(record), _Choice, str(record)).tools == "native"
    trial = _Trial(engine, _LONGEST_REASONED_REPLY if reasons else _LONGEST_REPLY)
    is_native = False
    if await trial.is_shown_the_tool():
        emit(Status(f"Trying once whether {name} can make tool calls. The result goes in {record}."))
        is_native = await trial.passes()
    record.parent.mkdir(exist_ok=True)
    choice = {"model": name, "tools": "native" if is_native else "fenced"}
    files.replace(record, json.dumps(choice, indent=2).encode())
    return is_native


class _Trial(Struct, frozen=True):
    engine: Engine
    longest_reply: int

    async def is_shown_the_tool(self) -> bool:
        """Return whether the chat template puts the tool in the prompt. Some drop it without complaint."""
        rendered = await self._ask("/apply-template", [{"role": "user", "content": "Hello"}])
        return _NAME in rendered.get("prompt", "")

    async def passes(self) -> bool:
        """Return whether the model calls the tool for each task, and then reports the call's output."""
        for task in _TASKS:
            messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": task}]
            reply = await self._reply(messages)
            calls = reply.get("tool_calls")
            if not calls or not all(map(_has_code, calls)):
                return False
        results = [{"role": "tool", "tool_call_id": call["id"], "content": _OUTPUT} for call in calls or ()]
        answer = await self._reply([*messages, reply, *results])
        return _OUTPUT in (answer.get("content") or "").replace(",", "")

    async def _reply(self, messages: list[dict[str, Any]]) -> Any:
        completion = await self._ask("/v1/chat/completions", messages)
        return completion["choices"][0]["message"] if completion else {}

    async def _ask(self, path: str, messages: list[dict[str, Any]]) -> Any:
        """Return the server's answer, which is empty if the template or the parser of calls fails."""
        body = {"messages": messages, "tools": [_TOOL], "temperature": 0, "max_tokens": self.longest_reply}
        try:
            return await self.engine.ask(path, body)
        except ProviderFault as error:
            if error.fault.status:
                return {}
            raise


def _has_code(call: dict[str, Any]) -> bool:
    try:
        return bool(call["function"]["name"] == _NAME and json.loads(call["function"]["arguments"])["code"])
    except (ValueError, LookupError, TypeError):
        return False
