"""The ways to begin a round, and the commands that look at attempts and take another."""

import asyncio
import functools
import re
from typing import Any

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import Started, command, refuse_control_word
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.agent.interfaces import AttemptJudge, SavedVariables
from whorl.agent.roles import Proposal, TurnRole
from whorl.agent.turn import Turn
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.context import Context
from whorl.core.log.plans import PlanState
from whorl.core.text import encodable
from whorl.features.attempts import conversation, planning, stubs, variables, wording
from whorl.features.attempts.rounds import (
    Attempt,
    AttemptChosen,
    AttemptsAsked,
    AttemptsBegan,
    AttemptsEnded,
    Round,
    Rounds,
)
from whorl.features.attempts.running import saved_diff
from whorl.features.attempts.under_way import AttemptsUnderWay

_REFERENCE = re.compile(r"(?:([0-9]{1,9})\.)?([0-9]{1,9})")
_USAGE = "Write /attempts N [MESSAGE] to start some, or /attempts show|log|take N."
_GO_ON = "Go on with my latest request, and finish it."
_LONGEST_STEP_SHOWN = 4000


class Attempts(Feature, TurnRole):
    """Begins a round when the user or a cell asks for one, or when an autonomous run is stuck."""

    guide = "`await rlm.attempts(task, n=4, check=cmd)` tries a hard step n ways, and keeps the best."
    kernel_code = {"whorl.features.attempts.in_kernel.attempts": ("rlm.attempts",)}
    folds = (Rounds,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._say_once = functools.cache(agent.say)

    @property
    def _rounds(self) -> Rounds:
        return self.agent.log.fold(Rounds)

    async def before_request(self) -> Proposal:
        count = self._rounds.asked or self._count_when_stuck()
        if not count or self.agent.log.fold(PlanState).is_on:
            return ()
        try:
            return [await planning.plan(self.agent, count)]
        except UsageError as error:
            if self._rounds.asked:
                raise
            self._say_once(f"The run goes on with no attempts. {error}")
            return ()

    async def close(self) -> None:
        await self.agent.feature(AttemptsUnderWay).commands.cancel()

    @command(stubs.attempts, slash="attempts")
    async def attempts(self, count: str = "", message: str = "") -> Started | str:
        """Try N ways at once, and keep the best. Alone, it lists them; `show N`, `log N`, `take N` use one.

        `/attempts 4 MESSAGE` starts four on that message, and `/attempts 4` on the task in hand.
        """
        match count:
            case "" | "list":
                return self._listing()
            case "show":
                return await self._show(*self._find(message))
            case "log":
                return await self._log(*self._find(message))
            case "take":
                return await self._take(*self._find(message))
        if not re.fullmatch(r"[0-9]{1,9}", count):
            raise UsageError(_USAGE)
        return self._ask(int(count), message)

    @command(stubs.run_for_cell, hidden=True)
    async def run_for_cell(
        self, task: str, n: int, check: str | None, score: str | None, models: list[str], hints: list[str]
    ) -> dict[str, Any]:
        agent = self.agent
        if agent.parent:
            raise UsageError("An attempt or a sub-agent cannot start attempts. Do the work yourself.")
        if agent.log.fold(PlanState).is_on:
            raise UsageError("Attempts cannot start while you are planning.")
        if not all(text is None or text.strip() for text in (task, check, score)):
            raise UsageError("The task, and any check or score, must not be empty.")
        if score and agent.settings.attempts_score not in (None, score):
            raise UsageError(f"The user has set the score: `{agent.settings.attempts_score}`. Give no other.")
        await agent.secrets.learn("\n".join((task, *hints)))
        began = await planning.plan(agent, n, task, check, score, models, hints)
        self._check_cell_may_begin()
        state = await agent.feature(SavedVariables).save_in_cell()
        self._check_cell_may_begin()
        agent.log.append(replace(began, state=state))
        await agent.feature(AttemptsUnderWay).see_through(for_cell=True)
        return await asyncio.to_thread(self._for_cell, self._rounds.by_number[began.round])

    def _check_cell_may_begin(self) -> None:
        if self._rounds.under_way or not self.agent.log.fold(Turn).started:
            raise UsageError("Call rlm.attempts from a running cell, and once at a time.")

    def _count_when_stuck(self) -> int:
        settings = self.agent.settings
        patience = settings.autonomous_attempts_after
        if self.agent.parent or not patience or self._rounds.failures < patience:
            return 0
        return settings.autonomous_attempts if self.agent.feature(AttemptJudge).is_in_run else 0

    def _ask(self, count: int, message: str) -> Started | str:
        agent = self.agent
        planning.check_count(count)
        refuse_control_word("attempts", message, _USAGE)
        if self._rounds.under_way:
            raise UsageError("Attempts are under way. Wait for them, or interrupt them first.")
        if not message and agent.busy and agent.log.fold(Turn).wants_reply:
            agent.append(AttemptsAsked(count))
            return "The attempts start from the agent's next step."
        if not (message or any(item.is_request for item in agent.log.fold(Context).items)):
            raise UsageError(f"There is no task yet. Write /attempts {count} MESSAGE.")
        task = queued(encodable(message or _GO_ON))
        agent.append(AttemptsAsked(count), task)
        agent.start()
        return Started(task.key, f"Trying that {count} ways.")

    def _find(self, reference: str) -> tuple[Round, Attempt]:
        """Return the attempt `N` of the latest round, or `ROUND.N`."""
        named = _REFERENCE.fullmatch(reference)
        if named is None:
            raise UsageError(_USAGE)
        round = self._rounds.by_number.get(int(named[1] or self._rounds.latest))
        if round is None or not 1 <= int(named[2]) <= len(round.attempts):
            raise UsageError(f"There is no attempt {reference}. /attempts lists them.")
        return round, round.attempts[int(named[2]) - 1]

    def _listing(self) -> str:
        lines = []
        for round in self._rounds.by_number.values():
            lines.append(f"Round {round.number}: {round.ended.summary if round.ended else 'under way.'}")
            lines += [f"  {wording.line(attempt)}" for attempt in round.attempts]
        if not lines:
            return "There have been no attempts. /attempts N MESSAGE starts some."
        return "\n".join((*lines, f"{wording.INSPECT} For an earlier round, write ROUND.N."))

    async def _show(self, round: Round, attempt: Attempt) -> str:
        parts = {
            "Model": attempt.model,
            "Hint": attempt.hint,
            "Answer": attempt.answer,
            "Gate": attempt.output,
            "Diff": await asyncio.to_thread(saved_diff, self.agent, attempt),
        }
        shown = [f"{name}:\n{text.rstrip()}" for name, text in parts.items() if text]
        steps = f"/attempts log {round.number}.{attempt.number} shows its steps."
        return "\n\n".join((wording.line(attempt), *shown, steps))

    async def _log(self, round: Round, attempt: Attempt) -> str:
        if not conversation.log_path(self.agent, attempt).exists():
            return f"Attempt {attempt.number} has not started."
        entries = await asyncio.to_thread(conversation.own_entries, self.agent, round.began, attempt)
        return conversation.transcript(entries, _LONGEST_STEP_SHOWN)

    async def _take(self, round: Round, attempt: Attempt) -> str:
        """Take an attempt in place of the one that was taken, if one was."""
        agent = self.agent
        async with agent.resting():
            ended = round.ended
            if ended is None or self._rounds.under_way:
                raise UsageError("Attempts are under way. Wait for them, or interrupt them first.")
            if ended.taken == attempt.number:
                raise UsageError(f"Attempt {attempt.number} is the one that was taken.")
            if not round.copies:
                raise UsageError("That attempt's files are gone. /attempts show still has its diff.")
            await agent.log.sync()
            is_late = await asyncio.to_thread(self._has_gone_on, round.began, ended)
            chosen = AttemptChosen(round.number, attempt.number, "user", ended.taken, is_late)
            if is_late:
                agent.log.append(chosen)
            else:
                await agent.rewind(round.began.id, chosen)
            await agent.feature(AttemptsUnderWay).see_through()
        assert round.ended
        if round.ended.taken is None:
            raise WhorlError(round.ended.summary)
        if is_late:
            return "The session had gone on, so it keeps its conversation and variables."
        return f"The session goes on from attempt {attempt.number}."

    def _has_gone_on(self, began: AttemptsBegan, ended: AttemptsEnded) -> bool:
        """Return whether the model has replied since a round, or the session is on another branch."""
        log = self.agent.log
        is_on_branch = ended.id in log.tree().branch(log.head)
        return bool(began.task) or log.fold(Turn).last_reply > ended.id or not is_on_branch

    def _for_cell(self, round: Round) -> dict[str, Any]:
        """Return a round that has ended, as the fields of the cell's `Best`. This blocks."""
        assert round.ended
        attempts = [
            {
                "number": attempt.number,
                "model": attempt.model,
                "hint": attempt.hint,
                "state": attempt.state,
                "answer": self._whole_answer(round, attempt),
                "verdict": attempt.verdict,
                "output": attempt.output,
                "score": attempt.score,
                "diff": saved_diff(self.agent, attempt),
                "tokens": attempt.bill.usage.total,
                "cost": attempt.bill.whole_cost,
            }
            for attempt in round.attempts
        ]
        ended = round.ended
        winner = round.attempts[ended.taken - 1] if ended.taken else None
        return {
            "number": ended.taken,
            "passed": ended.passed,
            "summary": ended.summary,
            "attempts": attempts,
            "changes": variables.changes_of(conversation.folder(self.agent, winner)) if winner else None,
        }

    def _whole_answer(self, round: Round, attempt: Attempt) -> str | None:
        if attempt.state == "stopped" or not attempt.has_ended:
            return None
        turn = Turn()
        for entry in conversation.own_entries(self.agent, round.began, attempt):
            turn.apply(entry)
        return turn.answer
