"""What a session has done that no rewind takes back."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from whorl.core.log import places
from whorl.core.log.entries import CellStarted, Entry, LastingEffect, Rewound
from whorl.core.log.fold import Fold
from whorl.core.log.store import Log
from whorl.core.text import clip, encodable, escaped_controls

_MOST_NOTED = 20
"""Of one kind, in one cell."""
_MOST_SHOWN = 10
_LONGEST_SUBJECT = 200
_SITE_PACKAGES = "lib/python*/site-packages"
_INSTALLED = (
    *(f"{name}/{_SITE_PACKAGES}/*.dist-info" for name in (".venv", "venv", "env", ".conda")),
    *("node_modules/[!.@]*", "node_modules/@*/*"),
)


class NotedEffects(Fold):
    """The effects that have been logged since the latest cell began."""

    whole_file = True

    subjects: dict[str, list[str]] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, CellStarted | Rewound):
            self.subjects = {}
        elif isinstance(entry, LastingEffect):
            self.subjects.setdefault(entry.kind, []).append(entry.subject)

    def is_news(self, effect: LastingEffect) -> bool:
        noted = self.subjects.get(effect.kind, [])
        return effect.subject not in noted and len(noted) < _MOST_NOTED


def logged_after(log: Log, entry: int) -> list[LastingEffect]:
    """Return the effects that the log has after an entry, on any branch. This blocks."""
    return list(filter(None, (later.lasting_effect() for later in places.after(log, entry))))


def packages_installed(since: float, overlay: Path, folders: Iterable[Path]) -> Iterator[LastingEffect]:
    """Yield the packages that the kernel, or an environment in these folders, has gained. This blocks."""
    found = list(overlay.glob(f"{_SITE_PACKAGES}/*.dist-info"))
    found += (path for folder in set(folders) for pattern in _INSTALLED for path in folder.glob(pattern))
    for path in sorted(found):
        with contextlib.suppress(OSError):
            if path.lstat().st_mtime > since:
                scope = f"{path.parent.name}/" if path.parent.name.startswith("@") else ""
                yield LastingEffect("Packages installed", scope + path.name.removesuffix(".dist-info"))


def describe(effects: Iterable[LastingEffect]) -> str:
    """Return a list with a line for each kind of effect, or nothing if there is none."""
    by_kind: dict[str, dict[str, None]] = {}
    for effect in effects:
        subject = clip(" ".join(effect.subject.split()), _LONGEST_SUBJECT)
        by_kind.setdefault(effect.kind, {})[subject] = None
    lines = []
    for kind, subjects in by_kind.items():
        more = ", and more" if len(subjects) > _MOST_SHOWN else ""
        lines.append(f"- {kind}: {', '.join(list(subjects)[:_MOST_SHOWN])}{more}")
    return escaped_controls(encodable("\n".join(("Not taken back:", *lines)))) if lines else ""
