"""The tasks that a lesson came from. It would be no test to try it on those."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from whorl.core.log.entries import Forked, Input
from whorl.core.messages import text_of
from whorl.features.learning.harness.records import Evidence
from whorl.lab.players.whorl_agent import entries
from whorl.lab.tasks.task import Task

_TELLING = 40
"""Characters. A shorter instruction could be inside a message by chance."""


def among(tasks: Sequence[Task], evidence: Iterable[Evidence], sessions: Path) -> dict[str, str]:
    """By task, how it is known to be one."""
    evidence = list(evidence)
    marks = {mark for each in evidence for mark in each.tasks}
    names = {name for each in evidence for name in (each.root, each.session) if name}
    said = set[str]()
    for entry in (entry for name in list(names) for entry in entries(sessions / f"{name}.jsonl")):
        if isinstance(entry, Forked):  # it began with that session's work
            names.add(entry.session)
        elif isinstance(entry, Input) and entry.source == "user":
            said.add(_plain(text_of(entry.content)))
    prompts, found = Counter(_plain(each.prompt) for each in tasks), {}
    for task in tasks:
        prompt = _plain(task.prompt)
        if task.origin in names:
            found[task.id] = "it was captured from the lesson's session"
        elif not marks.isdisjoint(task.marks):
            found[task.id] = "the lesson was evolved on it"
        elif prompts[prompt] == 1 and any(_is_asked(prompt, bool(task.origin), each) for each in said):
            found[task.id] = "the lesson's session was given its instruction"
    return found


def _is_asked(prompt: str, is_captured: bool, message: str) -> bool:
    """A captured instruction is a message, which another session may have had too, and then its gates."""
    if is_captured and len(message) >= _TELLING and prompt.startswith(f"{message} "):
        return True
    return prompt == message or (len(prompt) >= _TELLING and prompt in message)


def _plain(text: str) -> str:
    return " ".join(text.split())
