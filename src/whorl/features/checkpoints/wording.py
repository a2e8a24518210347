"""Lists of files, for the user and the model. Each has a bound on its length."""

from collections.abc import Mapping, Sequence

from whorl.core.text import clip
from whorl.features.checkpoints.workspace.refs import RefChange
from whorl.features.checkpoints.workspace.snapshot import Change, shown

CUT = "The diff is too long, and is cut here."


def rows(lines: Sequence[str], most: int = 50) -> str:
    """Return a list with a line for each of the first `most` items. Each line starts with a line break."""
    more = [f"and {len(lines) - most:,} more"] if len(lines) > most else []
    return "".join(f"\n- {clip(line, 300)}" for line in (*lines[:most], *more))


def changed(changes: Sequence[Change]) -> list[str]:
    return [f"{shown(change.path)} ({change.verb})" for change in changes]


def reasons(heading: str, by_path: Mapping[bytes, str], most: int = 20) -> str:
    """Return a heading and a list of paths with their reasons, or nothing if there are none."""
    lines = [f"{shown(path)}: {reason}" for path, reason in sorted(by_path.items())]
    return f"{heading}:{rows(lines, most)}" if lines else ""


def refs(changes: Sequence[RefChange]) -> str:
    """List changed refs with their commits, so that a commit which no ref holds now can be found."""
    lines = [f"{change.name}: {change.old or 'none'} -> {change.new or 'none'}" for change in changes]
    return f"Changed in git:{rows(lines)}" if lines else ""


def earlier_refs(not_made: Sequence[RefChange]) -> str:
    """List where the refs that an undo has left alone were before the turn."""
    lines = [f"{change.name}: {change.new}" for change in not_made if change.new]
    return f"Before the turn, the refs that were left were at:{rows(lines)}" if lines else ""


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
