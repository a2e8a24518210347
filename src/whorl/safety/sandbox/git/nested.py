"""Finding the hooks and included files that a nested repository's own settings name."""

import os

from whorl.safety.sandbox.git import settings

_LARGEST = 1 << 20


class NestedRepositories:
    """The hooks and included files of the repositories inside a project, found as cells write in them."""

    def __init__(self, program: bytes) -> None:
        self.hooks: set[bytes] = set()
        self.included: set[bytes] = set()
        self._program = program
        self._read_at: dict[bytes, int] = {}
        """For each config file, its time of change when it was read."""

    def add_checkout(self, checkout: bytes) -> None:
        """Add what this folder's repository names, if it has one."""
        marker = checkout + b"/.git"
        if not os.path.lexists(marker):
            return
        pointed = _start_of(marker).removeprefix(b"gitdir: ").strip().replace(b"\0", b"")
        self._read_config(os.path.join(checkout, pointed or b".git", b"config"), checkout)

    def _read_config(self, path: bytes, checkout: bytes) -> None:
        try:
            changed = os.stat(path).st_ctime_ns
        except OSError:
            return
        if self._read_at.get(path) == changed:
            return
        self._read_at[path] = changed
        content = _start_of(path)
        if b"hookspath" not in content.lower() and b"include" not in content.lower():
            return
        for key, value in settings.read(self._program, content) or ():
            if key == b"core.hookspath" and value:
                folder = settings.hook_folder(checkout, value)
                if not (checkout + b"/").startswith(folder + b"/"):
                    self.hooks.add(folder)
            elif key.startswith(b"include") and key.endswith(b".path"):
                included = os.path.realpath(os.path.join(os.path.dirname(path), value))
                self.included.add(included)
                self._read_config(included, checkout)


def _start_of(path: bytes) -> bytes:
    """Return the start of a file, or nothing if it is no file or cannot be read."""
    if not os.path.isfile(path):
        return b""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(_LARGEST) or b""
    except OSError:
        return b""
