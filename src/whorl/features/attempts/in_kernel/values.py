"""Passing the winner's changes to variables back to the cell that began the attempts.

Only what the winner changed comes back, so the other objects stay those that the cell already holds.
"""

import io
from collections.abc import Iterable
from typing import IO, Any, cast

from whorl.kernel.inside import origins, variables
from whorl.kernel.inside.values import bundles, loading


def digests() -> dict[str, str]:
    """Return the digest of each variable."""
    return {name: _digest(value) for name, value in variables.own().items()}


def write_changes(descriptor: int, before: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Write the variables whose digests differ. Return the deleted names, and why some were left out."""
    now = variables.own()
    changed = {name: value for name, value in now.items() if before.get(name) != _digest(value)}
    with open(descriptor, "r+b") as file:
        failures = bundles.dump(changed, file)
    return sorted(before.keys() - now.keys()), failures


def take_changes(payload: bytes, deleted: Iterable[str]) -> dict[str, str]:
    """Apply what `write_changes` found. Return by name why some values could not be loaded."""
    for name in deleted:
        variables.namespace().pop(name, None)
    loaded = loading.load(io.BytesIO(payload), untouched=origins.users_modules(), is_copy=True)
    variables.namespace().update(loaded.values)
    return loaded.failures


class _Hashing(io.IOBase):
    """A file that keeps only the digest of what is written to it."""

    def __init__(self) -> None:
        from blake3 import blake3

        self.hash = blake3()

    def seek(self, offset: int, whence: int = 0) -> int:
        self.hash.reset()
        return 0

    def truncate(self, size: int | None = None) -> int:
        return 0

    def write(self, data: Any) -> None:
        self.hash.update(data.raw() if hasattr(data, "raw") else data)


def _digest(value: Any) -> str:
    file = _Hashing()
    kept = value.for_snapshot() if variables.is_stand_in(value) else value
    bundles.dump({"value": kept}, cast(IO[bytes], file), probe=False)
    return file.hash.hexdigest(16)
