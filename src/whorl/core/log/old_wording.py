"""Works out typed causes for what earlier versions stored only as text.

No other module may read Whorl's own wording. The phrases here are those of the old versions, so they stay
as they are when a message is reworded.
"""

import re

from msgspec.structs import replace

from whorl.core.causes import HaltCause
from whorl.core.log.entries import CellResult, Entry, Halt, Input, Queued, Reply, Sender
from whorl.core.messages import Attached, Image, Text, text_of

_LIMITS: dict[HaltCause, str] = {
    "blocked": r"^The goal is unmet, and the agent is blocked",
    "no_progress": r"continuations made no progress\.$",
    "gates": r"Stopped by --autonomous-gate-retries",
    "continuations": r"Stopped by --autonomous-max-continuations",
    "cost": r"Stopped by (--|the )max.cost|The limit on cost was reached",
    "turns": r"Stopped by (--autonomous-|the )max.turns|The limit on turns was reached",
    "time": r"Stopped by --autonomous-timeout-ms|The limit on seconds was reached|^Time is up\.$",
    "tokens": r"Stopped by (the max_tokens|.* tokens used)|The limit on tokens was reached",
}
_FAILURES: dict[HaltCause, str] = {
    "internal": r"^(Whorl hit a fault|The kernel could not start|Cannot start a kernel|The kernel died while"
    r"|A feature keeps proposing|\[Errno)",
    "outage": r"--max-outage|This endpoint has never answered|^Time ran out after",
    "output_limit": r"cut off by the output limit",
    "repetition": r"repeated a cell",
    "schema": r"^Its answer does not fit the schema",
}
_REPEAT = '{"code": "# Not run: the same code as the cell before."}'
_FILE = r'<file name="(.*)">\n(?s:.*)\n</file>\n'
_IMAGE = r"The image (.*):"
_VARIABLE = r"The variable `(\w+)` holds (.*?): (?:a str of|a dict from|[\d,]+ bytes? of binary)"


def with_causes(entry: Entry) -> Entry:
    """Return a decoded entry with the typed fields that the version which wrote it did not have."""
    match entry:
        case Halt(cause=None):
            return replace(entry, cause=_halt_cause(entry))
        case CellResult(content=[Text(text="(no output)")], is_silent=False):
            return replace(entry, is_silent=True)
        case Reply(message=message) if message.calls and message.calls[-1].arguments == _REPEAT:
            content = (*message.content[:-1], replace(message.calls[-1], is_repeat=True))
            return replace(entry, message=replace(message, content=content))
        case Input(sender=None) | Queued(sender=None) if (entry.key or "").startswith("from:"):
            return replace(entry, sender=_sender(entry))
        case Input(source="user") | Queued(source="user"):
            return replace(entry, content=tuple(map(_with_attachment, entry.content)))
    return entry


def record_cause(problem: str) -> HaltCause:
    """Return why the daemon did not restart a session, from the problem in the session's record."""
    return "internal" if problem.startswith("set aside") else "credentials"


def merged_into(cause: str) -> str:
    """Return the id of the harness entry that an archived one was merged into, or nothing."""
    found = re.fullmatch(r"it was merged into (.+)", cause)
    return found[1] if found else ""


def is_asked_by_user(trigger: str) -> bool:
    """Return whether it was the user who asked for a refinement."""
    return trigger == "a request from the user"


def _halt_cause(halt: Halt) -> HaltCause:
    match halt.reason:
        case "interrupted":
            return "interrupted"
        case "limit":
            return _first_match(_LIMITS, halt.text) or "forbidden"
        case "failed":
            return _first_match(_FAILURES, halt.text) or "model"


def _first_match(patterns: dict[HaltCause, str], text: str) -> HaltCause | None:
    return next((cause for cause, pattern in patterns.items() if re.search(pattern, text)), None)


def _sender(message: Input | Queued) -> Sender:
    """Read a key such as `from:ID:answer-7`, and a source such as `child NAME`."""
    agent, _, serial = str(message.key).removeprefix("from:").partition(":")
    role, _, name = message.source.partition(" ")
    if role not in ("child", "sibling"):
        return Sender(agent, "parent", "parent")
    if not serial.startswith("answer-"):
        return Sender(agent, name, "child" if role == "child" else "sibling")
    has_answered = text_of(message.content).startswith("Its answer")
    return Sender(agent, name, "child", "answer" if has_answered else "no_answer")


def _with_attachment(block: Text | Image) -> Text | Image:
    if isinstance(block, Image) or block.attached:
        return block
    if found := re.fullmatch(_FILE, block.text):
        return replace(block, attached=Attached("file", found[1]))
    if found := re.fullmatch(_IMAGE, block.text):
        return replace(block, attached=Attached("image", found[1]))
    if found := re.match(_VARIABLE, block.text):
        name, label = found.groups()
        if label == "my message":
            return replace(block, attached=Attached("message", label, name))
        return replace(block, attached=Attached("variable", label, name))
    return block
