"""Where things are kept: secrets, caches, devices and a checkout's git folders."""

import contextlib
import functools
import os
import pwd
import re
from collections.abc import Iterator, Mapping

Env = Mapping[str, str]

_SECRETS = (
    *(".ssh", ".gnupg", ".git-credentials", ".config/gh", ".aws", ".azure", ".config/gcloud", ".kube"),
    *(".whorl", ".prime", ".pi/agent/auth.json", ".codex/auth.json", ".claude/.credentials.json"),
)
# Whoever can talk to one of these can have it run a program outside the sandbox.
_SERVICES = ("docker.sock", "podman", "containerd", "bus", "dbus", "systemd/private")
_DEVICE = re.compile(r"null|zero|full|u?random|tty|ptmx|pts|dri|kfd|dxg|nvidia.*|accel.*")
_STORES = {
    "HF_HUB_CACHE": "huggingface/hub",
    "HF_DATASETS_CACHE": "huggingface/datasets",
    "TORCH_HOME": "torch",
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
}


def homes(env: Env) -> list[str]:
    """`$HOME` first. Some programs, such as ssh, go by the account's."""
    found = [env.get("HOME", "")]
    with contextlib.suppress(KeyError):
        found.append(pwd.getpwuid(os.geteuid()).pw_dir)
    return [each for each in dict.fromkeys(found) if os.path.isabs(each) and os.path.isdir(each)]


def secrets(env: Env) -> Iterator[str]:
    for home in homes(env):
        yield from (f"{home}/{name}" for name in _SECRETS)
    for folder in ("/run", env.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"):
        yield from (f"{folder}/{name}" for name in _SERVICES)
    yield f"{env.get('TMUX_TMPDIR') or '/tmp'}/tmux-{os.geteuid()}"


def for_ssh(env: Env) -> Iterator[str]:
    """What ssh needs in order to sign in through the user's agent."""
    yield env.get("SSH_AUTH_SOCK", "")
    for home in homes(env):
        with contextlib.suppress(OSError):
            names = os.listdir(f"{home}/.ssh")
            yield from (
                f"{home}/.ssh/{n}" for n in names if n in ("known_hosts", "config") or n[-4:] == ".pub"
            )


def temporary(env: Env) -> list[str]:
    return ["/tmp", "/var/tmp", "/dev/shm", env.get("TMPDIR", "")]


@functools.cache
def devices() -> list[str]:
    return [f"/dev/{name}" for name in os.listdir("/dev") if _DEVICE.fullmatch(name)]


def user_cache(env: Env) -> str:
    return env.get("XDG_CACHE_HOME") or f"{env.get('HOME', '')}/.cache"


def caches(env: Env, own: str) -> tuple[dict[str, str], list[str]]:
    """The variables that lead tools to writable caches, and the folders to be opened for them.

    Most go to `own`, since programs outside trust the user's: uv hard-links installed files to its cache,
    Whorl's among them. Stores that are too large to fetch again stay where they are.
    """
    home = env.get("HOME", "")
    moved = {"XDG_CACHE_HOME": own, "UV_CACHE_DIR": f"{own}/uv", "PIP_CACHE_DIR": f"{own}/pip"}
    moved |= {"npm_config_cache": f"{own}/npm", "UV_LINK_MODE": env.get("UV_LINK_MODE", "copy")}
    moved["UV_TOOL_DIR"] = f"{own}/uv-tools"  # `uvx` writes there even when it installs nothing
    stores = {name: f"{user_cache(env)}/{place}" for name, place in _STORES.items()}
    if hub := env.get("HF_HOME"):
        stores |= {"HF_HUB_CACHE": f"{hub}/hub", "HF_DATASETS_CACHE": f"{hub}/datasets"}
    stores = {name: path for name in stores if os.path.isdir(path := env.get(name) or stores[name])}
    modules = env.get("GOMODCACHE") or f"{(env.get('GOPATH') or f'{home}/go').split(os.pathsep)[0]}/pkg"
    if not os.path.isdir(modules):
        moved |= {"GOMODCACHE": f"{own}/go-mod", "GOPATH": env.get("GOPATH") or f"{own}/go"}
    folders = [own, *stores.values(), modules, f"{home}/.m2/repository"]
    if os.path.isdir(cargo := env.get("CARGO_HOME") or f"{home}/.cargo"):
        for name in ("registry", "git"):  # and not its programs or its configuration
            folders.append(f"{cargo}/{name}")
            with contextlib.suppress(OSError):
                os.mkdir(folders[-1])
    else:
        moved["CARGO_HOME"] = f"{own}/cargo"
    return moved | stores, folders


def git_programs(folder: str) -> Iterator[str]:
    """What makes git run programs, in this git folder and in its submodules'."""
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
