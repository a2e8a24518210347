"""The project's remotes and submodules that are the user's own, and not a cell's."""

import os
import re
from collections.abc import Collection
from urllib.parse import urljoin

from whorl.safety.credentials.credential import Origin, path_of
from whorl.safety.credentials.tools.git import GitSettings, Setting

_REMOTE = re.compile(r"remote\..+\.(?:url|pushurl|lfsurl)|lfs\.(?:url|pushurl)")
_SUBMODULE = re.compile(r"submodule\..+\.url")
_REWRITE = re.compile(r"url\.(.+)\.(insteadof|pushinsteadof)")


def users_own(git: GitSettings, project: str, trusted: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the HTTP and HTTPS remotes, and the submodules. `trusted` are addresses that no cell wrote."""
    if not trusted:
        return [], []
    rules = [setting for setting in git.settings if setting.is_users or _base_of(setting) in trusted]
    settings = [setting for setting in git.settings if setting.value in trusted]
    own = _addresses(_values(settings, _REMOTE), rules)
    submodules = _addresses(_values(settings, _SUBMODULE), rules)
    if os.path.isfile(f"{project}/.gitmodules"):
        listed = _values(git.list_settings("--file", ".gitmodules"), _SUBMODULE)
        listed += [urljoin(f"{url}/", path) for url in own for path in listed if path.startswith(".")]
        # A cell can write this file, so it opens only repositories that have the same owner as a remote.
        submodules += [url for url in _addresses(listed, rules) if _owner(url) in map(_owner, own)]
    return own, submodules


def present(git: GitSettings) -> list[str]:
    """Return the addresses of all the remotes that the project has now, whoever added them."""
    settings = git.list_settings()
    return _addresses(_values(settings, _REMOTE), settings)


def _values(settings: list[Setting], names: re.Pattern[str]) -> list[str]:
    return [setting.value for setting in settings if names.fullmatch(setting.name)]


def _owner(url: str) -> tuple[Origin | None, str]:
    return Origin.of(url), path_of(url).rpartition("/")[0]


def _addresses(urls: list[str], rules: list[Setting]) -> list[str]:
    """Return where git fetches from and pushes to for these addresses, after `url.*.insteadOf`."""
    rewritten = (_rewritten(url, rules, kind) for url in urls for kind in ("insteadof", "pushinsteadof"))
    addresses = (url.rstrip("/").removesuffix("/info/lfs") for url in rewritten)
    return list(dict.fromkeys(filter(Origin.of, addresses)))


def _base_of(setting: Setting, kind: str | None = None) -> str | None:
    """Return what a rule for rewriting addresses puts in, or None if the setting is no such rule."""
    rule = _REWRITE.fullmatch(setting.name)
    return rule[1] if rule and kind in (None, rule[2]) else None


def _rewritten(url: str, rules: list[Setting], kind: str) -> str:
    matching = [rule for rule in rules if _base_of(rule, kind) and url.startswith(rule.value)]
    if not matching:
        return url
    longest = max(matching, key=lambda rule: len(rule.value))
    return f"{_base_of(longest)}{url.removeprefix(longest.value)}"
