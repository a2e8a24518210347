"""Deleting sessions, and freeing all that they held.

A session ends in one step, when `withdraw` renames its log. `free` then works from the renamed log and
removes it last, so the next call finishes whatever a crash has interrupted.
"""

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from whorl.core import files
from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.log import index, session_summary
from whorl.core.log.lines import read_header
from whorl.core.log.store import SessionBusy, folder_of
from whorl.features.checkpoints.workspace import forgetting
from whorl.server.host import library, worktree_removal
from whorl.server.host.session import Session

_WITHDRAWN = ".deleted"
_ID = re.compile(r"[0-9a-f]{12}")
_ABANDONED_AFTER = 60


def check(log: Path, home: Home) -> None:
    """Raise `UsageError` unless this is the log of a session, under the name that Whorl gave it."""
    try:
        if read_header(log).lineage:
            raise UsageError(f"{log} is a sub-agent's log. It is deleted with its session.")
    except UsageError:
        is_damaged_session = log.parent == home.sessions.resolve() and log.is_file()
        if not is_damaged_session:
            raise
    if not (_ID.fullmatch(log.stem) and log.suffix == ".jsonl"):
        # The folder beside it could then be anything of the user's.
        raise UsageError(f"{log} is not named by a session's id, so it is a copy. Remove it by hand.")


def withdraw(log: Path) -> None:
    """End a session that is not open. Raises `SessionBusy` if another process has it open. This blocks."""
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        if not files.try_lock(file.fileno()):
            raise SessionBusy(f"The session {log.stem} is in use by another Whorl process.")
        log.rename(withdrawn(log))
        files.sync_folder(log.parent)


def withdrawn(log: Path) -> Path:
    """Return where a log is from `withdraw` until the end of `free`."""
    return log.with_suffix(_WITHDRAWN)


def withdraw_abandoned(unlisted: Path) -> None:
    """Withdraw the logs of `--no-session` runs that were killed before they could delete their own."""
    for log in unlisted.glob("*.jsonl"):
        with contextlib.suppress(OSError, SessionBusy):
            if time.time() - log.stat().st_mtime > _ABANDONED_AFTER:
                withdraw(log)


async def free(home: Home, folder: Path, loaded: Iterable[Session]) -> dict[str, list[str]]:
    """Free what the withdrawn sessions of a folder held. Returns what was kept of each, as sentences."""
    at_work = [session.agent.cwd for session in loaded if session.is_occupied]
    return await asyncio.to_thread(_free, home, folder, at_work, time.time())


def _free(home: Home, folder: Path, at_work: Collection[Path], now: float) -> dict[str, list[str]]:
    if not folder.is_dir():
        return {}
    with _locked(folder):
        logs = [log for log in folder.glob(f"*{_WITHDRAWN}") if _ID.fullmatch(log.stem)]
        if not logs:
            return {}
        others = library.all_logs(home)
        problems = []
        try:
            forgetting.forget(home, _with_sub_agents(logs), _with_sub_agents(others), at_work, now)
        except (WhorlError, OSError) as error:
            problems.append(f"Its checkpoints are left to expire: {error}.")
        notes = {}
        for log in logs:
            notes[log.stem] = problems + _remove_worktrees(home, log, others)
            _hand_over_attachments(log, others)
            index.forget(home.index, log.with_suffix(".jsonl"))
            _remove_folder(folder_of(log))
            log.unlink()
    return notes


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _with_sub_agents(logs: Iterable[Path]) -> Iterator[Path]:
    for log in logs:
        yield log
        yield from (folder_of(log) / "agents").glob("*.jsonl")


def _remove_worktrees(home: Home, log: Path, others: Collection[Path]) -> list[str]:
    folder = home.worktrees / log.stem
    has_a_copy = any(other.stem == log.stem for other in others)  # which has the same worktrees
    if has_a_copy or not (folder.is_dir() or (folder_of(log) / "agents").is_dir()):
        return []
    in_use = [directory for other in others if (directory := _directory_of(other))]
    return worktree_removal.remove_all(folder, _directory_of(log), in_use)


def _directory_of(log: Path) -> Path | None:
    try:
        return session_summary.directory_of(log)
    except (UsageError, OSError):
        return None


def _hand_over_attachments(log: Path, others: Iterable[Path]) -> None:
    """Give each fork the attached files that its log names, if it has no copies of its own."""
    attached = folder_of(log) / "attached"
    names = [os.fsencode(path.name) for path in attached.glob("*")]
    for other in others if names else ():
        with contextlib.suppress(FileNotFoundError), other.open("rb") as file:
            if any(name in line for line in file if b'"bound"' in line for name in names):
                files.share(attached, folder_of(other) / "attached")


def _remove_folder(folder: Path) -> None:
    """Remove a session's folder, in which a job may have left folders that are read-only."""
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
