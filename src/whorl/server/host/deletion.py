"""Deleting sessions, and freeing all that they held.

A session ends in one step, when `withdraw` renames its log. `free` then works from the renamed log and
removes it last, so the next call finishes whatever a crash has interrupted.
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from whorl.agent.storage import Deletion, StorageRole
from whorl.core import files
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.log import index
from whorl.core.log.lines import read_header
from whorl.core.log.store import SessionBusy, folder_of
from whorl.server.host import session_logs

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


def free(
    home: Home, folder: Path, roles: Sequence[type[StorageRole]], at_work: Collection[Path], now: float
) -> dict[str, list[str]]:
    """Free what the withdrawn sessions of a folder held. Return what was kept of each, as sentences.

    `at_work` has the directories where sessions were working at the time `now`. This blocks.
    """
    if not folder.is_dir():
        return {}
    with _locked(folder):
        logs = [log for log in folder.glob(f"*{_WITHDRAWN}") if _ID.fullmatch(log.stem)]
        if not logs:
            return {}
        deletion = Deletion(home, logs, session_logs.all_logs(home), at_work, now)
        notes: dict[str, list[str]] = {log.stem: [] for log in logs}
        for role in reversed(roles):  # the order in which features close
            for session, kept in role.sessions_deleted(deletion).items():
                notes[session] += kept
        for log in logs:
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


def _remove_folder(folder: Path) -> None:
    """Remove a session's folder, in which a job may have left folders that are read-only."""
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
