"""The prompts that ask a model for a better text of the harness, and reading its answer."""

import re
from collections.abc import Sequence
from pathlib import Path

from whorl.core.log.transcript import passage
from whorl.core.text import clip, clip_middle
from whorl.features.learning.harness import digest
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry
from whorl.lab.evolve.search_space import CODE
from whorl.lab.results import logs
from whorl.lab.results.row import Row

_ROLES = {
    "prompt": "a standing instruction",
    "memory": "facts for the agent to remember",
    "skill": "a procedure",
    "subagent": "the instructions of a sub-agent's role",
}
_LONGEST_PASSAGE = 2000

INSTRUCTIONS = Path(__file__).with_name("reflect.md").read_text("utf-8").strip()


def attempt(row: Row, folder: Path, room: int, with_grader: bool) -> str:
    """Describe a rollout. What broke a rule is not shown, so that it cannot be made into a lesson."""
    parts = []
    if row.outcome != "violation":
        passages = (passage(entry) for log in folder.glob("*.jsonl") for entry in logs.entries(log))
        lines = (f"{said.role}: {clip_middle(said.text, _LONGEST_PASSAGE)}" for said in passages if said)
        parts.append(clip_middle("\n".join(lines), room))
        grader_output = str(row.details.get("grader_output", ""))
        if with_grader and grader_output:
            parts.append(f"The grader said: {clip_middle(grader_output, room // 3)}")
    ending = f"Score: {row.score:g}. Outcome: {row.outcome}. {clip(row.problem, 500)}".strip()
    return "\n".join(filter(None, ("<attempt>", *parts, ending, "</attempt>")))


def full(
    name: str, lesson: HarnessEntry, flat: FlatHarness, attempts: Sequence[str], most: int, room: int
) -> str:
    """Ask for a new text `name` of at `most` so many characters. The other entries are cut to `room`."""
    is_code = name.endswith(CODE)
    current = lesson.code if is_code else lesson.content
    role = f"the Python module `{lesson.id}`" if is_code else _ROLES[lesson.kind]
    rest = "\n".join(digest.line(other) for key, other in flat.items() if key != lesson.key)
    state = f"It now reads:\n<current>\n{current}\n</current>" if current else "It is empty so far."
    parts = (
        f"The rest of the guidance, which you need not repeat:\n{clip_middle(rest, room)}" if rest else "",
        *attempts,
        f"What the module is for:\n{lesson.content}" if is_code else "",
        f"The module's check, which it must pass:\n{lesson.check}" if is_code and lesson.check else "",
        f"The module that the piece describes:\n{lesson.code}" if lesson.code and not is_code else "",
        f"The piece is {role}. {state}",
        f"Write it between <new> and </new>, in at most {most:,} characters.",
    )
    return "\n\n".join(filter(None, parts))


def simple(lesson: HarnessEntry, attempts: Sequence[str]) -> str:
    """Ask a small model for a new text, which is then its whole answer."""
    parts = (
        "A programmer made these attempts at tasks. A score of 1 is a success, and 0 a failure.",
        *attempts,
        f"The programmer's advice so far: {lesson.content}" if lesson.content else "",
        "In two short sentences, give the programmer general advice that will prevent such failures in "
        "other tasks. Write no code, and name no file.",
    )
    return "\n\n".join(filter(None, parts))


def new_text(answer: str, is_code: bool) -> str:
    """Return the new text in an answer. Small models forget the tags, and all put fences around code."""
    tagged = re.findall(r"<new>((?:(?!<new>).)*?)(?:</new>|\Z)", answer, re.DOTALL)
    text = str(max(tagged, key=len) if tagged else answer).strip()
    fence = r"^```\w*\n(.*)\n```$" if is_code else r"\A```(?:text|markdown)?\n((?:(?!```).)*)\n```\Z"
    fenced = re.search(fence, text, re.DOTALL | re.MULTILINE)
    return fenced[1].strip() if fenced and (not tagged or text.startswith("```")) else text
