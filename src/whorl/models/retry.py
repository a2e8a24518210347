"""The one retry policy: after a fault, which model to try next and when, or why to give up."""

import math
import random
import time
from collections.abc import Sequence

from msgspec import Struct

from whorl.core.messages import Fault, Usage
from whorl.core.text import count, duration

_LONGEST_BACK_OFF = 15.0
_FIRST_BACK_OFF = 0.5
_TRIES_BEFORE_FALLBACK = 3
_TRIES_IF_NEVER_ANSWERED = 4
_MOST_USELESS_REPLIES = 4
# Each broken reply is paid for, so even a wait with no limit must not buy them for ever.
_MOST_BROKEN_REPLIES = 150
_MOST_WITHOUT_FINISH_REASON = 4
# Gemini asks for a wait of seconds even when a day's quota is spent, so such waits are believed only twice.
_MOST_BRIEF_QUOTA_WAITS = 2
_BRIEF_WAIT = 120.0
_QUOTA_ADVICE = (
    " The quota is spent, and the provider does not say when it is renewed. Continue once it is, or choose"
    " another --model. With --fallback-model, Whorl changes model by itself."
)
_FINISH_REASON_ADVICE = (
    ' This server sends no finish_reason. If its replies are whole, set "compat": {"supportsFinishReason":'
    " false} for it in models.json."
)
_FINAL = ("overflow", "credentials", "rejected", "refusal")
_OUT_OF_CREDIT = (402, 429)


class Attempt(Struct, frozen=True):
    """A decision to call `model` at the time `at`."""

    model: str
    at: float
    reason: str
    """What is being waited for, in words for the user."""


class GiveUp(Struct, frozen=True):
    """A decision to stop trying, with the reason in words for the user."""

    reason: str


class _Failures(Struct):
    """One model's faults since anything last succeeded."""

    fault: Fault
    time: float
    tries: int = 0
    useless: int = 0
    broken: int = 0
    without_finish_reason: int = 0
    brief_quota_waits: int = 0


class RetryPolicy(Struct):
    """Records how each call ended, and plans the next attempt."""

    answered: set[str] = set()
    """Providers whose endpoint has been heard from, if only with an error."""
    finished: set[str] = set()
    """Models that have given a whole reply."""
    by_model: dict[str, _Failures] = {}
    since: float | None = None

    @property
    def tries(self) -> int:
        return sum(failures.tries for failures in self.by_model.values())

    def succeeded(self, model: str) -> None:
        self.answered.add(_provider(model))
        self.finished.add(model)
        self.forget()

    def failed(self, model: str, fault: Fault, usage: Usage, now: float) -> None:
        if fault.status or usage.total or fault.kind not in ("unreachable", "incomplete"):
            self.answered.add(_provider(model))
        failures = self.by_model.setdefault(model, _Failures(fault, now))
        failures.fault = fault
        failures.time = now
        failures.tries += 1
        failures.useless += fault.kind in ("empty", "repetition")
        failures.broken += fault.kind == "incomplete" and usage.output > 0
        failures.without_finish_reason += fault.detail == "no_finish_reason"
        failures.brief_quota_waits += fault.kind == "quota" and (fault.retry_after or 0) < _BRIEF_WAIT
        self.since = now if self.since is None else self.since

    def forget(self) -> None:
        self.by_model = {}
        self.since = None

    def plan(
        self, failed: str, models: Sequence[str], now: float, max_outage: float | None
    ) -> Attempt | GiveUp:
        """Decide what to do now that `failed` has failed. `models` are the user's choice and any fallback."""
        failures = self.by_model[failed]
        cause = f"{failed}: {failures.fault.message.rstrip('.')}."
        if _is_the_users_to_fix(failures.fault) and failed == models[0]:
            return GiveUp(cause)
        times = {model: self._earliest(model, now) for model in (failed, *models)}
        is_brief = failures.tries < _TRIES_BEFORE_FALLBACK and times[failed] <= now + _LONGEST_BACK_OFF
        model = failed if is_brief else min(times, key=times.__getitem__)
        at = times[model]
        if at == math.inf:
            return GiveUp(cause + self._why_hopeless(failed))
        began = now if self.since is None else self.since
        limit = "" if max_outage is None else f" of at most {duration(max_outage)}"
        if max_outage is not None and model in self.by_model and at > began + max_outage:
            if self.not_before(model) > began + max_outage:
                asked = f"It asks for a wait of {duration(at - now)}, until {_moment(at)}"
                return GiveUp(f"{cause} {asked}, past --max-outage ({duration(max_outage)}).")
            if now >= began + max_outage:
                advice = "--max-outage allows a longer wait."
                return GiveUp(f"{cause} Gave up after {duration(now - began)}; {advice}")
            at = began + max_outage
        action = "Trying again" if model == failed else f"Trying {model}"
        waited = f" (waited {duration(now - began)}{limit})" if self.tries > 1 else ""
        return Attempt(model, at, f"{cause} {action} {_when(at, now)}{waited}.")

    def is_news(self, plan: Attempt, failed: str, now: float) -> bool:
        """Whether to tell the user: at the start, at each change of model, and then about once a minute."""
        return plan.model != failed or self.tries % 4 == 1 or plan.at - now > _LONGEST_BACK_OFF

    def not_before(self, model: str) -> float:
        """Return the time until which the model's provider asked us to wait, or 0."""
        failures = self.by_model.get(model)
        return failures.time + failures.fault.retry_after if failures and failures.fault.retry_after else 0.0

    def _earliest(self, model: str, now: float) -> float:
        failures = self.by_model.get(model)
        if failures is None:
            return now
        if failures.fault.kind in _FINAL or self._why_hopeless(model):
            return math.inf
        ceiling = min(_LONGEST_BACK_OFF, _FIRST_BACK_OFF * 2 ** min(failures.tries - 1, 10))
        # Jittered, so that a thousand agents that failed together do not come back together.
        return max(now, failures.time + ceiling * random.uniform(0.5, 1), self.not_before(model))

    def _why_hopeless(self, model: str) -> str:
        failures = self.by_model[model]
        if _provider(model) not in self.answered and failures.tries >= _TRIES_IF_NEVER_ANSWERED:
            return " This endpoint has never answered, so Whorl does not wait for it."
        is_reset_unknown = (
            failures.fault.retry_after is None or failures.brief_quota_waits > _MOST_BRIEF_QUOTA_WAITS
        )
        if failures.fault.kind == "quota" and is_reset_unknown:
            return _QUOTA_ADVICE
        if model not in self.finished and failures.without_finish_reason >= _MOST_WITHOUT_FINISH_REASON:
            return _FINISH_REASON_ADVICE
        if failures.useless >= _MOST_USELESS_REPLIES or failures.broken >= _MOST_BROKEN_REPLIES:
            return f" Gave up after {count(failures.tries, 'attempt')}."
        return ""


def _is_the_users_to_fix(fault: Fault) -> bool:
    """Return whether the user must fix a fault, so that a fallback would only hide it."""
    return fault.kind in _FINAL and fault.status not in _OUT_OF_CREDIT


def _provider(model: str) -> str:
    return model.partition("/")[0]


def _when(at: float, now: float) -> str:
    if at - now < 0.05:
        return "now"
    return f"in {duration(at - now)}" + (f", at {_moment(at)}" if at - now > 120 else "")


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(min(at, 2**35)))
