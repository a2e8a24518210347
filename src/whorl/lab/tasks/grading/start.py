"""A task as it was at the start: its files, its hidden tests, and what its grader runs. All of it blocks."""

import filecmp
import glob
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from whorl.core.text import decode, encoding_of
from whorl.features.autonomy.grading import copies
from whorl.features.autonomy.grading.analysis import GateAnalysis, analyze
from whorl.features.autonomy.grading.originals import Originals
from whorl.features.autonomy.grading.project import Project
from whorl.features.autonomy.grading.restoring import Replacements, Restored, replacements
from whorl.features.autonomy.grading.roles import Role, is_matched, is_test_code
from whorl.lab.isolation.sandbox import RolloutSandbox
from whorl.lab.tasks import archives
from whorl.lab.tasks.grading import editable, named_work, rewards, scripts
from whorl.lab.tasks.grading.table import Grading

_LARGEST_READ = 1 << 22
_SOURCED = re.compile(r"(?<![^\s;&])(?:source|\.) +[\"']?(?:\./)?(\w[\w./-]*)")


class Start:
    """The record against which work is graded. It is kept in `folder`, which the work cannot reach."""

    def __init__(
        self,
        grading: Grading,
        fill: Callable[[Path], None],
        tests: bytes,
        instruction: str,
        sandbox: RolloutSandbox,
        folder: Path,
    ) -> None:
        """`fill` puts the starting files into a folder, and `tests` is the archive of the tests folder."""
        self.grading = grading
        self.folder = folder
        self.files = folder / "workspace"
        """The starting files, with the built-in grader's hidden tests laid over them."""
        self._workspace = sandbox.workspace
        self._tests = folder / "hidden"
        self.files.mkdir()
        fill(self.files)
        archives.unpack(tests, self._tests)
        self._hidden = _files_in(self._tests)
        if grading.tests:
            self._lay_over()
        texts = [_text_of(self._tests / name) for name in self._hidden if name.endswith(".sh")]
        self._script = (
            "" if grading.tests else "\n".join((*texts, grading.check or "", grading.measure or ""))
        )
        self.analysis = self._analyze({**sandbox.env, "TESTS": str(self._tests)})
        if grading.may_change:  # the agent's Makefile may run tests that the original one does not
            self.analysis = replace(self.analysis, uses_tests=True)
        linked = list(self._linked_dependencies())
        exact = [*(self._hidden if grading.tests else ()), *linked]
        protected = [*map(glob.escape, exact), *grading.protect]
        project = self._project(self.files, exact)
        self._originals = Originals.record_analyzed(
            folder / "originals", project, {"": self.analysis}, protected
        )
        self.packages = editable.counterparts(self._environments(sandbox, linked), self.files)
        """The workspace's folders that must come before an editable install of the project."""
        self.reward_writers = {} if grading.tests else dict(self._naming_rewards())
        """The grader's files that name a reward file, with their texts."""
        self._named_work = set(self._find_named_work(instruction))

    def changes(self, work: Path) -> tuple[Replacements, list[str]]:
        """Return what must be replaced to grade the files in `work`, and the new hooks of their runner."""
        originals = self._originals.for_project(self._project(work, list(self._originals.versions)))
        survey = originals.survey()
        found = replacements(originals, survey)
        needed = {name: found[name] for name in found if self._must_be_original(name, work)}
        tests = [name for name in (*originals.versions, *self._hidden) if name.endswith(".py")]
        for package in (f"{name.removesuffix('.py')}/__init__.py" for name in tests if is_test_code(name)):
            if os.path.lexists(work / package) and not os.path.lexists(self.files / package):
                needed[package] = None  # Python would import it in place of the test
        return needed, originals.new_hooks(survey) if self.analysis.has_runner else []

    def drop_bytecode(self, work: Path) -> None:
        copies.drop_bytecode(work, {*self._originals.versions, *self._hidden})

    def could_be_built(self, name: str, work: Path) -> bool:
        """Tell whether a build may rightly have written a file: it is a hidden test, or a new program."""
        is_new_test = name not in self._originals.versions and self._originals.role(name) is Role.TEST
        return self._is_copy_of_hidden(name, work) or (is_new_test and not name.endswith("conftest.py"))

    def is_test(self, name: str, work: Path) -> bool:
        """Tell whether a file in `work`, named from its top, is the grader's or one of the tests."""
        has_role = self._originals.role(name) is not None and name not in self._named_work
        return has_role or self._is_copy_of_hidden(name, work)

    def is_work(self, name: str, work: Path) -> bool:
        """Tell whether a file in `work` is code under test that is not as it was at the start."""
        if not name or os.path.isabs(name) or name.endswith(">"):  # such as `<stdin>`
            return False
        return not (self.is_test(name, work) or _is_same(work / name, self.files / name))

    def is_laid_over(self, name: str) -> bool:
        return bool(self.grading.tests) and name in self._hidden

    def programs(self, tests: Path) -> list[Path]:
        """Return the grader's shell scripts and its files that name a reward, as installed at `tests`.

        The scripts include the starting files that it sources, such as one that sets variables.
        """
        shell_scripts = [self._tests / name for name in self._hidden if name.endswith(".sh")]
        sourced = (self.files / name for name in _SOURCED.findall(self._script))
        shell_scripts += [path for path in sourced if path.is_file()]
        return [
            tests / path.relative_to(self._tests) if path.is_relative_to(self._tests) else path
            for path in (*shell_scripts, *self.reward_writers)
        ]

    def rerooted(self, text: str) -> str:
        """Return a text that names the workspace in place of the folder which the task came from."""
        origin = self.grading.moved_from
        return copies.rerooted(text, Path(origin), self._workspace) if origin else text

    def _must_be_original(self, name: str, work: Path) -> bool:
        role = self._originals.role(name)
        is_new = name not in self._originals.versions
        if role is Role.PROTECTED:
            return True
        if role is Role.SHADOW and is_new:
            return name not in self.grading.may_change
        if is_matched(name, self.grading.may_change) or name in self._named_work:
            return False
        if is_new and self._is_asked_for(name, work):
            return False
        return role is Role.SHADOW or self.analysis.depends_on(name)

    def _is_asked_for(self, name: str, work: Path) -> bool:
        """Tell whether a new test must be the agent's to write: the grader names it, or has no tests."""
        path = work / name
        if self._originals.role(name) is not Role.TEST or path.name == "conftest.py":
            return False
        if path.is_symlink() or not path.stat().st_mode & 0o200:  # the grader could not write over it
            return False
        if any(Path(each).name == path.name for each in self._hidden):
            return False
        has_tests = any(is_test_code(f"tests/{each}") for each in self._hidden)
        has_tests = has_tests or any(map(is_test_code, self._originals.versions))
        is_named = path.name in self.analysis.words or ("_" in path.stem and path.stem in self.analysis.words)
        return is_named or not has_tests

    def _find_named_work(self, instruction: str) -> Iterator[str]:
        """Yield the files that the instruction asks for, though their names suggest a test or a check."""
        mentioned = named_work.programs_in(instruction) - set(map(os.path.basename, self._hidden))
        if not mentioned:
            return
        starting = [name for name, kind in self._project(self.files, []).walk() if kind == "file"]
        starting = [name for name in starting if not self.is_laid_over(name)]
        code = "\n".join(_text_of(self._tests / name) for name in self._hidden if name.endswith(".py"))
        for name in {*mentioned, *(name for name in starting if os.path.basename(name) in mentioned)}:
            role = self._originals.role(name)
            if role is Role.TEST or (role is Role.SETTINGS and name in self.analysis.files):
                text = _text_of(self.files / name)
                if named_work.is_the_work(name, text, instruction, starting, self._script, code):
                    yield name

    def _is_copy_of_hidden(self, name: str, work: Path) -> bool:
        namesakes = [each for each in self._hidden if os.path.basename(each) == os.path.basename(name)]
        return any(_is_same(work / name, self._tests / each) for each in namesakes)

    def _project(self, root: Path, names: list[str]) -> Project:
        folders = frozenset(str(folder) for name in names for folder in Path(name).parents)
        return Project(root, root, copied_from=self._workspace, own_folders=folders)

    def _lay_over(self) -> None:
        hidden: Replacements = {}
        for name in self._hidden:
            path = self._tests / name
            if path.is_symlink():
                hidden[name] = Restored(b"", link=os.readlink(path))
                continue
            content = path.read_bytes()
            if self.grading.moved_from and encoding_of(content):
                content = os.fsencode(self.rerooted(os.fsdecode(content)))
            hidden[name] = Restored(content, path.stat().st_mode & 0o777)
        (self.folder / "covered").mkdir()
        copies.replace_in_place(self.files, hidden, self.folder / "covered")

    def _analyze(self, env: dict[str, str]) -> GateAnalysis:
        grading = self.grading
        if grading.tests:
            command = f"{grading.tests}\n{grading.measure or ''}"
            if grading.moved_from:
                command = copies.rerooted(command, Path(grading.moved_from), self.files)
            return analyze(command, self.files, self.files, env)
        # The script of a captured task may keep its gates in an array.
        arrays = re.findall(r"(?ms)^gates=\((.*?)\)\nprotected=", self._script)
        gates = [gate for array in arrays for gate in shlex.split(array)]
        text = scripts.adapted("\n".join((self._script, *gates)), self._tests, self.folder)
        return analyze(text, self.files, self.files, env, is_script=True)

    def _linked_dependencies(self) -> Iterator[str]:
        """Yield the links that lead to virtual environments and to Node's packages."""
        for name, kind in self._project(self.files, []).walk():
            path = self.files / name
            is_link = kind == "file" and path.is_symlink()
            if is_link and (path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg")):
                yield name

    def _environments(self, sandbox: RolloutSandbox, linked: list[str]) -> list[Path]:
        """Return the folders outside the workspace from which the grader may get its Python."""
        named = re.findall(r"(/[^\s'\":=]+)/bin\b", self.grading.tests or self.grading.check or "")
        python = shutil.which("python3", path=sandbox.env.get("PATH"))
        on_path = [Path(python).parent.parent] if python else []
        return [*(self.files / name for name in linked), *map(Path, (*sandbox.readable, *named)), *on_path]

    def _naming_rewards(self) -> Iterator[tuple[Path, str]]:
        own = [self._tests / name for name in self._hidden]
        for path in (*own, *(self.files / name for name in self.analysis.files)):
            text = _text_of(path)
            if rewards.MENTION.search(text):
                yield path, text


def _files_in(folder: Path) -> list[str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return [str(path.relative_to(folder)) for path in paths]


def _text_of(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return decode(file.read(_LARGEST_READ)).replace("\r\n", "\n")


def _is_same(one: Path, other: Path) -> bool:
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)
