"""An agent's calls to models. Each is recorded, however it ends."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from whorl.agent.context_size import ContextSize, ProviderCount, SizeEstimator
from whorl.agent.roles import AccessRole, DigestRole
from whorl.agent.state import AgentState
from whorl.agent.tool import BASE_PROMPT, IPYTHON
from whorl.agent.waits import Waits
from whorl.agent.whole_replies import most_pieces, whole_reply
from whorl.core.events import Delta, Emit, Event
from whorl.core.log.context import Context
from whorl.core.log.entries import CallStarted, Entry, Failure, GaveUp, ModelCall, Preamble, Reply
from whorl.core.log.spend import Bill, OpenCalls, Spend
from whorl.core.messages import ToolCall, Usage
from whorl.models import tokens
from whorl.models.history import RepairCache
from whorl.models.naming import split_thinking
from whorl.models.render_cache import RenderCache
from whorl.models.request import Request, Response
from whorl.models.retry import GiveUp, RetryPolicy
from whorl.models.spec import ModelSpec


class Calls:
    """Builds an agent's requests, sends them within its budgets, and logs what they cost."""

    def __init__(self, agent: AgentState, append: Callable[[Entry], object]) -> None:
        self._agent = agent
        self._append = append
        self._repair_cache = RepairCache()
        self._render_cache = RenderCache()
        self._estimator = SizeEstimator()
        self._latest_calls: tuple[ToolCall, ...] = ()
        agent.log.append(*map(_as_estimated, agent.log.fold(OpenCalls).started.values()))

    @property
    def model(self) -> str:
        model = self._agent.log.fold(Context).model
        assert model, "the host chooses a model when it opens a session"
        return model

    @property
    def answered(self) -> set[str]:
        """The providers that have served this agent or one above it. An outage of theirs is waited out."""
        return {
            model.partition("/")[0]
            for agent in self._agent.and_ancestors()
            for model, bill in agent.log.fold(Spend).by_model.items()
            if bill.usage.total
        }

    @cached_property
    def instructions(self) -> str:
        guides = [feature.guide for feature in self._agent.features if feature.guide]
        return "\n\n".join([BASE_PROMPT, *guides])

    @property
    def window(self) -> int:
        """The size of the model's context window, in tokens."""
        return self._agent.models.window(self.model)

    def measure(self) -> ContextSize:
        """Return the size of the next turn's request."""
        context = self._agent.log.fold(Context)
        system = self.instructions + (context.preamble or "")
        return self._estimator.measure(context, self._agent.log.fold(ProviderCount), system)

    async def sections(self) -> list[str]:
        """Return the sections that a preamble made now would have."""
        return [section for feature in self._agent.features for section in await feature.preamble()]

    async def freeze(self) -> list[Entry]:
        """Return a new preamble, and the features' records of what is in it."""
        sections: list[str] = []
        records: list[Entry] = []
        for feature in self._agent.features:
            text, entries = await feature.digest() if isinstance(feature, DigestRole) else ("", ())
            sections += filter(None, (*await feature.preamble(), text))
            records += entries
        return [Preamble("\n\n".join(sections)), *records]

    def request(self) -> Request:
        """Build the next turn's request from the log."""
        context = self._agent.log.fold(Context)
        cache_owner = self._agent.root if self._agent.is_attempt else self._agent
        return Request(
            messages=context.messages,
            instructions=self.instructions,
            preamble=context.preamble or "",
            tool=IPYTHON,
            thinking=context.thinking_to_send,
            cache_key=cache_owner.log.header.id,
            has_long_waits=self._agent.log.fold(Waits).are_long(self._agent.clock.now()),
            repair_cache=self._repair_cache,
            render_cache=self._render_cache,
        )

    async def take_turn(self) -> None:
        """Call the model with the conversation, and append its `Reply` or a `Failure`."""

        def entry_for(response: Response, fields: dict[str, Any]) -> Entry:
            if response.fault:
                return Failure(response.fault, **fields)
            self._latest_calls = response.message.calls
            return Reply(response.message, **fields)

        await self._call(self.request(), self.model, self._agent.emit, entry_for)

    def as_written(self, call: ToolCall) -> ToolCall:
        """Return a call as the model wrote it. The log masks a secret even if the model made it up."""
        for written in self._latest_calls:
            if written.id == call.id and self._agent.secrets.mask_known(written.arguments) == call.arguments:
                return written
        return call

    async def aside(self, request: Request, model: str | None = None) -> Response:
        """Make a call outside the conversation, with the usual retries. Only its cost is logged.

        A reply that is cut is continued, so a response with no fault is whole. If the policy gives up, the
        response has the last fault, with the reason as its message. Raises `OverBudget`.
        """
        chosen = model or self.model
        most = most_pieces(self._agent.models.is_embedded(chosen.partition("/")[0]))
        return await whole_reply(lambda piece: self._with_retries(piece, chosen), request, most)

    async def renew_cache(self, request: Request) -> None:
        """Make a call with the purpose `cache`. It is not retried, and does not wake the agent."""
        await self._call(request, self.model, lambda _: None, lambda _, fields: ModelCall(**fields))
        self._agent.log.sync_soon()

    async def _with_retries(self, request: Request, model: str) -> Response:
        agent = self._agent
        fallback, _ = split_thinking(agent.settings.fallback_model)
        models = [model, fallback] if fallback else [model]
        policy = RetryPolicy(answered=self.answered)

        def quietly(event: Event) -> None:
            if not isinstance(event, Delta):
                agent.emit(event)

        while True:
            response = await self._call(request, model, quietly, lambda _, fields: ModelCall(**fields))
            fault = response.fault
            if fault is None:
                return response
            now = agent.clock.now()
            policy.failed(model, fault, response.usage, now)
            plan = policy.plan(model, models, now, agent.settings.max_outage)
            if isinstance(plan, GiveUp):
                agent.log.append(GaveUp(plan.reason, fault.halt_cause))
                return replace(response, fault=replace(fault, message=plan.reason))
            if policy.is_news(plan, model, now):
                agent.say(plan.reason)
            await agent.clock.sleep_until(plan.at)
            model = plan.model

    def _check_budgets(self, model: str) -> None:
        for agent in self._agent.and_ancestors():
            for feature in agent.with_role(AccessRole):
                if refusal := feature.forbids_call(model):
                    raise refusal

    async def _call(
        self, request: Request, name: str, emit: Emit, entry_for: Callable[[Response, dict[str, Any]], Entry]
    ) -> Response:
        """Make one call. Its start is durable first, so that a crash cannot hide its cost."""
        model = await self._agent.models.open(name, emit)
        log = self._agent.log
        is_renewal = request.purpose == "cache"
        if compat := log.fold(Context).compat_for(name):
            model.spec = replace(model.spec, compat=model.spec.compat | compat)

        def record(response: Response) -> None:
            seconds = round(time.monotonic() - began, 4)
            spent = {"usage": response.usage, "cost": response.cost, "seconds": seconds}
            append = log.append if is_renewal else self._append
            append(entry_for(response, {**which, **spent, "version": response.version}))

        limits = self._agent.limits
        turns = 0 if is_renewal else 1
        async with limits.model_calls:
            self._check_budgets(name)
            (started,) = log.append(self._start_entry(request, name, model.spec))
            which: dict[str, Any] = {"model": name, "purpose": request.purpose, "start": started.id}
            limits.calls_in_flight += turns
            try:
                await log.sync()
                began = time.monotonic()
                response = await model.complete(request, emit, on_cancel=record)
                record(response)
            finally:
                limits.calls_in_flight -= turns
                if started.id in log.fold(OpenCalls).started:  # the request never went
                    log.append(ModelCall(**which))
        return response

    def _start_entry(self, request: Request, name: str, spec: ModelSpec) -> CallStarted:
        """Return a call's first entry. Its estimate, with a reply of the usual length, is for a crash."""
        before = self._agent.log.fold(Spend).by_model.get(name, Bill())
        if request.purpose == "turn":
            prompt = self.measure().tokens
        else:
            prompt = tokens.estimate_text(request.system) + tokens.estimate(request.messages)
        usual_reply = before.usage.output // max(1, before.turns)
        usage = Usage(prompt, usual_reply, estimated=True)
        return CallStarted(name, request.purpose, usage, spec.price.of(usage) if spec.price else None)


def _as_estimated(lost: CallStarted) -> ModelCall:
    """Return the entry that bills a call that was lost in a crash, by its estimate."""
    return ModelCall(
        model=lost.model, purpose=lost.purpose, usage=lost.estimate, cost=lost.estimated_cost, start=lost.id
    )
