"""Making what leads to the user's checkout lead to a worktree or a copy of it instead.

Otherwise a copied environment's scripts and editable installs would run the user's code, and tests would say
nothing about the session's. All of this blocks.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from whorl.core import files

_SITE_PACKAGES = "lib/python*/site-packages"
_NAMING_THE_CHECKOUT = (
    *("pyvenv.cfg", "bin/*"),
    *(f"{_SITE_PACKAGES}/{name}" for name in ("*.pth", "*.egg-link", "_*editable*.py", "*/direct_url.json")),
)
_LARGEST_SCRIPT = 1 << 20
_NOT_FOR_THE_WORKTREE = ("HOME", "TMPDIR", "WHORL_HOME")


class Redirection:
    """Turns paths in the user's checkout, `project`, into those in the worktree at `root`."""

    def __init__(self, project: Path, root: Path) -> None:
        self._project = project
        self._root = root
        # Whorl's home may lie in the project, and then one of the two paths starts with the other.
        longest_first = sorted((str(root), str(project)), key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, longest_first))})(?![\w.-])")

    def in_text(self, text: str) -> str:
        return self._pattern.sub(lambda _: str(self._root), text)

    def in_copy(self, source: Path, copy: Path) -> list[Path]:
        """Redirect the links and Python environments in a copied file or folder. Return what has changed."""
        changed: list[Path] = []
        for path in list(_links_and_environments(copy)):
            if not path.is_symlink():
                scripts = [script for pattern in _NAMING_THE_CHECKOUT for script in path.glob(pattern)]
                changed += filter(self.in_script, scripts)
            elif self._in_link(source / path.relative_to(copy), path):
                changed.append(path)
        return changed

    def in_script(self, path: Path) -> bool:
        """Redirect the paths in a small text file, and return whether it had any."""
        if path.resolve() != path or not path.is_file() or path.stat().st_size >= _LARGEST_SCRIPT:
            return False
        content = path.read_bytes()
        redirected = os.fsencode(self.in_text(os.fsdecode(content)))
        if redirected == content or b"\0" in content:
            return False
        files.replace(path, redirected, path.stat().st_mode & 0o777, durable=False)
        return True

    def in_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Redirect the variables that name what the worktree has too, such as an activated environment."""
        redirected = dict(env)
        for name, value in env.items():
            if name not in _NOT_FOR_THE_WORKTREE:
                redirected[name] = os.pathsep.join(map(self._if_there, value.split(os.pathsep)))
        if folders := list(dict.fromkeys(self._still_imported(redirected))):
            redirected["PYTHONPATH"] = os.pathsep.join(filter(None, (redirected.get("PYTHONPATH"), *folders)))
        return redirected

    def _if_there(self, path: str) -> str:
        redirected = self.in_text(path)
        return redirected if redirected != path and os.path.lexists(redirected) else path

    def _in_link(self, source: Path, link: Path) -> bool:
        target = os.readlink(link)
        original = os.path.normpath(source.parent / target)
        is_inside = Path(original).is_relative_to(self._project)
        if is_inside == os.path.isabs(target):  # an absolute link inward, or a relative one outward
            link.unlink()
            link.symlink_to(self.in_text(original))
            return True
        return False

    def _still_imported(self, env: Mapping[str, str]) -> Iterator[str]:
        """Yield the worktree's folders for the editable installs of environments that were not copied."""
        programs = (shutil.which(name, path=env.get("PATH")) for name in ("python", "python3", "pytest"))
        environments = {Path(program).parent.parent for program in programs if program}
        environments |= {self._root / ".venv", Path(env.get("HOME", "/"), ".local")}
        for environment in sorted(environments):
            for site_packages in environment.glob(_SITE_PACKAGES):
                for folder in _editable_folders(site_packages):
                    if self._if_there(folder) != folder:
                        yield self._if_there(folder)


def _links_and_environments(top: Path) -> Iterator[Path]:
    if top.is_symlink():
        yield top
    elif top.is_dir():
        for entry in os.scandir(top):
            if entry.name == "pyvenv.cfg":
                yield top
            if entry.is_symlink() or entry.is_dir():
                yield from _links_and_environments(top / entry.name)


def _editable_folders(site_packages: Path) -> Iterator[str]:
    """Yield the folders from which an environment imports code that is not installed in it."""
    for path in site_packages.glob("*.pth"):
        with contextlib.suppress(OSError):
            yield from filter(os.path.isabs, os.fsdecode(path.read_bytes()).splitlines())
    for path in site_packages.glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            origin = json.loads(path.read_bytes())
            if origin["dir_info"]["editable"]:
                folder = unquote(origin["url"].removeprefix("file://"))
                yield f"{folder}/src" if os.path.isdir(f"{folder}/src") else folder
