"""Keeping a running sandbox's view of the home directory up to date, without restarting its kernel."""

import contextlib
import marshal
import os
from collections.abc import Collection

from whorl.core import processes
from whorl.core.interpreter import python_command
from whorl.safety.sandbox.confinement import freezing
from whorl.safety.sandbox.confinement.mounts import frozen_folders
from whorl.safety.sandbox.confinement.paths import nearest_folder, parents
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, PathRules, rule_around, rule_at

_TIMEOUT_SECONDS = 10


class MountView:
    def __init__(self, rules: PathRules, secrets: Collection[str]) -> None:
        """`rules` are those that the kernel starts with, and `secrets` the paths to hide, links or not."""
        self._frozen = sorted(frozen_folders(rules))
        # A frozen folder's own time of change covers the plain files in it, and those yet to come.
        hidden = {path: os.path.dirname(path) for path, rule in rules.items() if rule == HIDE}
        plain = {folder for folder in set(hidden.values()) if rule_at(rules, folder) == READ}
        watched = {folder for folder in plain if nearest_folder(folder) in self._frozen}
        self._secrets = [path for path in secrets if hidden.get(path) not in watched]
        self._seen = self._versions()
        self.lacks_a_folder = False
        """A folder that can hold secrets has appeared, and only a new sandbox can show the rest of it."""

    def has_changed(self) -> bool:
        """Tell whether a frozen folder has other entries now, or a secret is another file."""
        seen, self._seen = self._seen, self._versions()
        return seen != self._seen

    async def refresh(self, pid: int, rules: PathRules) -> bool:
        """Bring the sandbox of this process in line with the present rules. Returns whether that worked."""
        hidden = [path for path, rule in rules.items() if rule == HIDE != rule_around(rules, path)]
        untouched = {path for path, rule in rules.items() if rule != GUARD}
        untouched.update(folder for path in rules for folder in parents(path))
        self.lacks_a_folder = set(frozen_folders(rules)) != set(self._frozen)
        command = python_command(freezing.__name__, site=False)
        given = marshal.dumps((pid, self._frozen, hidden, untouched))
        try:
            finished = await processes.run(command, given, _TIMEOUT_SECONDS)
        except TimeoutError:
            return False
        return finished.code == 0

    def _versions(self) -> dict[str, int]:
        seen = {}
        for path in (*self._frozen, *self._secrets):
            with contextlib.suppress(OSError):
                found = os.stat(path)
                seen[path] = found.st_mtime_ns if path in self._frozen else found.st_ino
        return seen
