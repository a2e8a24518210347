"""Taking a session's change out of a file that someone else has changed as well.

Each function takes the file as it is `now`, as the session left it (`after`) and as the session found it
(`before`). It returns the file without the session's change, or None if the two changes clash.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whorl.features.checkpoints.workspace.git import Git, GitFailed

Keyed = dict[bytes, bytes]


def text(git: Git, now: bytes, after: bytes, before: bytes) -> bytes | None:
    with _as_files(git, now, after, before) as paths:
        try:
            return git.run("merge-file", "--stdout", *map(str, paths))
        except GitFailed:
            return None


def reflog(now: bytes, after: bytes, before: bytes) -> bytes:
    """The lines that the session added go, and those that it removed return. The stash is such a log."""
    present, left, found = (_log_lines(data) for data in (now, after, before))
    merged = _keyed(present, left, found)
    return b"".join(merged[key] for key in (found | present) if key in merged)


def packed_refs(now: bytes, after: bytes, before: bytes) -> bytes:
    merged = _keyed(*(read_packed_refs(data) for data in (now, after, before)))
    return b"".join(b"%b %b\n" % (commit, name) for name, commit in sorted(merged.items()))


def read_packed_refs(data: bytes) -> Keyed:
    """The commit of each ref, by its name."""
    rows = (line.partition(b" ") for line in data.splitlines() if line[:1] not in b"#^")
    return {name: commit for commit, _, name in rows}


def index(git: Git, now: bytes, after: bytes, before: bytes) -> bytes | None:
    """Git's index is compared entry by entry, since even `git status` rewrites the file."""
    with _as_files(git, now, after, before) as paths:
        try:
            present, *earlier = (_entries(git, path) for path in paths)
            wanted = _keyed(present, *earlier)
            paths_to_set = {path for path, _ in present.items() ^ wanted.items()}
            if not paths_to_set:
                return now
            # A line with the mode 0 removes all stages of a path.
            lines = (b"0 %b\t%b\0%b" % (b"0" * 40, path, wanted.get(path, b"")) for path in paths_to_set)
            git.run("update-index", "-z", "--index-info", index=paths[0], given=b"".join(lines))
        except GitFailed:
            return None
        return paths[0].read_bytes()


def _log_lines(data: bytes) -> Keyed:
    """Dropping a stash rewrites the first word of the next line, so that word is no part of its key."""
    return {line.partition(b" ")[2]: line for line in data.splitlines(keepends=True)}


def _entries(git: Git, path: Path) -> Keyed:
    entries: Keyed = {}
    if not path.stat().st_size:  # there was no index
        path.unlink()
    for row in git.run("ls-files", "--stage", "-z", index=path).split(b"\0")[:-1]:
        name = row.partition(b"\t")[2]
        entries[name] = entries.get(name, b"") + row + b"\0"
    return entries


def _keyed(now: Keyed, after: Keyed, before: Keyed) -> Keyed:
    """Each key goes back to what it was, unless someone else has changed it since."""
    merged = dict(now)
    for key in after.keys() | before.keys():
        if now.get(key) == after.get(key):
            merged.pop(key, None)
            if key in before:
                merged[key] = before[key]
    return merged


@contextlib.contextmanager
def _as_files(git: Git, *versions: bytes) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory(dir=git.store) as folder:
        paths = [Path(folder, str(number)) for number in range(len(versions))]
        for path, data in zip(paths, versions, strict=True):
            path.write_bytes(data)
        yield paths
