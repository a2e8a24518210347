"""The project's remotes and submodules, as they were when the session began."""

import os
import re
from pathlib import Path
from urllib.parse import urljoin

import msgspec
from msgspec import Struct

from whorl import files
from whorl.features.sandbox.credentials.credential import Origin
from whorl.features.sandbox.credentials.tools.git import Git, Setting
from whorl.models.network import public

_REMOTE = re.compile(r"remote\..+\.(?:url|pushurl|lfsurl|lfspushurl)|lfs\.(?:url|pushurl)")
_SUBMODULE = re.compile(r"submodule\..+\.url")
_REWRITE = re.compile(r"url\.(.+)\.(insteadof|pushinsteadof)")


class Remotes(Struct, frozen=True):
    """HTTP and HTTPS addresses."""

    own: list[str] = []
    submodules: list[str] = []

    @classmethod
    def now(cls, git: Git, project: str) -> "Remotes":
        settings = git.settings
        own = [setting.value for setting in settings if _REMOTE.fullmatch(setting.name)]
        listed = list(settings)
        if os.path.isfile(f"{project}/.gitmodules"):
            listed += git.list_settings(project, "--file", ".gitmodules")
        submodules = [setting.value for setting in listed if _SUBMODULE.fullmatch(setting.name)]
        own = _addresses(own, settings)
        relative = [urljoin(f"{url}/", path) for url in own for path in submodules if path.startswith(".")]
        return cls(own, _addresses(submodules + relative, settings))

    def that_were_there_first(self, record: Path) -> "Remotes":
        """Leave out those that have appeared since the record was made, which a cell may have added."""
        try:
            first = msgspec.json.decode(record.read_bytes(), type=Remotes)
        except FileNotFoundError:
            first = Remotes([public(url) for url in self.own], [public(url) for url in self.submodules])
            files.replace(record, msgspec.json.encode(first), durable=False)
        except msgspec.DecodeError:
            first = Remotes()
        own = [url for url in self.own if public(url) in first.own]
        return Remotes(own, [url for url in self.submodules if public(url) in first.submodules])


def _addresses(urls: list[str], settings: list[Setting]) -> list[str]:
    """Return where git fetches from and pushes to for these addresses, after `url.*.insteadOf`."""
    rewritten = (_rewritten(url, settings, kind) for url in urls for kind in ("insteadof", "pushinsteadof"))
    addresses = (url.rstrip("/").removesuffix("/info/lfs") for url in rewritten)
    return list(dict.fromkeys(filter(Origin.of, addresses)))


def _rewritten(url: str, settings: list[Setting], kind: str) -> str:
    replacements = {}
    for setting in settings:
        rule = _REWRITE.fullmatch(setting.name)
        if rule and rule[2] == kind and url.startswith(setting.value):
            replacements[setting.value] = rule[1]
    if not replacements:
        return url
    longest = max(replacements, key=len)
    return replacements[longest] + url.removeprefix(longest)
