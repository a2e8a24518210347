"""The harness as a model reads it, within a budget."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from whorl.core.text import clip, count
from whorl.features.learning.harness.folders import Folder
from whorl.features.learning.harness.ranking import Ranking
from whorl.features.learning.harness.records import HarnessEntry

NO_ROOM = "There is no room for"

_SKILLS = "Skills and sub-agent specs"
_SECTIONS = {"Notes": 0.35, "The user": 0.1, "Memories": 0.3, _SKILLS: 0.25}
"""The share that each is sure of. What one leaves goes to the others, in this order."""
_SECTION_OF = {"p": "Notes", "m": "Memories", "s": _SKILLS}
"""By the first letter of the kind."""
_HEADING = (
    "# Harness\nWhat earlier work has taught. It may be out of date, and the user's words outrank it. "
    "When an entry guides you, name it once as [its-id] in a code comment."
)
_INDEX = "Read one with `rlm.harness.get(kind, id)` before you use it."
_LONGEST_LINE = 400
_MISSES = 20


class Digest(NamedTuple):
    text: str
    shown: list[HarnessEntry]
    left_out: int


def compose(ranked: Ranking, folders: Sequence[Folder], budget: int, heading: str = _HEADING) -> Digest:
    """All that fits in `budget` characters, and otherwise the first that do."""
    waiting: dict[str, list[str]] = {name: [] for name in _SECTIONS}
    for key in ranked.keys:
        waiting["The user" if key in ranked.about_user else _SECTION_OF[key[0]]].append(key)
    shelf = {f"folder/{each.name}": each for each in folders}
    # In turns, so that neither a thousand skills of one kind nor of the other hides the rest.
    for place, key in enumerate(shelf):
        waiting[_SKILLS].insert(2 * place + 1, key)

    look_up = functools.cache(ranked.look_up)

    def text(key: str) -> str:
        return line(found) if (found := shelf.get(key) or look_up(key)) else ""

    chosen, room = set[str](), budget
    for is_first_round in (True, False):
        for name, share in _SECTIONS.items():
            room -= _fill(waiting[name], text, chosen, int(budget * share) if is_first_round else room)
    sections = {name: list(filter(chosen.__contains__, keys)) for name, keys in waiting.items()}
    shown = [found for keys in sections.values() for key in keys if (found := look_up(key))]
    parts = [heading] * bool(shown)
    for name, keys in sections.items():
        parts += ["\n".join((f"## {name}", *[_INDEX] * (name == _SKILLS), *map(text, keys)))] * bool(keys)
    if left_out := len(ranked.keys) + len(folders) - len(chosen):
        parts.append(f"{NO_ROOM} {count(left_out, 'other')}: `rlm.harness.search(query)`.")
    return Digest("\n\n".join(parts), shown, left_out)


def line(each: HarnessEntry | Folder) -> str:
    if isinstance(each, Folder):
        call = f" (call `{each.module}`)" if each.module else ""
        return f"- skill [{each.name}]{call}: {clip(' '.join(each.description.split()), 1024)}"
    if each.kind in ("prompt", "memory"):
        return "\n  ".join((f"- [{each.id}] {each.title}:", *each.content.strip().split("\n")))
    use = f'`rlm(task, spec="{each.id}")`' if each.kind == "subagent" else f"the module `{each.id}`"
    about = clip(f"{each.title}. {' '.join(each.content.split())}", _LONGEST_LINE)
    return f"- {each.kind} [{each.id}]{f' ({use})' * bool(each.code or each.kind == 'subagent')}: {about}"


def _fill(keys: Iterable[str], text: Callable[[str], str], chosen: set[str], room: int) -> int:
    """Returns what it has used."""
    used = misses = 0
    for key in (each for each in keys if each not in chosen):
        if 0 < (length := len(text(key))) < room - used:
            chosen.add(key)
            used += length + 1
        elif (misses := misses + 1) == _MISSES:
            break
    return used
