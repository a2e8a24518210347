"""Where tools keep their caches in the sandbox.

The user's tools run what they find in their caches, so cells get caches of their own, in Whorl's home. Where
a tool can read from a second cache, it is shown the user's. Only model weights and data sets are shared.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from whorl.core.tool_paths import config_folders, tool_path
from whorl.safety.sandbox.confinement.paths import parents
from whorl.safety.sandbox.system_paths import Env

# Many of these follow XDG_CACHE_HOME, but not on macOS, and not if the user has set their own variable.
_FOLDERS = {
    "BUN_INSTALL_CACHE_DIR": "bun",
    "BUNDLE_USER_CACHE": "bundler",
    "CARGO_HOME": "cargo",
    "CCACHE_DIR": "ccache",
    "CCACHE_TEMPDIR": "ccache/tmp",
    "CHROME_CONFIG_HOME": "chrome",
    "COMPOSER_CACHE_DIR": "composer",
    "CONDA_PKGS_DIRS": "conda",
    "COREPACK_HOME": "node/corepack",
    "COURSIER_CACHE": "coursier/v1",
    "CUDA_CACHE_PATH": "cuda",
    "CYPRESS_CACHE_FOLDER": "Cypress",
    "DENO_DIR": "deno",
    "DOTNET_CLI_HOME": "dotnet",
    "GEM_HOME": "gems",
    "GEM_SPEC_CACHE": "gem-specs",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-mod",
    "GOPATH": "go",
    "GRADLE_USER_HOME": "gradle",
    "HATCH_CACHE_DIR": "hatch",
    "HATCH_DATA_DIR": "hatch-data",
    "HF_DATASETS_CACHE": "huggingface/datasets",
    "HF_HOME": "huggingface",
    "HF_HUB_CACHE": "huggingface/hub",
    "IPYTHONDIR": "ipython",
    "JUPYTER_DATA_DIR": "jupyter",
    "JUPYTER_RUNTIME_DIR": "jupyter/runtime",
    "MAVEN_USER_HOME": "maven",
    "MPLCONFIGDIR": "matplotlib",
    "npm_config_cache": "npm",
    "NUGET_HTTP_CACHE_PATH": "nuget/http",
    "NUGET_PACKAGES": "nuget/packages",
    "NUGET_PLUGINS_CACHE_PATH": "nuget/plugins",
    "PDM_CACHE_DIR": "pdm",
    "PIP_CACHE_DIR": "pip",
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "PNPM_HOME": "pnpm",
    "POETRY_CACHE_DIR": "pypoetry",
    "PRE_COMMIT_HOME": "pre-commit",
    "PUB_CACHE": "pub",
    "SCCACHE_DIR": "sccache",
    "TORCH_HOME": "torch",
    "TRITON_CACHE_DIR": "triton",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "YARN_GLOBAL_FOLDER": "yarn-global",
    "ZIG_GLOBAL_CACHE_DIR": "zig",
}
_PYENV_HOOKS = str(Path(__file__).with_name("pyenv.d"))
_GO_PROXY = "https://proxy.golang.org,direct"


def caches(
    env: Env, cache_home: str, network: bool = True, readable: Collection[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """Return the variables that lead tools to caches in `cache_home`, and the paths to make writable.

    `readable` holds the hidden paths that the user has allowed cells to read.
    """
    variables = {name: f"{cache_home}/{folder}" for name, folder in _FOLDERS.items()}
    variables["XDG_CACHE_HOME"] = cache_home
    variables["UV_LINK_MODE"] = env.get("UV_LINK_MODE", "copy")
    variables["CONDA_REGISTER_ENVS"] = "false"  # in a list in the home
    if env.get("YARN_CACHE_FOLDER"):  # or else a project may keep its cache in its checkout
        variables["YARN_CACHE_FOLDER"] = f"{cache_home}/yarn"
    if os.path.isdir(tool_path(env, "PYENV_ROOT")):
        variables["PYENV_HOOK_PATH"] = _join(":", _PYENV_HOOKS, env.get("PYENV_HOOK_PATH"))
    variables |= _second_caches(env, variables, network)
    variables |= _maven(env, cache_home, network)
    cargo = tool_path(env, "CARGO_HOME")
    if not network and os.path.isdir(f"{cargo}/registry"):
        variables["CARGO_HOME"] = cargo  # it reads no second cache, and nothing could fill a new one
    _link_settings(env, cache_home)

    stores = {name: tool_path(env, name) for name in ("HF_HUB_CACHE", "HF_DATASETS_CACHE")}
    stores = {name: path for name, path in stores.items() if os.path.isdir(path)}
    token = tool_path(env, "HF_TOKEN_PATH")
    # Its library fails on a token that it cannot read, and does well without one.
    is_readable = any(path in readable for path in (token, *parents(token)))
    variables["HF_TOKEN_PATH"] = token if is_readable else f"{cache_home}/huggingface/token"
    torch = tool_path(env, "TORCH_HOME")
    if os.path.isdir(f"{torch}/hub/checkpoints"):
        _link(cache_home, "torch/hub", f"{torch}/hub", ["checkpoints"])
    environments = f"{env.get('HOME', '')}/.conda/environments.txt"  # a list, without which Mamba fails
    return variables | stores, [cache_home, *stores.values(), f"{torch}/hub/checkpoints", environments]


def _second_caches(env: Env, ours: Env, network: bool) -> dict[str, str]:
    """Return the variables that let tools read what the user has downloaded or installed already."""
    found = {}
    gradle = f"{tool_path(env, 'GRADLE_USER_HOME')}/caches"
    if os.path.isdir(f"{gradle}/modules-2"):
        found["GRADLE_RO_DEP_CACHE"] = env.get("GRADLE_RO_DEP_CACHE") or gradle
    nuget = tool_path(env, "NUGET_PACKAGES")
    if os.path.isdir(nuget):
        found["NUGET_FALLBACK_PACKAGES"] = _join(";", nuget, env.get("NUGET_FALLBACK_PACKAGES"))
    found["JUPYTER_PATH"] = _join(":", env.get("JUPYTER_PATH"), tool_path(env, "JUPYTER_DATA_DIR"))
    found["CONDA_PKGS_DIRS"] = _join(",", ours["CONDA_PKGS_DIRS"], env.get("CONDA_PKGS_DIRS"))
    if env.get("GEM_HOME"):  # a closing colon stands for the default folders
        found["GEM_PATH"] = f"{env['GEM_HOME']}:{env.get('GEM_PATH', '')}"

    go = _go_settings(env)
    go_path = tool_path(go, "GOPATH")
    found["GOPATH"] = _join(":", ours["GOPATH"], go_path)
    modules = Path(go.get("GOMODCACHE") or f"{go_path.split(':')[0]}/pkg/mod", "cache/download")
    registries = go.get("GOPROXY") or _GO_PROXY
    # With a registry in reach, this would give Go an old list of each module's versions.
    if (not network or registries == "off") and modules.is_absolute() and os.path.isdir(modules):
        found["GOPROXY"] = f"{modules.as_uri()},{registries}"
    return found


def _go_settings(env: Env) -> dict[str, str]:
    """Return what `go env -w` has stored, overridden by the environment."""
    files = [f"{folder}/go/env" for folder in reversed(config_folders(env))]
    stored = {}
    for path in filter(os.path.isfile, [*files, env.get("GOENV", "")]):
        with contextlib.suppress(OSError):
            for line in os.fsdecode(Path(path).read_bytes()).splitlines():
                name, _, value = line.partition("=")
                stored[name] = value
    return stored | dict(env)


def _maven(env: Env, cache_home: str, network: bool) -> dict[str, str]:
    """Return the options that give Maven a repository of its own. From 3.9 it reads the user's too."""
    theirs = f"{env.get('HOME', '')}/.m2/repository"
    if not network and os.path.isdir(theirs):
        return {}
    options = [f"-Dmaven.repo.local={cache_home}/maven/repository", f"-Dmaven.repo.local.tail={theirs}"]
    usable = [option for option in options if " " not in option]  # its script splits at spaces
    return {"MAVEN_OPTS": _join(" ", env.get("MAVEN_OPTS"), *usable)}


def _link_settings(env: Env, cache_home: str) -> None:
    """Link the user's settings and installed browsers into the folders that tools now take for theirs.

    A link gives no right: what it leads to stays read-only, or hidden.
    """
    cargo = ["config.toml", "config", "credentials.toml", "credentials"]
    _link(cache_home, "cargo", tool_path(env, "CARGO_HOME"), cargo)
    gradle = ["gradle.properties", "init.gradle", "init.gradle.kts", "init.d"]
    _link(cache_home, "gradle", tool_path(env, "GRADLE_USER_HOME"), gradle)
    nuget = f"{env.get('HOME', '')}/.nuget"
    if os.path.isdir(f"{nuget}/NuGet"):
        _link(cache_home, "dotnet/.nuget", nuget, ["NuGet"])
    plots = tool_path(env, "MPLCONFIGDIR")
    if not os.path.isdir(plots):
        plots = f"{tool_path(env, 'XDG_CONFIG_HOME')}/matplotlib"
    _link(cache_home, "matplotlib", plots, ["matplotlibrc", "stylelib"])
    for variable in ("PLAYWRIGHT_BROWSERS_PATH", "CYPRESS_CACHE_FOLDER"):
        name = _FOLDERS[variable]
        usual = [f"{tool_path(env, 'XDG_CACHE_HOME')}/{name}", f"{env.get('HOME', '')}/Library/Caches/{name}"]
        for browsers in filter(os.path.isdir, [env.get(variable, ""), *usual]):
            with contextlib.suppress(OSError):
                versions = [entry for entry in os.listdir(browsers) if entry[-1].isdigit()]
                _link(cache_home, name, browsers, versions)


def _link(cache_home: str, folder: str, source: str, names: Iterable[str]) -> None:
    """Make these names in a folder of `cache_home` links to those that `source` has.

    Settings that a cell has put there are removed, or they would steer gates and other sessions. Cells can
    write `cache_home`, so no link on the way is followed.
    """
    wanted = {name: f"{source}/{name}" for name in names}
    if not any(map(os.path.exists, [f"{cache_home}/{folder}", *wanted.values()])):
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        os.makedirs(cache_home, mode=0o700, exist_ok=True)
        descriptor = os.open(cache_home, os.O_DIRECTORY)
        opened.callback(os.close, descriptor)
        for part in folder.split("/"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=descriptor)
            descriptor = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
            opened.callback(os.close, descriptor)
        for name, target in wanted.items():
            _set_link(descriptor, name, target if os.path.exists(target) else None)


def _set_link(folder: int, name: str, target: str | None) -> None:
    """Make the name a link to the target, or with no target remove it."""
    with contextlib.suppress(OSError):
        if os.readlink(name, dir_fd=folder) == target:
            return
    shutil.rmtree(name, ignore_errors=True, dir_fd=folder)
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)
    if target:
        with contextlib.suppress(OSError):
            os.symlink(target, name, dir_fd=folder)


def _join(separator: str, *parts: str | None) -> str:
    return separator.join(filter(None, parts))
