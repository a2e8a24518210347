"""Following a gate's command through scripts, Makefiles and `package.json`, to learn what it runs."""

import contextlib
import glob
import itertools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from whorl.features.autonomy.grading import commands
from whorl.features.autonomy.grading.roles import Role, readers_of, role_of

_RUNNER = re.compile(
    r"(?<![\w.-])(py\.?test|unittest|nose2|tox|nox|jest|vitest|mocha|ava|bats|rspec|ctest|gotestsum|phpunit)"
    r"(?![\w/-]|\.(?!main|js)\w)|node:test|\b(node|tsx)\b.* --test\b|\bcargo\b.* (t|test|nextest)\b"
    r"|\b(go|deno|bun|mvnw?|gradlew?|dotnet|swift|mix|zig|hatch|manage\.py)\b.* test\b"
)
_TEST_PATH = re.compile(r"\b(tests?|specs?|testdata)/|\btest_\w|[._-](test|spec)\.\w|\btests?\.\w")
_CHECKER = re.compile(r"(?<![a-z])(tests?|runtests|check|verify|validate|grader?|gate|ci|lint)(?![a-z])")
_HANDLES_FAILURE = re.compile(r"\||(^|\s)! |\$\?|\bif\b|set \+e|^\t@?-|returncode", re.MULTILINE)
_SELECTS_BY_HISTORY = re.compile(r"--(lf|last-failed|sw|stepwise|testmon|onlyChanged|changed\w*)\b")
_MAKE_VARIABLE = re.compile(r"^(?:export +)?(\w+) *[:?+]*= *(.*)$", re.MULTILINE)
_MAKE_RULE = re.compile(r"^([^\s:=#][^:=\n]*)::?(?!=)([^;\n]*);?(.*(?:\n(?:\t.*|#.*|))*)", re.MULTILINE)
_MAKE_INCLUDE = re.compile(r"^[-s]?include +(.*)$", re.MULTILINE)
_MOST_BYTES = 200_000


class GateAnalysis(Struct, frozen=True):
    """What a gate runs, as far as its text tells."""

    files: tuple[str, ...]
    """The scripts and Makefiles that grade, from the project's root. An included one may not exist."""
    words: tuple[str, ...]
    """All that may name a program or a file."""
    has_runner: bool
    """It calls a test runner."""
    uses_tests: bool
    """It calls a test runner, or has a script that names tests."""
    handles_failure: bool
    """It may pass on purpose while a test fails, as `pytest || true` does."""
    selects_by_history: bool
    """Which tests it runs depends on earlier runs."""

    def depends_on(self, name: str) -> bool:
        """Tell whether a test or a file of settings, named from the root, can change the gate's result."""
        if name in self.files:
            return True
        if programs := readers_of(name):
            return not programs.isdisjoint(self.words)
        return self.uses_tests


def analyze(
    command: str, root: Path, cwd: Path, env: Mapping[str, str], is_script: bool = False
) -> GateAnalysis:
    """Read a command and all that it leads to. Nothing is run.

    With `is_script`, the command is the text of a gate's script, so a program that it runs may be the work.
    """
    reader = _Reader(env)
    reader.follow(command, cwd, is_gate=not is_script)
    text = "\n".join(reader.texts)
    files = sorted(str(path.relative_to(root)) for path in reader.files if path.is_relative_to(root))
    has_runner = bool(_RUNNER.search(text))
    names_tests = bool(reader.files and _TEST_PATH.search(text))
    return GateAnalysis(
        files=tuple(files),
        words=tuple(sorted(set(re.findall(r"[\w.+-]+", text)))),
        has_runner=has_runner,
        uses_tests=has_runner or names_tests or Role.TEST in map(role_of, files),
        handles_failure=bool(_HANDLES_FAILURE.search(text)),
        selects_by_history=bool(_SELECTS_BY_HISTORY.search(text)),
    )


class _Reader:
    """Collects the files that a command runs, and the text of all the commands that it leads to."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self.files: set[Path] = set()
        self.texts: list[str] = []
        self._env = env
        self._followed: set[tuple[str, str]] = set()

    def follow(self, command: str, cwd: Path, is_gate: bool = False) -> None:
        """Read a command line, and the scripts and recipes that it calls."""
        key = (command, os.path.realpath(cwd))
        if key in self._followed:
            return
        self._followed.add(key)
        self.texts.append(re.sub(r"(?m)^\s*#.*", "", command))
        for path in commands.scripts(command, cwd, self._env):
            self._follow_script(path, cwd, is_gate)
        for words, folder in commands.steps(command, cwd, self._env):
            for place, word in enumerate(words):
                program = os.path.basename(word)
                arguments = words[place + 1 :]
                if program in ("make", "gmake"):
                    self._follow_make(arguments, folder)
                elif program in ("npm", "pnpm", "yarn", "bun"):
                    self._follow_package(arguments, folder)
                elif program == "just":
                    self._follow_justfiles(folder)
                elif program in ("sh", "bash") and arguments[1:] and re.fullmatch(r"-\w*c", arguments[0]):
                    self.follow(arguments[1], folder, is_gate)

    def _follow_script(self, path: Path, cwd: Path, is_gate: bool) -> None:
        """Read a script. One that another calls may be the work, so it must look like a check to count."""
        text = _read(path)
        is_shell = path.suffix in (".sh", ".bash") or bool(re.match(r"#!.*sh\b", text))
        is_check = _CHECKER.search(os.path.relpath(path, cwd)) or (is_shell and _RUNNER.search(text))
        if not (is_gate or is_check):
            return
        self.files.add(path)
        if not is_shell:
            self.texts += [found.group() for found in _RUNNER.finditer(text)]
            self.texts += [found.group() for found in _TEST_PATH.finditer(text)]
            self.texts += re.findall("returncode", text)
            return
        # Scripts find their neighbours through `$(dirname "$0")` and the like.
        for name in re.findall(r"[\w.-]+\.(?:ba)?sh\b", text):
            neighbour = path.parent / name
            if neighbour not in self.files and neighbour.is_file():
                self._follow_script(neighbour, cwd, is_gate=False)
        self.follow(text, cwd)

    def _follow_justfiles(self, folder: Path) -> None:
        for path in sorted(folder.glob("*[Jj]ustfile")):
            self.files.add(Path(os.path.abspath(path)))
            self.follow(_read(path), path.parent)

    def _follow_make(self, arguments: list[str], folder: Path) -> None:
        """Read the recipes of the targets that `make` is asked for, and of their prerequisites."""
        options = dict(itertools.pairwise(arguments))
        folder = folder / options.get("-C", ".")
        names = [options["-f"]] if "-f" in options else ["GNUmakefile", "makefile", "Makefile"]
        present = [folder / name for name in names if os.path.isfile(folder / name)]
        text = self._makefile(present[0], folder, set()) if present else ""
        variables = {"MAKE": "make", "CURDIR": str(folder), **dict(_MAKE_VARIABLE.findall(text))}
        for _ in range(3):  # a variable may be defined by others
            text = re.sub(r"\$[({](\w+)[)}]", lambda used: variables.get(used[1], ""), text)
        rules = [rule for rule in _MAKE_RULE.findall(text) if not rule[0].startswith(".")]
        targets = [target for made, _, _ in rules for target in made.split()]
        wanted = [word for word in arguments if word in targets] or targets[:1]
        for target in wanted:  # the list grows as prerequisites are found
            for made, prerequisites, recipe in rules:
                if target in made.split():
                    wanted += [name for name in prerequisites.split() if name not in wanted]
                    self.texts += re.findall(r"(?m)^\t@?-", recipe)
                    for line in recipe.splitlines():
                        self.follow(line.lstrip("\t @+-").replace("$$", "$"), folder)

    def _makefile(self, path: Path, folder: Path, seen: set[Path]) -> str:
        """Return a Makefile's text, followed by that of the files that it includes."""
        path = Path(os.path.abspath(path))
        if path in seen:
            return ""
        seen.add(path)
        self.files.add(path)
        text = _read(path).replace("\\\n", " ")
        for name in " ".join(_MAKE_INCLUDE.findall(text)).split():
            if "$" not in name and not name.endswith((".d", ".env")):  # a compiler's, or the user's own
                for match in glob.glob(name, root_dir=folder) or [name]:
                    text += "\n" + self._makefile(folder / match, folder, seen)
        return text

    def _follow_package(self, arguments: list[str], folder: Path) -> None:
        """Read the scripts in `package.json` that a package manager is asked to run."""
        folder = folder / dict(itertools.pairwise(arguments)).get("--prefix", ".")
        manifest = Path(os.path.abspath(folder / "package.json"))
        names = ["test" if word == "t" else word for word in arguments]
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
            scripts = json.loads(_read(manifest))["scripts"]
            for name, prefix in itertools.product(names, ("pre", "", "post")):
                if prefix + name in scripts:
                    self.files.add(manifest)
                    self.follow(scripts[prefix + name], folder)
        if "test" in names and manifest.is_file():
            self.files.add(manifest)
            self.texts.append("tests/")  # whatever its script calls, also in workspaces


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_MOST_BYTES)
    return ""
