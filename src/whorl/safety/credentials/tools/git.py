"""Git: asking the user's own credential helpers, outside the sandbox."""

import functools
import os
import shlex
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from msgspec import Struct

from whorl.core.git import Git, config_variables
from whorl.core.tool_paths import tool_path
from whorl.models.network import is_loopback
from whorl.safety.credentials.credential import STAND_IN, Credential, Login, Lookup, Origin, path_of
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools.netrc_file import Netrc

_SECONDS_TO_LIST = 5
_SECONDS_FOR_A_HELPER = 120
"""A keychain may wait for the user to agree."""
_STAND_IN_HELPER = f"!f() {{ echo username=whorl; echo password={STAND_IN}; }}; f"


class Setting(Struct, frozen=True):
    name: str
    value: str
    is_users: bool
    """It comes from the user's or the system's configuration, which no cell can write."""


class GitSettings:
    """Git's configuration, as it applies in the project."""

    def __init__(self, scan: ConfigScan, netrc: Netrc) -> None:
        self._scan, self._netrc = scan, netrc
        folder = f"{tool_path(scan.env, 'XDG_CONFIG_HOME')}/git"
        self._stores = (f"{scan.home}/.git-credentials", f"{folder}/credentials")
        for path in (f"{scan.home}/.gitconfig", f"{folder}/config", *self._stores):
            scan.watch(path)

    @functools.cached_property
    def settings(self) -> list[Setting]:
        return self.list_settings()

    def list_settings(self, *options: str) -> list[Setting]:
        """Run `git config --list`, which starts no program whatever the repository says."""
        git = Git(Path(self._scan.project), self._scan.program_env, disable_hooks=False)
        options = ("--list", "--null", "--show-scope", "--show-origin", *options)
        try:
            listing = git.run_blocking("config", *options, timeout=_SECONDS_TO_LIST).stdout
        except OSError:
            return []
        words = os.fsdecode(listing).split("\0")
        settings = []
        for scope, origin, setting in zip(words[0::3], words[1::3], words[2::3], strict=False):
            name, has_value, value = setting.partition("\n")
            settings.append(Setting(name, value if has_value else "true", self._is_users(scope, origin)))
        return settings

    def add(self, url: str, requests: str) -> None:
        """Record a credential for these requests of cells' git, if the user has a way to sign in."""
        origin, login = Origin.of(url), self.login_for(url)
        if origin and login:
            self._scan.git_credentials.append(Credential(origin, path_of(url), requests, login))
            self._read_connection_settings(origin)

    def login_for(self, url: str) -> Login | Lookup | None:
        """Return what the user's git would sign in with: `~/.netrc`, or else its helpers."""
        if Origin.of(url) is None:
            return None
        if login := self._netrc.login_for(url):
            return login
        settings = self._helper_settings()
        has_helper = any(name.endswith(".helper") and value for name, value in settings)
        return functools.partial(_ask_helpers, self._scan, settings, url) if has_helper else None

    def config_for_cells(self, proxy: str) -> str:
        """Return the settings that send cells' git to the proxy, for the servers that have a credential.

        A helper that gives the stand-in replaces the user's, which would otherwise save it as the password.
        """
        scan = self._scan
        readers = [_reader_of(store) for store in self._stores if scan.is_shown(store)]
        helpers = ["", *readers, _STAND_IN_HELPER]
        lines = []
        for url in sorted({credential.origin.url for credential in scan.git_credentials}):
            lines.append(f'[credential "{url}"]')
            lines += [f"helper = {_quoted(helper)}" for helper in helpers]
            lines += [f'[http "{url}"]', f"proxy = {_quoted(proxy)}", "proxyAuthMethod = basic"]
        # Git LFS never uses a proxy for this machine. With a header it fails, instead of asking for ever.
        for credential in scan.git_credentials:
            if is_loopback(credential.origin.url) and not readers:
                repository = credential.origin.url + quote(credential.path.removesuffix(".git"))
                lines.append(f'[http "{repository}.git/info/lfs"]')
                lines.append(f"extraHeader = Authorization: Bearer {STAND_IN}")
        for url in sorted({credential.origin.url for credential in scan.all_credentials}):
            if url.startswith("https:"):
                lines += [f'[http "{url}"]', f"sslCAInfo = {_quoted(scan.bundle_path)}"]
        return "\n".join(lines) + "\n"

    def _is_users(self, scope: str, origin: str) -> bool:
        if scope in ("local", "worktree"):
            return False
        if not origin.startswith("file:"):
            return True
        path = origin.removeprefix("file:")
        self._scan.watch(path)
        return os.path.isabs(path) and not self._scan.is_writable(path)

    def _helper_settings(self) -> list[tuple[str, str]]:
        """Return the user's settings for helpers, then git's own store, which only a repository may name."""
        users = [(setting.name, setting.value) for setting in self.settings if setting.is_users]
        settings = [(name, value) for name, value in users if name.startswith("credential.")]
        if any(map(os.path.exists, self._stores)):
            settings.append(("credential.helper", "store"))
        return settings

    def _read_connection_settings(self, origin: Origin) -> None:
        scan = self._scan
        chosen = {}
        for setting in self.settings:
            section, _, name = setting.name.rpartition(".")
            applies = section == "http" or Origin.of(section.removeprefix("http.")) == origin
            if setting.is_users and section.startswith("http") and applies:
                chosen[name] = setting.value
        if "proxy" in chosen:
            scan.git_proxies[origin] = chosen["proxy"]
        scan.trust(chosen.get("sslcainfo"))
        skips_verification = chosen.get("sslverify", "").lower() in ("false", "no", "off", "0")
        if "GIT_SSL_NO_VERIFY" in scan.env or skips_verification:
            scan.unverified.add(origin.host)
        if certificate := scan.env.get("GIT_SSL_CERT") or chosen.get("sslcert"):
            key = scan.env.get("GIT_SSL_KEY") or chosen.get("sslkey")
            scan.client_certificates[origin.host] = (scan.expand(certificate), key and scan.expand(key))


async def _ask_helpers(scan: ConfigScan, settings: list[tuple[str, str]], url: str) -> Login | None:
    """Run the user's credential helpers, with no configuration but the given settings."""
    never_ask = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}
    env = scan.program_env | never_ask | config_variables(settings)
    git = Git(Path("/"), env, disable_hooks=False, ignore_user_settings=True, repository="none")
    try:
        done = await git.run("credential", "fill", given=_question(url), timeout=_SECONDS_FOR_A_HELPER)
    except OSError:
        return None
    fields = dict(line.split("=", 1) for line in os.fsdecode(done.stdout).split("\n") if "=" in line)
    return Login.basic(fields.get("username", ""), fields["password"]) if "password" in fields else None


def _question(url: str) -> bytes:
    parts = urlsplit(url)
    fields = {
        "protocol": parts.scheme,
        "host": parts.netloc.rpartition("@")[2],
        "path": path_of(url).lstrip("/"),
        "username": unquote(parts.username or ""),
    }
    lines = (f"{name}={value}\n" for name, value in fields.items() if value and value.isprintable())
    return os.fsencode("".join(lines))


def _reader_of(store: str) -> str:
    """Return a helper that reads a store and never writes to it."""
    return f'!f() {{ test "$1" = get && git credential-store --file {shlex.quote(store)} get; }}; f'


def _quoted(value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
