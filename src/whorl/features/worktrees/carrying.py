"""Copying into a new worktree the ignored files that the project needs in order to run."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from whorl.core import processes
from whorl.core.git import Git
from whorl.core.repository import git_folder
from whorl.safety.copies import copier, trees
from whorl.safety.copies.redirection import Redirection
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE

_INCLUDE_FILE = ".worktreeinclude"
_EXCLUDE_HEADING = b"# Copied into Whorl's worktrees, and never to be committed there"
_SPECIAL_IN_RULE = re.compile(r"[\\*?\[ ]")
_ALWAYS = (
    *(".env", ".env.*", ".envrc", ".npmrc", ".python-version"),
    *("**/.claude/skills/", "**/.claude/commands/", "**/.claude/agents/", ".agents/", ".whorl/"),
    *(
        "**/*.egg-info/",
        "*.cpython-*.so",
        "*.abi3.so",
        "_version.py",
    ),  # what `pip install -e` builds in place
)
_DEPENDENCIES = ("node_modules", ".venv", "venv")


async def copy_ignored(git: Git, root: Path, hidden: Iterable[str], warn: Callable[[str], None]) -> list[str]:
    """Copy from git's checkout to the worktree at `root`, and return the names of what was copied.

    Another session's job may put a link in a folder's place meanwhile, so `cp` cannot read what is `hidden`.
    """
    rules = dict.fromkeys(filter(os.path.exists, map(os.path.realpath, hidden)), HIDE)
    rules |= {os.path.realpath(git.folder): GUARD, str(root): WRITE}
    redirection = Redirection(git.folder, root)
    copied = []
    for name in await _wanted(git):
        source = git.folder / name
        copy = root / name
        if os.path.lexists(copy) or not copy.parent.resolve().is_relative_to(root):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        words, given = await trees.confined_command([*copier.COPY, str(source), str(copy)], rules)
        finished = await processes.run(words, given)
        if finished.code:
            warn(f"Not all of {name} could be copied. {os.fsdecode(finished.stderr).splitlines()[0]}")
        await asyncio.to_thread(redirection.in_copy, source, copy)
        copied.append(name)
    await asyncio.to_thread(_keep_ignored, git.folder, copied)
    return copied


def _keep_ignored(project: Path, names: list[str]) -> None:
    """Add what was copied to `.git/info/exclude`, so that no commit takes in a secret or a dependency.

    The worktree's `.gitignore` may lack the user's uncommitted rules, and the agent may rewrite it.
    Other folders are left out, since git may ignore only what is in them so far.
    """
    shared = git_folder(str(project))
    if shared is None:
        return
    exclude = Path(os.path.realpath(shared), "info", "exclude")
    if exclude.resolve() != exclude or (exclude.exists() and not exclude.is_file()):  # a cell can write there
        return
    known = exclude.read_bytes().splitlines() if exclude.exists() else []
    whole = [name for name in names if not (project / name).is_dir() or _holds_dependencies(project / name)]
    rules = [os.fsencode("/" + _SPECIAL_IN_RULE.sub(r"\\\g<0>", name)) for name in whole if "\n" not in name]
    if new := [rule for rule in rules if rule not in known]:
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("ab") as file:
            file.write(b"\n".join([b"", _EXCLUDE_HEADING, *new, b""]))


async def _wanted(git: Git) -> list[str]:
    """List the ignored files and folders that are dependencies, or that a pattern names."""
    listing = ("ls-files", "--others", "--ignored")
    ignored = {Path(name) for name in await git.paths(*listing, "--exclude-standard", "--directory")}
    dependencies = {path for path in ignored if _holds_dependencies(git.folder / path)}
    patterns = [f"--exclude={pattern}" for pattern in _ALWAYS]
    if (git.folder / _INCLUDE_FILE).is_file():
        patterns.append(f"--exclude-from={_INCLUDE_FILE}")
    named = {Path(name) for name in await git.paths(*listing, *patterns, "--directory")}
    wanted = dependencies | _within(named, ignored) | _within(ignored, named)
    outermost = [path for path in wanted if wanted.isdisjoint(path.parents)]
    return sorted(str(path) for path in outermost if not _is_left_out(git.folder, path))


def _within(paths: set[Path], folders: set[Path]) -> set[Path]:
    return {path for path in paths if not folders.isdisjoint((path, *path.parents))}


def _holds_dependencies(path: Path) -> bool:
    return path.name in _DEPENDENCIES or os.path.isfile(path / "pyvenv.cfg")


def _is_left_out(top: Path, path: Path) -> bool:
    """Tell whether a path is in another checkout, or in an environment that is not copied, as tox's are."""
    if os.path.lexists(top / path / ".git"):
        return True
    return any(os.path.isfile(top / folder / "pyvenv.cfg") for folder in path.parents[:-1])
