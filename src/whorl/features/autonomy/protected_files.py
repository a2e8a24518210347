"""Files that the agent may not change: read-only in a sandbox, and hashed so that a change shows without."""

import asyncio
import functools
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import AccessRole, Proposal, TurnRole
from whorl.core import moved_folders
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.log.entries import CellResult, Entry, Input, Moved, Opened, Violation
from whorl.core.log.fold import Fold
from whorl.core.messages import text_of
from whorl.core.text import clip, encodable
from whorl.features.autonomy import file_digests
from whorl.features.autonomy.grading.commands import scripts
from whorl.features.autonomy.grading.roles import is_test_code
from whorl.features.autonomy.runs import Run
from whorl.safety.sandbox import views

# Not "Permission denied", which also answers an attempt to run a script that is not executable.
_DENIAL = re.compile(r"Read-only file system|Device or resource busy")
_MOST_DENIALS = 20
_MOST_CHANGES_LISTED = 20


class Guarded(Entry, frozen=True, tag="guarded"):
    """The protected paths, and their files' digests as the user left them."""

    paths: tuple[str, ...]
    digests: dict[str, str]
    tests: dict[str, str] = {}
    """The digests of the test files that gates name. They stay writable, so that tests can be added."""

    verbatim = ("digests", "tests")


class Tampered(Entry, frozen=True, tag="tampered"):
    """The digests that differ now. An empty one stands for a deleted file."""

    digests: dict[str, str]

    verbatim = ("digests",)


class ProtectedState(Fold):
    """Which files are protected, and what has been done to them."""

    whole_file = True

    guarded: Guarded | None = None
    tampered: dict[str, str] = {}
    denials: list[str] = []
    """Lines of output in which the system refused something."""
    flagged: list[str] = []
    """The patterns that came from command lines."""
    unseen: list[str] = []
    """Those of the latest one, until they have been looked for."""

    def apply(self, entry: Entry) -> None:
        match entry:
            case Opened():
                patterns = entry.flags.get("protect", ())
                self.unseen = [pattern for pattern in patterns if pattern not in self.flagged]
                self.flagged = [*self.flagged, *self.unseen]
            case Guarded():
                self.guarded = entry
                self.unseen = []
            case Moved() if self.guarded:
                follow = functools.partial(moved_folders.follow, moves=[(entry.old, entry.new)])
                digests = {follow(path): digest for path, digest in self.guarded.digests.items()}
                tests = {follow(path): digest for path, digest in self.guarded.tests.items()}
                paths = tuple(map(follow, self.guarded.paths))
                self.guarded = replace(self.guarded, paths=paths, digests=digests, tests=tests)
                self.tampered = {follow(path): digest for path, digest in self.tampered.items()}
            case Tampered():
                self.tampered = entry.digests
            case CellResult() if _DENIAL.search(text_of(entry.content)):
                denials = filter(_DENIAL.search, text_of(entry.content).split("\n"))
                self.denials = [*self.denials, *denials][-_MOST_DENIALS:]
            case Violation(kind="protected", child=None) | Input(source="user"):
                self.denials = []


class ProtectedFiles(Feature, TurnRole, AccessRole):
    """Records the protected files, and reports any attempt to alter them."""

    folds = (ProtectedState,)

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._opened_at = agent.log.head
        self._unmatched: set[str] = set()
        """The patterns that the user has been told of."""
        for pattern in agent.log.fold(ProtectedState).unseen if agent.parent is None else ():
            if not glob.has_magic(pattern) and not os.path.lexists(agent.cwd / os.path.expanduser(pattern)):
                raise UsageError(f"--protect {pattern}: there is no such path in {agent.cwd}.")

    def protected_paths(self) -> Sequence[Path]:
        guarded = self.agent.log.fold(ProtectedState).guarded
        return [path for path in map(Path, guarded.paths if guarded else ()) if path.exists()]

    async def preamble(self) -> Sequence[str]:
        patterns = self.agent.settings.protect
        return [f"These paths are protected. Never change them: {', '.join(patterns)}"] if patterns else ()

    async def before_request(self) -> Proposal:
        if self.agent.parent is None and self.agent.settings.protect and not self._is_current():
            return [await self.baseline(())]
        denials = self.agent.log.fold(ProtectedState).denials
        guarded = self.agent.root.log.fold(ProtectedState).guarded
        if not (guarded and denials):
            return ()
        names = {os.path.basename(path) for path in (*guarded.paths, *guarded.digests)}
        for line in denials:
            if names.intersection(re.findall(r"[^\s/'\":`]+", line)):
                detail = f"A cell tried to alter a protected file: {clip(line.strip(), 300)}"
                return [Violation("protected", detail)]
        return ()

    async def baseline(self, gates: Sequence[str]) -> Guarded:
        """Record the files as the user has left them, with the scripts that `gates` run."""
        matched = await asyncio.to_thread(self._matches)
        empty = [pattern for pattern, paths in matched.items() if not paths]
        if unmatched := [pattern for pattern in empty if pattern not in self._unmatched]:
            self._unmatched.update(unmatched)
            self.agent.say(f"No file matches what is to be protected: {', '.join(unmatched)}.")
        return await asyncio.to_thread(self._record, gates, set().union(*matched.values()))

    async def inspect(self) -> tuple[str, list[Entry]]:
        """Return what has been altered, in words, and the entries that put what is new of it on record."""
        state = self.agent.log.fold(ProtectedState)
        if state.guarded is None:
            return "", []
        before = state.guarded.digests
        now = await asyncio.to_thread(self._digests_now, state.guarded)
        differing = {name: now.get(name, "") for name in {*now, *before} if now.get(name) != before.get(name)}
        changes = [_change(name, before, now) for name in sorted(differing)[:_MOST_CHANGES_LISTED]]
        listed = ", ".join(change.removeprefix(f"{self.agent.root.cwd}/") for change in changes)
        entries: list[Entry] = [] if differing == state.tampered else [Tampered(differing)]
        if entries and differing:
            entries.append(Violation("protected", f"Protected files were altered: {listed}."))
        return listed, entries

    async def unguarded(self, gates: Sequence[str]) -> list[str]:
        """List the gates' scripts that were not there to be protected when the run began."""
        guarded = self.agent.log.fold(ProtectedState).guarded
        named = {encodable(str(path)) for path in await asyncio.to_thread(self._scripts, gates)}
        known = {*guarded.paths, *guarded.tests} if guarded else set()
        return sorted(name.removeprefix(f"{self.agent.cwd}/") for name in named - known)

    def _digests_now(self, guarded: Guarded) -> dict[str, str]:
        """Digest the protected files. Those of a private copy get the names that they have in the project."""
        paths = set(map(Path, guarded.paths)).union(*self._matches().values())
        found = file_digests.digests(map(self._on_disk, paths))
        if copy := self.agent.copy:
            top = f"{self._on_disk(Path(copy.project))}/"
            return {name.replace(top, f"{copy.project}/", 1): digest for name, digest in found.items()}
        return found

    def _on_disk(self, path: Path) -> Path:
        """Return where the daemon finds this agent's version of one of the project's paths."""
        copy = self.agent.copy
        return views.on_disk(copy, copy.moved(path)) if copy else path

    def _record(self, gates: Sequence[str], matched: set[Path]) -> Guarded:
        """Digest the files. One that is still as the agent altered it keeps its old digest."""
        state = self.agent.log.fold(ProtectedState)
        named = self._scripts(gates)
        tests = [path for path in named if self._is_a_test(path)]
        paths = sorted(set(named).difference(tests) | matched)
        digests = file_digests.digests(paths)
        before = state.guarded.digests if state.guarded else {}
        for name, altered in state.tampered.items():
            if file_digests.digests([Path(name)]).get(name, "") != altered:
                continue
            digests.pop(name, None)
            if name in before:
                digests[name] = before[name]
                if Path(name) not in paths:
                    paths.append(Path(name))
        return Guarded(tuple(encodable(str(path)) for path in paths), digests, file_digests.digests(tests))

    def _scripts(self, gates: Sequence[str]) -> list[Path]:
        return [path for gate in gates for path in scripts(gate, self.agent.cwd, self.agent.env)]

    def _is_a_test(self, path: Path) -> bool:
        """Whether it is one of the project's tests, of which a gate runs the original."""
        root = project_root(self.agent.cwd)
        return path.is_relative_to(root) and is_test_code(str(path.relative_to(root)))

    def _matches(self) -> dict[str, list[Path]]:
        """Return the paths that each pattern matches."""
        cwd = self.agent.root.cwd if self.agent.copy else self.agent.cwd
        flagged = self.agent.log.fold(ProtectedState).flagged
        found = {}
        for pattern in self.agent.settings.protect:
            # A settings file serves every folder of a project, so its patterns also start from the root.
            folders = {cwd} if pattern in flagged else {cwd, project_root(cwd)}
            folders = set(map(self._on_disk, folders))
            found[pattern] = [path for folder in folders for path in file_digests.matches(pattern, folder)]
        return found

    def _is_current(self) -> bool:
        """Whether the record is a run's, or newer than the last opening, which may have brought patterns."""
        guarded = self.agent.log.fold(ProtectedState).guarded
        return bool(guarded and (guarded.id > self._opened_at or self.agent.log.fold(Run).started))


def _change(name: str, before: dict[str, str], now: dict[str, str]) -> str:
    if name not in before:
        return f"{name} (added)"
    return f"{name} (changed)" if name in now else f"{name} (deleted)"
