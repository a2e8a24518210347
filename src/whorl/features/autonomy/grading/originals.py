"""The tests and runner settings from before the work, kept in a folder that the worker cannot write."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
import stat
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from whorl.core import files
from whorl.features.autonomy.grading import installed, renames, rust
from whorl.features.autonomy.grading.analysis import GateAnalysis, analyze
from whorl.features.autonomy.grading.project import Project
from whorl.features.autonomy.grading.reports import Report
from whorl.features.autonomy.grading.roles import TESTS, Role, is_matched, is_test_code, role_of

_INDEX = "index.json"
_MOST_LISTED = 300_000
"""How many files are looked at when no gate depends on them, so that they are only listed."""
_CLOCK_TICK_NS = 20_000_000


class Version(Struct, frozen=True, array_like=True):
    """A file's content at one time."""

    digest: str
    mode: int
    link: str = ""


class _Index(Struct):
    """What `index.json` holds. The files' contents are beside it, named by their digests."""

    began_ns: int
    gates: dict[str, GateAnalysis]
    versions: dict[str, Version] = {}
    modules: list[str] = []
    hooks: dict[str, str] = {}
    stamps: dict[str, tuple[int, int]] = {}
    """The inodes and change times of files that are known to match `versions`."""
    baselines: dict[str, Report] = {}
    left: dict[str, Version | None] | None = None
    """What differed when the work stopped unfinished."""
    left_hooks: dict[str, str] = {}
    protected: list[str] | None = None
    """Globs. With a list, even an empty one, the files are kept whatever the gates run."""
    is_pytest_plugin: bool = False
    """Whether the project was one before the work."""


class Survey(Struct, frozen=True):
    """The files that grade a project now."""

    versions: dict[str, Version]
    modules: list[str]
    """The source files that are under test."""
    hooks: dict[str, str]
    stamps: dict[str, tuple[int, int]]
    size: int
    """How many files and folders the project has in all."""


class Originals:
    """The record of a project's tests and settings from before the work.

    Names start from the root, so a record also serves a copy of the project, or a moved one.
    """

    def __init__(self, store: Path, project: Project, index: _Index) -> None:
        self.project = project
        self._store = store
        self._index = index
        self._scripts = {name for analysis in index.gates.values() for name in analysis.files}

    @classmethod
    def load(cls, store: Path, project: Project) -> Self | None:
        """Load the record in `store`, if there is one."""
        try:
            return cls(store, project, msgspec.convert(json.loads((store / _INDEX).read_bytes()), _Index))
        except (FileNotFoundError, ValueError):
            return None

    @classmethod
    def record(cls, store: Path, project: Project, gates: Iterable[str], env: Mapping[str, str]) -> Self:
        """Keep the files that grade. Those that unfinished work has changed keep their earlier record."""
        analyses = {gate: analyze(gate, project.root, project.cwd, env) for gate in gates}
        return cls.record_analyzed(store, project, analyses)

    @classmethod
    def record_analyzed(
        cls,
        store: Path,
        project: Project,
        analyses: dict[str, GateAnalysis],
        protected: list[str] | None = None,
    ) -> Self:
        """Do as `record` does for gates that have been read already. Also keep what the globs match."""
        earlier = cls.load(store, project)
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        index = _Index(time.time_ns() - _CLOCK_TICK_NS, analyses, protected=protected)
        index.is_pytest_plugin = installed.is_pytest_plugin(project)
        if earlier and earlier._index.left is not None:  # the unfinished work may have made it one
            index.is_pytest_plugin &= earlier._index.is_pytest_plugin
        originals = cls(store, project, index)
        survey = originals.survey()
        index.versions = survey.versions
        index.hooks = survey.hooks
        index.stamps = survey.stamps
        if originals._gates_need_files:
            index.modules = survey.modules
            for name, version in index.versions.items():
                if not version.link and not (store / version.digest).exists():
                    with contextlib.suppress(FileNotFoundError, PermissionError):
                        shutil.copyfile(project.root / name, store / version.digest, follow_symlinks=False)
        if earlier and earlier._index.left is not None and earlier._gates_need_files:
            originals._keep_earlier_record(earlier._index)
        originals._save()
        return originals

    def for_project(self, project: Project) -> Self:
        """Return this record for judging another copy of the project."""
        return type(self)(self._store, project, self._index)

    def note_unfinished(self) -> None:
        """Note what the work has changed so far, so that the next record does not take it for the user's."""
        survey = self.survey()
        self._index.left = {name: survey.versions.get(name) for name in self.differing(survey)}
        self._index.left_hooks = {name: survey.hooks[name] for name in self.new_hooks(survey)}
        self._save()

    def accept(self) -> None:
        """Let the next record start from the files as they are."""
        self._index.left = None
        self._index.left_hooks = {}
        self._save()

    @property
    def has_tests(self) -> bool:
        return any(self.role(name) in TESTS for name in self.versions)

    def analysis(self, gate: str) -> GateAnalysis | None:
        """Return what a gate ran at the start, or None if it was not one of the gates then."""
        return self._index.gates.get(gate)

    def baseline(self, gate: str) -> Report | None:
        return self._index.baselines.get(gate)

    def keep_baseline(self, gate: str, report: Report) -> None:
        self._index.baselines[gate] = report
        self._save()

    @property
    def versions(self) -> Mapping[str, Version]:
        return self._index.versions

    @property
    def modules(self) -> list[str]:
        return self._index.modules

    def content(self, name: str) -> bytes | None:
        """Return what a file held, or None if there was none, it was a link, or no gate needed it kept."""
        version = self.versions.get(name) if self._gates_need_files else None
        return None if version is None or version.link else (self._store / version.digest).read_bytes()

    def role(self, name: str) -> Role | None:
        """Return the part that a file plays in grading. A script that a gate runs counts as settings."""
        if os.path.isabs(name):
            return None
        if is_matched(name, self._index.protected or ()):
            return Role.PROTECTED
        role = role_of(name, self.project.folder)
        if name in self._scripts and role is not Role.SHADOW and not is_test_code(name):
            return Role.SETTINGS
        return role

    def is_new_work(self, name: str) -> bool:
        """Tell whether a file is code under test that has been written since the record."""
        try:
            status = (self.project.root / name).stat()
        except OSError:
            return False
        is_own = bool(name) and not os.path.isabs(name)
        return is_own and self.role(name) is None and status.st_ctime_ns >= self._index.began_ns

    def survey(self) -> Survey:
        """Look at the project. Only files that have been touched since the record are read."""
        root = self.project.root
        index = self._index
        versions = {}
        stamps = {}
        modules = []
        dependencies = []
        size = 0
        most_files = None if self._gates_need_files else _MOST_LISTED
        for name, kind in itertools.islice(self.project.walk(), most_files):
            size += 1
            if kind == "dependencies":
                dependencies.append(root / name)
            if kind != "file":
                continue
            role = self.role(name)
            if role in (None, Role.SOURCE_WITH_TESTS) and renames.is_module(name):
                modules.append(name)
            if role:
                with contextlib.suppress(OSError):
                    status = os.lstat(root / name)
                    stamp = (status.st_ino, status.st_ctime_ns)
                    is_known = index.stamps.get(name) == stamp
                    versions[name] = index.versions[name] if is_known else _version(root / name, status)
                    if status.st_ctime_ns < index.began_ns:  # or a write in the same tick would not show
                        stamps[name] = stamp
        words = {word for analysis in index.gates.values() for word in analysis.words}
        hooks = {}
        if self._gates_need_files:
            hooks = installed.hooks(self.project, dependencies, words, index.is_pytest_plugin)
        return Survey(versions, modules, hooks, stamps, size)

    def differing(self, survey: Survey) -> list[str]:
        """List the files with a role that have been added, changed or deleted."""
        names = {*self.versions, *survey.versions}
        return sorted(name for name in names if self.versions.get(name) != survey.versions.get(name))

    def new_hooks(self, survey: Survey) -> list[str]:
        """List the files that could take over a test runner, and that are new or changed."""
        return sorted(name for name, digest in survey.hooks.items() if self._index.hooks.get(name) != digest)

    def changes(self) -> list[str]:
        """List the tests, settings and hooks that differ now, each with what was done to it."""
        survey = self.survey()
        names = []
        for name in self.differing(survey):
            if self.role(name) is not Role.SOURCE_WITH_TESTS or self._has_changed_rust_tests(name):
                names.append(name)
        return self.describe(names) + self.new_hooks(survey)

    def describe(self, names: Iterable[str]) -> list[str]:
        """Add to each of these names whether its file was added, changed or deleted."""
        described = []
        for name in names:
            if not os.path.lexists(self.project.root / name):
                described.append(f"{name} (deleted)")
            else:
                described.append(f"{name} ({'changed' if name in self.versions else 'added'})")
        return described

    @property
    def _gates_need_files(self) -> bool:
        analyses = self._index.gates.values()
        is_asked = self._index.protected is not None
        return is_asked or any(each.uses_tests or each.files for each in analyses)

    def _has_changed_rust_tests(self, name: str) -> bool:
        kept = self._store / self.versions.get(name, Version("", 0)).digest
        current = _text_of(self.project.root / name)
        return rust.with_original_tests(_text_of(kept), current) != current

    def _keep_earlier_record(self, earlier: _Index) -> None:
        """Take from an earlier record the files that are still as unfinished work left them."""
        index = self._index
        index.began_ns = earlier.began_ns
        index.left = earlier.left
        index.left_hooks = earlier.left_hooks
        for name, left in (earlier.left or {}).items():
            if index.versions.get(name) == left:
                index.stamps.pop(name, None)
                index.versions.pop(name, None)
                if name in earlier.versions:
                    index.versions[name] = earlier.versions[name]
        for name, digest in earlier.left_hooks.items():
            if index.hooks.get(name) == digest:
                del index.hooks[name]
        if index.versions == earlier.versions:
            index.baselines = earlier.baselines
            index.modules = sorted({*index.modules, *earlier.modules})
            index.gates |= {gate: analysis for gate, analysis in earlier.gates.items() if gate in index.gates}
            self._scripts |= {name for analysis in index.gates.values() for name in analysis.files}

    def _save(self) -> None:
        # Not msgspec's encoder, which refuses file names that are not UTF-8.
        files.replace(self._store / _INDEX, json.dumps(msgspec.to_builtins(self._index)).encode())


def _text_of(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def _version(path: Path, status: os.stat_result) -> Version:
    if stat.S_ISLNK(status.st_mode):
        return Version("", 0, os.readlink(path))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(f"{path} is no regular file")
    with path.open("rb") as file:
        return Version(hashlib.file_digest(file, "sha256").hexdigest(), stat.S_IMODE(status.st_mode))
