"""The layout of a user's git folder."""

import contextlib
import os
import re

_LONGEST_POINTER = 1 << 16
_IN_DOT_GIT = re.compile(rb"((?:.*/)?\.git)(?:/(.*))?", re.DOTALL)
_IN_SUBMODULE = re.compile(rb"(modules/.+?)/((?:objects|refs|logs|worktrees|lfs|hooks|info)(?:/.*)?|[^/]+)")
_OBJECT = re.compile(rb"/objects/(?:[0-9a-f]{2}/(?:[0-9a-f]{2}/)?|pack/pack-)[0-9a-f]{38,}[^/]*$")


def git_folder(checkout: str) -> str | None:
    """Return the git folder that holds a checkout's objects, if it has one.

    A cell may have written `.git`, so a folder that it points to counts only if that points back.
    """
    marker = f"{checkout}/.git"
    if os.path.isdir(marker):
        return None if os.path.islink(marker) else marker
    pointer = _text(marker)
    if not pointer.startswith("gitdir: "):
        return None
    folder = os.path.realpath(os.path.join(checkout, pointer.removeprefix("gitdir: ")))
    holder, _, name = os.path.dirname(folder).rpartition("/")
    if name == "worktrees" and os.path.isfile(f"{holder}/HEAD"):
        return holder if os.path.realpath(os.path.join(folder, _text(f"{folder}/gitdir"))) == marker else None
    back = re.search(r"^\s*worktree = (.+)$", _text(f"{folder}/config"), re.MULTILINE)
    return folder if back and os.path.realpath(os.path.join(folder, back[1])) == checkout else None


def split(path: bytes, outer: bytes = b"") -> tuple[bytes, bytes] | None:
    """Split a path into the git folder that holds it and the rest. Return None if it is in no git folder.

    `outer` is the path of a git folder that lies outside the workspace.
    """
    if outer and (path + b"/").startswith(outer + b"/"):
        folder, inner = outer, path[len(outer) + 1 :]
    elif match := _IN_DOT_GIT.fullmatch(path):
        folder, inner = match[1], match[2] or b""
    else:
        return None
    if match := _IN_SUBMODULE.fullmatch(inner):
        return folder + b"/" + match[1], match[2]
    return folder, inner


def is_object(path: bytes) -> bool:
    """Whether it is one of git's files that are named after their content, and so never change."""
    return _OBJECT.search(path) is not None


def own_worktree(checkout: str) -> bytes:
    """Return the name under which a linked worktree is recorded in its git folder's `worktrees`."""
    return os.fsencode(os.path.basename(_text(f"{checkout}/.git").rstrip("/")))


def checkout_state(checkout: str) -> list[str]:
    """Return the files in which git keeps a checkout's HEAD, its index and its present branch."""
    shared = git_folder(checkout)
    if shared is None:
        return []
    pointer = _text(f"{checkout}/.git").removeprefix("gitdir: ")
    own = os.path.realpath(os.path.join(checkout, pointer or ".git"))
    head = _text(f"{own}/HEAD")
    branch = [f"{shared}/{head.removeprefix('ref: ')}"] if head.startswith("ref: ") else []
    return [f"{own}/HEAD", f"{own}/index", *branch]


def _text(path: str) -> str:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return os.fsdecode(file.read(_LONGEST_POINTER)).strip().replace("\0", "")
    return ""
