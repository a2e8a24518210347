"""Finding a session's directory after it was moved, and bringing along what the home keeps by its path."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from whorl.agent.storage import StorageRole
from whorl.core import moved_folders, trust
from whorl.core.home import Home, project_root
from whorl.core.log import session_summary
from whorl.core.log.entries import Header
from whorl.core.log.location import Location
from whorl.kernel import overlay
from whorl.server.host.open_request import OpenRequest


def belongs_in(log: Path, header: Header, cwd: Path) -> bool:
    """Return whether `cwd` is the session's directory, under its present name or an earlier one."""
    try:
        location = session_summary.read(log).location
    except OSError:
        return False
    old = Path(location.directory(header))
    return old == cwd or (_is_at(location, cwd) and not _is_at(location, old))


def destination(header: Header, location: Location, request: OpenRequest) -> Path | None:
    """Return the place near the caller to which the session's directory has moved, if it has."""
    old = Path(location.directory(header))
    cwd = Path(request.cwd).resolve()
    if _is_at(location, old):
        return None
    for candidate in _candidates(old, cwd):
        if _is_at(location, candidate):
            return candidate.resolve()
    return cwd if request.is_cwd_chosen and not old.is_dir() else None


def bring_along(
    home: Home, header: Header, location: Location, new: Path, roles: Sequence[type[StorageRole]]
) -> None:
    """Move the project's packages and trust, and have the features follow with what they keep.

    It blocks, and is safe to repeat. What a project at the old path may still need stays there.
    """
    old = Path(location.directory(header))
    new_root = project_root(new)
    for role in roles:
        role.session_moved(home, header.id, old, new)
    old_roots = {after: before for before, after in moved_folders.moved_folders(old, new)}
    old_root = old_roots.get(new_root)
    if old_root is None:
        return
    trust.follow(home, old_root, new_root, is_same_folder=_is_at(location, new))
    if old_root.exists() and not new_root.is_relative_to(old_root):
        return
    for role in roles:
        role.project_moved(home, old_root, new_root)
    overlay.move(home.overlays, old_root, new_root)


def _is_at(location: Location, folder: Path) -> bool:
    return bool(location.identity) and moved_folders.identity(folder) == location.identity


def _candidates(old: Path, cwd: Path) -> Iterator[Path]:
    """Yield where `old` would be if the caller stood anywhere in the project that holds it."""
    for folder in (cwd, *cwd.parents):
        for start in range(len(old.parts), 0, -1):
            yield folder.joinpath(*old.parts[start:])
