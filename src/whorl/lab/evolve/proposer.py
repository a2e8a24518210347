"""Where new texts are written and vetted: a session inside the same walls as a rollout."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core import settings
from whorl.core.errors import UsageError, WhorlError
from whorl.core.messages import Message, Text, UserMessage, text_of
from whorl.core.text import scrub
from whorl.features.learning import model_edits
from whorl.features.learning.harness import flattened
from whorl.features.learning.harness.edit_requests import EditRequest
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


class Proposer:
    def __init__(self, agent: Agent, genome: SearchSpace, model: Model) -> None:
        self._agent, self._genome, self._model = agent, genome, model

    @property
    def room(self) -> int:
        """In characters, for a whole brief."""
        return min(_MOST_CHARACTERS, self._agent.models.window(self._model.id))

    async def propose(self, candidate: Candidate, name: str, attempts: Sequence[str]) -> Proposal:
        """A text that is refused goes back to the model once. Raises `WhorlError` if no call is served."""
        agent, genome, before = self._agent, self._genome, self._agent.bill
        edition, most = genome.edition(candidate), genome.room(candidate, name)
        lesson = edition.get(name.removesuffix(CODE)) or genome.entry(name)
        request = Request((), prompts.instructions(), purpose="refine", thinking=self._model.thinking)
        brief = prompts.brief(name, lesson, edition, attempts, most, self.room // 6)
        # Unless it is asked for less, a model too small for tool calls runs on until it is cut off.
        if not (
            (await agent.models.open(self._model.id, agent.emit)).spec.native_tools or name.endswith(CODE)
        ):
            request = replace(request, instructions="", stop=("\n\n",), max_tokens=most // 3 + 20)
            brief = prompts.plain_brief(lesson, attempts)
        messages: list[Message] = [UserMessage((Text(scrub(brief)),))]
        for _ in range(_ATTEMPTS):
            response = await agent.calls.aside(replace(request, messages=tuple(messages)))
            if (fault := response.fault) and not response.usage.total:
                raise WhorlError(f"{self._model.id} cannot reflect. {fault.message}")
            text = prompts.piece(text_of(response.message.content), name.endswith(CODE))
            if fault:
                refusal = fault.message
            elif len(text) > most:
                refusal = f"It has {len(text):,} characters, and may have {most:,}."
            else:
                refusal = await self._objection(candidate | {name: text}, name) if text else "It is empty."
            if not refusal or (fault and fault.kind != "cut"):
                break
            messages += [response.message, UserMessage((Text(f"{refusal}\nWrite it again, whole."),))]
        spent = agent.bill - before
        return Proposal(
            name, model_edits.clean(agent, text), scrub(refusal), spent.usage.total, spent.whole_cost
        )

    async def _objection(self, candidate: Candidate, name: str) -> str:
        """As any edit by a model. After a change to a module every check runs, since one may call another."""
        start, key = self._genome.start, name.removesuffix(CODE)
        wishes = [
            EditRequest(
                "update" if lesson.key in start else "create",
                lesson.kind,
                "global",
                lesson.id,
                {"title": lesson.title, "content": lesson.content, "code": lesson.code},
            )
            for lesson in self._genome.edition(candidate).values()
            if lesson.key == key or (lesson.code and self._genome.entry(name).code)
        ]
        try:
            vetted = await model_edits.screen(self._agent, wishes)
        except UsageError as error:
            return str(error)
        return next(
            (f"It was refused, as {e.hold}." for e in vetted if e.hold and f"{e.kind}/{e.id}" == key), ""
        )


@contextlib.asynccontextmanager
async def opened(
    lab: Lab, study: Study, genome: SearchSpace, model: Model, folder: Path, outer: Path
) -> AsyncIterator[Proposer]:
    """The user's own rules and denials hold too, since the result is meant for their harness."""
    users = settings.load(lab.host.home, Path.cwd(), {})
    flags = settings.combine(
        {"rules": list(users.rules), "deny": list(users.deny)}, whorl_agent.flags(study.config)
    )
    flags |= {"requireCheck": False, "autonomous": False, "autonomousGates": []}
    harness = flattened.encode({key: replace(each, pinned=False) for key, each in genome.start.items()})
    with scratch_root_for(folder) as scratch_root:
        (scratch := scratch_root / "workshop").mkdir()
        sandbox = await rollout.sandbox_in(
            scratch, study.config, paths_to_hide(study, str(outer)), lab.host, lab.env
        )
        async with sandboxed_session.session(
            lab.host, lab.env, sandbox, model, flags, harness, folder
        ) as session:
            yield Proposer(session.agent, genome, model)
