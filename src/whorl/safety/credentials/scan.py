"""One reading of the user's configuration: the credentials in it, and what cells get in their place."""

import functools
import os
import tomllib
from typing import Any, TypeVar

import msgspec

from whorl.agent.agent import Agent
from whorl.core.files import version as file_version
from whorl.core.secrets.named_files import read_small
from whorl.core.text import decode
from whorl.safety.credentials.credential import Credential, Login, Lookup, Origin, path_of
from whorl.safety.sandbox.confinement.paths import is_within
from whorl.safety.sandbox.confinement.rules import HIDE, WRITE, PathRules, rule_at
from whorl.safety.sandbox.grants import Allowances, Grants
from whorl.safety.sandbox.layout import absolute

T = TypeVar("T")


class ConfigScan:
    """What one reading of the user's files found. The modules in `tools` read through it, and fill it."""

    def __init__(self, root: Agent, rules: PathRules, project: str) -> None:
        self._root, self._rules = root, rules
        self.env = root.env
        self.home = root.env.get("HOME", "")
        self.project = project
        self.folder = root.log.folder / "credentials"
        """For files that cells read."""
        self.credentials: list[Credential] = []
        self.git_credentials: list[Credential] = []
        """Those for git alone, which has a proxy of its own so that other programs' TLS is left whole."""
        self.git_proxies: dict[Origin, str] = {}
        """The user's own, from git's settings."""
        self.variables: dict[str, str] = {}
        """For cells' environment."""
        self.files: dict[str, str] = {}
        """The text of each file to be written in `folder`, by name."""
        self.replacements: dict[str, str] = {}
        """For the path of a hidden store, that of the file which cells see there."""
        self.proxy_variables: set[str] = set()
        """Further variables that must name the proxy."""
        self.authorities: list[str] = []
        """The certificates, as PEM, that the user's tools are set to trust."""
        self.certificates = ""
        """As PEM, those and the system's together."""
        self.unverified: set[str] = set()
        """The hosts whose certificates the user's tools are set not to check."""
        self.client_certificates: dict[str, tuple[str, str | None]] = {}
        """For each host that has one, the files with the user's certificate and its key."""
        self.problems: list[str] = []
        self._versions: dict[str, object] = {}

    @property
    def is_current(self) -> bool:
        """Whether every file that was looked for is still as it was."""
        return all(file_version(path) == version for path, version in self._versions.items())

    @property
    def all_credentials(self) -> list[Credential]:
        return self.credentials + self.git_credentials

    @property
    def bundle_path(self) -> str:
        """Where cells find the certificates to trust."""
        return str(self.folder / "authorities.pem")

    @functools.cached_property
    def program_env(self) -> dict[str, str]:
        """The environment for programs that the host runs. No cell can put a program on its PATH."""
        env = self._root.unconfined_env
        folders = env["PATH"].split(os.pathsep)
        safe = [os.path.realpath(folder) for folder in folders if not self.is_writable(folder)]
        return {**env, "PATH": os.pathsep.join(safe) or os.defpath}

    def is_writable(self, path: str) -> bool:
        """Tell whether a cell could change a file, or the link by which it is named."""
        folder, name = os.path.split(os.path.normpath(path))
        places = (os.path.realpath(path), os.path.join(os.path.realpath(folder), name))
        return any(rule_at(self._rules, place) == WRITE for place in places)

    def is_shown(self, path: str) -> bool:
        """Tell whether the user has opened a path to cells."""
        root = self._root
        grants = Grants.of(root.settings, root.log.fold(Allowances), None)
        opened = (os.path.realpath(absolute(root, folder)) for folder in grants.read + grants.write)
        real = os.path.realpath(path)
        return rule_at(self._rules, real) != HIDE and any(is_within(real, folder) for folder in opened)

    def expand(self, path: str) -> str:
        return self.home + path[1:] if path.startswith("~/") else path

    def watch(self, path: str) -> None:
        """Note a file's present version, for `is_current`."""
        self._versions[path] = file_version(path)

    def read(self, path: str) -> str:
        """Return the text of one of the user's files. One that a cell could have written counts as empty."""
        path = self.expand(path)
        if not os.path.isabs(path) or "\0" in path:
            return ""
        self.watch(path)
        if not self._versions[path] or self.is_writable(path):
            return ""
        return decode(read_small(path))

    def read_store(self, path: str) -> str:
        """Return the text of a credential store. One that cells can read counts as empty: tools use it."""
        return "" if self.is_shown(self.expand(path)) else self.read(path)

    def parse_toml(self, path: str, text: str, kind: type[T]) -> T:
        """Return a file's content as a struct, which is empty if the file is malformed."""
        empty: Any = {}
        try:
            return msgspec.convert(tomllib.loads(text), kind)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
            self.report_malformed(path, str(error))
            return msgspec.convert(empty, kind)

    def report_malformed(self, path: str, cause: str) -> None:
        self.problems.append(f"Cells cannot sign in with {path}, which is malformed: {cause}.")

    def add(self, url: str, requests: str, login: Login | Lookup | None, store: str = "") -> None:
        """Record a credential for a server and path, unless the address or the login is missing."""
        origin = Origin.of(url)
        if origin and login:
            self.credentials.append(Credential(origin, path_of(url), requests, login, store))

    def give_file(self, name: str, text: str, in_place_of: str = "") -> str:
        """Have a file written for cells, and return its path.

        Where the system allows, it also takes the place of a hidden store, since some tools give up on a
        file that they cannot read.
        """
        self.files[name] = text
        if in_place_of:
            self.replacements[os.path.realpath(self.expand(in_place_of))] = str(self.folder / name)
        return str(self.folder / name)

    def trust(self, path: str | None) -> None:
        """Record a file of certificates that the user has told a tool to trust."""
        # Unlike other files, it counts wherever it lies: trust alone sends a credential nowhere new.
        path = self.expand(path or "")
        if os.path.isabs(path):
            self.watch(path)
            self.authorities.append(decode(read_small(path)))
