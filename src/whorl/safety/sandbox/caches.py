"""Where tools keep their caches in the sandbox.

The user's tools run what they find in their caches, so cells get caches of their own, in Whorl's home. Where
a tool can read from a second cache, it is shown the user's. Only model weights and data sets are shared.
"""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from whorl.safety.sandbox.confinement.rules import parents
from whorl.safety.sandbox.places import Env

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


def user_cache(env: Env) -> str:
    return env.get("XDG_CACHE_HOME") or f"{env.get('HOME', '')}/.cache"


def caches(
    env: Env, own: str, network: bool = True, readable: Collection[str] = ()
) -> tuple[dict[str, str], list[str]]:
    """The variables that lead tools to caches in `own`, and the paths to be opened for them.

    `readable` holds the hidden paths that the user has allowed cells to read.
    """
    variables = {name: f"{own}/{folder}" for name, folder in _FOLDERS.items()}
    variables["XDG_CACHE_HOME"] = own
    variables["UV_LINK_MODE"] = env.get("UV_LINK_MODE", "copy")
    variables["CONDA_REGISTER_ENVS"] = "false"  # in a list in the home
    if env.get("YARN_CACHE_FOLDER"):  # or else a project may keep its cache in its checkout
        variables["YARN_CACHE_FOLDER"] = f"{own}/yarn"
    if os.path.isdir(_place(env, "PYENV_ROOT", ".pyenv")):
        variables["PYENV_HOOK_PATH"] = _join(":", _PYENV_HOOKS, env.get("PYENV_HOOK_PATH"))
    variables |= _second_caches(env, variables, network)
    variables |= _maven(env, own, network)
    cargo = _place(env, "CARGO_HOME", ".cargo")
    if not network and os.path.isdir(f"{cargo}/registry"):
        variables["CARGO_HOME"] = cargo  # it reads no second cache, and nothing could fill a new one
    _link_settings(env, own)

    hub = env.get("HF_HOME") or f"{user_cache(env)}/huggingface"
    stores = {
        "HF_HUB_CACHE": env.get("HF_HUB_CACHE") or f"{hub}/hub",
        "HF_DATASETS_CACHE": env.get("HF_DATASETS_CACHE") or f"{hub}/datasets",
    }
    stores = {name: path for name, path in stores.items() if os.path.isdir(path)}
    token = env.get("HF_TOKEN_PATH") or f"{hub}/token"
    # Its library fails on a token that it cannot read, and does well without one.
    is_readable = any(path in readable for path in (token, *parents(token)))
    variables["HF_TOKEN_PATH"] = token if is_readable else f"{own}/huggingface/token"
    torch = env.get("TORCH_HOME") or f"{user_cache(env)}/torch"
    if os.path.isdir(f"{torch}/hub/checkpoints"):
        _link(own, "torch/hub", f"{torch}/hub", ["checkpoints"])
    environments = f"{env.get('HOME', '')}/.conda/environments.txt"  # a list, without which Mamba fails
    return variables | stores, [own, *stores.values(), f"{torch}/hub/checkpoints", environments]


def _place(env: Env, variable: str, in_home: str) -> str:
    """Where the user's own tool has its folder."""
    return env.get(variable) or f"{env.get('HOME', '')}/{in_home}"


def _second_caches(env: Env, ours: Env, network: bool) -> dict[str, str]:
    """The variables that let tools read what the user has downloaded or installed already."""
    found = {}
    gradle = f"{_place(env, 'GRADLE_USER_HOME', '.gradle')}/caches"
    if os.path.isdir(f"{gradle}/modules-2"):
        found["GRADLE_RO_DEP_CACHE"] = env.get("GRADLE_RO_DEP_CACHE") or gradle
    nuget = _place(env, "NUGET_PACKAGES", ".nuget/packages")
    if os.path.isdir(nuget):
        found["NUGET_FALLBACK_PACKAGES"] = _join(";", nuget, env.get("NUGET_FALLBACK_PACKAGES"))
    jupyter = env.get("JUPYTER_DATA_DIR") or f"{_place(env, 'XDG_DATA_HOME', '.local/share')}/jupyter"
    found["JUPYTER_PATH"] = _join(":", env.get("JUPYTER_PATH"), jupyter)
    found["CONDA_PKGS_DIRS"] = _join(",", ours["CONDA_PKGS_DIRS"], env.get("CONDA_PKGS_DIRS"))
    if env.get("GEM_HOME"):  # a closing colon stands for the default folders
        found["GEM_PATH"] = f"{env['GEM_HOME']}:{env.get('GEM_PATH', '')}"

    go = _go_settings(env)
    go_path = _place(go, "GOPATH", "go")
    found["GOPATH"] = _join(":", ours["GOPATH"], go_path)
    modules = Path(go.get("GOMODCACHE") or f"{go_path.split(':')[0]}/pkg/mod", "cache/download")
    registries = go.get("GOPROXY") or _GO_PROXY
    # With a registry in reach, this would give Go an old list of each module's versions.
    if (not network or registries == "off") and modules.is_absolute() and os.path.isdir(modules):
        found["GOPROXY"] = f"{modules.as_uri()},{registries}"
    return found


def _go_settings(env: Env) -> dict[str, str]:
    """The environment, over what `go env -w` has stored."""
    home = env.get("HOME", "")
    files = [env.get("GOENV", ""), f"{_place(env, 'XDG_CONFIG_HOME', '.config')}/go/env"]
    files.append(f"{home}/Library/Application Support/go/env")
    stored = {}
    for path in filter(os.path.isfile, reversed(files)):
        with contextlib.suppress(OSError):
            for line in os.fsdecode(Path(path).read_bytes()).splitlines():
                name, _, value = line.partition("=")
                stored[name] = value
    return stored | dict(env)


def _maven(env: Env, own: str, network: bool) -> dict[str, str]:
    """The options that give Maven a repository in `own`. From version 3.9 it reads the user's too."""
    theirs = f"{env.get('HOME', '')}/.m2/repository"
    if not network and os.path.isdir(theirs):
        return {}
    options = [f"-Dmaven.repo.local={own}/maven/repository", f"-Dmaven.repo.local.tail={theirs}"]
    usable = [option for option in options if " " not in option]  # its script splits at spaces
    return {"MAVEN_OPTS": _join(" ", env.get("MAVEN_OPTS"), *usable)}


def _link_settings(env: Env, own: str) -> None:
    """Link the user's settings and installed browsers into the folders that tools now take for theirs.

    A link gives no right: what it leads to stays read-only, or hidden.
    """
    cargo = ["config.toml", "config", "credentials.toml", "credentials"]
    _link(own, "cargo", _place(env, "CARGO_HOME", ".cargo"), cargo)
    gradle = ["gradle.properties", "init.gradle", "init.gradle.kts", "init.d"]
    _link(own, "gradle", _place(env, "GRADLE_USER_HOME", ".gradle"), gradle)
    nuget = f"{env.get('HOME', '')}/.nuget"
    if os.path.isdir(f"{nuget}/NuGet"):
        _link(own, "dotnet/.nuget", nuget, ["NuGet"])
    config = _place(env, "XDG_CONFIG_HOME", ".config")
    plots = _place(env, "MPLCONFIGDIR", ".matplotlib")
    if not os.path.isdir(plots):
        plots = f"{config}/matplotlib"
    _link(own, "matplotlib", plots, ["matplotlibrc", "stylelib"])
    for variable in ("PLAYWRIGHT_BROWSERS_PATH", "CYPRESS_CACHE_FOLDER"):
        name = _FOLDERS[variable]
        usual = [f"{user_cache(env)}/{name}", f"{env.get('HOME', '')}/Library/Caches/{name}"]
        for browsers in filter(os.path.isdir, [env.get(variable, ""), *usual]):
            with contextlib.suppress(OSError):
                versions = [entry for entry in os.listdir(browsers) if entry[-1].isdigit()]
                _link(own, name, browsers, versions)


def _link(own: str, folder: str, source: str, names: Iterable[str]) -> None:
    """Make these names in a folder of `own` links to those that `source` has.

    Settings that a cell has put there are removed, or they would steer gates and other sessions. Cells can
    write `own`, so no link on the way is followed.
    """
    wanted = {name: f"{source}/{name}" for name in names}
    if not any(map(os.path.exists, [f"{own}/{folder}", *wanted.values()])):
        return
    with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
        os.makedirs(own, mode=0o700, exist_ok=True)
        place = os.open(own, os.O_DIRECTORY)
        opened.callback(os.close, place)
        for part in folder.split("/"):
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=place)
            place = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=place)
            opened.callback(os.close, place)
        for name, target in wanted.items():
            _set_link(place, name, target if os.path.exists(target) else None)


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
