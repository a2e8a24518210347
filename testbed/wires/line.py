"""A real `Model` that talks to a scripted server over one protocol."""

from collections.abc import Iterator
from typing import Any

from testbed import wires
from testbed.scratch import KEY
from testbed.scripted import ScriptedModel, Step
from testbed.wires.said import Said
from whorl.agent.tool import IPYTHON
from whorl.core.events import Delta, Event
from whorl.core.messages import Message, Text, UserMessage
from whorl.models.model import Model
from whorl.models.request import Request, Response
from whorl.models.spec import Access
from whorl.models.transport import Transport

GO = UserMessage((Text("go"),))


class Line:
    def __init__(self, api: str, server: ScriptedModel) -> None:
        self.api, self.server = api, server
        self.spec: dict[str, Any] = {}
        """Fields of the model's spec."""
        self.idle_timeout = 60.0
        self.events: list[Event] = []
        self.transport = Transport()

    @property
    def model(self) -> Model:
        spec = wires.spec_for(self.api, base_url=self.server.url, **self.spec)
        return Model(spec, Access(KEY), self.transport, self.idle_timeout)

    async def ask(self, step: Said | Step, *history: Message, **fields: Any) -> Response:
        """One call, which the server answers with `step`. The history starts with `GO`."""
        self.server.script(wires.stream(self.api, step) if isinstance(step, Said) else step)
        fields = {"instructions": "Be brief.", "preamble": "In /project.", "tool": IPYTHON, **fields}
        return await self.model.complete(Request((GO, *history), **fields), self.events.append)

    @property
    def body(self) -> Any:
        return self.server.requests[-1].body

    @property
    def objects(self) -> list[dict[str, Any]]:
        """Every JSON object in the last request, at any depth, in order."""
        return list(_objects(self.body))

    def streamed(self, kind: str) -> list[str]:
        return [event.text for event in self.events if isinstance(event, Delta) and event.kind == kind]


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _objects(inner)
