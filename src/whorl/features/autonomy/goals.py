"""An objective that keeps an agent working until it is met."""

import re
import zlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import Started, command, refuse_control_word
from whorl.agent.inbox import queued
from whorl.agent.roles import AccessRole, Proposal, StatusRole, TurnRole
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core.budget import Meter
from whorl.core.errors import OverBudget, UsageError, is_slip
from whorl.core.log.entries import CellResult, Entry, Forked, Halt, Input, Notice, Reply, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.schedules import ScheduleState
from whorl.core.messages import Text, text_of
from whorl.core.text import encodable
from whorl.features.autonomy import stubs
from whorl.features.autonomy.background_wait import LastReply, WaitsForBackground
from whorl.features.autonomy.budgets import stopped_by, warning
from whorl.features.autonomy.runs import GOAL, is_planning

Status = Literal["active", "paused", "blocked", "out of budget", "complete", "cleared"]
TokenBudget = Annotated[int, Meta(ge=1)] | None

_JOB_PATIENCE = 1800.0
_MOST_IDLE_ROUNDS = 3
_CELLS_REMEMBERED = 200
_VERBS = ("status", "pause", "resume", "clear")
_UNMET: tuple[Status, ...] = ("active", "paused", "blocked", "out of budget")
_LONGEST = 16_000
_SET_ANEW = " The user can set it anew with `/goal [--budget TOKENS] TEXT`."
_TERMS = (
    "Keep working until it is met. When evidence shows that every part is, call `goal.complete()`. If only "
    "the user can unblock you, call `goal.block(reason)`. To wait for a job or a sub-agent, end your turn."
)


class GoalSet(Entry, frozen=True, tag="goal"):
    objective: str
    token_budget: int | None
    tokens_before: int


class GoalChanged(Entry, frozen=True, tag="goal_changed"):
    status: Status
    note: str = ""

    is_taken_from_attempts = True


class GoalState(Fold):
    """The goal, and how the work on it is going."""

    goal: GoalSet | None = None
    status: Status = "cleared"
    note: str = ""
    is_told: bool = False
    is_under_way: bool = False
    """The agent has replied since the goal was set, or the user went back in the tree."""
    continuations: int = 0
    idle_rounds: int = 0
    """Continuations since a cell last did something new, or somebody else spoke."""
    code: dict[str, int] = {}
    """A checksum of each call in the latest reply."""
    cells: list[int] = []
    """Checksums of recent cells' code and output, by which to tell that one is new."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case GoalSet():
                self.goal = entry
                self.status = "active"
                self.note = ""
                self.is_under_way = self.is_told = False
                self.continuations = self.idle_rounds = 0
            case Notice(source=source) if source == GOAL:
                self.is_told = self.status == "active"
            case Rewound():
                self.is_under_way = False
            case GoalChanged():
                self.status = entry.status
                self.note = entry.note
                self.idle_rounds = 0
            case Forked() if self.goal:  # which starts with nothing spent
                self.goal = replace(self.goal, tokens_before=0)
                self.is_under_way = False
            case Input(source=source) if source in (GOAL, "user"):
                self.continuations += source == GOAL
                self.idle_rounds = self.idle_rounds + 1 if source == GOAL else 0
                if self.status == "blocked":
                    self.status = "active"
            case Reply() if self.status == "active":
                self.is_under_way = True
                self.code = {call.id: zlib.crc32(call.arguments.encode()) for call in entry.message.calls}
            case CellResult(status="ok") if self.status == "active":
                cell = zlib.crc32(text_of(entry.content).encode(), self.code.get(entry.call_id, 0))
                if cell not in self.cells:
                    self.cells = [*self.cells[-_CELLS_REMEMBERED:], cell]
                    self.idle_rounds = 0


class Goals(WaitsForBackground, TurnRole, AccessRole, StatusRole):
    """Sends the agent back to its goal whenever it stops, within the goal's budget."""

    guide = "If asked to keep at something until it is done, `goal.create(objective)`."
    folds = (GoalState, LastReply)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._mentioned_at = agent.log.fold(Turn).last_reply

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case GoalSet():
                return items.Event("goal", "Goal", entry.objective, "transcript")
            case GoalChanged():
                title = f"The goal is {entry.status}."
                cause = stubs.steer_goal.name if entry.status in ("paused", "cleared") else ""
                return items.Event("goal", title, entry.note, "transcript", output_of=cause)
            case Input() if entry.source == GOAL:
                statement = text_of(entry.content)
                return items.Event("goal", "Going on with the goal", statement, "transcript", rows=0)
        return None

    @property
    def _state(self) -> GoalState:
        return self.agent.log.fold(GoalState)

    def facts(self) -> dict[str, Any]:
        state = self._state
        if state.goal is None or state.status == "cleared":
            return {}
        return {"goal": {"objective": state.goal.objective[:200], "status": state.status}}

    def forbids_call(self, model: str) -> OverBudget | None:
        return self._refusal()

    async def before_request(self) -> Proposal:
        if refusal := self._refusal():
            return [GoalChanged("out of budget"), Halt.of(refusal, f"The goal is unmet. {refusal}")]
        if self._state.status == "active" and not self._state.is_told:
            return [Notice(GOAL, self._statement())]
        meter = self._meter()
        goal = self._state.goal
        return warning(self.agent, meter, f"goal {goal.id}") if meter and goal else ()

    async def at_rest(self) -> Proposal:
        state = self._state
        if state.status == "blocked":
            return [Halt("limit", f"The goal is unmet, and the agent is blocked: {state.note}", "blocked")]
        if state.status != "active" or is_planning(self.agent):
            return ()
        if not state.is_under_way or self.must_wait(_JOB_PATIENCE):
            return ()
        if state.idle_rounds and self.agent.log.fold(ScheduleState).active and not self.agent.one_shot:
            return ()  # it found nothing to do, and a tick will wake it
        if state.idle_rounds >= _MOST_IDLE_ROUNDS:
            text = f"The goal is unmet, and {state.idle_rounds} continuations made no progress."
            return [Halt("limit", text, "no_progress")]
        return [Input((Text(self._statement()),), GOAL)]

    async def carry_over(self) -> Sequence[str]:
        return [self._statement()] if self._state.status in ("active", "blocked") else ()

    async def settle(self, final: bool) -> None:
        await super().settle(final)
        status = self._state.status
        turn = self.agent.log.fold(Turn)
        is_news = turn.last_reply != self._mentioned_at
        if final and is_news and not turn.halt and status in ("paused", "out of budget"):
            self._mentioned_at = turn.last_reply
            self.agent.say(f"The goal is still unmet ({status}). /goal shows it.")

    @command("goal.create", kernel=True)
    async def create(self, objective: str, token_budget: TokenBudget = None) -> dict[str, Any]:
        """Set a goal. You are then asked to go on, whenever you stop, until you call goal.complete().

        Example:
            goal.create("Make all the tests pass.")
        """
        if self._state.status not in ("complete", "cleared"):
            raise UsageError(
                "There is a goal already, and only the user can replace it. goal.get() shows it."
            )
        return await self.set(objective, token_budget)

    @command(stubs.get_goal, kernel=True)
    async def get(self) -> dict[str, Any] | None:
        """The goal's objective, status and tokens, or None.

        Example:
            print(goal.get())
        """
        goal = self._state.goal
        if goal is None or self._state.status == "cleared":
            return None
        return {
            "objective": goal.objective,
            "status": self._state.status,
            "tokens_used": self.agent.bill.fresh_tokens - goal.tokens_before,
            "token_budget": goal.token_budget,
            "seconds": round(self.agent.clock.now() - goal.time),
            "continuations": self._state.continuations,
        }

    @command("goal.complete", kernel=True)
    async def complete(self) -> str:
        """Declare the goal met. Call it only once you have checked every part.

        Example:
            goal.complete()
        """
        return self._change("complete", *_UNMET)

    @command("goal.block", kernel=True)
    async def block(self, reason: str) -> str:
        """Declare that you cannot go on without the user. The work stops when you end your turn.

        Example:
            goal.block("The staging database needs a password.")
        """
        return self._change("blocked", "active", "blocked", note=reason)

    @command(stubs.set_goal)
    async def set(self, objective: str, token_budget: TokenBudget = None) -> dict[str, Any]:
        objective = encodable(objective).strip()
        if not 0 < len(objective) <= _LONGEST:
            raise UsageError(f"A goal has 1 to {_LONGEST:,} characters. Put detail in a file, and name that.")
        self.agent.append(GoalSet(objective, token_budget, self.agent.bill.fresh_tokens))
        return await self.get() or {}

    @command(stubs.steer_goal, slash="goal")
    async def steer(self, objective: str = "status") -> str | Started:
        """Start on a goal, `[--budget TOKENS] TEXT`; or `status`, `pause`, `resume` or `clear`."""
        match objective.strip().lower():
            case "status":
                goal = await self.get()
                if goal is None:
                    return "There is no goal."
                most = f" of {goal['token_budget']:,}" if goal["token_budget"] else ""
                state = f"{goal['status']}; {goal['tokens_used']:,}{most} tokens. {self._state.note}"
                return f"{goal['objective']}\n{state.strip()}"
            case "pause":
                return self._change("paused", "active", "blocked", tell=True)
            case "clear":
                return self._change("cleared", *_UNMET, "complete", tell=True)
            case "resume":
                text = self._change("active", "active", "paused", "blocked")
                said = "Go on with the goal."
            case word:
                if meant := [verb for verb in _VERBS if is_slip(word, verb)]:
                    raise UsageError(
                        f"Did you mean /goal {meant[0]}? If that is the goal, say it in more words."
                    )
                refuse_control_word("goal", objective, f"Its actions are {', '.join(_VERBS)}.")
                objective, budget = _with_budget(objective)
                await self.set(objective, budget)
                text = "The goal is set."
                said = objective
        message = queued(said)
        self.agent.append(message)
        self.agent.start()
        return Started(message.key, text)

    def _change(self, status: Status, *allowed: Status, note: str = "", tell: bool = False) -> str:
        """Give the goal a new status, if it has one of those `allowed`. With `tell`, the model is told."""
        now = self._state.status
        if now not in allowed:
            advice = _SET_ANEW if now == "out of budget" else ""
            raise UsageError("There is no goal." if now == "cleared" else f"The goal is {now}.{advice}")
        text = f"The goal is {status}."
        notices = [Notice(GOAL, text)] if tell else []
        self.agent.append(GoalChanged(status, note), *notices)
        return text

    def _statement(self) -> str:
        assert self._state.goal
        return f"The goal:\n{self._state.goal.objective}\n\n{_TERMS}"

    def _meter(self) -> Meter | None:
        goal = self._state.goal
        if not (goal and goal.token_budget and self._state.status == "active"):
            return None
        return Meter("tokens", self.agent.bill.fresh_tokens - goal.tokens_before, goal.token_budget)

    def _refusal(self) -> OverBudget | None:
        meter = self._meter()
        return stopped_by(meter, "the goal's token budget") if meter and meter.is_reached else None


def _with_budget(words: str) -> tuple[str, TokenBudget]:
    if not words.lstrip().startswith("--budget"):
        return words, None
    given = re.fullmatch(r"(?s)\s*--budget[ =]+([1-9][0-9]{0,14})\s+(.+)", words)
    if not given:
        raise UsageError("Say /goal --budget TOKENS TEXT, with a whole number above 0.")
    return given[2], int(given[1])
