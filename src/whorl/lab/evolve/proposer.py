"""Having a model write new texts, and vetting them."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core.errors import UsageError, WhorlError
from whorl.core.messages import Message, Text, UserMessage, text_of
from whorl.core.text import encodable
from whorl.features.learning import model_edits
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.records import Action
from whorl.lab.config import Model
from whorl.lab.evolve import prompts
from whorl.lab.evolve.search_space import CODE, Candidate, SearchSpace
from whorl.lab.rollouts import reflection
from whorl.models.request import Request

_ATTEMPTS = 2


class Proposal(Struct, frozen=True):
    name: str
    text: str
    refusal: str = ""
    """Why it may not be tried."""
    tokens: int = 0
    cost: float | None = 0.0


@dataclass(frozen=True)
class Proposer:
    agent: Agent
    space: SearchSpace
    model: Model

    async def propose(self, candidate: Candidate, name: str, attempts: Sequence[str]) -> Proposal:
        """Ask for a new text `name`, and once more if it is refused. Raises `WhorlError` if no call works."""
        agent = self.agent
        bill_before = agent.bill
        is_code = name.endswith(CODE)
        flat = self.space.harness_of(candidate)
        most = self.space.room(candidate, name)
        lesson = flat.get(name.removesuffix(CODE)) or self.space.entry(name)
        request = Request((), prompts.INSTRUCTIONS, purpose="refine", thinking=self.model.thinking)
        model = await agent.models.open(self.model.id, agent.emit)
        if model.spec.native_tools or is_code:
            prompt = prompts.full(name, lesson, flat, attempts, most, reflection.room(agent) // 6)
        else:  # Unless it is asked for less, a model too small for tool calls runs on until it is cut off.
            request = replace(request, instructions="", stop=("\n\n",), max_tokens=most // 3 + 20)
            prompt = prompts.simple(lesson, attempts)
        messages: list[Message] = [UserMessage((Text(encodable(prompt)),))]
        for _ in range(_ATTEMPTS):
            response = await agent.calls.aside(replace(request, messages=tuple(messages)))
            fault = response.fault
            if fault and not response.usage.total:
                raise WhorlError(f"{self.model.id} cannot reflect. {fault.message}")
            text = reflection.new_text(text_of(response.message.content), is_code)
            if fault:
                refusal = fault.message
            elif len(text) > most:
                refusal = f"It has {len(text):,} characters, and may have {most:,}."
            else:
                refusal = await self._objection(candidate | {name: text}, name) if text else "It is empty."
            if not refusal or (fault and fault.kind != "cut"):
                break
            messages += [response.message, UserMessage((Text(f"{refusal}\nWrite it again, whole."),))]
        spent = agent.bill - bill_before
        return Proposal(
            name, model_edits.clean(agent, text), encodable(refusal), spent.usage.total, spent.whole_cost
        )

    async def _objection(self, candidate: Candidate, name: str) -> str:
        """Vet the text like any edit by a model, and return why it is refused, or nothing."""
        key = name.removesuffix(CODE)
        requests = []
        for lesson in self.space.harness_of(candidate).values():
            # After a change to a module every module's check runs, since one may call another.
            if lesson.key == key or (lesson.code and self.space.entry(name).code):
                action: Action = "update" if lesson.key in self.space.start else "create"
                fields = {"title": lesson.title, "content": lesson.content, "code": lesson.code}
                requests.append(EditRequest(action, lesson.kind, "global", lesson.id, fields))
        try:
            screened = await model_edits.screen(self.agent, requests)
        except UsageError as error:
            return str(error)
        holds = [edit.hold for edit in screened if edit.hold and f"{edit.kind}/{edit.id}" == key]
        return f"It was refused, as {holds[0]}." if holds else ""
