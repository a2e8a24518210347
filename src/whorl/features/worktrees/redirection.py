"""Making what leads to the user's checkout lead to the session's worktree instead.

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
        # Whorl's home may lie in the project, so paths that are in the worktree already are matched first.
        self._pattern = re.compile(
            rf"(?<![\w.-])(?:{re.escape(str(root))}|{re.escape(str(project))})(?![\w.-])"
        )

    def in_text(self, text: str) -> str:
        return self._pattern.sub(lambda _: str(self._root), text)

    def in_copy(self, source: Path, copy: Path) -> None:
        """Redirect the links in a copied file or folder, and its scripts if it is a Python environment."""
        for link in _links(copy):
            self._in_link(source / link.relative_to(copy), link)
        if copy.is_symlink() or not (copy / "pyvenv.cfg").is_file():
            return
        for pattern in _NAMING_THE_CHECKOUT:
            for path in copy.glob(pattern):
                if path.resolve() == path and path.is_file() and path.stat().st_size < _LARGEST_SCRIPT:
                    self._in_script(path)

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

    def _in_link(self, source: Path, link: Path) -> None:
        target = os.readlink(link)
        original = os.path.normpath(source.parent / target)
        is_inside = Path(original).is_relative_to(self._project)
        if is_inside == os.path.isabs(target):  # an absolute link inward, or a relative one outward
            link.unlink()
            link.symlink_to(self.in_text(original))

    def _in_script(self, path: Path) -> None:
        content = path.read_bytes()
        redirected = os.fsencode(self.in_text(os.fsdecode(content)))
        if redirected != content and b"\0" not in content:
            files.replace(path, redirected, path.stat().st_mode & 0o777)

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


def _links(top: Path) -> Iterator[Path]:
    if top.is_symlink():
        yield top
        return
    for folder, folders, names in os.walk(top):
        yield from (Path(folder, name) for name in (*folders, *names) if os.path.islink(f"{folder}/{name}"))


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
