"""Having a model write new texts, and vetting them, in a session that is sandboxed like a rollout."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core import settings
from whorl.core.errors import UsageError, WhorlError
from whorl.core.messages import Message, Text, UserMessage, text_of
from whorl.core.text import encodable
from whorl.features.learning import model_edits
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.edit_requests import EditRequest
from whorl.features.learning.harness.records import Action
from whorl.lab.config import Model, Study
from whorl.lab.evolve import prompts
from whorl.lab.evolve.search_space import CODE, Candidate, SearchSpace
from whorl.lab.players import sandboxed_session, whorl_agent
from whorl.lab.rollouts import rollout
from whorl.lab.rollouts.hiding import paths_to_hide, scratch_root_for
from whorl.lab.rollouts.runner import Lab
from whorl.models.request import Request

_ATTEMPTS = 2
_MOST_CHARACTERS = 60_000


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

    @property
    def room(self) -> int:
        """The most characters that a whole prompt may have."""
        return min(_MOST_CHARACTERS, self.agent.models.window(self.model.id))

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
            prompt = prompts.full(name, lesson, flat, attempts, most, self.room // 6)
        else:  # Unless it is asked for less, a model too small for tool calls runs on until it is cut off.
            request = replace(request, instructions="", stop=("\n\n",), max_tokens=most // 3 + 20)
            prompt = prompts.simple(lesson, attempts)
        messages: list[Message] = [UserMessage((Text(encodable(prompt)),))]
        for _ in range(_ATTEMPTS):
            response = await agent.calls.aside(replace(request, messages=tuple(messages)))
            fault = response.fault
            if fault and not response.usage.total:
                raise WhorlError(f"{self.model.id} cannot reflect. {fault.message}")
            text = prompts.new_text(text_of(response.message.content), is_code)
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


@contextlib.asynccontextmanager
async def open_proposer(
    lab: Lab, study: Study, space: SearchSpace, model: Model, folder: Path, hidden: Path
) -> AsyncIterator[Proposer]:
    """Open a proposer that logs to `folder`. The user's rules hold, since the result is for their harness."""
    users = settings.load(lab.host.home, Path.cwd(), {})
    rules = {"rules": list(users.rules), "deny": list(users.deny)}
    flags = settings.combine(rules, whorl_agent.flags(study.config))
    flags |= {"requireCheck": False, "autonomous": False, "autonomousGates": []}
    harness = flattened.encode({key: replace(lesson, pinned=False) for key, lesson in space.start.items()})
    with scratch_root_for(folder) as scratch_root:
        scratch = scratch_root / "proposer"
        scratch.mkdir()
        to_hide = paths_to_hide(study, str(hidden))
        sandbox = await rollout.sandbox_in(scratch, study.config, to_hide, lab.host, lab.env)
        opened = sandboxed_session.session(lab.host, lab.env, sandbox, model, flags, harness, folder)
        async with opened as session:
            yield Proposer(session.agent, space, model)
