"""Finding, and removing, session logs on disk."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from whorl.errors import UsageError, suggest
from whorl.host import moving
from whorl.log import card
from whorl.log.entries import Header
from whorl.log.lines import read_header
from whorl.log.naming import names_of
from whorl.log.store import folder_of

_STALE_AFTER = 60
_COARSEST_FILE_TIME = 2


def newest_first(folder: Path) -> Iterator[tuple[Path, Header]]:
    dated = []
    for path in folder.glob("*.jsonl"):
        with contextlib.suppress(OSError):
            dated.append((path.stat().st_mtime_ns, path))
    for _, path in sorted(dated, reverse=True):
        with contextlib.suppress(UsageError):
            yield path, read_header(path)


def latest(folder: Path, cwd: Path) -> Path:
    """By its last work, since a rename or a restart of the daemon writes to a log too."""
    here = (path for path, header in newest_first(folder) if moving.belongs_in(path, header, cwd))
    if (best := next(here, None)) is None:
        raise UsageError(f"There is no session to continue in {cwd}. Leave out -c, or name one with -r.")
    for path in here:
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < (worked := card.read(best).updated) - _COARSEST_FILE_TIME:
                break
            best = path if card.read(path).updated > worked else best
    return best


def find(folder: Path, reference: str, cwd: Path, others: Sequence[Path] = ()) -> Path:
    """By id, by name, by the start of an id, or by path. `others` are logs outside the folder."""
    if os.sep in reference or reference.endswith(".jsonl"):
        return (cwd / os.path.expanduser(reference)).resolve()
    if reference and os.path.isfile(exact := folder / f"{reference}.jsonl"):
        return exact
    paths = sorted({*folder.glob("*.jsonl"), *others})
    names = names_of(paths)
    matches = [path for path in paths if reference and names.get(path) == reference]
    matches = matches or [path for path in paths if reference and path.stem.startswith(reference)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = ", ".join(path.stem for path in matches[:8])
        raise UsageError(f"{reference!r} could be any of these sessions: {listed}.")
    ids = [*(path.stem for path in paths), *names.values()]
    here = [path.stem for path, header in newest_first(folder) if header.cwd == str(cwd)][:5]
    recent = f" The latest in this directory: {', '.join(here)}." if here else ""
    problem = f"There is no session {reference!r} in {folder}." if reference else "-r needs a session's id."
    raise UsageError(problem + (suggest(reference, ids) or recent))


def remove(log: Path) -> None:
    shutil.rmtree(folder_of(log), ignore_errors=True)
    log.unlink(missing_ok=True)


def remove_abandoned(unlisted: Path) -> None:
    """The logs of `--no-session` runs that were killed before they could remove their own."""
    for path in unlisted.glob("*.jsonl"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            if time.time() - path.stat().st_mtime > _STALE_AFTER:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(path)
