"""Telling the model and the user what variables there are, and what a restore did."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from whorl.core.text import clip, count, inert, listed
from whorl.kernel.saved import Manifest, Restored, Variable

_MOST_NAMED = 40
_WINDOW_FOR_A_NAME = 400
"""Tokens. A long list would fill a small window again at once."""
_MOST_LOSSES_NAMED = 500
_DEFINITIONS = ("module", "function", "class")


def of_restore(manifest: Manifest, restored: Restored) -> list[str]:
    unsaved = {each.name: each.lost for each in manifest.variables if each.lost and not each.stranded}
    gone = unsaved.keys() | restored.failures.keys() | restored.inexact.keys()
    back = [each.name for each in manifest.variables if each.name not in gone]
    sentences = [f"Restored: {_names(back, _MOST_NAMED)}."] if back else []
    if restored.inexact:
        sentences.append(f"Not as they were: {_by_reason(restored.inexact)}.")
    sentences = sentences or ["No variables were restored."]
    if unsaved:
        sentences.append(f"Lost, as they could not be saved: {_by_reason(unsaved)}.")
    if restored.failures:
        sentences.append(f"Lost, as they could not be loaded: {_by_reason(restored.failures)}.")
        sentences.append("They stay on disk, and each new kernel tries again until their names are reused.")
    if env := manifest.surroundings.env:
        changed = sorted(name.decode("utf-8", "replace") for name in env)
        sentences.append(f"Changes to the environment are back: {_names(changed, _MOST_NAMED)}.")
    return sentences + restored.remarks


def of_missing(cells: Sequence[int], maybe_more: bool) -> str:
    if len(cells) == 1:
        return f"What cell {cells[0]}, the last to run, did to variables is missing."
    which = f"the last {len(cells)}{' or more' * maybe_more} cells"
    return f"What {which} ({cells[0]} to {cells[-1]}) did to variables is missing."


def summary(variables: Sequence[Variable], window: int) -> str:
    """For a compacted context: the largest and the latest used, and definitions by name only."""
    most = min(_MOST_NAMED, max(4, window // _WINDOW_FOR_A_NAME))
    data = [each for each in variables if each.type not in _DEFINITIONS]
    largest = sorted(data, key=lambda each: -each.size)[: most // 4]
    chosen = list(dict.fromkeys((*largest, *sorted(data, key=lambda each: each.idle))))[:most]
    shown = [f"{_name(each.name)} ({_name(each.type)}, {size(each.size)})" for each in chosen]
    lines = [f"Live variables: {listed(shown, len(data))}"] if data else []
    for kind, title in zip(_DEFINITIONS, ("Modules", "Functions", "Classes"), strict=True):
        if named := sorted((each for each in variables if each.type == kind), key=lambda each: each.idle):
            lines.append(f"{title}: {_names([each.name for each in named], most // 2)}")
    return "\n".join(lines)


def table(variables: Iterable[Variable]) -> str:
    """Largest first."""
    rows = [
        (
            _name(each.name),
            _name(each.type),
            "" if each.type in _DEFINITIONS else size(each.size),
            _state(each),
        )
        for each in sorted(variables, key=lambda each: (-each.size, each.name))
    ]
    names, kinds = (max((len(row[column]) for row in rows), default=0) for column in (0, 1))
    return "\n".join(f"{a:{names}}  {b:{kinds}}  {c:>9}  {d}".rstrip() for a, b, c, d in rows)


def size(amount: float) -> str:
    if amount < 1000:
        return count(int(amount), "byte")
    for unit in ("kB", "MB", "GB"):  # noqa: B007
        if (amount := amount / 1000) < 999.5:
            break
    return f"{amount:.3g} {unit}"


def _state(variable: Variable) -> str:
    if variable.lost:
        return f"{'not loaded' if variable.stranded else 'not saved'}: {_reason(variable.lost)}"
    return "on disk" if variable.evicted else ""


def _by_reason(reasons: dict[str, str]) -> str:
    groups = defaultdict(list)
    for name, reason in list(reasons.items())[:_MOST_LOSSES_NAMED]:
        groups[_reason(reason)].append(_name(name))
    more = f"; and {len(reasons) - _MOST_LOSSES_NAMED:,} more" * (len(reasons) > _MOST_LOSSES_NAMED)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in groups.items()) + more


def _names(names: Sequence[str], most: int) -> str:
    return listed([_name(name) for name in names[:most]], len(names))


def _name(text: str) -> str:
    return inert(clip(text, 80))


def _reason(text: str) -> str:
    return inert(clip(text, 300))
