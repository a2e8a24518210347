"""A session's credentials, and the variables and files by which its cells come to use them."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from whorl.agent.agent import Agent
from whorl.core.git import config_variables
from whorl.core.hosts import patterns
from whorl.models import network
from whorl.safety.credentials import remotes, scopes, trusted_certificates
from whorl.safety.credentials.credential import Credential, Login, Origin, path_of
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.signing import Signing
from whorl.safety.credentials.tools import cargo, go, hugging_face, npm, python, yarn
from whorl.safety.credentials.tools.git import GitSettings
from whorl.safety.credentials.tools.netrc_file import Netrc
from whorl.safety.network import variables as proxy_variables
from whorl.safety.network.access import Access
from whorl.safety.network.feature import Network
from whorl.safety.network.gateway import Gateway
from whorl.safety.network.routing import Routing
from whorl.safety.sandbox.confinement.rules import HIDE, PathRules
from whorl.safety.sandbox.grants import Allowances
from whorl.safety.sandbox.refusals import Advice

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
    git: GitSettings

    def __init__(self, root: Agent, rules: PathRules, advise: Callable[[Advice], None]) -> None:
        self._root, self._rules = root, rules
        self._network = root.feature(Network)
        self._project = str(root.project)
        self._trusted_remotes = self._network.own_remotes()
        self._remotes: tuple[list[str], list[str]] | None = None
        self._may_push = root.settings.sandbox == "workspace"
        signing = functools.partial(Signing, lambda host: self.authority.context_for(host), root.secrets.add)
        self._for_git = signing(advise, for_git=True)
        self._for_others = signing(advise, for_git=False)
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
        self.scan = ConfigScan(root, self._rules, self._project)
        self._for_git.use(self.scan)
        self._for_others.use(self.scan)
        addresses = list(filter(Origin.of, allowances.targets("credential")))
        self._find_credentials(addresses)
        for credential in self.scan.all_credentials:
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
        hosts = {credential.origin.host for credential in scan.all_credentials}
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

    async def close(self) -> None:
        for gateway in self._gateways.values():
            await gateway.close()

    def _find_credentials(self, allowed: list[str]) -> None:
        """Ask every tool's module for its credentials. `allowed` are the user's further addresses."""
        scan = self.scan
        netrc = Netrc(scan)
        self.git = git = GitSettings(scan, netrc)
        self._add_remotes()
        for url in allowed:
            repositories = scopes.repositories_under(path_of(url))
            git.add(url, scopes.any_of(scopes.git_fetches(repositories), scopes.git_pushes(repositories)))
            scan.add(url, scopes.reads_under(path_of(url)), netrc.entry_for(url))
        python.find(scan, netrc)
        npm.find(scan)
        yarn.find(scan)
        cargo.find(scan, git, allowed)
        go.find(scan, netrc, git)
        hugging_face.find(scan)

    def _add_remotes(self) -> None:
        """Add the credentials for the project's remotes, which stay those that were found first."""
        if self._remotes is None:
            self._remotes = remotes.users_own(self.git, self._project, self._trusted_remotes)
        own, submodules = self._remotes
        for url in own + submodules:
            repository = scopes.repository(path_of(url))
            requests = scopes.git_fetches(repository)
            if self._may_push and url in own:
                requests = scopes.any_of(requests, scopes.git_pushes(repository))
            self.git.add(url, requests)

    def _write_files(self) -> None:
        scan = self.scan
        if not self._network.allows_network:
            scan.credentials, scan.git_credentials = [], []
        if scan.git_credentials or _any_has_tls(scan.credentials):
            proxy = self._gateway(self._for_git).url if scan.git_credentials else ""
            scan.give_file("gitconfig", self.git.config_for_cells(proxy))
        if _any_has_tls(scan.all_credentials):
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
            self._gateways[key] = Gateway(Routing(access, self._root.env), [], [signing])
        return self._gateways[key]

    def _git_would_skip_its_proxy(self) -> bool:
        """Tell whether NO_PROXY names a git server, since git then ignores its own proxy setting."""
        env = {**self._root.env, "http_proxy": "proxy.invalid", "https_proxy": "proxy.invalid"}
        urls = (credential.origin.url for credential in self.scan.git_credentials)
        return any(network.route(url, env).proxy is None for url in urls)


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
