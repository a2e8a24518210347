"""The digest: the harness as text for the prompt, within a budget of characters."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from whorl.core.text import clip, count
from whorl.features.learning.harness.agent_files import AgentFile, Described
from whorl.features.learning.harness.folders import SkillFolder
from whorl.features.learning.harness.ranking import Ranking
from whorl.features.learning.harness.records import HarnessEntry

NO_ROOM = "There is no room for"

_SKILLS = "Skills and sub-agent specs"
_SECTIONS = {"Notes": 0.35, "The user": 0.1, "Memories": 0.3, _SKILLS: 0.25}
"""The share of the budget that each section is sure of. What one leaves goes to the others, in this order."""
_SECTION_OF = {"prompt": "Notes", "memory": "Memories", "skill": _SKILLS, "subagent": _SKILLS}
_HEADING = (
    "# Harness\nWhat earlier work has taught. It may be out of date, and the user's words outrank it. "
    "When an entry guides you, name it once as [its-id] in a code comment."
)
_HOW_TO_READ = "Read one with `rlm.harness.get(kind, id)` before you use it."
_LONGEST_LINE = 400
_LONGEST_ROLE = 250
_MOST_MISSES = 20
"""A section is full once this many entries have not fitted."""


class Digest(NamedTuple):
    text: str
    shown: list[HarnessEntry]
    left_out: int


def compose(ranked: Ranking, folders: Sequence[Described], budget: int, heading: str = _HEADING) -> Digest:
    """Return a digest of as many entries as fit in `budget` characters, best ranked first."""
    waiting: dict[str, list[str]] = {name: [] for name in _SECTIONS}
    for key in ranked.keys:
        waiting["The user" if key in ranked.about_user else _SECTION_OF[key.partition("/")[0]]].append(key)
    folder_of = {folder.reference: folder for folder in folders}
    # Folders alternate with stored skills, so that a thousand of one sort cannot hide the other.
    for place, key in enumerate(folder_of):
        waiting[_SKILLS].insert(2 * place + 1, key)
    look_up = functools.cache(ranked.look_up)

    def text(key: str) -> str:
        found = folder_of.get(key) or look_up(key)
        return line(found) if found else ""

    chosen: set[str] = set()
    room = budget
    for name, share in _SECTIONS.items():
        room -= _fill(waiting[name], text, chosen, int(budget * share))
    for keys in waiting.values():
        room -= _fill(keys, text, chosen, room)
    parts = []
    shown: list[HarnessEntry] = []
    for name, candidates in waiting.items():
        if keys := [key for key in candidates if key in chosen]:
            title = f"## {name}\n{_HOW_TO_READ}" if name == _SKILLS else f"## {name}"
            parts.append("\n".join((title, *map(text, keys))))
            shown += filter(None, map(look_up, keys))
    if shown:
        parts.insert(0, heading)
    if left_out := len(ranked.keys) + len(folders) - len(chosen):
        parts.append(f"{NO_ROOM} {count(left_out, 'other')}: `rlm.harness.search(query)`.")
    return Digest("\n\n".join(parts), shown, left_out)


def line(item: HarnessEntry | Described) -> str:
    """Return the digest's bullet point for an entry, a skill folder or an agent's file."""
    if isinstance(item, AgentFile):
        return f'- `rlm(task, spec="{item.name}")`: {clip(item.description, _LONGEST_ROLE)}'
    if isinstance(item, SkillFolder):
        use = f" (call `{item.module}`)" if item.module else ""
        return f"- skill [{item.name}]{use}: {clip(' '.join(item.description.split()), 1024)}"
    if item.kind in ("prompt", "memory"):
        return "\n  ".join((f"- [{item.id}] {item.title}:", *item.content.strip().split("\n")))
    use = f" (the module `{item.id}`)" if item.code else ""
    if item.kind == "subagent":
        use = f' (`rlm(task, spec="{item.id}")`)'
    about = clip(f"{item.title}. {' '.join(item.content.split())}", _LONGEST_LINE)
    return f"- {item.kind} [{item.id}]{use}: {about}"


def _fill(keys: Iterable[str], text: Callable[[str], str], chosen: set[str], room: int) -> int:
    """Add to `chosen` the keys whose text fits in `room`, and return the characters that they take."""
    used = misses = 0
    for key in itertools.filterfalse(chosen.__contains__, keys):
        length = len(text(key))
        if 0 < length < room - used:
            chosen.add(key)
            used += length + 1
        else:
            misses += 1
            if misses == _MOST_MISSES:
                break
    return used
