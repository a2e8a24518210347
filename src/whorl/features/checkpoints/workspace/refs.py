"""Saying what a list of changes does to git's branches, tags and stashes."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from whorl.core import repository
from whorl.features.checkpoints.workspace import merging
from whorl.features.checkpoints.workspace.snapshot import Change, Item, shown

_SHORT = 12


class RefChange(Struct, frozen=True):
    name: str
    old: str | None
    """The start of a commit's id, or the name of the branch that `HEAD` is on."""
    new: str | None


def changed(changes: Iterable[Change], outer: bytes, content: Callable[[bytes], bytes]) -> list[RefChange]:
    """List the refs that the changes move. `outer` is the path of a git folder outside the workspace."""
    old: dict[bytes, bytes] = {}
    new: dict[bytes, bytes] = {}
    # Loose refs come last, since they take the place of packed ones.
    for change in sorted(changes, key=lambda change: not change.path.endswith(b"/packed-refs")):
        if parts := repository.split(change.path, outer):
            old |= _refs_in(*parts, change.old, outer, content)
            new |= _refs_in(*parts, change.new, outer, content)
    names = sorted({name for name, _ in old.items() ^ new.items()})
    return [RefChange(shown(name), _short(old.get(name)), _short(new.get(name))) for name in names]


def _refs_in(
    folder: bytes, inner: bytes, item: Item | None, outer: bytes, content: Callable[[bytes], bytes]
) -> dict[bytes, bytes]:
    """Return the refs that the file `inner` of a git folder defines, each with its value."""
    if not item or not item.is_saved:
        return {}
    if inner == b"packed-refs":
        refs = merging.read_packed_refs(content(item.blob))
    elif inner == b"logs/refs/stash":
        commits = [line.split(b" ")[1] for line in content(item.blob).splitlines() if b" " in line]
        refs = {b"stash " + commit[:_SHORT]: commit for commit in commits}
    elif inner == b"HEAD" or (inner.startswith(b"refs/") and inner != b"refs/stash"):
        refs = {inner: content(item.blob).strip()}
    else:
        return {}
    place = b"" if folder in (b".git", outer) else folder + b": "
    return {place + name: value for name, value in refs.items() if name != b"refs/stash"}


def _short(value: bytes | None) -> str | None:
    if value is None:
        return None
    return shown(value.removeprefix(b"ref: ") if value.startswith(b"ref: ") else value[:_SHORT])
