"""Running one round's attempts. Each step starts from the log, so it can be repeated after a crash."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.inbox import Queue
from whorl.agent.interfaces import AttemptJudge, PromptHooks, SavedVariables
from whorl.agent.turn import Turn
from whorl.core import files
from whorl.core.errors import WhorlError
from whorl.core.events import Event, Status
from whorl.core.log.entries import Halt
from whorl.core.log.location import Copy, WorksInCopy
from whorl.core.log.spend import Tallied
from whorl.core.log.store import Log
from whorl.core.tasks import stop, uninterrupted, unless
from whorl.core.text import clip_middle, encodable
from whorl.features.attempts import conversation
from whorl.features.attempts.rounds import Attempt, AttemptChanged, AttemptsReady, Round, State
from whorl.features.attempts.variables import CellsVariables, make_sure_saved
from whorl.kernel.zygote import KernelError
from whorl.safety.copies import changes
from whorl.safety.copies.feature import Copies

_LONGEST_KEPT = 4000
"""Of an answer and of a gate's output, in the session's log. The attempt's own log has them whole."""
_LONGEST_DIFF = 1 << 20
_SHORTEST_PAUSE = 3.0
_SHARE_OF_TIME = 0.02
"""The most that measuring a diff takes while its attempt works."""


def saved_diff(root: Agent, attempt: Attempt) -> str:
    """Return the diff of an attempt that has ended, with secrets masked. This blocks."""
    path = _diff_path(root, attempt)
    return path.read_text("utf-8") if path.exists() else ""


class Runner:
    """Starts a round's attempts, has each judged when it answers, and stops those that are not needed."""

    def __init__(self, root: Agent, round: Round) -> None:
        self._root = root
        self._round = round
        self._judging = contextlib.nullcontext() if Copies.has_private_ports() else asyncio.Lock()
        self._checking_messages = asyncio.Lock()

    async def prepare(self) -> None:
        """Record the original tests, and give each attempt its files, variables and conversation."""
        root = self._root
        began = self._round.began
        await root.log.sync()
        await root.feature(AttemptJudge).prepare(began.check, began.score)
        if not began.task:
            await make_sure_saved(root)
        attempts = self._round.attempts
        copies = await root.feature(Copies).make(len(attempts), name=attempts[0].child)
        try:
            await uninterrupted(self._make_attempts(copies))
        except (WhorlError, OSError):
            for copy in copies:
                root.feature(Copies).remove(copy)
            raise

    async def run(self) -> None:
        """Return when all have ended, or when one has passed and no score is to be compared."""
        round = self._round
        unfinished = [attempt for attempt in round.attempts if not attempt.has_ended]
        tasks = {asyncio.create_task(self._run_one(attempt)) for attempt in unfinished}
        try:
            while tasks and (round.began.score or not round.first_passed):
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    tasks.remove(task)
                    task.result()
        finally:
            await uninterrupted(stop(*tasks))

    async def stop_the_rest(self) -> None:
        """End the attempts that have not ended. Each is loaded, so that all it has spent is counted."""
        unfinished = [attempt for attempt in self._round.attempts if not attempt.has_ended]
        await uninterrupted(asyncio.gather(*map(self._stop_one, unfinished)))

    async def _make_attempts(self, copies: Sequence[Copy]) -> None:
        root = self._root
        round = self._round
        began = round.began
        saved = root.feature(SavedVariables)
        for attempt, copy in zip(round.attempts, copies, strict=True):
            folder = conversation.folder(root, attempt)
            if began.state:
                state = await saved.give_saved(began.state, began.id, folder)
            else:
                state = await saved.give(None, folder)
            rivals = tuple(other.child for other in round.attempts if other is not attempt)
            await asyncio.to_thread(
                conversation.write_log, root, began, attempt, WorksInCopy(copy, rivals), state
            )
        await root.log.commit(AttemptsReady(tuple(copies)))

    async def _run_one(self, attempt: Attempt) -> None:
        try:
            await self._run_and_judge(attempt)
        except (WhorlError, OSError) as error:  # the others may still succeed
            halt = Halt.of(error, encodable(str(error)))
            attempt = replace(self._latest(attempt), state="stopped", verdict=halt.text, halt=halt)
            await self._root.log.commit(AttemptChanged(self._round.number, attempt))

    async def _run_and_judge(self, attempt: Attempt) -> None:
        async with self._loaded(attempt) as agent:
            if attempt.state == "working":
                showing = asyncio.create_task(self._show_progress(agent, attempt))
                try:
                    await self._work(agent)
                finally:
                    await stop(showing)
            agent.pause()
            turn = agent.log.fold(Turn)
            if turn.halt:
                await agent.interrupt()  # its sub-agents too
                attempt = replace(attempt, state="stopped", verdict=turn.halt.text, halt=turn.halt)
            else:
                await make_sure_saved(agent)
                answer = clip_middle(turn.answer or "", _LONGEST_KEPT)
                attempt = replace(attempt, state="judging", answer=answer, bill=agent.bill)
                await agent.log.sync()
                await self._record(attempt)
                attempt = await self._judged(agent, self._latest(attempt))
        await uninterrupted(self._record(replace(attempt, bill=agent.bill)))

    async def _stop_one(self, attempt: Attempt) -> None:
        attempt = replace(attempt, state="stopped")
        if not self._round.copies:
            self._root.log.append(AttemptChanged(self._round.number, attempt))
            return
        async with self._loaded(attempt) as agent:
            await agent.interrupt()
        attempt = replace(attempt, bill=agent.bill)
        try:
            await self._record(attempt)
        except (WhorlError, OSError) as error:  # which must not keep the winner from being taken
            attempt = replace(attempt, verdict=encodable(f"Its files could not be read: {error}."))
            await self._root.log.commit(AttemptChanged(self._round.number, attempt))

    async def _work(self, agent: Agent) -> None:
        """Let an attempt work until it rests, and pass on the user's steering meanwhile."""

        async def has_rested() -> bool:
            await self._pass_on_steering(agent)
            if self._root.is_awake:
                agent.start()
                await agent.settled()
            if not agent.is_awake:  # the session was paused, and is about to cancel this
                await asyncio.Future()
            return True

        while not await unless(self._root.input_arrived.next(), has_rested()):
            pass

    async def _show_progress(self, agent: Agent, attempt: Attempt) -> None:
        """Log an attempt's cost and the size of its diff from time to time, when it has taken more turns."""
        turn = agent.log.fold(Turn)
        shown = turn.last_reply
        pause = _SHORTEST_PAUSE
        while True:
            await asyncio.sleep(pause)
            if turn.last_reply != shown:
                shown = turn.last_reply
                began = time.monotonic()
                with contextlib.suppress(WhorlError, OSError):  # its files are changing
                    await self._record(replace(attempt, bill=agent.bill))
                pause = max(_SHORTEST_PAUSE, (time.monotonic() - began) / _SHARE_OF_TIME)

    async def _pass_on_steering(self, agent: Agent) -> None:
        """Give an attempt the user's waiting messages. They leave the session's queue with the winner's."""
        root = self._root
        async with self._checking_messages:
            while checked := await root.feature(PromptHooks).check_next_message():
                root.append(*checked)
        for message in list(root.log.fold(Queue).waiting.values()):
            is_steering = message.source == "user" and message.mode == "steer"
            if is_steering and not agent.log.fold(Queue).has_seen(message.key):
                agent.append(message)

    async def _judged(self, agent: Agent, attempt: Attempt) -> Attempt:
        began = self._round.began
        judge = agent.feature(AttemptJudge)
        async with self._judging:
            found = await judge.judge(began.gates, began.check)
            score, problem = await judge.score(began.score) if began.score and found.passed else (None, "")
        if found.passed and began.task:
            try:
                await agent.feature(CellsVariables).save_changes()
            except KernelError as error:
                problem += f" Its variables could not be saved: {error}."
        success: State = "passed" if began.all_gates else "finished"
        return replace(
            attempt,
            state=success if found.passed else "failed",
            verdict=f"{found.verdict} {problem}".strip(),
            finding=problem.strip() or found.finding,
            output=clip_middle(found.output, _LONGEST_KEPT),
            score=score,
        )

    async def _record(self, attempt: Attempt) -> None:
        """Log how an attempt stands. Its diff is saved first, unless that was done before the gates ran."""
        root = self._root
        if self._latest(attempt).state == "working":
            diff = await asyncio.to_thread(changes.diff, self._round.copies[attempt.number - 1])
            text = encodable(diff.text)
            await root.secrets.learn(clip_middle(text, _LONGEST_DIFF))
            text = clip_middle(root.secrets.mask_known(text), _LONGEST_DIFF)
            path = _diff_path(root, attempt)
            await root.write(lambda: files.replace(path, text.encode()))
            attempt = replace(attempt, files=diff.files, added=diff.added, removed=diff.removed)
        await root.log.commit(AttemptChanged(self._round.number, attempt))

    def _latest(self, attempt: Attempt) -> Attempt:
        return self._round.attempts[attempt.number - 1]

    @contextlib.asynccontextmanager
    async def _loaded(self, attempt: Attempt) -> AsyncIterator[Agent]:
        """Load an attempt as a child of the session, whose budgets then count what it spends."""
        try:
            yield await uninterrupted(self._load(attempt))
        finally:
            await uninterrupted(self._unload(attempt))

    async def _load(self, attempt: Attempt) -> Agent:
        root = self._root
        path = conversation.log_path(root, attempt)
        log = await asyncio.to_thread(Log, path, root.log.fold_kinds, root.clock)
        log.secrets = root.log.secrets
        agent = root.children[attempt.child] = root.child(log)

        def pass_on(event: Event) -> None:
            if isinstance(event, Status):
                root.say(f"attempt {attempt.number}: {event.text}")

        agent.watchers.append(pass_on)
        return agent

    async def _unload(self, attempt: Attempt) -> None:
        root = self._root
        if agent := root.children.get(attempt.child):
            try:
                agent.pause()
                await agent.close()
                await agent.feature(SavedVariables).persist()  # which finishes what a crash has cut short
            finally:
                root.log.append(Tallied(attempt.child, agent.bill))
                del root.children[attempt.child]


def _diff_path(root: Agent, attempt: Attempt) -> Path:
    return conversation.folder(root, attempt) / "diff"
