"""A session's credentials, and the variables and files by which its cells come to use them."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from whorl.agent.agent import Agent
from whorl.core.git import config_variables
from whorl.core.home import project_root
from whorl.core.hosts import patterns
from whorl.models import network
from whorl.safety.credentials import advice, remotes, trusted_certificates
from whorl.safety.credentials.credential import Credential, Login, Origin
from whorl.safety.credentials.discovery import Discovery
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.signing import Signing
from whorl.safety.credentials.tools.git import GitSettings
from whorl.safety.network import variables as proxy_variables
from whorl.safety.network.access import Access
from whorl.safety.network.feature import Network
from whorl.safety.network.gateway import Gateway
from whorl.safety.sandbox.confinement.paths import is_within
from whorl.safety.sandbox.confinement.rules import HIDE, WRITE, PathRules, rule_at
from whorl.safety.sandbox.grants import Allowances, Grants
from whorl.safety.sandbox.layout import absolute

if TYPE_CHECKING:
    from whorl.safety.credentials.authority import Authority


class _OpenAccess(Access):
    """For a session that has the whole network."""

    def __init__(self) -> None:
        super().__init__(tuple)
        self.closed_ports = set()

    def allows(self, host: str) -> bool:
        return True


class SessionCredentials:
    scan: ConfigScan
    _git: GitSettings

    def __init__(self, root: Agent, rules: PathRules, advise: Callable[[str], None]) -> None:
        self._root, self._rules = root, rules
        self._network = root.feature(Network)
        project = project_root(root.cwd)
        trusted = self._network.own_remotes()
        self._discovery = Discovery(str(project), trusted, may_push=root.settings.sandbox == "workspace")
        self._for_git = Signing(lambda: self.authority, root.secrets.add, advise, for_git=True)
        self._for_others = Signing(lambda: self.authority, root.secrets.add, advise, for_git=False)
        self._network.interceptors.append(self._for_others)
        self._gateways: dict[tuple[Signing, bool], Gateway] = {}
        self._scanned_for: object = None

    @functools.cached_property
    def authority(self) -> "Authority":
        from whorl.safety.credentials.authority import Authority  # its library is slow to load

        return Authority()

    def refresh(self, rules: PathRules | None = None) -> None:
        """Read the user's files again, if they or the session's rights have changed."""
        self._rules = rules or self._rules
        root = self._root
        allowances = root.log.fold(Allowances)
        rights = (self._rules, list(allowances.entries), self._network.is_in_force)
        if rights == self._scanned_for and self.scan.is_current:
            return
        self._scanned_for = rights
        self.scan = ConfigScan(root.env, root.log.folder / "credentials", self._is_writable, self._is_shown)
        self._for_git.use(self.scan)
        self._for_others.use(self.scan)
        addresses = list(filter(Origin.of, allowances.targets("credential")))
        self._git = self._discovery.fill(self.scan, addresses)
        for credential in self._all:
            if isinstance(credential.login, Login):
                root.secrets.add(*credential.login.secrets)
        self._write_files()

    def variables(self) -> dict[str, str]:
        """Return what cells' environment needs, apart from `git_variables`. Without credentials, nothing."""
        scan = self.scan
        variables = dict(scan.variables)
        if _any_has_tls(scan.credentials):
            variables |= trusted_certificates.variables(scan)
        elif _any_has_tls(scan.git_credentials) and "GIT_SSL_CAINFO" in scan.env:
            variables["GIT_SSL_CAINFO"] = scan.bundle_path
        if not self._network.is_in_force and (scan.credentials or self._git_would_skip_its_proxy()):
            variables |= proxy_variables.for_proxy(self._gateway(self._for_others).url, scan.env)
        if scan.credentials and scan.proxy_variables:
            variables |= dict.fromkeys(scan.proxy_variables, self._gateway(self._for_others).url)
        hosts = {credential.origin.host for credential in self._all}
        if local := set(filter(patterns.is_local, hosts)):
            variables |= _proxy_also_for(local)
        return variables

    @property
    def git_config(self) -> str | None:
        """The file that cells' git is to include, if it needs one."""
        return str(self.scan.folder / "gitconfig") if "gitconfig" in self.scan.files else None

    @property
    def replacements(self) -> dict[str, str]:
        """For the path of each hidden store that has one, the file that cells see there."""
        copies = self.scan.replacements
        return {store: copy for store, copy in copies.items() if self._rules.get(store) == HIDE}

    def git_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that add to git's settings in a kernel's environment."""
        settings = [("include.path", self.git_config)] if self.git_config else []
        # Git would hand the passwords of Whorl's proxies to the user's helpers, for them to save.
        proxies = {env.get("https_proxy", ""), *(gateway.url for gateway in self._gateways.values())}
        for proxy in sorted(proxies - {"", self._root.env.get("https_proxy")}):
            settings.append((f"credential.{network.public(proxy)}.helper", ""))
        count = env.get("GIT_CONFIG_COUNT", "")
        return config_variables(settings, int(count) if count.isdecimal() else 0) if settings else {}

    def advice_for(self, output: str) -> str | None:
        return advice.for_output(
            output, self.scan, self._discovery.project, lambda: remotes.present(self._git)
        )

    async def close(self) -> None:
        for gateway in self._gateways.values():
            await gateway.close()

    @property
    def _all(self) -> list[Credential]:
        return self.scan.credentials + self.scan.git_credentials

    def _write_files(self) -> None:
        scan = self.scan
        if not self._network.allows_network:
            scan.credentials, scan.git_credentials = [], []
        if scan.git_credentials or _any_has_tls(scan.credentials):
            proxy = self._gateway(self._for_git).url if scan.git_credentials else ""
            scan.give_file("gitconfig", self._git.config_for_cells(proxy))
        if _any_has_tls(self._all):
            scan.certificates = trusted_certificates.users_certificates(scan)
            name = os.path.basename(scan.bundle_path)
            scan.give_file(name, scan.certificates + self.authority.certificate)
        for name, text in scan.files.items():
            _write(scan.folder / name, text.encode(errors="surrogateescape"))

    def _gateway(self, signing: Signing) -> Gateway:
        """Return a proxy that signs in this way, and that reaches only what the session may."""
        key = (signing, self._network.is_in_force)
        if key not in self._gateways:
            access = self._network.access if self._network.is_in_force else _OpenAccess()
            self._gateways[key] = Gateway(access, self._root.env, (), [signing])
        return self._gateways[key]

    def _git_would_skip_its_proxy(self) -> bool:
        """Tell whether NO_PROXY names a git server, since git then ignores its own proxy setting."""
        env = {**self._root.env, "http_proxy": "proxy.invalid", "https_proxy": "proxy.invalid"}
        urls = (credential.origin.url for credential in self.scan.git_credentials)
        return any(network.route(url, env).proxy is None for url in urls)

    def _is_writable(self, path: str) -> bool:
        """Tell whether a cell could change a file, or the link by which it is named."""
        folder, name = os.path.split(os.path.normpath(path))
        places = (os.path.realpath(path), os.path.join(os.path.realpath(folder), name))
        return any(rule_at(self._rules, place) == WRITE for place in places)

    def _is_shown(self, path: str) -> bool:
        """Tell whether the user has opened a path to cells."""
        root = self._root
        grants = Grants.of(root.settings, root.log.fold(Allowances), None)
        opened = (os.path.realpath(absolute(root, folder)) for folder in grants.read + grants.write)
        real = os.path.realpath(path)
        return rule_at(self._rules, real) != HIDE and any(is_within(real, folder) for folder in opened)


def _write(path: Path, content: bytes) -> None:
    """Write in place, since a mount would go on showing a file that was replaced."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


def _any_has_tls(credentials: list[Credential]) -> bool:
    return any(credential.origin.scheme == "https" for credential in credentials)


def _proxy_also_for(local_hosts: set[str]) -> dict[str, str]:
    """Return the variables that stop exempting these names of this machine from the proxy."""
    exempt = proxy_variables.NOT_PROXIED.split(",")
    kept = [name for name in exempt if not any(f".{host}".endswith(f".{name}") for host in local_hosts)]
    return dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(kept))
