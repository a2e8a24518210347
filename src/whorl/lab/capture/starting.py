"""A captured task's starting files."""

import asyncio
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from whorl.core.git import Git
from whorl.features.autonomy.file_digests import digests
from whorl.features.checkpoints.workspace.snapshot import Snapshot, path_and_parents, shown
from whorl.features.checkpoints.workspace.store import Store
from whorl.lab.capture.draft import Draft, listing
from whorl.lab.capture.runs import Unfit
from whorl.lab.capture.secrets import files_in

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}
_RECIPES = ("Makefile", "package.json", "justfile", "tox.ini", "noxfile.py")
_NO_MAINTENANCE = {"gc.auto": "0", "maintenance.auto": "false"}


def without(snapshot: Snapshot, root: Path, folders: Collection[Path]) -> Snapshot:
    cut = {bytes(each.relative_to(root)) for each in folders if each.is_relative_to(root)}
    items = {path: item for path, item in snapshot.items.items() if cut.isdisjoint(path_and_parents(path))}
    ignored = {path for path in snapshot.ignored if cut.isdisjoint(path_and_parents(path))}
    return replace(snapshot, items=items, ignored=ignored)


async def write(draft: Draft, store: Store, start: Snapshot) -> None:
    draft.workspace.mkdir()
    left = await store.restore((await store.compare(Snapshot(), start)).changes, draft.workspace)
    for path, why in left.items():
        raise Unfit(f"{shown(path)} cannot be had from its checkpoint: {why}")
    (draft.workspace / draft.inside).mkdir(parents=True, exist_ok=True)
    await asyncio.to_thread(_mend_links, draft)
    await asyncio.to_thread(_find_graders, draft, environments := _environments(draft, start))
    await asyncio.to_thread(_borrow_packages, draft, start, environments)
    for path, why in sorted((dict.fromkeys(start.ignored, "ignored") | start.left_out).items()):
        name = Path(os.fsdecode(path))
        if name.name not in _CACHES and not os.path.lexists(draft.workspace / name):
            draft.left_out[shown(path)] = why


def add_repository(draft: Draft) -> None:
    """If the work seems to need one. The real history may hold keys, and holds the answer."""
    prompt = (draft.folder / "instruction.md").read_text("utf-8")
    if (draft.root / ".git").exists() and re.search(r"\bgit\b", f"{prompt}\n{_commands(draft)}"):
        _git(draft.workspace, "-c", "init.defaultBranch=main", "init", "--template=")
        _git(draft.workspace, "config", "user.name", "Whorl")
        _git(draft.workspace, "config", "user.email", "whorl@localhost")
        commit(draft.workspace, "--force")
        draft.notes.append("It uses git, so the starting files are the one commit of a new repository.")


def commit(workspace: Path, *flags: str) -> None:
    _git(workspace, "add", "--all", *flags)
    _git(workspace, "commit", "--allow-empty", "--message", "Start")


def _git(workspace: Path, *arguments: str) -> None:
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    done = Git(workspace, env, settings=_NO_MAINTENANCE, ignore_user_settings=True).run_blocking(*arguments)
    if done.code:
        raise Unfit(f"git failed in its workspace: {done.stderr.decode(errors='replace').strip()}")


def _mend_links(draft: Draft) -> None:
    """One that led into the project leads into the workspace, and any other to where it led."""
    for above, folders, names in os.walk(draft.workspace):
        for link in filter(Path.is_symlink, (Path(above, name) for name in (*folders, *names))):
            was_in = draft.root / link.parent.relative_to(draft.workspace)
            target = Path(os.path.normpath(was_in / link.readlink()))
            if link.readlink().is_absolute() == (is_inside := target.is_relative_to(draft.root)):
                link.unlink()
                link.symlink_to(os.path.relpath(target, was_in) if is_inside else target)


def _environments(draft: Draft, start: Snapshot) -> list[Path]:
    ignored = sorted(Path(os.fsdecode(each)) for each in start.ignored)
    return [each for each in ignored if os.path.exists(draft.root / each / "pyvenv.cfg")]


def _find_graders(draft: Draft, environments: list[Path]) -> None:
    """As they were when the run began, also those that the checkpoint lacks."""
    guarded, root, workspace = draft.run.guarded, draft.root, draft.workspace

    def is_own(path: Path) -> bool:
        """A program in a virtual environment runs only there, so that is borrowed whole."""
        return path.is_relative_to(root) and not any(path.is_relative_to(root / e) for e in environments)

    for name, digest in guarded.digests.items():
        if not is_own(real := Path(name)) or real.is_symlink():
            continue
        copy = workspace / real.relative_to(root)
        if copy.is_symlink() or digests([copy]).get(str(copy)) == digest:
            continue
        if digests([real]).get(name) == digest and copy.resolve().is_relative_to(workspace):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)
            shutil.copy(real, copy)
        elif name in guarded.paths or copy.exists():
            raise Unfit(f"no copy is left of the protected file {real.relative_to(root)} as it was then")
    inner = [workspace / each.relative_to(root) for each in map(Path, guarded.paths) if is_own(each)]
    found = {*inner, *(real for each in inner if (real := each.resolve()).is_relative_to(workspace))}
    draft.protected = sorted(each.relative_to(workspace) for each in found if found.isdisjoint(each.parents))
    if Path() in draft.protected:
        raise Unfit("the whole project was protected")
    if not guarded.paths:
        draft.notes.append("No file was protected, so an agent can pass by changing what the gate runs.")


def _borrow_packages(draft: Draft, start: Snapshot, environments: list[Path]) -> None:
    """They are too large to copy, and a virtual environment cannot be moved."""
    used = f"{_commands(draft)}\n{os.environ.get('PATH', '')}"
    if not (needed := [each for each in environments if f"{each.name}/bin" in used]):
        # The run may have had it on its PATH, though this shell does not.
        words = re.findall(r"(?<![^\s;&|(])\w[\w.-]{0,99}", "\n".join(draft.run.gates))
        found = (e for e in environments for word in words if os.path.isfile(draft.root / e / "bin" / word))
        needed = list(found)[:1]
        draft.programs = [each / "bin" for each in needed]
    for path in sorted(Path(os.fsdecode(each)) for each in start.ignored):
        real, is_used = draft.root / path, path in needed
        is_free = (draft.workspace / path).parent.is_dir() and not os.path.lexists(draft.workspace / path)
        if is_free and (is_used or (path.name == "node_modules" and real.is_dir())):
            (draft.workspace / path).symlink_to(real)
            draft.borrowed.append(path)
            draft.editable += dict.fromkeys(draft.within(list(_editable_in(real))))
    if draft.borrowed:
        names = listing([str(each) for each in draft.borrowed])
        draft.notes.append(f"Not copied, but linked to and read-only, so keep them in the project: {names}.")


def _editable_in(environment: Path) -> Iterator[str]:
    """Most installers list folders in a .pth file. For a flat layout, setuptools maps each package."""
    for path in sorted(environment.glob("lib/*/site-packages/*.pth")):
        yield from os.fsdecode(path.read_bytes()).splitlines()
    for path in sorted(environment.glob("lib/*/site-packages/__editable__*_finder.py")):
        for mapping in re.findall(r"(?m)^MAPPING\b.*", os.fsdecode(path.read_bytes())):
            yield from map(os.path.dirname, re.findall(r": '(/[^']+)'", mapping))


def _commands(draft: Draft) -> str:
    """The gates, and the files that say what they run."""
    named = (*draft.protected, *(draft.inside / name for name in _RECIPES))
    paths = (path for each in named for path in files_in(draft.workspace / each))
    return "\n".join((*draft.run.gates, *(path.read_bytes().decode(errors="replace") for path in paths)))
