"""A full-text index over session logs. It is only an index: it catches up when asked, and can be deleted."""

import contextlib
import itertools
import os
import re
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from whorl.core.errors import UsageError, WhorlError
from whorl.core.home import project_root
from whorl.core.log import lines
from whorl.core.log.transcript import Role, excerpt, passage
from whorl.core.text import encodable

_VERSION = 1
_BATCH = 500
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB UNIQUE, folder BLOB, project TEXT,
    size INTEGER, seal INTEGER);
CREATE TABLE IF NOT EXISTS places (
    id INTEGER PRIMARY KEY AUTOINCREMENT, log INTEGER, start INTEGER, length INTEGER);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(text, content='', tokenize='porter unicode61');
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_QUERY = """
SELECT path, start, length FROM words JOIN places ON places.id = words.rowid JOIN logs ON logs.id = places.log
WHERE words MATCH ? AND folder IN ({}) ORDER BY project = ? DESC, rank, places.id DESC
"""
# These scripts put no spaces between words, so each character is indexed as a word and sought in a phrase.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]"


class Hit(Struct, frozen=True):
    """An entry that a search found."""

    session: str
    cwd: str
    entry: int
    time: float
    role: Role
    excerpt: str
    text: str
    code: str


def search(
    database: Path,
    folders: Sequence[Path],
    query: str,
    cwd: Path,
    limit: int,
    skip: tuple[str, int] = ("", 0),
) -> list[Hit]:
    """Find the entries that hold every word, best first and `cwd`'s project before others. This blocks.

    `skip` is a session, and the id from which its entries are left out.
    """
    if not re.search(r"[^\W_]", query):
        raise UsageError("Give some words to search for.")
    words = encodable(query).replace("\0", " ").split()
    expression = " ".join('"{}"'.format(_spaced(word).replace('"', '""')) for word in words)
    names = [os.fsencode(folder) for folder in folders]
    with _up_to_date(database, folders) as connection:
        statement = _QUERY.format(", ".join("?" * len(names)))
        rows = connection.execute(statement, (expression, *names, encodable(str(project_root(cwd)))))
        hits = (_hit(Path(os.fsdecode(path)), start, length, words) for path, start, length in rows)
        wanted = (hit for hit in hits if hit and (hit.session != skip[0] or hit.entry < skip[1]))
        return list(itertools.islice(_distinct(wanted), min(limit, sys.maxsize)))


def is_sound(database: Path) -> bool:
    try:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            return bool(connection.execute("PRAGMA quick_check").fetchone() == ("ok",))
    except sqlite3.Error:
        return False


def forget(database: Path, log: Path) -> None:
    """Remove a deleted log's words. The index has no text to delete by, so it is discarded whole."""
    if not database.exists():
        return
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(database)) as connection:
        if all(path.name != log.name for path in _indexed_sizes(connection)):
            return
    discard(database)


def discard(database: Path) -> None:
    for suffix in ("", "-journal"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)


@contextlib.contextmanager
def _up_to_date(database: Path, folders: Sequence[Path]) -> Iterator[sqlite3.Connection]:
    try:
        try:
            connection = _catch_up(database, folders)
        except sqlite3.DatabaseError as error:
            if isinstance(error, sqlite3.OperationalError):  # busy, or no room: not damage
                raise
            discard(database)
            connection = _catch_up(database, folders)
        with contextlib.closing(connection):
            yield connection
    except sqlite3.Error as error:
        raise WhorlError(f"Cannot use the search index {database}: {error}. It is safe to delete.") from None


def _catch_up(database: Path, folders: Sequence[Path]) -> sqlite3.Connection:
    connection = sqlite3.connect(database, timeout=120, isolation_level=None)
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == 0:
            connection.executescript(_SCHEMA)
        elif version != _VERSION:
            raise sqlite3.DatabaseError(f"it has version {version}")
        connection.execute("PRAGMA synchronous = OFF")
        sizes = _indexed_sizes(connection)
        if not all(path.exists() for path in sizes):
            # The index keeps no text to delete by, and a deleted session's words should not outlive it.
            raise sqlite3.DatabaseError("a session was deleted")
        for path in (path for folder in folders for path in folder.glob("*.jsonl")):
            with contextlib.suppress(OSError, UsageError):
                while sizes.get(path) != path.stat().st_size and _extend(connection, path):
                    pass
    except BaseException:
        connection.close()
        raise
    return connection


def _indexed_sizes(connection: sqlite3.Connection) -> dict[Path, int]:
    return {Path(os.fsdecode(path)): size for path, size in connection.execute("SELECT path, size FROM logs")}


def _extend(connection: sqlite3.Connection, path: Path) -> bool:
    """Index one batch of a log's new lines. Return whether there may be more."""
    project = str(project_root(Path(lines.read_header(path).cwd)))
    name = os.fsencode(path)
    execute = connection.execute
    with path.open("rb") as file, connection:
        execute("BEGIN IMMEDIATE")
        known = execute("SELECT id, size, seal FROM logs WHERE path = ?", (name,)).fetchone()
        log, size, checksum = known or (None, 0, 0)
        if log is None or checksum != lines.tail_checksum(file.fileno(), size):  # new, or rewritten by hand
            row = (name, os.fsencode(path.parent), project)
            log = execute("REPLACE INTO logs VALUES (NULL, ?, ?, ?, 0, 0)", row).lastrowid
            size = 0
        scan = lines.scan(file.fileno(), size, os.fstat(file.fileno()).st_size)
        taken = 0
        for start, line in itertools.islice(scan, _BATCH):
            if not line.endswith(b"\n"):
                break
            taken += 1
            size = start + len(line)
            if found := passage(lines.decode(line)):
                place = execute(
                    "INSERT INTO places VALUES (NULL, ?, ?, ?)", (log, start, len(line))
                ).lastrowid
                execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (place, _spaced(found.text)))
        checksum = lines.tail_checksum(file.fileno(), size)
        execute("UPDATE logs SET size = ?, seal = ? WHERE id = ?", (size, checksum, log))
    return taken == _BATCH


def _hit(path: Path, start: int, length: int, words: list[str]) -> Hit | None:
    with contextlib.suppress(OSError, UsageError), path.open("rb") as file:
        header = lines.read_header(path)
        entry = lines.decode(os.pread(file.fileno(), length, start))
        found = passage(entry)
        if entry and found:
            shown = excerpt(found.text, [" ".join(words), *words, *(word[:4] for word in words)])
            return Hit(header.id, header.cwd, entry.id, entry.time, found.role, shown, found.text, found.code)
    return None


def _distinct(hits: Iterator[Hit]) -> Iterator[Hit]:
    """Leave out repeated hits, since a fork repeats the entries of its source."""
    seen = set()
    for hit in hits:
        key = (hit.entry, hit.time, hit.excerpt)
        if key not in seen:
            seen.add(key)
            yield hit


def _spaced(text: str) -> str:
    return text if text.isascii() else re.sub(_UNSPACED, r" \g<0> ", text)
