"""An agent in the caller's own process, with no daemon."""

import asyncio
import contextlib
import functools
import inspect
import json
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, NoReturn, Self, TypeVar, overload

import msgspec

from whorl.agent.interfaces import Questions
from whorl.agent.turn import Turn
from whorl.client import items
from whorl.core import events
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.log.entries import Entry
from whorl.core.log.questions import Asked, OpenQuestions
from whorl.core.tasks import stop, unless
from whorl.features.attempts.planning import check_count
from whorl.features.attempts.rounds import AttemptsAsked
from whorl.features.conversation.attachments import Attachments
from whorl.features.subagents.child_side import Assigned, AssignedTask
from whorl.server.host import session as hosted
from whorl.server.host.host import Host
from whorl.server.host.open_request import OpenRequest

T = TypeVar("T")


@dataclass(frozen=True)
class Event:
    """A step of a run. `text`, `reasoning` and `output` come in pieces, and the others whole."""

    kind: Literal["text", "reasoning", "cell", "output", "result", "status"]
    text: str


@dataclass(frozen=True)
class Question:
    """What the agent, or Whorl, asks the user."""

    kind: str
    """`question` is the model's own. `approval` and `plan` are Whorl's."""
    text: str
    detail: str
    options: tuple[str, ...]


OnQuestion = Callable[[Question], str | Awaitable[str | None] | None]


@dataclass(frozen=True)
class Result(Generic[T]):
    text: str
    value: T
    """Of the type that was asked for, and otherwise the text."""
    tokens: int
    cost: float | None
    """USD, of this run and its sub-agents. None if a price is unknown."""


class Stopped(WhorlError):
    """A run ended without an answer."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        """failed, limit or interrupted."""


class Run(Generic[T]):
    """Work that has begun. Iterate over it for its events, and await it for its result."""

    def __init__(self, task: asyncio.Task[Result[T]], heard: asyncio.Queue[Event | None]) -> None:
        self._task = task
        self._heard = heard
        task.add_done_callback(lambda _: heard.put_nowait(None))

    def __await__(self) -> Generator[Any, None, Result[T]]:
        return self._task.__await__()

    async def __aiter__(self) -> AsyncIterator[Event]:
        while event := await self._heard.get():
            yield event
        self._heard.put_nowait(None)
        await self._task

    def cancel(self) -> None:
        self._task.cancel()


class Session:
    """An agent, to use with `async with`. Its variables and its context last from run to run."""

    def __init__(
        self,
        model: str | None = None,
        *,
        cwd: str | os.PathLike[str] = ".",
        resume: str | os.PathLike[str] | None = None,
        save: bool = True,
        settings: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
        on_question: OnQuestion | None = None,
    ) -> None:
        """`settings` are those of settings.json. `env` is where keys and `WHORL_HOME` are looked for.

        `on_question` returns the answer to a question, or None to give none. It may be async.
        """
        self._on_question = on_question
        self._opening = OpenRequest(
            cwd=os.path.abspath(cwd),
            env=dict(os.environ if env is None else env),
            resume=None if resume is None else os.fspath(resume),
            unlisted=not save,
            one_shot=True,
            answers_questions=on_question is not None,
            model=model,
            flags=msgspec.to_builtins(dict(settings or {}), enc_hook=str),
        )
        self._live: hosted.Session | None = None
        self._running: asyncio.Task[Any] | None = None

    @property
    def id(self) -> str:
        return self._session.id

    async def __aenter__(self) -> Self:
        self._host = Host(Home.locate(self._opening.env))
        try:
            self._live = await self._host.open(self._opening)
        except BaseException:
            await self._host.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await stop(self._running)
        self._live = None
        await self._host.close()

    @overload
    def run(
        self, prompt: str, variables: Mapping[str, Any] | None = None, *, attempts: int | None = None
    ) -> Run[str]: ...
    @overload
    def run(
        self,
        prompt: str,
        variables: Mapping[str, Any] | None = None,
        *,
        returns: type[T],
        attempts: int | None = None,
    ) -> Run[T]: ...
    def run(
        self,
        prompt: str,
        variables: Mapping[str, Any] | None = None,
        *,
        returns: Any = None,
        attempts: int | None = None,
    ) -> Run[Any]:
        """Start a run. `variables` are copied into the kernel. `returns` is a type that JSON can hold.

        With `attempts`, the prompt is tried that many ways, and the best is kept.
        """
        if attempts is not None:
            check_count(attempts)
        if self._running and not self._running.done():
            raise UsageError(
                "The session is in the middle of a run. Await that first, or open another session."
            )
        heard: asyncio.Queue[Event | None] = asyncio.Queue()
        work = self._work(self._session, prompt, dict(variables or {}), returns, attempts, heard)
        self._running = asyncio.create_task(work)
        return Run(self._running, heard)

    @property
    def _session(self) -> hosted.Session:
        if self._live is None:
            raise UsageError("The session is not open. Use it as `async with whorl.Session() as session`.")
        return self._live

    async def _work(
        self,
        session: hosted.Session,
        prompt: str,
        variables: Mapping[str, Any],
        returns: Any,
        attempts: int | None,
        heard: asyncio.Queue[Event | None],
    ) -> Result[Any]:
        agent = session.agent
        log = agent.log
        before = agent.bill

        def listen(news: Entry | events.Event) -> None:
            item = agent.describer.item_for(news) if isinstance(news, Entry) else news
            for event in _events(item):
                heard.put_nowait(event)

        schema, decode = (None, None) if returns is None else _codec(returns)
        notes = [await agent.feature(Attachments).bind_objects(variables)] if variables else []
        if schema is not None:
            notes.append(f"Answer with rlm.reply(obj), fitting: {json.dumps(schema)}")
        while log.problems:
            listen(events.Status(log.problems.pop(0)))
        agent.watchers.append(listen)
        log.followers.append(listen)
        # A run that was killed leaves its own schema.
        if schema is not None or log.fold(AssignedTask).schema is not None:
            log.append(Assigned(schema=schema))
        if attempts:
            log.append(AttemptsAsked(attempts))
        answering = asyncio.create_task(self._answer_questions(session))
        try:
            mode: hosted.Mode = "follow_up" if log.fold(OpenQuestions).waiting else "steer"  # it is no answer
            await session.send("\n\n".join((prompt, *notes)), mode=mode)
            outcome = await unless(answering, session.wait()) or answering.result()
            reply = log.fold(AssignedTask).reply
        except BaseException:
            await agent.interrupt(even_at_rest=log.fold(Turn).answer is None)
            raise
        finally:
            await stop(answering)
            if schema is not None:
                log.append(Assigned())
            agent.watchers.remove(listen)
            log.followers.remove(listen)
        if outcome.status != "finished":
            raise Stopped(outcome.status, outcome.text)
        value = outcome.text if decode is None else _value(reply.json if reply else None, decode)
        spent = agent.bill - before
        return Result(outcome.text, value, spent.usage.total, spent.whole_cost)

    async def _answer_questions(self, session: hosted.Session) -> NoReturn:
        """Put each question to `on_question`, one at a time. Its exception ends the run."""
        log = session.agent.log
        waiting = log.fold(OpenQuestions).waiting
        while True:
            await log.until(lambda: waiting and self._on_question)
            asked = next(iter(waiting.values()))
            closed = asyncio.ensure_future(log.until(lambda: asked.id not in waiting))  # noqa: B023
            text = await unless(closed, self._answer_to(asked))
            await session.agent.feature(Questions).answer(asked.id, text)

    async def _answer_to(self, asked: Asked) -> str | None:
        assert self._on_question
        answer = self._on_question(Question(asked.kind, asked.text, asked.detail, asked.options))
        answer = await answer if inspect.isawaitable(answer) else answer
        return None if answer is None else str(answer)


def _events(news: items.Item | events.Event | None) -> list[Event]:
    match news:
        case events.Delta(kind=kind) if kind != "arguments":
            return [Event(kind, news.text)]
        case events.Status():
            return [Event("status", news.text)]
        case items.Reply():
            return [Event("cell", part.code) for part in news.parts if isinstance(part, items.Cell)]
        case items.CellResult():
            return [Event("result", items.text_of(news.parts))]
    return []


def _codec(returns: Any) -> tuple[dict[str, Any], Callable[[str], Any]]:
    """Return a type's schema, and what reads its JSON. A pydantic model may be anywhere within it."""
    with contextlib.suppress(TypeError):
        decode = functools.partial(msgspec.json.decode, type=returns, strict=False)
        return msgspec.json.schema(returns), decode
    if pydantic := sys.modules.get("pydantic"):
        with contextlib.suppress(TypeError, pydantic.PydanticUserError):
            adapter = pydantic.TypeAdapter(returns)
            return adapter.json_schema(), adapter.validate_json
    raise UsageError(f"returns must be a type that JSON can hold, and {returns!r} is not.")


def _value(encoded: str | None, decode: Callable[[str], Any]) -> Any:
    """Read the agent's value from JSON. A pickle would run the agent's code outside the sandbox."""
    if encoded is None:
        raise Stopped("failed", "The agent gave no value.")
    try:
        return decode(encoded)
    except ValueError as error:
        raise Stopped("failed", f"The agent's value does not fit: {error}") from None
