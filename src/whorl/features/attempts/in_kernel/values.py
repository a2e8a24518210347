"""Passing variables from a running cell to its attempts, and the winner's changes back to that cell.

Only what the winner changed comes back, so the other objects stay those that the cell already holds.
"""

import hashlib
import io
from collections.abc import Iterable
from typing import IO, Any

from whorl.kernel.inside import origins, variables
from whorl.kernel.inside.values import bundles, loading, module_state, package_state


def pack_all() -> bytes:
    """Pickle all the variables that can be, with what cells have set in modules."""
    module_state.note_imports()
    file = io.BytesIO()
    bundles.dump(variables.own() | module_state.collect() | package_state.collect(), file)
    return file.getvalue()


def start_from(descriptor: int) -> tuple[dict[str, str], dict[str, str]]:
    """Load what `pack_all` made. Return each variable's digest, and by name why some were not loaded."""
    with open(descriptor, "rb") as file:
        failures = _load(io.BytesIO(file.read()))
    return {name: _digest(value) for name, value in variables.own().items()}, failures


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
    return _load(io.BytesIO(payload))


def _load(file: IO[bytes]) -> dict[str, str]:
    loaded = loading.load(file, untouched=origins.users_modules(), is_copy=True)
    variables.namespace().update(loaded.values)
    return loaded.failures


def _digest(value: Any) -> str:
    file = io.BytesIO()
    bundles.dump({"value": value}, file, probe=False)
    return hashlib.blake2b(file.getbuffer(), digest_size=16).hexdigest()
