"""Copying and deleting large folders quickly, in other processes."""

import asyncio
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from whorl.core import processes, size_limits
from whorl.core.errors import WhorlError
from whorl.core.interpreter import python_command
from whorl.core.tasks import unless
from whorl.core.text import clip, decode_output
from whorl.kernel import confined
from whorl.kernel.frames import Start
from whorl.safety.copies import copier, repository
from whorl.safety.sandbox import options
from whorl.safety.sandbox.confinement.abilities import abilities_soon
from whorl.safety.sandbox.confinement.rules import GUARD, HIDE, WRITE, PathRules, rule_at

_ENV = {"PATH": os.defpath + os.pathsep + "/run/current-system/sw/bin", "LC_ALL": "C"}
_DELETE = '(find "$1" -type d ! -perm -700 -exec chmod u+rwx {} \\; ; rm -rf "$1") &'
_LONGEST_COMPLAINT = 500
_KEPT_FREE = 1024 * size_limits.MIB
_SECONDS_BETWEEN_LOOKS = 0.05


async def copy(source: Path, target: Path) -> None:
    """Copy a folder that no cell can change. Raises `WhorlError`."""
    await _run(python_command(copier.__name__, str(source), target.name, "", site=False), b"", target.parent)


async def copy_project(project: Path, target: Path, rules: PathRules, left_out: Collection[Path]) -> None:
    """Copy a project and its repository. Raises `WhorlError`.

    A cell may have aimed a link at a secret, or may put one in a folder's place during the copying.
    So the program that copies can read only what the sandbox's `rules` do not hide.
    """
    rules = {path: HIDE if rule == HIDE else GUARD for path, rule in rules.items()}
    rules |= {str(project): GUARD, str(target.parent): WRITE}
    objects = ""
    if (project / ".git").exists():
        objects = os.path.realpath(repository.folders(project / ".git")[1] / "objects")
        if rule_at(rules, objects) != HIDE:
            rules[objects] = WRITE  # which a hard link takes
    arguments = (str(project), target.name, objects, *map(str, left_out))
    program = python_command(copier.__name__, *arguments, site=False)
    await _run(*await confined_command(program, rules), target.parent)


async def confined_command(program: Sequence[str], rules: PathRules) -> tuple[list[str], bytes]:
    """Return the command and the input that run a program which copies, within these rules."""
    offered = await abilities_soon()
    needs_mounts = offered.namespaces and not offered.landlock  # no hard link can cross them
    confinement = options.confinement(rules, devices=[os.devnull], network=True, namespaces=needs_mounts)
    return confined.command(Start("", {}, "", "", confinement=confinement), *program)


def delete_soon(folder: Path) -> None:
    """Have a folder deleted by a process that goes on by itself, even if this one ends."""
    quiet = processes.DEVNULL
    processes.run_blocking(["sh", "-c", _DELETE, "sh", folder], env=_ENV, cwd="/", stdout=quiet, stderr=quiet)


async def _run(words: list[str], given: bytes, folder: Path) -> None:
    nearly_full = asyncio.create_task(_until_nearly_full(folder))
    finished = await unless(nearly_full, processes.run(words, given, env=_ENV, cwd=folder))
    if finished is None:
        raise WhorlError(f"The project could not be copied, since that would fill the disk of {folder}.")
    if finished.code:
        complaint = decode_output(finished.stderr).strip() or "The copying was stopped"
        raise WhorlError(f"The project could not be copied. {clip(complaint, _LONGEST_COMPLAINT)}.")


async def _until_nearly_full(folder: Path) -> None:
    """Wait until less than `_KEPT_FREE` is left on a disk, and less than half of what was."""
    least = min(_KEPT_FREE, shutil.disk_usage(folder).free // 2)
    while shutil.disk_usage(folder).free >= least:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
