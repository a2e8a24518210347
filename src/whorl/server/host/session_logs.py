"""Finding session logs on disk."""

import contextlib
import hashlib
import heapq
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from whorl.core.errors import UsageError, suggest
from whorl.core.home import Home
from whorl.core.log import session_summary
from whorl.core.log.entries import Header
from whorl.core.log.lines import read_header
from whorl.core.log.naming import names_of
from whorl.server.host import moving

_COARSEST_FILE_TIME = 2


def newest_first(folder: Path) -> Iterator[tuple[Path, Header]]:
    """Yield the readable logs of a folder with their headers, the last written first."""
    dated = []
    for path in folder.glob("*.jsonl"):
        with contextlib.suppress(OSError):
            dated.append((path.stat().st_mtime_ns, path))
    for _, path in sorted(dated, reverse=True):
        with contextlib.suppress(UsageError):
            yield path, read_header(path)


def latest(folder: Path, cwd: Path) -> Path:
    """Find the session that the user last spoke to in `cwd`, or else the latest that worked there."""
    if found := _last_spoken_to(folder, cwd, 1):
        return found[0]
    for path, header in newest_first(folder):
        if moving.belongs_in(path, header, cwd):
            return path
    raise UsageError(f"There is no session to continue in {cwd}. Leave out -c, or name one with -r.")


def _last_spoken_to(folder: Path, cwd: Path, most: int) -> list[Path]:
    """List the sessions that the user has spoken to in `cwd`, the latest first."""
    found: list[tuple[float, Path]] = []
    for path, header in newest_first(folder):
        if not moving.belongs_in(path, header, cwd):
            continue
        with contextlib.suppress(OSError):
            if len(found) == most and path.stat().st_mtime < found[-1][0] - _COARSEST_FILE_TIME:
                break  # nobody spoke to a session after its log was last written
            if spoken := session_summary.read(path).spoken:
                found = heapq.nlargest(most, [*found, (spoken, path)], key=lambda pair: pair[0])
    return [path for _, path in found]


def find(folder: Path, reference: str, cwd: Path, others: Sequence[Path] = ()) -> Path:
    """Find a log by id, name, the start of an id, or path. `others` are logs outside the folder."""
    if os.sep in reference or reference.endswith(".jsonl"):
        return (cwd / os.path.expanduser(reference)).resolve()
    exact = folder / f"{reference}.jsonl"
    if reference and os.path.isfile(exact):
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
    here = [path.stem for path in _last_spoken_to(folder, cwd, 5)]
    recent = f" The latest in this directory: {', '.join(here)}." if here else ""
    problem = f"There is no session {reference!r} in {folder}." if reference else "-r needs a session's id."
    raise UsageError(problem + (suggest(reference, ids) or recent))


def note_folder(home: Home, folder: Path) -> None:
    """Record that sessions are kept in a folder, so that deleting one elsewhere spares what they share."""
    if folder in (home.sessions.resolve(), home.unlisted.resolve()):
        return
    home.session_folders.mkdir(mode=0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (home.session_folders / hashlib.sha256(bytes(folder)).hexdigest()[:16]).symlink_to(folder)


def all_logs(home: Home) -> list[Path]:
    """List the sessions of the home, unlisted ones included, and those of every folder that is noted."""
    folders = {folder.resolve() for folder in (home.sessions, home.unlisted, *home.session_folders.glob("*"))}
    return [log for folder in folders for log in folder.glob("*.jsonl") if log.is_file()]
