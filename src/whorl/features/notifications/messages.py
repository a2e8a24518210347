"""Which events of a session call for its user, and the message for each."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from whorl.agent.agent import Agent
from whorl.agent.status import outcome_of, recap_of, status_of
from whorl.core.log import recap
from whorl.core.log.entries import Entry
from whorl.core.log.outcome import Status
from whorl.core.log.questions import Asked
from whorl.core.log.session_summary import SessionSummary
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import clip, duration, escaped_controls
from whorl.features.notifications.feature import LatestProgram, RecentNotes
from whorl.features.notifications.sender import Message, Tone

_TONES: dict[Status, Tone] = {"passed": "success", "finished": "success", "failed": "failure"}
_LONG_OUTAGE = 1800.0
_LONGEST_NAME = 50
_MARKUP = re.compile(r"(?<!\w)@(?=\S)|<(?=[!@#]|\w+:)|\](?=\()")
"""What begins a mention or a disguised link in a chat service."""


class Event(NamedTuple):
    """Something that the user is told once."""

    key: str
    """The same whenever the session's log is read again."""
    entry: int
    time: float
    headline: str
    lines: list[str]
    advice: str
    """What the user can do about it."""
    tone: Tone = "info"

    @classmethod
    def of(cls, entry: Entry, headline: str, lines: list[str], advice: str, tone: Tone) -> "Event":
        return cls(str(entry.id), entry.id, entry.time, headline, lines, advice, tone)

    def message(self, summary: SessionSummary, secrets: Redactor) -> Message:
        """Return it with no secret, and with nothing that a service would obey. This blocks."""

        def safe(text: str) -> str:
            return _MARKUP.sub("\\g<0>\u200b", escaped_controls(secrets.mask_strictly(text)))

        name = clip(safe(" ".join((summary.name or summary.title).split())), _LONGEST_NAME)
        title = f"Whorl: {self.headline}" + (f" ({name})" if name else "")
        # The advice is first, since some services cut a long message.
        return Message(title, "\n".join((self.advice, safe("\n".join(self.lines)))), self.tone)


def events(agent: Agent) -> Iterator[Event]:
    """Yield the events of a root agent that still hold, whether or not the user has been told."""
    session = agent.log.header.id
    for note in agent.log.fold(RecentNotes).notes:
        yield Event.of(note, "News from the agent", recap.quoted(note.text), _to_see(session), "info")
    if ending := agent.log.fold(LatestProgram).ending:
        lines = recap.quoted(ending.text)
        yield Event.of(ending, "A scheduled command has ended", lines, _to_see(session), "info")
    if agent.one_shot:  # its client waits for the outcome
        return
    for asked in outcome_of(agent).open_questions:
        advice = _to_answer(session, asked)
        yield Event.of(asked, recap.awaited(asked), recap.question_lines(asked), advice, "warning")
    yield from _outage(agent)
    yield from _ending(agent)


def not_restarted(session: str, summary: SessionSummary, problem: str, needs_credentials: bool) -> Event:
    """Return the event of a session that could not go on after the daemon ended."""
    headline = "Failed: it needs credentials" if needs_credentials else "Failed: it was not restarted"
    key = f"parked-{summary.cursor}"
    lines = recap.quoted(problem)
    return Event(key, summary.cursor, summary.updated, headline, lines, _to_go_on(session), "failure")


def _outage(agent: Agent) -> Iterator[Event]:
    """Yield a long outage, unless `maxOutage` will end it with a halt, which is told instead."""
    outcome = outcome_of(agent)
    first, last = outcome.first_retry, outcome.last_retry
    if first and last and agent.settings.max_outage is None and last.at - first.time >= _LONG_OUTAGE:
        advice = f"To use another model: whorl send {agent.log.header.id} /model NAME"
        lines = [f"The work is held up for at least {duration(_LONG_OUTAGE)}. Whorl keeps trying."]
        lines += recap.quoted(last.reason)
        yield Event(str(first.id), last.id, last.time, "The provider is down", lines, advice, "warning")


def _ending(agent: Agent) -> Iterator[Event]:
    outcome = outcome_of(agent)
    status = status_of(agent)
    if outcome.open_questions or not outcome.news(status):
        return
    session = agent.log.header.id
    headline, lines = recap_of(agent)
    if agent.activity.kind == "background":
        lines.append("Some work goes on in the background.")
    key = str(outcome.ending)
    if outcome.is_scheduled:  # or a heartbeat would send a message with every beat
        key = f"{status}-in-hour-{int(outcome.ended // 3600)}"
    advice = _to_go_on(session) if outcome.halt else _to_see(session)
    if outcome.halt and outcome.halt.cause == "credentials":
        advice = f"To give it a key: whorl login\n{advice}"
    elif outcome.halt and status != "waiting" and outcome.halt.reason == "limit":
        advice = _to_see(session)  # the same limit may stop it again
    lines += recap.quoted(outcome.answer)
    yield Event(key, outcome.ending, outcome.ended, headline, lines, advice, _TONES.get(status, "warning"))


def _to_see(session: str) -> str:
    return f"To see it: whorl attach {session}"


def _to_go_on(session: str) -> str:
    return f"To go on: whorl send {session} MESSAGE"


def _to_answer(session: str, asked: Asked) -> str:
    answer = "ANSWER" if asked.takes_text else "NUMBER"
    return f"To answer: whorl attach {session}, or whorl send {session} {answer}"
