"""The host's side of `llm_query`: plain model calls, with no kernel."""

import asyncio
import json

from whorl.agent import schemas
from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.slow_calls import SlowCalls
from whorl.errors import OverBudget
from whorl.messages import Message, Text, UserMessage, text_of
from whorl.models.naming import split_thinking
from whorl.models.request import Request, Thinking
from whorl.tasks import in_turns

_ATTEMPTS = 3
_MOST_PIECES = 8


class Queries(Feature):
    guide = (
        "`await llm_query(prompt)` and `await llm_query_batched(prompts)` are plain model calls: use them "
        "to map over data that is too large to read."
    )

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._calls = SlowCalls(agent)

    @property
    def has_background_work(self) -> bool:
        return bool(self._calls.running)

    async def settle(self, final: bool) -> None:
        await self._calls.settle()

    async def interrupted(self) -> None:
        await self._calls.running.cancel()

    @command("queries.ask", hidden=True)
    async def ask(
        self, prompts: list[str], model: str | None, schema: schemas.Schema | None
    ) -> list[dict[str, str]]:
        agent = self.agent
        with self._calls.running.this_task():
            name, thinking = split_thinking(model)
            chosen = await agent.models.choose(name, None, agent.cwd) if name else agent.calls.model
            if schema is not None:
                await asyncio.to_thread(schemas.check, schema)
            answers = await in_turns(
                prompts,
                lambda prompt: self._one(prompt, chosen, thinking, schema),
                agent.settings.max_model_calls,
            )
            self._calls.may_have_failed |= any("error" in each for each in answers)
            return answers

    async def _one(
        self, prompt: str, model: str, thinking: Thinking | None, schema: schemas.Schema | None
    ) -> dict[str, str]:
        if not prompt.strip():
            return {"error": "The prompt is empty."}
        if schema is not None:
            prompt = f"{prompt}\n\nAnswer with JSON alone, which must fit this schema: {json.dumps(schema)}"
        messages: list[Message] = [UserMessage((Text(prompt),))]
        attempts, pieces = 0, list[str]()
        while True:
            request = Request(tuple(messages), purpose="query", thinking=thinking)
            try:
                response = await self.agent.calls.aside(request, model)
            except OverBudget as error:
                return {"error": str(error)}
            if response.fault:
                return {"error": response.fault.message}
            pieces.append(text_of(response.message.content))
            if response.message.stop in ("length", "pause"):
                if len(pieces) == _MOST_PIECES:
                    return {"error": "The reply keeps being cut off by the output limit."}
                follow_up = "You were cut off. Go on from exactly where you stopped."
            elif schema is None:
                return {"text": "".join(pieces).strip()}
            else:
                encoded, pieces, attempts = schemas.json_in("".join(pieces)), [], attempts + 1
                if (problem := await asyncio.to_thread(schemas.problem, schema, encoded)) is None:
                    return {"json": encoded}
                if attempts == _ATTEMPTS:
                    return {"error": f"After {attempts} tries the answer does not fit the schema: {problem}."}
                follow_up = f"That does not fit the schema: {problem}. Answer again, with JSON alone."
            messages += [response.message, UserMessage((Text(follow_up),))]
