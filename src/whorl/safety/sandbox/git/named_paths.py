"""What a checkout's git settings name: folders of hooks, included files, and remotes on this machine."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from whorl.core.git import Git
from whorl.safety.sandbox.git import settings

_TIMEOUT_SECONDS = 10
_WANTED = r"^(core\.hookspath|include(if\..*)?\.path|remote\..*\.(push)?url)$"


class NamedPaths(NamedTuple):
    hooks: tuple[bytes, ...] = ()
    included: tuple[bytes, ...] = ()
    remotes: tuple[bytes, ...] = ()


def named_by(program: str, checkout: str, git_folder: str, env: Mapping[str, str]) -> NamedPaths:
    """Return the paths that a checkout's settings name. Git is asked again only if they have changed."""
    try:
        version = os.stat(f"{git_folder}/config").st_ctime_ns
    except OSError:
        return NamedPaths()
    kept = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
    return _ask(program, checkout, tuple((name, env[name]) for name in kept if name in env), version)


@functools.lru_cache(maxsize=64)
def _ask(program: str, checkout: str, env: tuple[tuple[str, str], ...], version: int) -> NamedPaths:
    git = Git(Path(checkout), dict(env), program, disable_hooks=False)
    options = ("--null", "--show-origin", "--type=path")
    try:
        done = git.run_blocking("config", *options, "--get-regexp", _WANTED, timeout=_TIMEOUT_SECONDS)
    except OSError:
        return NamedPaths()
    top, fields = os.fsencode(checkout), done.stdout.split(b"\0")[:-1]
    hooks, included, remotes = list[bytes](), list[bytes](), list[bytes]()
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition(b"\n")
        if key == b"core.hookspath" and value:
            hooks.append(settings.hook_folder(top, value))
        elif key.startswith(b"include"):
            included.append(os.path.join(top, os.path.dirname(origin.removeprefix(b"file:")), value))
        elif remote := settings.local_remote(key, value):
            remotes.append(os.path.join(top, remote))
    return NamedPaths(*(tuple(map(os.path.realpath, paths)) for paths in (hooks, included, remotes)))
