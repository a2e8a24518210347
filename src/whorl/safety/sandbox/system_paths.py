"""The system's paths that the rules are about: sockets, temp folders, devices and git's programs."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Iterator, Mapping

from whorl.core.secrets.stores import homes

Env = Mapping[str, str]

# Whoever can talk to one of these can have it run a program outside the sandbox.
_SERVICES = ("docker.sock", "podman", "containerd", "bus", "dbus", "systemd/private")
_SERVICES_IN_HOME = (".docker/run", ".docker/desktop", ".colima", ".orbstack/run")
_DEVICE = re.compile(r"null|zero|full|u?random|tty|ptmx|pts|dri|kfd|dxg|nvidia.*|accel.*")


def services(env: Env) -> Iterator[str]:
    """Yield the sockets, and folders of sockets, that cells may not reach."""
    for folder in ("/run", env.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"):
        yield from (f"{folder}/{name}" for name in _SERVICES)
    for home in homes(env):
        yield from (f"{home}/{name}" for name in _SERVICES_IN_HOME)
    if env.get("DOCKER_HOST", "").startswith("unix:///"):
        yield env["DOCKER_HOST"].removeprefix("unix://")
    yield f"{env.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.geteuid()}"


def temporary(env: Env) -> list[str]:
    return ["/tmp", "/var/tmp", "/dev/shm", env.get("TMPDIR", "")]


@functools.cache
def devices() -> list[str]:
    return [f"/dev/{name}" for name in os.listdir("/dev") if _DEVICE.fullmatch(name)]


@functools.cache
def disks() -> list[str]:
    """Return the devices through which root could read any hidden file."""
    if os.geteuid() != 0:
        return []
    with os.scandir("/dev") as entries:
        return [entry.path for entry in entries if stat.S_ISBLK(entry.stat(follow_symlinks=False).st_mode)]


def git_programs(folder: str) -> Iterator[str]:
    """Yield the hook folders and config files of a git folder and of its submodules."""
    if os.path.isfile(f"{folder}/config"):
        with contextlib.suppress(OSError):
            os.mkdir(f"{folder}/hooks")  # only what exists can be guarded
        yield from (f"{folder}/{name}" for name in ("hooks", "config", "config.worktree"))
        folder = f"{folder}/modules"
    if os.path.islink(folder):
        return
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and "/modules/" in entry.path:
                yield from git_programs(entry.path)
