"""Making and changing the `Confinement` with which a process enters the sandbox."""

import os
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from whorl.kernel.frames import Confinement, Start
from whorl.safety.sandbox.confinement.rules import PathRules

_HOOK = "whorl.safety.sandbox.confinement.entering:enter"


def confinement(rules: PathRules, pinned: Iterable[str] = (), **options: object) -> Confinement:
    """Return the confinement that applies these rules. `options` are the other arguments of `enter`."""
    pins = [os.fsencode(path) for path in pinned]
    return Confinement(_HOOK, {"rules": encoded(rules), "pinned": pins, **options})


def with_options(start: Start, **options: object) -> Start:
    """Return a confined start with some arguments of `enter` replaced."""
    assert start.confinement
    changed = replace(start.confinement, options=start.confinement.options | options)
    return replace(start, confinement=changed)


def with_variables(start: Start, variables: Mapping[str, str]) -> Start:
    added = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
    return replace(start, env=start.env | added)


def for_worktrees(start: Start) -> Start:
    """Return the start for Whorl's own git, which Seatbelt must let add and remove worktrees."""
    if start.confinement is None or "repositories" not in start.confinement.options:
        return start
    allowed = start.confinement.options.get("allowed_in_git", ())
    return with_options(start, allowed_in_git=[*allowed, "worktrees"])


def rules_of(confinement: Confinement) -> PathRules:
    return {os.fsdecode(path): rule for path, rule in confinement.options["rules"].items()}


def encoded(rules: PathRules) -> dict[bytes, str]:
    """Return rules as they are sent to another process, since a path need not be valid text."""
    return {os.fsencode(path): rule for path, rule in rules.items()}
