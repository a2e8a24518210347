"""A plugin that gives a session its first turn, so that both arms start from the same long history."""

import json

from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.core.log.context import Context
from whorl.core.log.entries import Input, Reply
from whorl.core.messages import AssistantMessage, Text, ToolCall, Usage

FILE = ".opening.json"
"""In a task's workspace: the `cells` to run, and the message that comes `then`."""
PROMPT = "Show me the Python files here."
_ANSWER = "Those are the five Python files."


class Opening(Feature, TurnRole):
    async def before_request(self) -> Proposal:
        agent = self.agent
        if agent.parent:
            return ()
        opening = json.loads((agent.cwd / FILE).read_text())
        past = [agent.log.read(number) for number in agent.log.fold(Context).past]
        played = sum(isinstance(entry, Reply) for entry in past)
        if played < len(opening["cells"]):
            call = ToolCall(f"opening_{played}", "ipython", json.dumps({"code": opening["cells"][played]}))
            message = AssistantMessage((call,), stop="tool")
            return [self._reply(message)]
        if played == len(opening["cells"]):
            return [self._reply(AssistantMessage((Text(_ANSWER),))), Input((Text(opening["then"]),))]
        return ()

    def _reply(self, message: AssistantMessage) -> Reply:
        return Reply(message, model=self.agent.calls.model, usage=Usage(estimated=True), cost=0)
