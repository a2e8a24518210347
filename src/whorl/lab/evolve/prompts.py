"""The prompts that ask a model for a better text of the harness."""

from collections.abc import Sequence
from pathlib import Path

from whorl.core.text import clip_middle
from whorl.features.learning.harness import digest
from whorl.features.learning.harness.flattened import FlatHarness
from whorl.features.learning.harness.records import HarnessEntry
from whorl.lab.evolve.search_space import CODE

_ROLES = {
    "prompt": "a standing instruction",
    "memory": "facts for the agent to remember",
    "skill": "a procedure",
    "subagent": "the instructions of a sub-agent's role",
}

INSTRUCTIONS = Path(__file__).with_name("reflect.md").read_text("utf-8").strip()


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
