"""Keeping a running sandbox's view of the home directory up to date, without restarting its kernel."""

import contextlib
import marshal
import os
from collections.abc import Collection

from whorl.core import processes
from whorl.core.interpreter import python_command
from whorl.safety.sandbox.confinement import freezing
from whorl.safety.sandbox.confinement.mounts import frozen_folders
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, Rules, around, parents

_PATIENCE = 10


class View:
    def __init__(self, rules: Rules, secrets: Collection[str]) -> None:
        """`rules` are those that the kernel starts with, and `secrets` the paths to hide, links or not."""
        self._frozen = sorted(frozen_folders(rules))
        # A frozen folder's own time of change speaks for the plain files in it, and for those yet to come.
        plain = {path for path, rule in rules.items() if rule == HIDE and around(rules, path) == READ}
        spoken_for = {
            folder for folder in set(map(os.path.dirname, plain)) if _nearest(folder) in self._frozen
        }
        self._secrets = [
            path for path in secrets if not (path in plain and os.path.dirname(path) in spoken_for)
        ]
        self._seen = self._look()
        self.lacks_a_folder = False
        """A folder that can hold secrets has appeared, and only a new sandbox can show the rest of it."""

    def has_changed(self) -> bool:
        """Whether a frozen folder has other entries now, or a secret is another file."""
        seen, self._seen = self._seen, self._look()
        return seen != self._seen

    async def refresh(self, pid: int, rules: Rules) -> bool:
        """Bring the sandbox of this process in line with the present rules. Returns whether that worked."""
        hidden = [path for path, rule in rules.items() if rule == HIDE != around(rules, path)]
        untouched = {path for path, rule in rules.items() if rule != GUARD}
        untouched.update(folder for path in rules for folder in parents(path))
        self.lacks_a_folder = set(frozen_folders(rules)) != set(self._frozen)
        python, *arguments = python_command(freezing.__name__)
        given = marshal.dumps((pid, self._frozen, hidden, untouched))
        try:
            finished = await processes.run([python, "-S", *arguments], given, _PATIENCE)
        except TimeoutError:
            return False
        return finished.code == 0

    def _look(self) -> dict[str, int]:
        seen = {}
        for path in (*self._frozen, *self._secrets):
            with contextlib.suppress(OSError):
                found = os.stat(path)
                seen[path] = found.st_mtime_ns if path in self._frozen else found.st_ino
        return seen


def _nearest(folder: str) -> str:
    """The folder, or the nearest one above it that exists."""
    return next(filter(os.path.isdir, (folder, *parents(folder))))
