"""Applies the retry policy to turns. The plan is in the log, so a wait outlasts a restart."""

import msgspec
from msgspec.structs import replace

from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.client import items
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry, Failure, Forked, Halt, ModelChosen, Opened, Reply, Retry
from whorl.core.log.fold import Fold
from whorl.core.tasks import unless
from whorl.models.naming import split_thinking
from whorl.models.retry import GiveUp, RetryPolicy

_STAY_ON_FALLBACK = 600.0
"""Seconds. Each move costs a cold prompt cache, so do not hurry back."""


class FellBack(Entry, frozen=True, tag="fell_back"):
    """The model just chosen only stands in for this one, which gets its next try at `until`."""

    model: str
    thinking: str | None
    until: float


class Outage(Fold):
    """The recent failures of model calls, and the retry or fallback that is under way."""

    retry_policy: RetryPolicy = msgspec.field(default_factory=RetryPolicy)
    retry: Retry | None = None
    fell_back: FellBack | None = None
    reopened: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Failure() if entry.fault.kind != "cancelled":
                self.retry_policy.failed(entry.model, entry.fault, entry.usage, entry.time)
                self.retry = None
            case Reply():
                self.retry_policy.succeeded(entry.model)
                self.retry = None
            case Retry():
                self.retry = entry
            case Halt() | Forked():
                self.retry_policy.forget()
                self.retry = None
            case ModelChosen():
                self.retry = self.fell_back = None
            case FellBack():
                self.fell_back = entry
                self.reopened = False
            case Opened():
                self.reopened = True


class Retries(Feature, TurnRole):
    folds = (Outage,)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if isinstance(entry, Retry):
            level: items.Level = "status" if entry.is_news else "transcript"
            return items.Event("retry", entry.reason, level=level, label="Retry")
        return None

    async def after_failure(self, failure: Failure) -> Proposal:
        agent = self.agent
        outage = agent.log.fold(Outage)
        now = agent.clock.now()
        current = agent.calls.model
        if failure.model != current:  # the user has chosen another since
            return [Retry(now, f"Trying {current}.")]
        if failure.fault.kind == "overflow":  # waiting cannot help, but compacting can
            return ()
        chosen = outage.fell_back or FellBack(current, agent.log.fold(Context).thinking, now)
        fallback, level = split_thinking(agent.settings.fallback_model)
        models = [chosen.model, *filter(None, [fallback])]
        above = agent.parent.calls.answered if agent.parent else set()
        retry_policy = replace(outage.retry_policy, answered=outage.retry_policy.answered | above)
        plan = retry_policy.plan(current, models, now, agent.settings.max_outage)
        if isinstance(plan, GiveUp):
            return [Halt("failed", plan.reason, failure.fault.halt_cause)]
        retry = Retry(plan.at, plan.reason, outage.retry_policy.is_news(plan, current, now))
        if plan.model == current:
            return [retry]
        if plan.model == chosen.model:
            return [ModelChosen(chosen.model, chosen.thinking), retry]
        until = max(now + _STAY_ON_FALLBACK, outage.retry_policy.not_before(chosen.model))
        stand_in = ModelChosen(plan.model, level or chosen.thinking)
        return [stand_in, FellBack(chosen.model, chosen.thinking, until), retry]

    async def before_request(self) -> Proposal:
        clock = self.agent.clock
        outage = self.agent.log.fold(Outage)
        while outage.retry and outage.retry.at > clock.now():
            await unless(self.agent.appended.next(), clock.sleep_until(outage.retry.at))
        chosen = outage.fell_back
        if chosen and not outage.retry and (outage.reopened or chosen.until <= clock.now()):
            return [ModelChosen(chosen.model, chosen.thinking)]
        return ()
