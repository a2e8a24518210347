"""Taking a session's change out of a file that someone else has changed as well.

Each function takes the file as it is `now`, as the session left it (`after`) and as the session found it
(`before`). It returns the file without the session's change, or None if the two changes clash.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from whorl.core.git import GitError
from whorl.features.checkpoints.workspace.git import StoreGit

Keyed = dict[bytes, bytes]


def text(git: StoreGit, now: bytes, after: bytes, before: bytes) -> bytes | None:
    """Merge a text file line by line."""
    with _as_files(git, now, after, before) as paths:
        try:
            return git.run("merge-file", "--stdout", *map(str, paths))
        except GitError:
            return None


def reflog(now: bytes, after: bytes, before: bytes) -> bytes:
    """Merge a reflog, such as the stash: drop the session's lines, and restore those that it removed."""
    lines_now, lines_after, lines_before = map(_log_lines, (now, after, before))
    merged = _merge_by_key(lines_now, lines_after, lines_before)
    return b"".join(merged[key] for key in (lines_before | lines_now) if key in merged)


def packed_refs(now: bytes, after: bytes, before: bytes) -> bytes:
    merged = _merge_by_key(*map(read_packed_refs, (now, after, before)))
    return b"".join(b"%b %b\n" % (commit, name) for name, commit in sorted(merged.items()))


def read_packed_refs(data: bytes) -> Keyed:
    """Return the commit of each ref, by the ref's name."""
    rows = (line.partition(b" ") for line in data.splitlines() if line[:1] not in b"#^")
    return {name: commit for commit, _, name in rows}


def index(git: StoreGit, now: bytes, after: bytes, before: bytes) -> bytes | None:
    """Merge git's index entry by entry, since even `git status` rewrites the file."""
    with _as_files(git, now, after, before) as paths:
        try:
            present, *earlier = (_entries(git, path) for path in paths)
            wanted = _merge_by_key(present, *earlier)
            paths_to_set = {path for path, _ in present.items() ^ wanted.items()}
            if not paths_to_set:
                return now
            # A line with the mode 0 removes all stages of a path.
            lines = (b"0 %b\t%b\0%b" % (b"0" * 40, path, wanted.get(path, b"")) for path in paths_to_set)
            git.run("update-index", "-z", "--index-info", index=paths[0], given=b"".join(lines))
        except GitError:
            return None
        return paths[0].read_bytes()


def _log_lines(data: bytes) -> Keyed:
    """Key a reflog's lines by all but their first word, which dropping a stash rewrites."""
    return {line.partition(b" ")[2]: line for line in data.splitlines(keepends=True)}


def _entries(git: StoreGit, path: Path) -> Keyed:
    """Return the rows of an index, by path."""
    entries: Keyed = {}
    if not path.stat().st_size:  # there was no index
        path.unlink()
    for row in git.run("ls-files", "--stage", "-z", index=path).split(b"\0")[:-1]:
        name = row.partition(b"\t")[2]
        entries[name] = entries.get(name, b"") + row + b"\0"
    return entries


def _merge_by_key(now: Keyed, after: Keyed, before: Keyed) -> Keyed:
    """Give each key the value that it had before, unless someone else has changed it since."""
    merged = dict(now)
    for key in after.keys() | before.keys():
        if now.get(key) == after.get(key):
            merged.pop(key, None)
            if key in before:
                merged[key] = before[key]
    return merged


@contextlib.contextmanager
def _as_files(git: StoreGit, *versions: bytes) -> Iterator[list[Path]]:
    with tempfile.TemporaryDirectory(dir=git.store) as folder:
        paths = [Path(folder, str(number)) for number in range(len(versions))]
        for path, data in zip(paths, versions, strict=True):
            path.write_bytes(data)
        yield paths
