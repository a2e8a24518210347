"""A captured task's starting files."""

import asyncio
import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from whorl.core.git import Git
from whorl.features.autonomy.file_digests import digests
from whorl.features.checkpoints.workspace.snapshot import Snapshot, path_and_parents, shown
from whorl.features.checkpoints.workspace.store import Store
from whorl.lab.capture.draft import Draft, listing
from whorl.lab.capture.runs import Unfit
from whorl.lab.capture.secrets import files_in
from whorl.lab.tasks.grading import editable
from whorl.lab.tasks.task import outermost

_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}
_RECIPES = ("Makefile", "package.json", "justfile", "tox.ini", "noxfile.py")
_NO_MAINTENANCE = {"gc.auto": "0", "maintenance.auto": "false"}


def without(snapshot: Snapshot, root: Path, folders: Collection[Path]) -> Snapshot:
    """Return a snapshot that has nothing in these folders."""
    cut = {bytes(folder.relative_to(root)) for folder in folders if folder.is_relative_to(root)}
    items = {path: item for path, item in snapshot.items.items() if cut.isdisjoint(path_and_parents(path))}
    ignored = {path for path in snapshot.ignored if cut.isdisjoint(path_and_parents(path))}
    return replace(snapshot, items=items, ignored=ignored)


async def write(draft: Draft, store: Store, start: Snapshot) -> None:
    """Fill the task's workspace from the snapshot that the run began with."""
    draft.workspace.mkdir()
    left = await store.restore((await store.compare(Snapshot(), start)).changes, draft.workspace)
    for path, why in left.items():
        raise Unfit(f"{shown(path)} cannot be had from its checkpoint: {why}")
    (draft.workspace / draft.inside).mkdir(parents=True, exist_ok=True)
    await asyncio.to_thread(_repoint_links, draft)
    ignored = sorted(Path(os.fsdecode(path)) for path in start.ignored)
    environments = [path for path in ignored if os.path.exists(draft.root / path / "pyvenv.cfg")]
    await asyncio.to_thread(_restore_protected, draft, environments)
    await asyncio.to_thread(_borrow_packages, draft, ignored, environments)
    for path, why in sorted((dict.fromkeys(start.ignored, "ignored") | start.left_out).items()):
        name = Path(os.fsdecode(path))
        if name.name not in _CACHES and not os.path.lexists(draft.workspace / name):
            draft.left_out[shown(path)] = why


def add_repository(draft: Draft) -> None:
    """Give the workspace a new repository if it seems to need one."""
    # The real history may hold keys, and holds the answer.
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


def _repoint_links(draft: Draft) -> None:
    """Make links into the project lead into the workspace, and any others to where they led."""
    for above, folders, names in os.walk(draft.workspace):
        for link in filter(Path.is_symlink, (Path(above, name) for name in (*folders, *names))):
            was_in = draft.root / link.parent.relative_to(draft.workspace)
            target = Path(os.path.normpath(was_in / link.readlink()))
            is_inside = target.is_relative_to(draft.root)
            if link.readlink().is_absolute() == is_inside:
                link.unlink()
                link.symlink_to(os.path.relpath(target, was_in) if is_inside else target)


def _restore_protected(draft: Draft, environments: list[Path]) -> None:
    """Put the protected files in as they were when the run began, even if the checkpoint lacks them."""
    guarded = draft.run.guarded
    root = draft.root
    workspace = draft.workspace

    def is_own(path: Path) -> bool:
        """Tell whether a path is the project's, and not in a virtual environment, which is borrowed whole."""
        return path.is_relative_to(root) and not any(path.is_relative_to(root / env) for env in environments)

    for name, digest in guarded.digests.items():
        real = Path(name)
        if not is_own(real) or real.is_symlink():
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
    copies = [workspace / path.relative_to(root) for path in map(Path, guarded.paths) if is_own(path)]
    targets = [target for target in map(Path.resolve, copies) if target.is_relative_to(workspace)]
    draft.protected = sorted(path.relative_to(workspace) for path in outermost({*copies, *targets}))
    if Path() in draft.protected:
        raise Unfit("the whole project was protected")


def _borrow_packages(draft: Draft, ignored: list[Path], environments: list[Path]) -> None:
    """Link to the project's packages, which are too large to copy and may not work elsewhere."""
    used = f"{_commands(draft)}\n{os.environ.get('PATH', '')}"
    needed = [env for env in environments if f"{env.name}/bin" in used]
    if not needed:  # the run may have had one on its PATH, though this shell does not
        words = re.findall(r"(?<![^\s;&|(])\w[\w.-]{0,99}", "\n".join(draft.run.gates))
        for env in environments:
            if any(os.path.isfile(draft.root / env / "bin" / word) for word in words):
                needed = [env]
                draft.programs = [env / "bin"]
                break
    for path in ignored:
        real = draft.root / path
        is_free = (draft.workspace / path).parent.is_dir() and not os.path.lexists(draft.workspace / path)
        if is_free and (path in needed or (path.name == "node_modules" and real.is_dir())):
            (draft.workspace / path).symlink_to(real)
            draft.borrowed.append(path)
            draft.editable += dict.fromkeys(draft.within(list(editable.installed_in(real))))
    if draft.borrowed:
        names = listing([str(path) for path in draft.borrowed])
        draft.notes.append(f"Not copied, but linked to and read-only, so keep them in the project: {names}.")


def _commands(draft: Draft) -> str:
    """Return the gates, and the text of the files that say what they run."""
    named = (*draft.protected, *(draft.inside / name for name in _RECIPES))
    paths = files_in(*(draft.workspace / name for name in named))
    return "\n".join((*draft.run.gates, *(path.read_bytes().decode(errors="replace") for path in paths)))
