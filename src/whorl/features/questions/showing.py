"""What front ends show of questions and their answers."""

import re

from whorl.client import items
from whorl.core.log.entries import Entry, Input
from whorl.core.log.questions import Answered, Asked
from whorl.core.text import clip, escaped_controls

SOURCE = "answer"

_LONGEST_NAME = 24
_MOST_ROWS = 200
_HEADINGS = {"approval": "Approval needed", "plan": "Plan"}
_WITHOUT_THE_USER = {
    "timeout": "No answer came in time",
    "nobody": "Nobody is there to answer",
    "withdrawn": "The question is no longer open",
}


def question(asked: Asked) -> items.Question:
    """Return a question with all its text made safe for a terminal."""
    heading = _HEADINGS.get(asked.kind, "Question")
    if asked.subagent:  # a model chose that name, so it must not read as more of the heading
        name = clip(re.sub(r"[^\w-]+", "-", asked.subagent), _LONGEST_NAME)
        heading += f" ({name})"
    return items.Question(
        asked.id,
        asked.kind,
        escaped_controls(heading),
        escaped_controls(asked.text),
        escaped_controls(asked.detail),
        list(asked.options),
        [escaped_controls(label) for label in asked.labels or asked.options],
        asked.takes_text,
        asked.default,
    )


def event_for(entry: Entry) -> items.Event | None:
    match entry:
        case Asked():
            shown = question(entry)
            first, _, rest = shown.text.partition("\n")
            choices = [f"{number}. {label}" for number, label in enumerate(shown.labels, 1)]
            # Indented, so that no line of it can pass for one of Whorl's own.
            lines = [*rest.splitlines(), *shown.detail.splitlines(), *choices]
            detail = "\n".join(f"  {line}" for line in lines)
            rows = 0 if entry.kind == "approval" else _MOST_ROWS  # the terminal's prompt has all of one
            return items.Event("note", f"{shown.heading}: {first}", detail, rows=rows, question=shown)
        case Input() if entry.source == SOURCE:
            return items.Event("note", "The agent is told your answer", level="record")
        case Answered():
            return items.Event.of_text("note", escaped_controls(_outcome(entry)), answers=entry.question)
    return None


def _outcome(answered: Answered) -> str:
    if answered.by == "user":
        return f"Answered: {answered.label or answered.text}"
    why = _WITHOUT_THE_USER[answered.by]
    return f"{why}." if answered.text is None else f"{why}, so the default is taken: {answered.text}"
