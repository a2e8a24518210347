"""A session's credentials, and the variables and files by which its cells come to use them."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from whorl.agent.agent import Agent
from whorl.agent.interfaces import NetworkPolicy
from whorl.core.git import config_variables
from whorl.core.home import project_root
from whorl.core.hosts import patterns
from whorl.core.hosts import remotes as watched_remotes
from whorl.models import network
from whorl.safety.credentials import advice, bundle, remotes
from whorl.safety.credentials.credential import Credential, Login, Origin
from whorl.safety.credentials.discovery import Discovery
from whorl.safety.credentials.signing import Signing
from whorl.safety.credentials.survey import Survey
from whorl.safety.credentials.tools.git import GitSettings
from whorl.safety.network import variables as proxy_variables
from whorl.safety.network.access import Access
from whorl.safety.network.feature import Network
from whorl.safety.network.gateway import Gateway
from whorl.safety.sandbox.confinement.rules import HIDE, WRITE, Rules, at
from whorl.safety.sandbox.grants import Allowances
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
    survey: Survey
    _git: GitSettings

    def __init__(self, root: Agent, rules: Rules, advise: Callable[[str], None]) -> None:
        """Make it before any program of the session's starts, since those can add remotes."""
        self._root, self._rules = root, rules
        self._network = root.feature(Network)
        self._watch = f"{root.log.header.id}/credentials"
        project = project_root(root.cwd)
        trusted = watched_remotes.begin(root.home, project, self._watch)
        self._discovery = Discovery(str(project), trusted, may_push=root.settings.sandbox == "workspace")
        self._for_git = Signing(self, True, root.secrets.add, advise)
        self._for_others = Signing(self, False, root.secrets.add, advise)
        self._network.interceptors.append(self._for_others)
        self._gateways: dict[tuple[Signing, bool], Gateway] = {}
        self._surveyed_for: object = None
        self.certificates = ""
        """As PEM, those that the user trusts."""

    @functools.cached_property
    def authority(self) -> "Authority":
        from whorl.safety.credentials.authority import Authority  # its library is slow to load

        return Authority()

    def refresh(self, rules: Rules | None = None) -> None:
        """Read the user's files again, if they or the session's rights have changed."""
        self._rules = rules or self._rules
        root = self._root
        allowances = root.log.fold(Allowances)
        rights = (self._rules, list(allowances.entries), self._network.is_in_force)
        if rights == self._surveyed_for and self.survey.is_current:
            return
        self._surveyed_for = rights
        self.survey = Survey(root.env, root.log.folder / "credentials", self._is_writable, self._is_shown)
        addresses = list(filter(Origin.of, allowances.targets("credential")))
        self._git = self._discovery.fill(self.survey, addresses)
        self._for_git.forget()
        self._for_others.forget()
        for credential in self._all:
            if isinstance(credential.login, Login):
                root.secrets.add(*credential.login.secrets)
        self._write_files()

    def variables(self) -> dict[str, str]:
        """Return what cells' environment needs, apart from `git_variables`. Without credentials, nothing."""
        survey = self.survey
        variables = dict(survey.variables)
        if _any_has_tls(survey.credentials):
            variables |= bundle.variables(survey)
        elif _any_has_tls(survey.git_credentials) and "GIT_SSL_CAINFO" in survey.env:
            variables["GIT_SSL_CAINFO"] = survey.bundle_path
        if not self._network.is_in_force and (survey.credentials or self._git_would_skip_its_proxy()):
            variables |= proxy_variables.for_proxy(self._gateway(self._for_others).url, survey.env, True)
        if survey.credentials and survey.proxy_variables:
            variables |= dict.fromkeys(survey.proxy_variables, self._gateway(self._for_others).url)
        hosts = {credential.origin.host for credential in self._all}
        if local := set(filter(patterns.is_local, hosts)):
            variables |= _proxy_also_for(local)
        return variables

    @property
    def git_config(self) -> str | None:
        """The file that cells' git is to include, if it needs one."""
        return str(self.survey.folder / "gitconfig") if "gitconfig" in self.survey.files else None

    @property
    def replacements(self) -> dict[str, str]:
        """For the path of each hidden store that has one, the file that cells see there."""
        return {
            store: copy for store, copy in self.survey.replacements.items() if self._rules.get(store) == HIDE
        }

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
            output, self.survey, self._discovery.project, lambda: remotes.present(self._git)
        )

    async def close(self) -> None:
        for gateway in self._gateways.values():
            await gateway.close()
        watched_remotes.end(self._root.home, self._watch)

    @property
    def _has_network(self) -> bool:
        return self._root.feature(NetworkPolicy).allows_network

    @property
    def _all(self) -> list[Credential]:
        return self.survey.credentials + self.survey.git_credentials

    def _write_files(self) -> None:
        survey = self.survey
        if not self._has_network:
            survey.credentials, survey.git_credentials = [], []
        if survey.git_credentials or _any_has_tls(survey.credentials):
            proxy = self._gateway(self._for_git).url if survey.git_credentials else ""
            survey.give_file("gitconfig", self._git.config_for_cells(proxy))
        if _any_has_tls(self._all):
            self.certificates = bundle.users_certificates(survey)
            survey.give_file(
                os.path.basename(survey.bundle_path), self.certificates + self.authority.certificate
            )
        for name, text in survey.files.items():
            _write(survey.folder / name, text.encode(errors="surrogateescape"))

    def _gateway(self, signing: Signing) -> Gateway:
        """Return a proxy that signs in this way, and that reaches only what the session may."""
        key = (signing, self._network.is_in_force)
        if key not in self._gateways:
            access = self._network.access if self._network.is_in_force else _OpenAccess()
            self._gateways[key] = Gateway(access, self._root.env, (), [signing])
        return self._gateways[key]

    def _git_would_skip_its_proxy(self) -> bool:
        """Git obeys the user's NO_PROXY even where a setting names a proxy."""
        env = {**self._root.env, "http_proxy": "proxy.invalid", "https_proxy": "proxy.invalid"}
        urls = (credential.origin.url for credential in self.survey.git_credentials)
        return any(network.route(url, env).proxy is None for url in urls)

    def _is_writable(self, path: str) -> bool:
        """Tell whether a cell could change a file, or the link by which it is named."""
        folder, name = os.path.split(os.path.normpath(path))
        places = (os.path.realpath(path), os.path.join(os.path.realpath(folder), name))
        return any(at(self._rules, place) == WRITE for place in places)

    def _is_shown(self, path: str) -> bool:
        root, real = self._root, os.path.realpath(path)
        allowances = root.log.fold(Allowances)
        opened = (*root.settings.allow_read, *root.settings.allow_write)
        opened += allowances.targets("read") + allowances.targets("write")
        folders = (os.path.realpath(absolute(root, folder)).rstrip("/") for folder in opened)
        return at(self._rules, real) != HIDE and any(
            f"{real}/".startswith(f"{folder}/") for folder in folders
        )


def _write(path: Path, content: bytes) -> None:
    """Write in place, since a mount would go on showing a file that was replaced."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


def _any_has_tls(credentials: list[Credential]) -> bool:
    return any(credential.origin.scheme == "https" for credential in credentials)


def _proxy_also_for(local_hosts: set[str]) -> dict[str, str]:
    """Return the variables that stop exempting these names of this machine from the proxy."""
    exempt = proxy_variables.for_proxy("", {}, True)["no_proxy"].split(",")
    kept = [name for name in exempt if not any(f".{host}".endswith(f".{name}") for host in local_hosts)]
    return dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(kept))
