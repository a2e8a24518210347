"""What the reflecting model reads, and what is taken from its answer."""

import re
from collections.abc import Sequence
from pathlib import Path

from whorl.core.log.transcript import passage
from whorl.core.text import clip, clip_middle
from whorl.features.learning.harness import digest
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry
from whorl.lab.evolve.search_space import CODE
from whorl.lab.players.whorl_agent import entries
from whorl.lab.results.row import Row

_ROLES = {
    "prompt": "a standing instruction",
    "memory": "facts for the agent to remember",
    "skill": "a procedure",
    "subagent": "the instructions of a sub-agent's role",
}
_LONGEST_PASSAGE = 2000


def instructions() -> str:
    return Path(__file__).with_name("reflect.md").read_text("utf-8").strip()


def attempt(row: Row, place: Path, room: int, with_grader: bool) -> str:
    """What broke a rule is not shown, so that it cannot be made into a lesson."""
    ending = f"Score: {row.score:g}. Outcome: {row.outcome}. {clip(row.problem, 500)}".strip()
    if row.outcome == "violation":
        return f"<attempt>\n{ending}\n</attempt>"
    passages = filter(None, (passage(entry) for log in place.glob("*.jsonl") for entry in entries(log)))
    story = "\n".join(f"{each.role}: {clip_middle(each.text, _LONGEST_PASSAGE)}" for each in passages)
    said = str(row.details.get("grader_output", "")) if with_grader else ""
    lines = (clip_middle(story, room), said and f"The grader said: {clip_middle(said, room // 3)}", ending)
    return "<attempt>\n{}\n</attempt>".format("\n".join(filter(None, lines)))


def brief(
    name: str, lesson: HarnessEntry, others: FlatHarness, attempts: Sequence[str], most: int, room: int
) -> str:
    """`most` is the length allowed to the piece, and `room` to the other entries."""
    is_code = name.endswith(CODE)
    current = lesson.code if is_code else lesson.content
    role = f"the Python module `{lesson.id}`" if is_code else _ROLES[lesson.kind]
    rest = "\n".join(digest.line(each) for key, each in others.items() if key != lesson.key)
    parts = (
        rest and f"The rest of the guidance, which you need not repeat:\n{clip_middle(rest, room)}",
        *attempts,
        f"What the module is for:\n{lesson.content}" * is_code,
        f"The module's check, which it must pass:\n{lesson.check}" * bool(is_code and lesson.check),
        f"The module that the piece describes:\n{lesson.code}" * bool(lesson.code and not is_code),
        f"The piece is {role}. "
        + (f"It now reads:\n<current>\n{current}\n</current>" if current else "It is empty so far."),
        f"Write it between <new> and </new>, in at most {most:,} characters.",
    )
    return "\n\n".join(filter(None, parts))


def plain_brief(lesson: HarnessEntry, attempts: Sequence[str]) -> str:
    """For a small model, whose whole answer is the piece."""
    parts = (
        "A programmer made these attempts at tasks. A score of 1 is a success, and 0 a failure.",
        *attempts,
        f"The programmer's advice so far: {lesson.content}" * bool(lesson.content),
        "In two short sentences, give the programmer general advice that will prevent such failures in "
        "other tasks. Write no code, and name no file.",
    )
    return "\n\n".join(filter(None, parts))


def piece(answer: str, is_code: bool) -> str:
    """Small models forget the tags, and all put fences around code."""
    tagged = re.findall(r"<new>((?:(?!<new>).)*?)(?:</new>|\Z)", answer, re.DOTALL)
    text = str(max(tagged, key=len) if tagged else answer).strip()
    fence = r"^```\w*\n(.*)\n```$" if is_code else r"\A```(?:text|markdown)?\n((?:(?!```).)*)\n```\Z"
    fenced = re.search(fence, text, re.DOTALL | re.MULTILINE)
    return fenced[1].strip() if fenced and (not tagged or text.startswith("```")) else text
