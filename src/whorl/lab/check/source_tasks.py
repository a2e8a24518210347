"""Finding the tasks that a lesson came from. It would be no test to try it on those."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from whorl.core.log.entries import Forked, Input
from whorl.core.messages import text_of
from whorl.features.learning.harness.records import Evidence
from whorl.lab.results import logs
from whorl.lab.tasks.task import Task

_SHORTEST_MATCH = 40
"""Characters. A shorter instruction could be inside a message by chance."""


def among(tasks: Sequence[Task], evidence: Sequence[Evidence], sessions: Path) -> dict[str, str]:
    """Return the ids of the tasks that the evidence points to, each with how that is known."""
    marks = {mark for source in evidence for mark in source.tasks}
    session_ids = {name for source in evidence for name in (source.root, source.session) if name}
    messages = set()
    for name in list(session_ids):
        for entry in logs.entries(sessions / f"{name}.jsonl"):
            if isinstance(entry, Forked):  # it began with that session's work
                session_ids.add(entry.session)
            elif isinstance(entry, Input) and entry.source == "user":
                messages.add(_one_line(text_of(entry.content)))
    prompts = Counter(_one_line(task.prompt) for task in tasks)
    reasons = {}
    for task in tasks:
        prompt = _one_line(task.prompt)
        if task.origin in session_ids:
            reasons[task.id] = "it was captured from the lesson's session"
        elif not marks.isdisjoint(task.marks):
            reasons[task.id] = "the lesson was evolved on it"
        elif prompts[prompt] == 1 and any(_asks(message, prompt, bool(task.origin)) for message in messages):
            reasons[task.id] = "the lesson's session was given its instruction"
    sources = {task.cluster for task in tasks if task.cluster and task.id in reasons}
    for task in tasks:
        if task.cluster in sources:
            reasons.setdefault(task.id, "it is related to a task that the lesson came from")
    return reasons


def _asks(message: str, prompt: str, is_captured: bool) -> bool:
    """Whether a user's message gives this prompt. A captured task's prompt is a message, then its gates."""
    if is_captured and len(message) >= _SHORTEST_MATCH and prompt.startswith(f"{message} "):
        return True
    return prompt == message or (len(prompt) >= _SHORTEST_MATCH and prompt in message)


def _one_line(text: str) -> str:
    return " ".join(text.split())
