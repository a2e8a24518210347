"""Protected graders: read-only in a sandbox, and hashed so that a change shows without one."""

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
from whorl.core.text import clip, scrub
from whorl.features.autonomy import file_digests
from whorl.features.autonomy.grading.commands import scripts
from whorl.features.autonomy.grading.roles import is_test_code
from whorl.features.autonomy.runs import Run

# Not "Permission denied", which also answers an attempt to run a script that is not executable.
_DENIAL = re.compile(r"Read-only file system|Device or resource busy")


class Guarded(Entry, frozen=True, tag="guarded"):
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
                self.unseen = [each for each in entry.flags.get("protect", ()) if each not in self.flagged]
                self.flagged = [*self.flagged, *self.unseen]
            case Guarded():
                self.guarded, self.unseen = entry, []
            case Moved() if self.guarded:
                follow = functools.partial(moved_folders.follow, moves=[(entry.old, entry.new)])
                digests = {follow(path): digest for path, digest in self.guarded.digests.items()}
                tests = {follow(path): digest for path, digest in self.guarded.tests.items()}
                paths = tuple(map(follow, self.guarded.paths))
                self.guarded = replace(self.guarded, paths=paths, digests=digests, tests=tests)
                self.tampered = {follow(path): digest for path, digest in self.tampered.items()}
            case Tampered():
                self.tampered = entry.digests
            case CellResult() if _DENIAL.search(text := text_of(entry.content)):
                self.denials = [*self.denials, *filter(_DENIAL.search, text.split("\n"))][-20:]
            case Violation(kind="protected", child=None) | Input(source="user"):
                self.denials = []


class ProtectedFiles(Feature, TurnRole, AccessRole):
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
        settings = self.agent.settings
        return (
            [f"These paths are protected. Never change them: {', '.join(settings.protect)}"]
            if settings.protect
            else ()
        )

    async def before_request(self) -> Proposal:
        agent, state = self.agent, self.agent.log.fold(ProtectedState)
        if agent.parent is None and agent.settings.protect and not self._is_current():
            return [await self.baseline(())]
        guarded = agent.root.log.fold(ProtectedState).guarded
        names = (
            {os.path.basename(each) for each in (*guarded.paths, *guarded.digests)}
            if guarded and state.denials
            else ()
        )
        for line in state.denials:
            if not set(re.findall(r"[^\s/'\":`]+", line)).isdisjoint(names):
                return [
                    Violation(
                        "protected", f"A cell tried to alter a protected file: {clip(line.strip(), 300)}"
                    )
                ]
        return ()

    async def baseline(self, gates: Sequence[str]) -> Guarded:
        """The files as the user has left them. One that is as the agent left it keeps its old digest."""
        agent, state = self.agent, self.agent.log.fold(ProtectedState)

        matched = await asyncio.to_thread(self._matches)
        if unmatched := [each for each in matched if not matched[each] and each not in self._unmatched]:
            self._unmatched.update(unmatched)
            agent.say(f"No file matches what is to be protected: {', '.join(unmatched)}.")

        def look() -> Guarded:
            named = [path for gate in gates for path in scripts(gate, agent.cwd, agent.env)]
            tests = [path for path in named if self._is_a_test(path)]
            paths = sorted(set(named).difference(tests).union(*matched.values()))
            digests, before = file_digests.digests(paths), state.guarded.digests if state.guarded else {}
            for name, spoiled in state.tampered.items():
                if file_digests.digests([Path(name)]).get(name, "") == spoiled:
                    digests.pop(name, None)
                    digests |= {name: before[name]} if name in before else {}
                    paths += [Path(name)] if name in before and Path(name) not in paths else []
            return Guarded(tuple(scrub(str(path)) for path in paths), digests, file_digests.digests(tests))

        return await asyncio.to_thread(look)

    async def inspect(self) -> tuple[str, list[Entry]]:
        """What has changed, in words, and the entries that put what is new of it on record."""
        agent, state = self.agent, self.agent.log.fold(ProtectedState)
        if (guarded := state.guarded) is None:
            return "", []
        now = await asyncio.to_thread(
            lambda: file_digests.digests(set(map(Path, guarded.paths)).union(*self._matches().values()))
        )
        differing = {
            n: now.get(n, "") for n in {*now, *guarded.digests} if now.get(n) != guarded.digests.get(n)
        }
        listed = ", ".join(
            each.removeprefix(f"{agent.cwd}/") for each in file_digests.changes(guarded.digests, now)[:20]
        )
        entries: list[Entry] = [] if differing == state.tampered else [Tampered(differing)]
        if entries and differing:
            entries.append(Violation("protected", f"Protected files were altered: {listed}."))
        return listed, entries

    async def unguarded(self, gates: Sequence[str]) -> list[str]:
        """The gates' scripts that were not there to be protected when the run began."""
        cwd, guarded = self.agent.cwd, self.agent.log.fold(ProtectedState).guarded
        named = await asyncio.to_thread(
            lambda: {scrub(str(path)) for gate in gates for path in scripts(gate, cwd, self.agent.env)}
        )
        known = {*guarded.paths, *guarded.tests} if guarded else set()
        return sorted(name.removeprefix(f"{cwd}/") for name in named - known)

    def _is_a_test(self, path: Path) -> bool:
        """Whether it is one of the project's tests, of which a gate runs the original."""
        root = project_root(self.agent.cwd)
        return path.is_relative_to(root) and is_test_code(str(path.relative_to(root)))

    def _matches(self) -> dict[str, list[Path]]:
        """A settings file serves every folder of a project, so its patterns also start from the root."""
        agent, flagged = self.agent, self.agent.log.fold(ProtectedState).flagged
        both = {agent.cwd, project_root(agent.cwd)}
        return {
            pattern: [
                path
                for folder in ({agent.cwd} if pattern in flagged else both)
                for path in file_digests.matches(pattern, folder)
            ]
            for pattern in agent.settings.protect
        }

    def _is_current(self) -> bool:
        """It was taken since the session was last opened, which may have brought new patterns."""
        guarded = self.agent.log.fold(ProtectedState).guarded
        return guarded is not None and (
            guarded.id > self._opened_at or bool(self.agent.log.fold(Run).started)
        )
