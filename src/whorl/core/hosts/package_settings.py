"""The hosts and proxies that package tools are set to use, by the user and by a project."""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from whorl.core.errors import UsageError
from whorl.core.hosts import formats, patterns
from whorl.core.hosts.formats import Format, gradle_properties, gradle_script, ini, lines, maven, toml, yaml
from whorl.core.hosts.registries import REGISTRIES
from whorl.core.tool_paths import config_folders, tool_path

Warn = Callable[[str], None]


class _File(NamedTuple):
    parse: Format
    places: str
    """Paths and variables that name the file, with spaces between them. They may hold variables."""
    keys: str = ""
    """The start of the keys that count, in a file that has other things too."""


_USERS_FILES = (
    _File(ini, "/etc/pip.conf /etc/xdg/pip/pip.conf ~/.pip/pip.conf $XDG_CONFIG_HOME/pip/pip.conf"),
    _File(ini, "$APPLICATION_SUPPORT/pip/pip.conf $PIP_CONFIG_FILE"),
    _File(toml, "/etc/uv/uv.toml $XDG_CONFIG_HOME/uv/uv.toml $UV_CONFIG_FILE"),
    _File(toml, "$XDG_CONFIG_HOME/pypoetry/config.toml $XDG_CONFIG_HOME/pdm/config.toml ~/.bunfig.toml"),
    _File(lines, "/etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc ~/.npmrc"),
    _File(lines, "~/.yarnrc $XDG_CONFIG_HOME/pnpm/rc"),
    _File(lines, "$NPM_CONFIG_USERCONFIG $npm_config_userconfig $NPM_CONFIG_GLOBALCONFIG"),
    _File(yaml, "~/.yarnrc.yml ~/.gemrc ~/.bundle/config"),
    _File(toml, "$CARGO_HOME/config.toml $CARGO_HOME/config", r"(registries|registry|source|http)\."),
    _File(lines, "$XDG_CONFIG_HOME/go/env $APPLICATION_SUPPORT/go/env $GOENV"),
    _File(maven, "~/.m2/settings.xml"),
    _File(gradle_properties, "$GRADLE_USER_HOME/gradle.properties"),
    _File(gradle_script, "$GRADLE_USER_HOME/init.gradle $GRADLE_USER_HOME/init.gradle.kts"),
    _File(yaml, "/etc/conda/.condarc ~/.condarc ~/.conda/.condarc ~/.mambarc $CONDARC $MAMBARC"),
    _File(yaml, "$XDG_CONFIG_HOME/conda/.condarc $XDG_CONFIG_HOME/conda/condarc"),
    _File(formats.git_config, "~/.gitconfig $XDG_CONFIG_HOME/git/config", r"https?\.(.*\.)?proxy$"),
)
_PROJECTS_FILES = (
    _File(toml, "pyproject.toml", r"tool\.(uv|poetry\.source|pdm\.source)\."),
    _File(toml, "Pipfile", r"source\."),
    _File(toml, "uv.toml bunfig.toml"),
    _File(lines, "requirements.txt requirements-dev.txt", r"-[if]$|--(extra-)?index-url|--find-links"),
    _File(lines, ".npmrc .yarnrc"),
    _File(yaml, ".yarnrc.yml .condarc .bundle/config"),
    _File(yaml, "environment.yml environment.yaml", "channels"),
    _File(toml, ".cargo/config.toml .cargo/config", r"(registries|registry|source)\."),
    _File(maven, "pom.xml"),
    _File(gradle_script, "build.gradle build.gradle.kts settings.gradle settings.gradle.kts"),
    _File(gradle_properties, "gradle/wrapper/gradle-wrapper.properties"),
    _File(lines, "Gemfile", "source$"),
    _File(formats.git_config, ".gitmodules", r"submodule\..*\.url$"),
)
_VARIABLES = re.compile(
    r"(pip|uv|poetry|pdm|npm_config|yarn|bun_config|corepack|cargo|rustup|conda|mamba|bundle)_.*"
    r"|go(proxy|sumdb|private|noproxy)|hf_endpoint|playwright_download_host|nvm_nodejs_org_mirror"
)
_NOT_A_SOURCE = re.compile(r"no.?proxy$|(^|[._-])(init|publish)[._-]|token|password")
_PROXY_KEY = re.compile(r"(?<!go)proxy$|proxy_servers\.")
_URL = re.compile(r"""\b(?:https?|ssh|git)://[^\s,|"']+""", re.IGNORECASE)
_SCP_ADDRESS = re.compile(r"[\w.-]+@([\w.-]+):.*")


class Found(NamedTuple):
    hosts: set[str]
    """As patterns."""
    proxies: list[str]


def users_own(env: Mapping[str, str], project: Path, warn: Warn) -> Found:
    """Return what the user's variables and files name, less files in the project, which cells write."""
    pairs = [(name.lower(), value) for name, value in env.items() if _VARIABLES.fullmatch(name.lower())]
    is_home = Path(env.get("HOME", "/")).resolve().is_relative_to(project)
    for file in _USERS_FILES:
        for path in paths(file.places, env):
            if is_home or not path.resolve().is_relative_to(project):
                pairs += [(key, _expand(value, env)) for key, value in _read(path, file, warn)]
    proxies = [value for key, value in pairs if _is_proxy(key)]
    return Found(set(_hosts(pairs)), proxies)


def asked_for(project: Path, warn: Warn) -> dict[str, bool]:
    """Return the hosts that a project's files name, as claims for the user to trust."""
    hosts = set[str]()
    for file in _PROJECTS_FILES:
        for name in file.places.split():
            hosts.update(_hosts(_read(project / name, file, warn)))
    others = (host for host in sorted(hosts) if not (patterns.is_local(host) or host in REGISTRIES))
    return {claim(host): True for host in others}


def claim(host: str) -> str:
    """Return the key under which the user trusts a project with a host."""
    return f"host {host}"


def paths(places: str, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the paths among `places` whose variables are set, or have a usual value."""
    known = {name: tool_path(env, name) for name in ("CARGO_HOME", "GRADLE_USER_HOME")}
    known["XDG_CONFIG_HOME"], known["APPLICATION_SUPPORT"] = config_folders(env)
    known |= {name: value for name, value in env.items() if value}
    for place in places.split():
        path = _expand(place.replace("~", "$HOME"), known)
        if path.startswith("/"):
            yield Path(path)


def _read(path: Path, file: _File, warn: Warn) -> list[tuple[str, str]]:
    try:
        return [(key, value) for key, value in formats.read(path, file.parse) if re.match(file.keys, key)]
    except UsageError as error:
        warn(f"{error} The hosts that it names are not on the network's allow-list.")
        return []


def _expand(text: str, env: Mapping[str, str]) -> str:
    return string.Template(text.replace("${env.", "${")).safe_substitute(env)


def _is_proxy(key: str) -> bool:
    return bool(_PROXY_KEY.search(key)) and not _NOT_A_SOURCE.search(key)


def _hosts(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    for key, value in pairs:
        if key in ("goprivate", "gonoproxy"):
            yield from _module_hosts(value)
            continue
        urls = [key] if key.startswith("//") else []  # as in npm's `//host/:_authToken`
        if not (_is_proxy(key) or _NOT_A_SOURCE.search(key)):
            urls += _URL.findall(value)
            if match := _SCP_ADDRESS.fullmatch(value):
                urls.append(f"//{match[1]}")
        yield from filter(None, map(patterns.host_of, urls))


def _module_hosts(prefixes: str) -> Iterator[str]:
    """Yield the hosts of Go's private modules, which it fetches without a proxy."""
    for prefix in prefixes.split(","):
        host = prefix.strip().partition("/")[0].lower()
        if "." in host.removeprefix("*.") and patterns.canonical(host.removeprefix("*.")):
            yield host
