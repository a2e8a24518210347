"""Tries a refused request again with parts left out, until the provider accepts it.

Only a reply makes an omission last. An error that has another cause therefore leaves the context as it was.
"""

import json
import re

from msgspec.structs import replace

from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.log.context import Context
from whorl.core.log.entries import (
    Entry,
    Failure,
    Forked,
    Halt,
    ModelChosen,
    Omission,
    Reply,
    Retry,
    Rewound,
    Trial,
)
from whorl.core.log.fold import Fold
from whorl.core.messages import Text, ToolCall, UserMessage
from whorl.core.text import listed
from whorl.features.conversation.refusals.suspects import Suspects
from whorl.features.conversation.retries import Outage

_MOST_TRIALS = 32
_MOST_PAID_TRIALS = 3
_PLACES_NAMED = 4
_WAY_BACK = (
    "If the cause is in the conversation, send another message: should that be refused too, Whorl looks for "
    "what to leave out. /undo and /tree go back to before it."
)
_NOTHING_HELPED = "Leaving parts out of the request did not help, so all of it is kept."


class LeftOut(Entry, frozen=True, tag="left_out"):
    """The user was told that a trial's omission now lasts."""

    text: str


class Refused(Fold):
    """The refusals since the last reply, and the trials since the last halt."""

    earlier: list[str] = []
    """The gist of each refusal that ended in a halt."""
    failures: list[Failure] = []
    """The refusal in hand, and then those of its trials."""
    trials: list[Trial] = []
    accepts_thinking: bool = False
    untold: str = ""
    """What a successful trial left out, until the user has been told."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Failure() if _may_be_for_content(entry):
                # An overflow and a refusal have different causes, so neither is evidence about the other.
                alike = [each for each in self.failures if each.fault.detail == entry.fault.detail]
                self.failures = [*alike, entry]
            case Trial():
                self.trials.append(entry)
            case LeftOut():
                self.untold = ""
            case Reply():
                self.accepts_thinking = True
                self.earlier = []
                if self.trials:
                    self.untold = _news(self.failures[0], self.trials[-1])
            case ModelChosen():
                self.accepts_thinking = False
            case Halt():
                self.earlier += map(_gist, self.failures[:1])
        if isinstance(entry, Reply | ModelChosen | Halt | Rewound | Forked):
            self.failures = []
            self.trials = []

    @property
    def is_paid(self) -> bool:
        return any(failure.usage.total for failure in self.failures)

    @property
    def is_persistent(self) -> bool:
        """Whether the refusal in hand has come before, or is the third in a row."""
        return _gist(self.failures[0]) in self.earlier or len(self.earlier) >= 2


class Refusals(Feature, TurnRole):
    folds = (Refused,)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        return items.Event("note", entry.text, label="Left out") if isinstance(entry, LeftOut) else None

    async def after_failure(self, failure: Failure) -> Proposal:
        log = self.agent.log
        refused = log.fold(Refused)
        if failure not in refused.failures or failure.model != self.agent.calls.model:
            return ()
        suspects = self._suspects(refused)
        if omission := _next_omission(refused, suspects):
            trial = Trial(omission, _described(omission, log.fold(Context)))
            return [trial, Retry(self.agent.clock.now(), f"Trying again without {trial.what}.")]
        if suspects.needs_repeating and not refused.is_paid:
            return [Retry(self.agent.clock.now(), "Trying again, in case the refusal was a passing error.")]
        first = refused.failures[0]
        if failure.fault.kind == "overflow" or log.fold(Outage).fell_back:
            return ()  # compaction may help, or the model that this one stands in for
        text = f"{first.model}: {first.fault.message.rstrip('.')}."
        if refused.is_persistent and refused.trials:
            text += f" {_NOTHING_HELPED}"
        elif not refused.is_persistent and log.fold(Turn).last_reply:
            text += f" {_WAY_BACK}"
        return [Halt("failed", text, first.fault.halt_cause)]

    async def before_request(self) -> Proposal:
        return await self.at_rest()

    async def before_cell(self, call: ToolCall) -> Proposal:
        return await self.at_rest()

    async def at_rest(self) -> Proposal:
        untold = self.agent.log.fold(Refused).untold
        return [LeftOut(untold)] if untold else ()

    def _suspects(self, refused: Refused) -> Suspects:
        first = refused.failures[0]
        agent = self.agent
        context = agent.log.fold(Context)
        spec = agent.models.describe(first.model)
        # The request only shows how one is sent, so it needs none of the conversation.
        sample = (UserMessage((Text("Hello."),)),) * 2
        request = replace(agent.calls.request(), messages=sample, repair_cache=None, render_cache=None)
        return Suspects(
            context=context,
            spec=replace(spec, compat=spec.compat | context.compat.get(first.model, {})),
            request=replace(request, thinking=context.accepted_thinking),
            fault=first.fault,
            complaints=" ".join(failure.fault.message for failure in refused.failures),
            last_reply=agent.log.fold(Turn).last_reply,
            is_persistent=refused.is_persistent,
            is_repeated=len(refused.failures) > 1,
            accepts_thinking=refused.accepts_thinking,
        )


def _next_omission(refused: Refused, suspects: Suspects) -> Omission | None:
    if refused.is_paid and not refused.is_persistent:  # The model began to answer, and may finish next time.
        return None
    if len(refused.trials) >= (_MOST_PAID_TRIALS if refused.is_paid else _MOST_TRIALS):
        return None
    tried = [trial.omission for trial in refused.trials]
    return next((omission for omission in suspects.omissions() if omission not in tried), None)


def _may_be_for_content(failure: Failure) -> bool:
    return failure.fault.kind in ("rejected", "refusal") or failure.fault.detail == "too_many_bytes"


def _gist(failure: Failure) -> str:
    """Return an error's message without the ids and numbers that differ each time."""
    return " ".join(word for word in failure.fault.message.split() if not re.search(r"\d", word))


def _news(refusal: Failure, trial: Trial) -> str:
    said = refusal.fault.said or refusal.fault.message
    return f"{refusal.model} refused a request ({said.rstrip('.')}). Going on without {trial.what}."


def _described(omission: Omission, context: Context) -> str:
    def places(entries: tuple[int, ...]) -> str:
        named = [f"history[{context.position(entry)}]" for entry in entries[:_PLACES_NAMED]]
        return listed(named, len(entries))

    parts = (
        omission.images and f"the images in {places(omission.images)}",
        omission.messages and f"the content of {places(omission.messages)}",
        omission.reasoning and "the model's earlier reasoning",
        omission.thinking and f"the thinking level {context.thinking}",
        omission.compat
        and f'what it does not support, as with "compat": {json.dumps(omission.compat)} in models.json',
    )
    return " and ".join(part for part in parts if part)
