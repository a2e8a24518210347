"""Putting questions to the user, holding an agent until they are answered, and taking the answers."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.interfaces import Questions
from whorl.agent.roles import AnswerRole, LifecycleRole, Proposal, StatusRole, TurnRole
from whorl.client import items
from whorl.core.errors import UsageError
from whorl.core.log.entries import Entry, Input, Notice
from whorl.core.log.fold import Fold
from whorl.core.log.questions import Answered, AnsweredQuestions, Answerer, Asked, OpenQuestions
from whorl.core.messages import Text
from whorl.core.tasks import Tally, unless
from whorl.core.text import encodable
from whorl.features.questions import showing, stubs


class AnswerTold(Entry, frozen=True, tag="answer_told"):
    """The model has been told of its answers, up to the root's entry `upto`."""

    upto: int

    forks = False


class Told(Fold):
    whole_file = True

    upto: int = 0

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, AnswerTold):
            self.upto = entry.upto


class UserQuestions(Feature, TurnRole, LifecycleRole, StatusRole, Questions):
    """Keeps an agent's questions in the root's log. The agent calls no model while one of them is open."""

    folds = (OpenQuestions, AnsweredQuestions, Told)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._root = agent.root
        self._id = agent.log.header.id
        self._waiters = Tally()
        self._awaited: set[int] = set()
        """The questions whose answers a caller has had, or still waits for."""
        self._confirmed = 0

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        return showing.event_for(entry)

    @property
    def can_be_answered(self) -> bool:
        return self._root.can_ask and not self.agent.is_in_attempt

    @property
    def has_background_work(self) -> bool:
        return bool(self._waiters)

    def expects_news(self) -> bool:
        return False

    def facts(self) -> dict[str, Any]:
        return {"questions": [items.encode(showing.question(asked)) for asked in self._answerable()]}

    def post(self, question: Asked, timeout: float | None = None) -> int:
        lineage = self.agent.log.header.lineage
        deadline = None if timeout is None else self._root.clock.now() + timeout
        question = replace(
            question, agent=self._id, subagent=lineage.name if lineage else "", deadline=deadline
        )
        (asked,) = self._root.append(question)
        if not (self.can_be_answered or question.outlasts_run):
            self._close(self._state.waiting[asked.id], question.default, "nobody")
        return asked.id

    async def ask(self, question: Asked, timeout: float | None = None) -> Answered:
        if self.agent.is_in_attempt:  # or the user would see the question once for each attempt
            return Answered(0, question.default, "nobody")
        number = self.post(question, timeout)
        self._awaited.add(number)
        try:
            with self._waiters.this_task():
                await self._until_closed(number)
        except asyncio.CancelledError:
            self._awaited.discard(number)
            if not question.tells_model:  # the answer would reach nobody
                self.withdraw(number)
            raise
        _, answered = self._state.answered[number]
        await self._root.log.sync()
        return answered

    def withdraw(self, question: int) -> None:
        if asked := self._state.waiting.get(question):
            self._close(asked, None, "withdrawn")

    async def take_message(self, text: str, key: str | None) -> bool:
        if self._answerable():
            await self.agent.secrets.learn(text)
        if key and any(answered.key == key for _, answered in self._state.answered.values()):
            return True
        waiting = self._answerable()
        meant = _meant_by(text, waiting)
        if meant and (answer := _answer_in(text, meant)):
            self._confirm_first(meant)
            self._close(meant, answer, "user", key)
            return True
        self._withdraw_all(asked for asked in waiting if not asked.takes_text)
        return False

    @command(stubs.answer)
    async def answer(self, question: int, text: str | None) -> bool:
        """Answer a question, or decline it with None. Return False if it is no longer open."""
        await self.agent.secrets.learn(text or "")
        asked = self._state.waiting.get(question)
        if asked is None:
            return False
        answer = None if text is None else _answer_in(encodable(text), asked)
        if text is not None and answer is None:
            raise UsageError(f"Answer with {' or '.join(asked.options) or 'some text'}.")
        self._close(asked, answer or asked.default, "withdrawn" if answer is None else "user")
        self._root.start()
        return True

    async def before_request(self) -> Proposal:
        await self._until_none_is_open()
        news = self._untold()
        return (
            [*(Notice(showing.SOURCE, text) for text in news.values()), AnswerTold(max(news))] if news else ()
        )

    async def at_rest(self) -> Proposal:
        """Set the model to work on an answer that no cell was left to take."""
        await self._until_none_is_open()
        news = self._untold()
        untaken = {
            answered.id
            for _, answered in self._state.answered.values()
            if answered.question not in self._awaited
        }
        if untaken.isdisjoint(news):
            return ()
        return [Input((Text("\n".join(news.values())),), showing.SOURCE), AnswerTold(max(news))]

    async def interrupted(self) -> None:
        self._withdraw_all(filter(self._is_awaited, self._answerable()))

    async def background(self) -> None:
        """Give each question its default when its time is up, or when nobody is left to answer."""
        root = self._root
        while self.agent is root:
            for asked in list(self._state.waiting.values()):
                if not (self.can_be_answered or asked.outlasts_run):
                    self._close(asked, asked.default, "nobody")
                elif asked.deadline and asked.deadline <= root.clock.now():
                    self._close(asked, asked.default, "timeout")
            deadlines = [asked.deadline for asked in self._state.waiting.values() if asked.deadline]
            if deadlines:
                await unless(root.appended.next(), root.clock.sleep_until(min(deadlines)))
            else:
                await root.appended.next()

    @property
    def _state(self) -> AnsweredQuestions:
        return self._root.log.fold(AnsweredQuestions)

    def _is_awaited(self, asked: Asked) -> bool:
        return self.can_be_answered or not asked.outlasts_run

    def _own(self) -> list[Asked]:
        return [asked for asked in self._state.waiting.values() if asked.agent == self._id]

    def _answerable(self) -> list[Asked]:
        """Return the open questions that a message to this agent can answer. For the root, that is all."""
        return self._own() if self.agent.parent else list(self._state.waiting.values())

    def _untold(self) -> dict[int, str]:
        """Return what the model has yet to hear of its answers, by their ids."""
        upto = self.agent.log.fold(Told).upto
        news = {
            answered.id: _for_model(asked, answered)
            for asked, answered in self._state.answered.values()
            if asked.agent == self._id and answered.id > upto
        }
        return {number: text for number, text in news.items() if text}

    def _confirm_first(self, asked: Asked) -> None:
        """Refuse a message once, if it would give consent and may be meant for another question.

        Otherwise a model could ask something harmless, and have the user's "yes" grant a right or a plan.
        """
        if asked.takes_text or asked.id == self._confirmed:
            return
        if any(other.tells_model for other in self._answerable()):
            doubt = "Several questions are open. The first is:"
        elif any(_can_be_mistaken(earlier, asked) for earlier in self._lapsed()):
            doubt = "An earlier question is no longer open. The one that waits now is:"
        else:
            return
        self._confirmed = asked.id
        raise UsageError(f"{doubt} {asked.text} If your answer is for this one, send it again.")

    def _lapsed(self) -> Iterator[Asked]:
        """Yield the questions that the user saw and did not answer, since their last answer."""
        for asked, answered in reversed(self._state.answered.values()):
            if answered.by == "user":
                return
            if answered.by != "nobody":
                yield asked

    async def _until_closed(self, question: int) -> None:
        while question in self._state.waiting:
            await self._root.appended.next()

    async def _until_none_is_open(self) -> None:
        while own := list(filter(self._is_awaited, self._own())):
            await self._until_closed(own[0].id)
            await self._root.log.sync()

    def _withdraw_all(self, questions: Iterable[Asked]) -> None:
        for asked in list(questions):
            self.withdraw(asked.id)

    def _close(self, asked: Asked, text: str | None, by: Answerer, key: str | None = None) -> None:
        labels = dict(zip(asked.options, asked.labels, strict=False))
        answered = Answered(asked.id, text, by, key, labels.get(text or ""))
        consequences: list[Entry] = []
        for feature in self._root.with_role(AnswerRole):
            consequences += feature.answered(asked, answered)
        self._root.append(answered, *consequences)


def _meant_by(text: str, waiting: list[Asked]) -> Asked | None:
    """Return the oldest question with an option in these words, or else the oldest of all."""
    named = [asked for asked in waiting if asked.option_for(text) and not text.strip().isdigit()]
    return next(iter(named or waiting), None)


def _can_be_mistaken(earlier: Asked, asked: Asked) -> bool:
    """Tell whether an answer to `earlier` must not count for `asked`. One for an earlier plan may."""
    return earlier.tells_model or (asked.kind == "approval" and earlier.subject != asked.subject)


def _answer_in(text: str, asked: Asked) -> str | None:
    """Return the answer that some text gives to a question, if it gives one."""
    return asked.option_for(text) or (text.strip() if asked.takes_text else "") or None


def _for_model(asked: Asked, answered: Answered) -> str | None:
    """Return what the model is told. Its cell has the answer too, but a restart may have ended that."""
    if asked.instructions:
        return asked.instructions.get(answered.text or "")
    if not asked.tells_model or (answered.text is None and answered.by != "timeout"):
        return None
    if answered.by == "user":
        return f"You asked: {asked.text}\nThe user answered: {answered.text}"
    default = "" if answered.text is None else f" Your default stands: {answered.text}"
    return f"You asked: {asked.text}\nThe user gave no answer.{default}"
