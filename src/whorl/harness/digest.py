"""The harness as a model reads it, within a budget."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from whorl.harness.folders import Folder
from whorl.harness.lessons import Lesson
from whorl.text import clip, count

_SKILLS = "Skills and sub-agent specs"
_SECTIONS = {"Notes": 0.35, "The user": 0.1, "Memories": 0.3, _SKILLS: 0.25}
"""The share that each is sure of. What one leaves goes to the others, in this order."""
_SECTION_OF = {"prompt": "Notes", "memory": "Memories", "skill": _SKILLS, "subagent": _SKILLS}
_HEADING = (
    "# Harness\nWhat earlier work has taught. It may be out of date, and the user's words outrank it. "
    "When an entry guides you, name it once as [its-id] in a code comment."
)
_INDEX = "Read one with `rlm.harness.get(kind, id)` before you use it."
_LONGEST_LINE = 400
_MISSES = 200


class Digest(NamedTuple):
    text: str
    shown: list[Lesson]
    left_out: int


def compose(
    ranked: Sequence[Lesson], folders: Sequence[Folder], budget: int, heading: str = _HEADING
) -> Digest:
    """All that fits in `budget` characters, and otherwise the first that do."""
    waiting: dict[str, list[Lesson | Folder]] = {name: [] for name in _SECTIONS}
    for lesson in ranked:
        waiting["The user" if lesson.about_user else _SECTION_OF[lesson.kind]].append(lesson)
    index = waiting[_SKILLS]
    # In turns, so that neither a thousand skills of one kind nor of the other hides the rest.
    for place, folder in enumerate(folders):
        index.insert(2 * place + 1, folder)
    chosen: dict[str, dict[int, str]] = {name: {} for name in _SECTIONS}
    room = budget
    for is_first_round in (True, False):
        for name, share in _SECTIONS.items():
            room -= _fill(waiting[name], chosen[name], int(budget * share) if is_first_round else room)
    shown = [
        each
        for name, rows in chosen.items()
        for place in sorted(rows)
        if isinstance(each := waiting[name][place], Lesson)
    ]
    left_out = len(ranked) + len(folders) - sum(map(len, chosen.values()))
    parts = [heading] * bool(ranked)
    for name, rows in chosen.items():
        if rows:
            title = f"## {name}" + f"\n{_INDEX}" * (waiting[name] is index)
            parts.append("\n".join((title, *(rows[place] for place in sorted(rows)))))
    if left_out:
        parts.append(f"There is no room for {count(left_out, 'other')}: `rlm.harness.search(query)`.")
    return Digest("\n\n".join(parts), shown, left_out)


def line(each: Lesson | Folder) -> str:
    if isinstance(each, Folder):
        call = f" (call `{each.module}`)" if each.module else ""
        return f"- skill [{each.name}]{call}: {clip(' '.join(each.description.split()), 1024)}"
    if each.kind in ("prompt", "memory"):
        return "\n  ".join((f"- [{each.id}] {each.title}:", *each.content.strip().split("\n")))
    use = f'`rlm(task, spec="{each.id}")`' if each.kind == "subagent" else f"the module `{each.id}`"
    about = clip(f"{each.title}. {' '.join(each.content.split())}", _LONGEST_LINE)
    return f"- {each.kind} [{each.id}]{f' ({use})' * bool(each.code or each.kind == 'subagent')}: {about}"


def _fill(candidates: Iterable[Lesson | Folder], chosen: dict[int, str], room: int) -> int:
    """Returns what it has used."""
    used = misses = 0
    for place, each in enumerate(candidates):
        if place in chosen:
            continue
        if used + len(text := line(each)) < room:
            chosen[place], used = text, used + len(text) + 1
        elif (misses := misses + 1) == _MISSES:
            break
    return used
