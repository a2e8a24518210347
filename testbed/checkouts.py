"""Making a user's files and repositories, and reading back every detail of them."""

import os
import stat
import subprocess
from collections.abc import Mapping
from pathlib import Path


def write(root: Path, contents: Mapping[str, str | bytes]) -> None:
    for name, content in contents.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder: Path, *arguments: str) -> str:
    who = ("-c", "user.name=T", "-c", "user.email=t@example.invalid", "-c", "protocol.file.allow=always")
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.check_output(["git", *who, *arguments], cwd=folder, env=env, text=True)


def repository(root: Path, contents: Mapping[str, str | bytes]) -> Path:
    """With all of `contents` committed, ignored or not."""
    write(root, contents)
    git(root, "init", "-q", "-b", "main")
    git(root, "add", "-f", "-A")
    git(root, "commit", "-q", "-m", "Start")
    return root


def state(root: Path, skip: str = ".git") -> dict[str, tuple[int, bytes]]:
    """The mode and content of everything in a folder."""
    found = {}
    for path in root.rglob("*"):
        if skip not in (name := path.relative_to(root)).parts:
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else b""
            found[str(name)] = (mode, os.readlink(bytes(path)) if stat.S_ISLNK(mode) else content)
    return found


def history(root: Path) -> dict[str, str]:
    """All that git has to say of a repository, which must be sound: its refs, stashes, index and settings."""
    git(root, "fsck", "--no-progress", "--no-dangling")
    questions = {
        "refs": ("for-each-ref",),
        "head": ("rev-parse", "--symbolic-full-name", "HEAD"),
        "commits": ("rev-list", "--all", "--objects"),
        "stashes": ("stash", "list", "--format=%H %gs"),
        "index": ("ls-files", "--stage"),
        "settings": ("config", "--local", "--list"),
    }
    return {name: git(root, "--git-dir=.git", *question) for name, question in questions.items()}
