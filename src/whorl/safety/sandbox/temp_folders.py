"""Giving a sandbox temp folders of its own, in place of those that all programs share."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping

from whorl.core.interpreter import library_path
from whorl.safety.sandbox import system_paths
from whorl.safety.sandbox.confinement.abilities import abilities
from whorl.safety.sandbox.confinement.paths import is_within
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, READ, WRITE, PathRules, rule_at


def private(rules: PathRules, env: Mapping[str, str], temp: str) -> tuple[PathRules, dict[str, str]]:
    """Return rules and binds that put `temp` in the place of each shared temp folder.

    Without mounts, the shared folders become read-only, and programs find `temp` only through `TMPDIR`.
    """
    shared = {os.path.realpath(folder) for folder in system_paths.temporary(env) if os.path.isdir(folder)}
    if not abilities().namespaces:
        return rules | dict.fromkeys(shared, READ) | dict.fromkeys(("/dev/shm", temp), WRITE), {}
    covered = rules | dict.fromkeys(shared, HIDE)
    for path in sorted(set(map(os.path.realpath, _still_needed(env, shared)))):
        is_lost = rule_at(covered, path) == HIDE != rule_at(rules, path)
        if is_lost and os.path.exists(path) and not any(is_within(folder, path) for folder in shared):
            covered[path] = GUARD
    return covered, dict.fromkeys(shared, temp)


def _still_needed(env: Mapping[str, str], shared: Iterable[str]) -> Iterator[str]:
    """Yield Whorl's own code, the paths that variables name, and sockets such as a database's."""
    yield from (sys.prefix, sys.base_prefix, *library_path())
    for name, value in env.items():
        if name not in ("PWD", "OLDPWD"):
            named = filter(os.path.isabs, value.split(os.pathsep))
            yield from (path.removesuffix("/bin") or path for path in named)
    for folder in shared:
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):
                if not (entry.is_dir() or entry.is_file()) and stat.S_ISSOCK(entry.stat().st_mode):
                    yield entry.path
