"""A plugin that gives a session its first cells, so that both arms start from the same long history."""

import json

from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.core.log.context import Context
from whorl.core.log.entries import Input, Reply
from whorl.core.messages import AssistantMessage, Text, ToolCall, Usage

FILE = ".opening.json"
"""In a task's workspace: the `cells` to run, and the message that comes `then`."""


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
            return [Reply(message, model=agent.calls.model, usage=Usage(estimated=True), cost=0)]
        if sum(isinstance(entry, Input) for entry in past) == 1:
            return [Input((Text(opening["then"]),))]
        return ()
