"""The host's side of `llm_query`: plain model calls, with no kernel."""

import asyncio
import json

from whorl.agent import schemas
from whorl.agent.commands import command
from whorl.agent.slow_calls import SlowCalls
from whorl.core.errors import OverBudget
from whorl.core.messages import Message, Text, Thinking, UserMessage, text_of
from whorl.core.secrets.restoring import MaskedText
from whorl.core.tasks import in_turns
from whorl.features.subagents import stubs
from whorl.models.naming import split_thinking
from whorl.models.request import Request

_ATTEMPTS = 3


class Queries(SlowCalls):
    kernel_code = {
        "whorl.features.subagents.in_kernel.queries": ("llm_query", "llm_query_batched", "QueryFailed")
    }
    guide = (
        "`await llm_query(prompt)` and `await llm_query_batched(prompts)` are plain model calls: use them "
        "to map over data that is too large to read."
    )

    @command(stubs.ask_queries, hidden=True)
    async def ask(
        self, prompts: list[str], model: str | None, schema: schemas.Schema | None
    ) -> list[dict[str, str]]:
        agent = self.agent
        with self.running.this_task():
            name, thinking = split_thinking(model)
            chosen = await agent.models.choose(name, None, agent.cwd) if name else agent.calls.model
            if schema is not None:
                await asyncio.to_thread(schemas.check, schema)
            await agent.secrets.learn("\n".join(prompts))
            answers = await in_turns(
                prompts,
                lambda prompt: self._answer(prompt, chosen, thinking, schema),
                agent.settings.max_model_calls,
            )
            self.may_have_failed |= any("error" in answer for answer in answers)
            return answers

    async def _answer(
        self, prompt: str, model: str, thinking: Thinking | None, schema: schemas.Schema | None
    ) -> dict[str, str]:
        if not prompt.strip():
            return {"error": "The prompt is empty."}
        if schema is not None:
            prompt = f"{prompt}\n\nAnswer with JSON alone, which must fit this schema: {json.dumps(schema)}"
        masked = MaskedText.of(prompt, self.agent.secrets.known_spans(prompt))
        messages: list[Message] = [UserMessage((Text(masked.text),))]
        for _ in range(_ATTEMPTS):
            request = Request(tuple(messages), purpose="query", thinking=thinking)
            try:
                response = await self.agent.calls.aside(request, model)
            except OverBudget as error:
                return {"error": str(error)}
            if response.fault:
                return {"error": response.fault.message}
            text = text_of(response.message.content)
            if schema is None:
                return {"text": masked.restored(text).strip()}
            encoded = schemas.json_in(text)
            problem = await asyncio.to_thread(schemas.problem, schema, encoded)
            if problem is None:
                return {"json": masked.restored_json(encoded)}
            follow_up = f"That does not fit the schema: {problem}. Answer again, with JSON alone."
            messages += [response.message, UserMessage((Text(follow_up),))]
        return {"error": f"After {_ATTEMPTS} tries the answer does not fit the schema: {problem}."}
