"""A few lines on the project for the system prompt: branch, changed files, folders, languages and tests."""

import asyncio
import contextlib
import itertools
import os
from collections import Counter, deque
from collections.abc import Awaitable, Sequence
from pathlib import Path
from typing import TypeVar

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import DigestRole
from whorl.core import repository
from whorl.core.errors import WhorlError
from whorl.core.git import Git
from whorl.core.home import project_root
from whorl.core.log.entries import Entry
from whorl.core.project_tests import find_test_commands
from whorl.core.secrets.project_search import is_own_folder
from whorl.core.text import clip, listed

T = TypeVar("T")

_HEADING = "# The project when this prompt was made"
_SECONDS_FOR_GIT = 1.0
_LARGEST_INDEX = 2 << 20
"""In bytes, which is about 20,000 files. Git would take too long to compare more."""
_MOST_NAMES = 12
_LONGEST_NAME = 80
_MOST_ENTRIES = 2000
"""How many files are looked at, to tell the languages."""
_MOST_ENTRIES_IN_A_FOLDER = 200
_MOST_LANGUAGES = 4
_SUFFIXES = {
    "Python": "py pyi ipynb",
    "JavaScript": "js jsx mjs cjs",
    "TypeScript": "ts tsx mts",
    "Go": "go",
    "Rust": "rs",
    "C": "c",
    "C++": "cc cpp cxx hpp",
    "C#": "cs",
    "Java": "java",
    "Kotlin": "kt",
    "Scala": "scala",
    "Swift": "swift",
    "Ruby": "rb",
    "PHP": "php",
    "Shell": "sh bash",
    "SQL": "sql",
    "Elixir": "ex exs",
    "Erlang": "erl",
    "Haskell": "hs",
    "OCaml": "ml",
    "Clojure": "clj",
    "Lua": "lua",
    "Dart": "dart",
    "R": "r",
    "Julia": "jl",
    "Zig": "zig",
    "Perl": "pl pm",
    "Fortran": "f90",
    "CUDA": "cu",
    "Vue": "vue",
    "Svelte": "svelte",
    "HTML": "html",
    "Terraform": "tf",
    "Lean": "lean",
    "TeX": "tex",
}
_LANGUAGES = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_under_way: dict[object, asyncio.Task[tuple[list[str], list[str]]]] = {}
"""The overviews that are being made. Sessions that start together in one folder share one."""


class Overview(Feature, DigestRole):
    """Describes the working directory whenever the preamble is made."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._layout: list[str] | None = None
        """The lines of the latest overview that seldom change."""

    async def digest(self) -> tuple[str, Sequence[Entry]]:
        parent = self.agent.parent
        # So that a thousand sub-agents do not each run git.
        if parent and parent.cwd == self.agent.cwd:
            self._layout = parent.feature(Overview)._layout
            lines = self._layout or []
        else:
            lines = await self._look()
        return "\n".join((_HEADING, *lines)) if lines else "", ()

    async def _look(self) -> list[str]:
        cwd = self.agent.cwd
        root = project_root(cwd)
        if root != cwd and self.agent.conceals(root):
            root = cwd
        key = (asyncio.get_running_loop(), cwd, root, self.agent.env.get("HOME", ""))
        if key not in _under_way:
            _under_way[key] = asyncio.create_task(_describe(*key[1:]))
            _under_way[key].add_done_callback(lambda _: _under_way.pop(key))
        state, self._layout = await asyncio.shield(_under_way[key])
        return [*state, *self._layout]


async def _describe(cwd: Path, root: Path, home: str) -> tuple[list[str], list[str]]:
    """Return the lines on git's state, and those on the layout."""
    state: list[str] = []
    files = None
    if git_folder := repository.git_folder(str(root)):
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "GIT_WORK_TREE": str(root)}
        state, files = await _ask_git(Git(cwd, env, avoid_side_effects=True), root, _is_huge(git_folder))
    return state, await asyncio.to_thread(_describe_layout, cwd, root, files)


async def _ask_git(git: Git, root: Path, is_huge: bool) -> tuple[list[str], list[str] | None]:
    """Return lines on the branch and the changed files, and the tracked files if git listed them in time."""
    branch_question = _in_time(git.run("branch", "--show-current"))
    if is_huge:
        branch, changes, tracked = await branch_question, None, None
    else:
        branch, changes, tracked = await asyncio.gather(
            branch_question, _in_time(_changes(git, root)), _in_time(git.run("ls-files", "-z"))
        )
    if branch is None or branch.code:
        return [], None
    name = os.fsdecode(branch.stdout).strip()
    lines = [
        f"Git branch: {_shown(name) if name else 'none, as HEAD is detached'}",
        f"Changed files: {'unknown' if changes is None else _some(changes) or 'none'}",
    ]
    return lines, os.fsdecode(tracked.stdout).split("\0")[:-1] if tracked else None


def _is_huge(git_folder: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.getsize(f"{git_folder}/index") > _LARGEST_INDEX
    return False


async def _in_time(question: Awaitable[T]) -> T | None:
    with contextlib.suppress(OSError, WhorlError):  # a timeout is an `OSError`
        return await asyncio.wait_for(question, _SECONDS_FOR_GIT)
    return None


async def _changes(git: Git, root: Path) -> list[str] | None:
    """Return the changed and untracked paths under git's folder, each after its status."""
    git = await git.without_filters()
    options = ("--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
    status = await git.run("status", "--porcelain", "-z", *options, ".")
    if status.code:
        return None
    prefix = f"{git.folder.relative_to(root)}/"
    rows = os.fsdecode(status.stdout).split("\0")[:-1]
    return [f"{row[:2].strip()} {row[3:].removeprefix(prefix) or '.'}" for row in rows]


def _describe_layout(cwd: Path, root: Path, tracked: list[str] | None) -> list[str]:
    """Return lines on the top folders, the languages and the tests. This blocks."""
    files = tracked or _nearest_files(cwd)
    tops = Counter(path.partition("/")[0] for path in files if "/" in path and not path.startswith("."))
    sample = files[:: len(files) // _MOST_ENTRIES + 1]
    languages = Counter(_LANGUAGES.get(os.path.splitext(path)[1][1:].lower(), "") for path in sample)
    del languages[""]
    values = {
        "Top folders": _some([name for name, _ in tops.most_common()]),
        "Languages": ", ".join(name for name, _ in languages.most_common(_MOST_LANGUAGES)),
        "Tests, probably": _describe_tests(cwd, root),
    }
    return [f"{label}: {value}" for label, value in values.items() if value]


def _describe_tests(cwd: Path, root: Path) -> str:
    """Return the test commands of the nearest folder of the project that has any."""
    for folder in (cwd, *cwd.parents):
        if folder.is_relative_to(root) and (commands := find_test_commands(folder)):
            where = "" if folder == cwd else f" in {os.path.relpath(folder, cwd)}"
            return ", ".join(f"`{command}`" for command in commands[:3]) + where
    return ""


def _nearest_files(folder: Path) -> list[str]:
    """Return the relative paths of some of a folder's files, those nearest to the top first."""
    files = []
    waiting = deque([""])
    seen = 0
    while waiting and seen < _MOST_ENTRIES:
        prefix = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(folder / prefix) as entries:
            for entry in itertools.islice(entries, _MOST_ENTRIES_IN_A_FOLDER):
                seen += 1
                if not entry.name.startswith(".") and is_own_folder(entry):
                    waiting.append(f"{prefix}{entry.name}/")
                elif entry.is_file(follow_symlinks=False):
                    files.append(prefix + entry.name)
    return sorted([*files, *waiting])


def _some(names: list[str]) -> str:
    return listed([_shown(name) for name in names[:_MOST_NAMES]], len(names))


def _shown(name: str) -> str:
    """Return a name as one short line, so that it cannot pass for a part of the prompt."""
    return clip(name if name.isprintable() else repr(name), _LONGEST_NAME)
