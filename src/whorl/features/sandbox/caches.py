"""Where tools keep their caches in the sandbox."""

import contextlib
import os

from whorl.features.sandbox.places import Env

_STORES = {
    "HF_HUB_CACHE": "huggingface/hub",
    "HF_DATASETS_CACHE": "huggingface/datasets",
    "TORCH_HOME": "torch",
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
}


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
