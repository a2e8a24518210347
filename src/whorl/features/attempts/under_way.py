"""Seeing a round through, from its beginning to its end. The session takes no other step meanwhile."""

import asyncio
from typing import Any

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.interfaces import AttemptJudge
from whorl.agent.roles import LifecycleRole, Proposal, StatusRole, TurnRole
from whorl.client import items
from whorl.core.errors import WhorlError
from whorl.core.log.entries import Entry, Halt, Notice
from whorl.core.messages import ToolCall
from whorl.core.tasks import Tally, uninterrupted
from whorl.features.attempts import choosing, taking, wording
from whorl.features.attempts.rounds import SOURCE, AttemptsEnded, Round, Rounds
from whorl.features.attempts.running import Runner, saved_diff


class AttemptsUnderWay(Feature, TurnRole, LifecycleRole, StatusRole):
    """Holds the loop while a round is open, and does whatever that round still lacks."""

    folds = (Rounds,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._advancing = asyncio.Lock()
        self.commands = Tally()
        """The commands that are seeing a round through."""

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        return wording.item_for(entry)

    @property
    def _round(self) -> Round | None:
        return self.agent.log.fold(Rounds).under_way

    def facts(self) -> dict[str, Any]:
        round = self._round
        if round is None:
            return {}
        rows = []
        for attempt in round.attempts:
            agent = self.agent.children.get(attempt.child)
            live = replace(attempt, bill=agent.bill) if agent else attempt
            rows.append(wording.as_item(live, agent.activity.text if agent else ""))
        return {"attempts": items.encode(items.Attempts(round.number, rows, False, None))}

    async def before_request(self) -> Proposal:
        return await self._ending()

    async def before_cell(self, call: ToolCall) -> Proposal:
        return await self._ending()

    async def at_rest(self) -> Proposal:
        return await self._ending()

    async def while_halted(self) -> Proposal:
        return await self._ending(is_stopped=True)

    async def interrupted(self) -> None:
        await self.commands.cancel()
        self.agent.log.append(*await self._ending(is_stopped=True))

    async def see_through(self, for_cell: bool = False) -> None:
        """Finish the open round, for a command that has begun it."""
        with self.commands.this_task():
            self.agent.log.append(*await self._ending(for_cell=for_cell))
        await self.agent.log.sync()

    async def _ending(self, is_stopped: bool = False, for_cell: bool = False) -> Proposal:
        """Do what the open round lacks, and return the entries that end it. Append them at once."""
        if self._round is None:
            return ()
        async with self._advancing:
            round = self._round
            if round is None:
                return ()
            try:
                return await self._advance(round, is_stopped, for_cell)
            except (WhorlError, OSError) as error:
                problem = f"The attempts could not be finished: {error}"
                ended = self._ended(round, problem)
                if round.began.task or is_stopped:
                    return [ended, Notice(SOURCE, problem)]
                return [ended, Halt.of(error, problem)]

    async def _advance(self, round: Round, is_stopped: bool, for_cell: bool) -> Proposal:
        agent = self.agent
        runner = Runner(agent, round)
        if not (is_stopped or round.chosen):
            if not round.copies:
                await runner.prepare()
            await runner.run()
        await runner.stop_the_rest()
        if not (is_stopped or round.chosen) and (chosen := await choosing.choose(agent, round)):
            agent.log.append(chosen)
        if round.chosen and not round.taken:
            await uninterrupted(taking.take(agent, round, is_awaited=for_cell))
        await taking.free_disk(agent)
        if round.chosen:
            return await self._with_a_winner(round, is_stopped)
        if is_stopped:
            summary = "The attempts were stopped, and none of their work was taken."
            return [self._ended(round, summary), Notice(SOURCE, summary)]
        return await self._with_no_winner(round)

    async def _with_a_winner(self, round: Round, is_stopped: bool) -> Proposal:
        """End a round whose winner has been taken. The project may differ from the copy, so it is judged."""
        began = round.began
        assert round.chosen and round.taken
        judge = self.agent.feature(AttemptJudge)
        summary = wording.taken(round.chosen.number, len(round.attempts), round.chosen.by)
        summary = f"{summary} {round.taken.note}".strip()
        is_judged_next = judge.is_in_run and not began.task
        if is_stopped or is_judged_next or not began.all_gates:
            return [self._ended(round, summary)]
        found = await judge.judge(began.gates, began.check)
        ended = self._ended(round, f"{summary} In the project: {found.verdict}", found.passed)
        problem = f"In the project, with that attempt's work: {found.verdict}"
        if found.passed:
            return [ended]
        if began.task or round.chosen.by == "user":
            return [ended, Notice(SOURCE, f"{problem}\n{found.output}")]
        return [ended, *judge.send_back(problem, found.output)]

    async def _with_no_winner(self, round: Round) -> Proposal:
        """End a round in which nothing changed, and tell the model what each attempt tried."""
        agent = self.agent
        room = taking.room_for_account(agent) // len(round.attempts)
        accounts = []
        for attempt in round.attempts:
            diff = await asyncio.to_thread(saved_diff, agent, attempt)
            accounts.append(wording.what_it_tried(attempt, diff, room))
        tried = "\n\n".join(accounts)
        summary = "No attempt passed, so no file or variable has changed."
        ended = self._ended(round, summary, False if round.began.all_gates else None)
        halts = [attempt.halt for attempt in round.attempts if attempt.halt]
        if round.began.task:
            return [ended, Notice(SOURCE, f"{summary}\n{tried}")]
        if len(halts) == len(round.attempts):  # what stopped them all would have stopped the session
            return [ended, Notice(SOURCE, f"{summary}\n{tried}"), halts[0]]
        return [ended, *agent.feature(AttemptJudge).send_back(summary, tried)]

    def _ended(self, round: Round, summary: str, passed: bool | None = None) -> AttemptsEnded:
        taken = round.chosen.number if round.chosen and round.taken else None
        return AttemptsEnded(round.number, tuple(round.attempts), summary, taken, passed)
