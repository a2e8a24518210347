"""Having a model summarise entries, however many they are."""

import asyncio
from collections.abc import Container, Sequence
from pathlib import Path

from whorl.agent.agent import Agent
from whorl.core.errors import WhorlError
from whorl.core.log.context import REFUSED, Context
from whorl.core.log.entries import Compacted, Entry
from whorl.core.log.transcript import Passage, excerpt, passage
from whorl.core.messages import Text, UserMessage, text_of
from whorl.core.text import clip, clip_middle
from whorl.models.request import Request
from whorl.models.tokens import CHARACTERS_PER_TOKEN, estimate_text

_PROMPT = (Path(__file__).parent / "prompts" / "summary.md").read_text("utf-8").strip()
_LONGEST = {"tool": 3000, "notice": 3000, "assistant": 6000, "user": 12_000, "summary": 1 << 20}
"""Characters of a passage that the summariser sees."""
_LONGEST_BRIEF = 400
_RECENT = 4
"""The last few passages count for more: they are what the work goes on from."""
_MOST_OVERFLOWS = 4
_CUT = "[These notes were cut off here, and leave out some of what happened.]"

Places = Sequence[tuple[str, int]]
"""Entries, each with the heading that it gets in the transcript."""


async def summarise(
    agent: Agent, places: Places, window: int, length: int, focus: str = "", brief: Container[int] = ()
) -> str:
    """Return notes of at most about `length` tokens on some entries, from requests that fit `window`.

    Of the entries in `brief`, which the work has long done without, the model reads only the ends.

    If the model cannot write them to their end, they close with a plain list of the last passages. Raises
    `WhorlError` if it cannot be reached at all.
    """
    passages = await asyncio.to_thread(_read, agent, places, set(agent.log.fold(Context).refused))
    first_recent = len(passages) - _RECENT
    briefly = {heading for heading, entry in places if entry in brief}
    texts = [
        _shown(heading, said, at >= first_recent, heading in briefly)
        for at, (heading, said) in enumerate(passages)
    ]
    notes = ""
    done = overflows = 0
    room = window // 2
    limit = length * CHARACTERS_PER_TOKEN
    while done < len(texts):
        chunk = _chunk(texts[done:], max(room - estimate_text(notes), room // 2))
        response = await agent.calls.aside(_request(notes, chunk, length, focus))
        fault = response.fault
        text = text_of(response.message.content).strip()
        if fault and fault.halt_cause in ("outage", "credentials"):
            raise WhorlError(fault.message, halt_cause=fault.halt_cause)
        if fault and fault.kind == "overflow" and overflows < _MOST_OVERFLOWS:
            overflows += 1
            room = min(room, sum(map(estimate_text, chunk))) // 2
        elif fault and fault.kind == "cut" and text:
            agent.say("The summary stayed cut off by the output limit, so an outline is added to it.")
            start = f"{clip(text, limit // 3)}\n{_CUT}"
            return f"{start}\n\n{_outline(notes, passages[done:], limit - len(start))}"
        elif fault or not text:
            agent.say(f"An outline stands in for the summary: {fault.message if fault else 'it was empty.'}")
            return _outline(notes, passages[done:], limit)
        else:
            notes = clip_middle(text, limit)
            done += len(chunk)
    return notes


def _read(agent: Agent, places: Places, refused: set[int]) -> list[tuple[str, Passage]]:
    left_out = Passage("notice", f"[{REFUSED}.]")
    found = [
        (heading, left_out if entry in refused else _passage(agent.log.read(entry)))
        for heading, entry in places
    ]
    return [(heading, said) for heading, said in found if said]


def _passage(entry: Entry | None) -> Passage | None:
    # Without what Whorl added to a summary: its pins, variables and jobs may be gone by now.
    return Passage("summary", entry.summary) if isinstance(entry, Compacted) else passage(entry)


def _shown(heading: str, said: Passage, is_recent: bool, is_brief: bool) -> str:
    longest = _LONGEST_BRIEF if is_brief else _LONGEST[said.role] * (3 if is_recent else 1)
    return f"## {heading} {said.role}\n{clip_middle(said.text, longest)}"


def _chunk(texts: Sequence[str], room: int) -> list[str]:
    """Return as many of the texts as fit in `room` tokens, and always one."""
    chunk = [clip_middle(texts[0], max(200, room * CHARACTERS_PER_TOKEN))]
    room -= estimate_text(chunk[0])
    for text in texts[1:]:
        room -= estimate_text(text)
        if room < 0:
            break
        chunk.append(text)
    return chunk


def _request(notes: str, chunk: Sequence[str], length: int, focus: str) -> Request:
    parts = [
        f"<earlier_notes>\n{notes}\n</earlier_notes>" if notes else "",
        "<transcript>\n{}\n</transcript>".format("\n\n".join(chunk)),
        f"Write the notes now, in at most {max(50, length // 3):,} words.",
        f"Give most care to this: {focus}" if focus else "",
    ]
    message = UserMessage((Text("\n\n".join(filter(None, parts))),))
    return Request((message,), _PROMPT, purpose="summary")


def _outline(notes: str, passages: Sequence[tuple[str, Passage]], limit: int) -> str:
    earlier = notes or next((said.text for _, said in passages if said.role == "summary"), "")
    rows = [
        f"{heading} {said.role}: {excerpt(said.text)}" for heading, said in passages if said.role != "summary"
    ]
    latest = "\n".join(rows)
    if len(latest) > limit // 2:
        latest = f"[... earlier steps left out ...]{latest[-(limit // 2) :]}"
    return f"{clip_middle(earlier, limit // 2)}\n\nNo summary could be made of these steps:\n{latest}".strip()
