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
_FINAL = ("overflow", "credentials", "rejected", "refusal")
_OUT_OF_CREDIT = (402, 429)


class Attempt(Struct, frozen=True):
    model: str
    at: float
    reason: str
    """What is being waited for, in words for the user."""


class GiveUp(Struct, frozen=True):
    reason: str


class _Trouble(Struct):
    """One model's faults since anything last succeeded."""

    fault: Fault
    time: float
    tries: int = 0
    useless: int = 0
    broken: int = 0


class RetryPolicy(Struct):
    """Tell it how each call ended, and ask it for a plan."""

    answered: set[str] = set()
    """Providers whose endpoint has been heard from, if only with an error."""
    by_model: dict[str, _Trouble] = {}
    since: float | None = None

    @property
    def tries(self) -> int:
        return sum(trouble.tries for trouble in self.by_model.values())

    def succeeded(self, model: str) -> None:
        self.answered.add(_provider(model))
        self.forget()

    def failed(self, model: str, fault: Fault, usage: Usage, now: float) -> None:
        if fault.status or usage.total or fault.kind not in ("unreachable", "incomplete"):
            self.answered.add(_provider(model))
        trouble = self.by_model.setdefault(model, _Trouble(fault, now))
        trouble.fault, trouble.time = fault, now
        trouble.tries += 1
        trouble.useless += fault.kind in ("empty", "repetition")
        trouble.broken += fault.kind == "incomplete" and usage.output > 0
        self.since = now if self.since is None else self.since

    def forget(self) -> None:
        self.by_model, self.since = {}, None

    def plan(
        self, failed: str, models: Sequence[str], now: float, max_outage: float | None
    ) -> Attempt | GiveUp:
        """`failed` has just failed. `models` are the user's choice and then its fallback, if any."""
        trouble = self.by_model[failed]
        cause = f"{failed}: {trouble.fault.message.rstrip('.')}."
        if _is_the_users_to_fix(trouble.fault) and failed == models[0]:
            return GiveUp(cause)
        times = {model: self._earliest(model, now) for model in (failed, *models)}
        is_brief = trouble.tries < _TRIES_BEFORE_FALLBACK and times[failed] <= now + _LONGEST_BACK_OFF
        model = failed if is_brief else min(times, key=times.__getitem__)
        if (at := times[model]) == math.inf:
            return GiveUp(cause + self._hopeless(failed))
        began = now if self.since is None else self.since
        limit = "" if max_outage is None else f" of at most {duration(max_outage)}"
        if max_outage is not None and model in self.by_model and at > began + max_outage:
            if self.not_before(model) > began + max_outage:
                asked = f"It asks for a wait of {duration(at - now)}, until {_moment(at)}"
                return GiveUp(f"{cause} {asked}, past --max-outage ({duration(max_outage)}).")
            if now >= began + max_outage:
                return GiveUp(
                    f"{cause} Gave up after {duration(now - began)}; --max-outage allows a longer wait."
                )
            at = began + max_outage
        action = "Trying again" if model == failed else f"Trying {model}"
        waited = f" (waited {duration(now - began)}{limit})" if self.tries > 1 else ""
        return Attempt(model, at, f"{cause} {action} {_when(at, now)}{waited}.")

    def is_news(self, plan: Attempt, failed: str, now: float) -> bool:
        """Whether to tell the user: at the start, at each change of model, and then about once a minute."""
        return plan.model != failed or self.tries % 4 == 1 or plan.at - now > _LONGEST_BACK_OFF

    def not_before(self, model: str) -> float:
        """The time that the model's provider asked us to wait for, or 0."""
        trouble = self.by_model.get(model)
        return trouble.time + trouble.fault.retry_after if trouble and trouble.fault.retry_after else 0.0

    def _earliest(self, model: str, now: float) -> float:
        if (trouble := self.by_model.get(model)) is None:
            return now
        if trouble.fault.kind in _FINAL or self._hopeless(model):
            return math.inf
        ceiling = min(_LONGEST_BACK_OFF, _FIRST_BACK_OFF * 2 ** min(trouble.tries - 1, 10))
        # Jittered, so that a thousand agents that failed together do not come back together.
        return max(now, trouble.time + ceiling * random.uniform(0.5, 1), self.not_before(model))

    def _hopeless(self, model: str) -> str:
        trouble = self.by_model[model]
        if _provider(model) not in self.answered and trouble.tries >= _TRIES_IF_NEVER_ANSWERED:
            return " This endpoint has never answered, so Whorl does not wait for it."
        if trouble.useless >= _MOST_USELESS_REPLIES or trouble.broken >= _MOST_BROKEN_REPLIES:
            return f" Gave up after {count(trouble.tries, 'attempt')}."
        return ""


def _is_the_users_to_fix(fault: Fault) -> bool:
    """A fallback would only hide it."""
    return fault.kind in _FINAL and fault.status not in _OUT_OF_CREDIT


def _provider(model: str) -> str:
    return model.partition("/")[0]


def _when(at: float, now: float) -> str:
    if at - now < 0.05:
        return "now"
    return f"in {duration(at - now)}" + (f", at {_moment(at)}" if at - now > 120 else "")


def _moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(min(at, 2**35)))
