"""The files of mined tasks. Each version is screened for secrets and stored once. All of this blocks."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

from whorl.core import files
from whorl.core.secrets.files import is_credentials_file
from whorl.core.secrets.redactor import Redactor
from whorl.core.text import decode, encoding_of
from whorl.lab.capture.secrets import cleaned
from whorl.lab.mine.history import File, History


class SharedFiles:
    """A folder of read-only files, to which the tasks' files are hard links."""

    def __init__(self, folder: Path, history: History, secrets: Redactor) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._history = history
        self._secrets = secrets
        self._stored: dict[tuple[str, File], Path | None] = {}
        """By a file's path and version. None if it holds a secret that cannot be cut out."""

    def text(self, name: str, file: File | None) -> str:
        """Return a file's text as tasks have it, which is empty if there is none."""
        if file is None:
            return ""
        self._store([(name, file)])
        stored = self._stored[name, file]
        data = stored.read_bytes() if stored else b""
        return decode(data) if encoding_of(data) else ""

    def lay_out(self, tree: Mapping[str, File], folder: Path) -> None:
        """Make a folder with these files, but for those that hold secrets and links that lead outside."""
        folder.mkdir(parents=True)
        self._store(tree.items())
        for name, file in tree.items():
            stored = self._stored[name, file]
            path = folder / name
            if stored is None or not _is_inside(name) or any(map(tree.get, map(str, PurePath(name).parents))):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if not file.is_link:
                _link_or_copy(stored, path)
                continue
            target = os.fsdecode(stored.read_bytes())
            if _is_inside(os.path.normpath(PurePath(name).parent / target)):
                path.symlink_to(target)
        for link in (folder / name for name, file in tree.items() if file.is_link):
            if not Path(os.path.realpath(link)).is_relative_to(folder):  # by way of other links
                link.unlink(missing_ok=True)

    def free_unused(self) -> None:
        """Remove the files that no task has."""
        for path in self._folder.iterdir():
            if path.stat().st_nlink == 1:
                path.unlink()
        self._stored.clear()

    def _store(self, tree: Iterable[tuple[str, File]]) -> None:
        new = [each for each in tree if each not in self._stored]
        contents = self._history.contents([file.blob for _, file in new])
        for (name, file), data in zip(new, contents, strict=True):
            path = PurePath(name)
            clean = None if is_credentials_file(path.name) else cleaned(data, path.suffix, self._secrets)
            mode = 0o555 if file.mode & 0o100 else 0o444
            self._stored[name, file] = None if clean is None else self._write(clean, mode)

    def _write(self, data: bytes, mode: int) -> Path:
        path = self._folder / f"{hashlib.sha256(data).hexdigest()[:32]}-{mode:o}"
        if not (path.is_file() and path.read_bytes() == data):  # it may have been edited through a task
            files.replace(path, data, mode, durable=False)
        return path


def _is_inside(name: str) -> bool:
    return not os.path.isabs(name) and {"..", ".git"}.isdisjoint(PurePath(name.lower()).parts)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:  # the file system has no hard links, or the file has too many
        shutil.copy2(source, target)
