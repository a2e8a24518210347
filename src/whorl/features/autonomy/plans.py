"""Planning: the agent explores in a read-only sandbox, until the user approves its plan."""

from collections.abc import Sequence
from typing import Any

from whorl.agent.commands import Started, command, refuse_control_word
from whorl.agent.inbox import queued
from whorl.agent.interfaces import Questions
from whorl.agent.roles import AccessRole, AnswerRole, Proposal, StatusRole, TurnRole
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.errors import UsageError
from whorl.core.log.entries import Entry, Notice, Queued
from whorl.core.log.plans import PLAN, Planning, PlanState
from whorl.core.log.questions import Answered, Asked
from whorl.core.messages import ToolCall
from whorl.core.text import clip_middle, encodable
from whorl.features.autonomy import stubs
from whorl.features.autonomy.background_wait import LastReply, WaitsForBackground
from whorl.features.autonomy.runs import is_planning
from whorl.safety.sandbox.confinement.abilities import abilities

_LONGEST_CARRIED = 12_000
_SYNONYMS = dict.fromkeys(("y", "yes", "ok", "approved", "go ahead", "lgtm"), "approve")
_SYNONYMS |= dict.fromkeys(("n", "no"), "reject")
_PLAN_FIRST = (
    "Plan first. Until the user approves a plan, the sandbox is read-only for you and your sub-agents, and "
    "only the user can lift that. Read the code and run what you need, but change nothing, here or on any "
    "service. Then answer with the plan alone: the files that you would change and how, how you would check "
    "the result, and what is uncertain. Your latest answer is what the user approves, so after any feedback "
    "give the whole plan again."
)
_PLANNING_IS_OVER = "Planning is over, and the sandbox lets you write wherever it usually does."
_REJECTED = "The user rejected that plan. You are still planning."


class Plans(WaitsForBackground, TurnRole, AccessRole, AnswerRole, StatusRole):
    """Keeps the tree from writing, offers each answer as a plan, and starts the work on approval."""

    folds = (PlanState, LastReply)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        if not isinstance(entry, Planning):
            return None
        title = "Planning: read-only until you approve a plan." if entry.on else "Planning is over."
        return items.Event("goal", title, level="transcript", output_of=stubs.plan.name)

    @property
    def _state(self) -> PlanState:
        return self.agent.log.fold(PlanState)

    def facts(self) -> dict[str, Any]:
        return {"planning": is_planning(self.agent)}

    def forbids_writing(self) -> bool:
        return self._state.is_on

    async def carry_over(self) -> Sequence[str]:
        state = self._state
        if state.is_on:
            return [_PLAN_FIRST]
        plan = clip_middle(state.approved, _LONGEST_CARRIED)
        return [f"The plan that the user approved:\n{plan}"] if plan else ()

    async def before_request(self) -> Proposal:
        if is_planning(self.agent):
            self._require_sandbox()
        state = self._state
        return () if state.is_told else [Notice(PLAN, _PLAN_FIRST if state.is_on else _PLANNING_IS_OVER)]

    async def before_cell(self, call: ToolCall) -> Proposal:
        if is_planning(self.agent):
            self._require_sandbox()
        return ()

    async def at_rest(self) -> Proposal:
        """Offer a new answer as the plan. Posting the question makes the loop look again."""
        state = self._state
        turn = self.agent.log.fold(Turn)
        is_new = turn.last_reply > max(state.began, state.offer.id if state.offer else 0)
        if not (state.is_on and is_new and turn.answer) or self.must_wait(self.agent.settings.job_grace):
            return ()
        self._withdraw_offer()
        questions = self.agent.feature(Questions)
        questions.post(_offer(turn.answer))
        if not questions.can_be_answered:
            self.agent.say(f"Nothing was changed. To go on: whorl -p -r {self.agent.log.header.id} /approve")
        return ()

    def answered(self, asked: Asked, answered: Answered) -> Proposal:
        if asked.kind != PLAN or answered.by != "user" or not self._state.is_on:
            return ()
        return _approval(asked) if answered.text == "approve" else [Notice(PLAN, _REJECTED)]

    @command(stubs.plan, slash="plan")
    async def plan(self, message: str = "") -> Started | str:
        """Explore read-only, and end with a plan for you to approve. `/plan off` ends that with no plan."""
        agent = self.agent
        if message == "off":
            self._withdraw_offer()
            async with agent.resting():
                if self._state.is_on:
                    agent.append(Planning(False))
            return "Planning is over."
        refuse_control_word("plan", message, "/plan off ends planning.")
        if message in ("approve", "reject"):
            raise UsageError("/approve approves the plan, and /plan off ends planning without it.")
        self._require_sandbox()
        if not self._state.is_on:
            async with agent.resting():
                agent.append(Planning(True))
        if not message:
            return "Planning: read-only until you approve a plan."
        self._withdraw_offer()
        task = queued(encodable(message))
        agent.append(task)
        agent.start()
        return Started(task.key, "Planning: read-only until you approve a plan.")

    @command("plan.approve", slash="approve")
    async def approve(self, changes: str = "") -> Started:
        """Approve the latest plan, with any changes that you add, and start the work."""
        refuse_control_word("approve", changes, "Alone, it approves the plan.")
        offer = self._state.offer
        if offer is None:
            raise UsageError("There is no plan to approve. /plan MESSAGE asks for one.")
        self._withdraw_offer()
        async with self.agent.resting():
            if self._state.offer is not offer:
                raise UsageError("The plan has just changed. Read it, and approve again.")
            ended, task = _approval(offer, encodable(changes))
            self.agent.append(ended, task)
        self.agent.start()
        return Started(task.key, "The plan is approved.")

    def _withdraw_offer(self) -> None:
        if offer := self._state.offer:
            self.agent.feature(Questions).withdraw(offer.id)

    def _require_sandbox(self) -> None:
        if self.agent.settings.sandbox == "off":
            raise UsageError("Planning needs the sandbox, which is off. Add --sandbox workspace.")
        if not abilities().confines:
            raise UsageError("Planning needs a read-only sandbox, and this system cannot confine cells.")


def _offer(plan: str) -> Asked:
    return Asked(
        "Carry out this plan?",
        ("approve", "reject"),
        kind=PLAN,
        labels=("Approve, and start the work", "Reject"),
        synonyms=_SYNONYMS,
        takes_text=False,
        outlasts_run=True,
        subject={"plan": plan},
    )


def _approval(offer: Asked, changes: str = "") -> tuple[Planning, Queued]:
    """Return the entries that end planning and start the work."""
    plan = offer.subject["plan"]
    if not changes:
        return Planning(False, plan), queued("I approve the plan. Carry it out.")
    words = f"I approve the plan with these changes, which take precedence. Carry it out.\n\n{changes}"
    return Planning(False, f"{plan}\n\nThe user's changes:\n{changes}"), queued(words)
