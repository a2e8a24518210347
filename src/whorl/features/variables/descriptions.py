"""Telling the model and the user what variables there are, and what a restore did."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from whorl.core.text import clip, count, escaped_controls, listed, table
from whorl.kernel.saved import Manifest, Restored, Variable

_MOST_NAMED = 40
_WINDOW_FOR_A_NAME = 400
"""Tokens. A long list would fill a small window again at once."""
_MOST_LOSSES_NAMED = 500
_DEFINITIONS = {"module": "Modules", "function": "Functions", "class": "Classes"}


def of_restore(manifest: Manifest, restored: Restored) -> list[str]:
    """Return the sentences that say which variables a restore brought back, and which it lost."""
    loadable = [variable for variable in manifest.variables if not variable.stranded]
    unsaved = {variable.name: variable.lost for variable in loadable if variable.lost}
    gone = unsaved.keys() | restored.failures.keys() | restored.inexact.keys()
    back = [variable.name for variable in manifest.variables if variable.name not in gone]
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


def of_unsaved(manifest: Manifest) -> str:
    """List the variables that a snapshot lacks, with the reasons."""
    unsaved = {each.name: each.lost for each in manifest.variables if each.lost and not each.stranded}
    return _by_reason(unsaved) if unsaved else ""


def of_missing(cells: Sequence[int], maybe_more: bool) -> str:
    if len(cells) == 1:
        return f"What cell {cells[0]}, the last to run, did to variables is missing."
    which = f"the last {len(cells)} or more cells" if maybe_more else f"the last {len(cells)} cells"
    return f"What {which} ({cells[0]} to {cells[-1]}) did to variables is missing."


def summary(variables: Sequence[Variable], window: int) -> str:
    """List variables for a compacted context: the largest and the latest used, and definitions by name."""
    most = min(_MOST_NAMED, max(4, window // _WINDOW_FOR_A_NAME))
    by_use = sorted(variables, key=lambda variable: variable.idle)
    data = [variable for variable in variables if variable.type not in _DEFINITIONS]
    largest = sorted(data, key=lambda variable: -variable.size)[: most // 4]
    recent = [variable for variable in by_use if variable.type not in _DEFINITIONS]
    chosen = list(dict.fromkeys((*largest, *recent)))[:most]
    shown = [f"{_name(variable.name)} ({_name(variable.type)}, {size(variable.size)})" for variable in chosen]
    lines = [f"Live variables: {listed(shown, len(data))}"] if data else []
    for kind, title in _DEFINITIONS.items():
        if names := [variable.name for variable in by_use if variable.type == kind]:
            lines.append(f"{title}: {_names(names, most // 2)}")
    return "\n".join(lines)


def largest_first(variables: Iterable[Variable]) -> str:
    """Return a table of variables' names, types, sizes and states."""
    rows = []
    for variable in sorted(variables, key=lambda variable: (-variable.size, variable.name)):
        amount = "" if variable.type in _DEFINITIONS else size(variable.size)
        rows.append((_name(variable.name), _name(variable.type), amount.rjust(9), _state(variable)))
    return "\n".join(table(rows))


def size(amount: float) -> str:
    if amount < 1000:
        return count(int(amount), "byte")
    for unit in ("kB", "MB", "GB"):  # noqa: B007
        amount /= 1000
        if amount < 999.5:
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
    parts = [f"{', '.join(names)} ({reason})" for reason, names in groups.items()]
    if len(reasons) > _MOST_LOSSES_NAMED:
        parts.append(f"and {len(reasons) - _MOST_LOSSES_NAMED:,} more")
    return "; ".join(parts)


def _names(names: Sequence[str], most: int) -> str:
    return listed([_name(name) for name in names[:most]], len(names))


def _name(text: str) -> str:
    return escaped_controls(clip(text, 80))


def _reason(text: str) -> str:
    return escaped_controls(clip(text, 300))
