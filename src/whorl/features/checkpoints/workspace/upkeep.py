"""Dropping a store's old states, and packing the rest, while sessions go on saving.

The store's lock is taken only for moments, to list and to remove files. Git runs without it.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator
from pathlib import Path

from whorl.core.git import GitError
from whorl.core.settings import Settings
from whorl.features.checkpoints.workspace import keeping, large
from whorl.features.checkpoints.workspace.git import StoreGit
from whorl.features.checkpoints.workspace.saving import MEGABYTE

_HOUR, _DAY = 3600, 86_400
_MOST_PACKS = 32
_MOST_ROUNDS = 20
_LEFTOVERS = (
    "fast_import_crash_*",
    ".*.tmp",
    "objects/pack/*tmp[-_]*",
    "objects/pack/*.keep",
    "*/.*.tmp",
)


@contextlib.contextmanager
def alone(git: StoreGit, wait: bool) -> Iterator[bool]:
    """Yield whether this is now the only upkeep of the store. Raises `FileNotFoundError` if there is none."""
    with open(git.store / "upkeep", "ab") as file:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            git.lock = (file.fileno(),)
        yield bool(git.lock)


def run(git: StoreGit, settings: Settings) -> None:
    """Drop what has expired or does not fit, and join small packs. Call it within `alone`."""
    store = git.store
    oldest = time.time() - settings.checkpoint_days * _DAY
    with keeping.locked_if_there(store):
        for pattern in _LEFTOVERS:
            for leftover in store.glob(pattern):
                leftover.unlink()
    expired = _expired(store, settings.checkpoints_kept, oldest)
    if _drop(store, expired | _expired_starts(store, settings.gated_runs_kept)):
        (store / "joined").touch()
    large.prune(store, oldest)
    if (store / "joined").exists() and keeping.last_change(store / "packed") < time.time() - _DAY:
        free_unused(git)
    while _size(store) > settings.checkpoint_store_size * MEGABYTE and _drop(store, _oldest_quarter(store)):
        free_unused(git)
    if len(_packs(store)) > _MOST_PACKS:  # each commit comes in a pack of its own
        git.run("repack", "--geometric=2", "-d", "-n", "-q")
        (store / "joined").touch()


def free_expired(git: StoreGit) -> None:
    """Free the space of another project's store, which has just lost all its refs but the starts."""
    with contextlib.suppress(FileNotFoundError), alone(git, wait=False) as is_alone:
        if is_alone:
            free_unused(git)


def free_unused(git: StoreGit, *options: str) -> None:
    """Remove unused chunks, pack what the refs keep, and remove the older packs. Call it within `alone`.

    A commit that is made meanwhile may use anything in those packs, so it is packed too before they go.
    """
    store = git.store
    large.free_unused(store)
    older = _packs(store)
    packed: set[str] = set()
    newer: list[str] = []
    for _ in range(_MOST_ROUNDS):
        with keeping.locked_if_there(store):
            waiting = _kept_commits(store) - packed
            if not waiting:
                return _remove_packs(store, older - set(newer))
        spared = [f"--keep-pack={name}.pack" for name in newer]
        command = ("pack-objects", "--revs", "--delta-base-offset", "--non-empty", "-q", *options, *spared)
        made = git.run(*command, str(store / "objects/pack/pack"), given="\n".join([*waiting, ""]).encode())
        newer += [f"pack-{name}" for name in made.decode().split()]
        packed |= waiting
    raise GitError(f"{store} is too busy to be packed")


def _remove_packs(store: Path, names: set[str]) -> None:
    files = [path for path in (store / "objects/pack").iterdir() if path.stem in names]
    for path in sorted(files, key=lambda path: path.suffix != ".idx"):  # git finds a pack by its index
        path.unlink()
    (store / "packed").touch()
    (store / "joined").unlink(missing_ok=True)


def _kept_commits(store: Path) -> set[str]:
    named = {ref.name for group in keeping.NAMED_BY_LOGS for ref in keeping.refs_of(store, group)}
    held = (*keeping.refs_of(store, keeping.LATEST), *keeping.refs_of(store, keeping.STARTS))
    return named | {ref.read_text().strip() for ref in held}


def _expired(store: Path, most: int, oldest: float) -> dict[Path, float]:
    """Pick the refs that are older than `oldest`, and all but the `most` newest checkpoints."""
    checkpoints = _by_age(store, keeping.SNAPSHOTS)
    too_many = dict(checkpoints[:-most])
    others = _by_age(store, keeping.CELLS, keeping.STEPS, keeping.LATEST)
    return too_many | {ref: used for ref, used in (*checkpoints[:-1], *others) if used < oldest}


def _expired_starts(store: Path, most: int) -> dict[Path, float]:
    """Pick the starts of gated runs that are too old, and all but the `most` newest."""
    oldest = time.time() - keeping.START_DAYS * _DAY
    newest_first = _by_age(store, keeping.STARTS)[::-1]
    return dict(newest_first[most:]) | {ref: used for ref, used in newest_first if used < oldest}


def _oldest_quarter(store: Path) -> dict[Path, float]:
    """Pick the oldest of the large files, or of the states and steps if those take more room.

    The starts of gated runs go only when no such state is left. The latest turn and the last hour are spared.
    """
    spared = min([time.time() - _HOUR, *(used for _, used in _by_age(store, keeping.SNAPSHOTS)[-1:])])
    is_mostly_large = large.size(store) > _size_of_packs(store)
    oldest_first = large.by_age(store) if is_mostly_large else _by_age(store, *keeping.NAMED_BY_LOGS)
    old = [(path, used) for path, used in oldest_first if used < spared]
    if not (old or is_mostly_large):
        old = [(ref, used) for ref, used in _by_age(store, keeping.STARTS) if used < spared]
    return dict(old[: len(old) // 4 + 1])


def _by_age(store: Path, *groups: str) -> list[tuple[Path, float]]:
    """Return refs with the times of their last use, the oldest first."""
    refs = (ref for group in groups for ref in keeping.refs_of(store, group))
    found = ((ref, keeping.last_change(ref)) for ref in refs)
    return sorted((pair for pair in found if pair[1]), key=lambda pair: pair[1])


def _drop(store: Path, chosen: dict[Path, float]) -> bool:
    """Remove these files, unless they have been used since the given times. Return whether there were any."""
    if chosen:
        with keeping.locked_if_there(store):
            for path, used in chosen.items():
                if path.parent.name == large.FOLDER or keeping.last_change(path) <= used:
                    path.unlink(missing_ok=True)
    return bool(chosen)


def _packs(store: Path) -> set[str]:
    return {path.stem for path in store.glob("objects/pack/pack-*.idx")}


def _size(store: Path) -> int:
    return large.size(store) + _size_of_packs(store)


def _size_of_packs(store: Path) -> int:
    total = 0
    for path in store.glob("objects/pack/pack-*"):
        with contextlib.suppress(FileNotFoundError):
            total += os.path.getsize(path)
    return total
