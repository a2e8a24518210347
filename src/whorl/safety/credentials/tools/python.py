"""pip and uv: indexes that sign in with `~/.netrc`, a password in `pip.conf`, or uv's own store."""

import configparser
import io
import re
from collections.abc import Iterator

from msgspec import Struct

from whorl.core.secrets import stores, values
from whorl.core.tool_paths import tool_path
from whorl.models.network import is_loopback, public
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import Credential, Login, Origin, path_of
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools.netrc_file import Netrc

_INDEX_SETTINGS = ("index-url", "extra-index-url", "find-links")
_UV_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_SYSTEM_FILES = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", "/Library/Application Support/pip/pip.conf")
_HOSTS_WITHOUT_INDEXES = ("github.com", "api.github.com", "api.heroku.com", "api.wandb.ai")
"""Common in `~/.netrc` for other reasons. Their TLS need not be opened."""
_URL = re.compile(r"""https?://[^\s"']+""")
_FILES = scopes.downloads(r"-v?\d[^/?]*\.(?:whl|tar\.gz|tar\.bz2|zip)(?:\.metadata)?")
_INDEX_PAGES = scopes.downloads(r"/\+?simple/(?:[\w.-]+/?)?")


class _UvCredential(Struct):
    service: str
    username: str = ""
    password: str = ""
    token: str = ""


class _UvStore(Struct):
    credential: list[_UvCredential] = []


def find(scan: ConfigScan, netrc: Netrc) -> None:
    indexes = _read_pip_settings(scan)
    for name in _UV_VARIABLES:
        indexes += _URL.findall(scan.env.get(name, ""))
    indexes += _URL.findall(scan.read(tool_path(scan.env, "UV_CONFIG_FILE")))
    for url in indexes:
        _add_index(scan, url, netrc.login_for(url))
    _read_uv_store(scan)
    # A project or a command line may name an index too. Only what looks like an index's traffic is signed.
    for host, login in netrc.logins.items():
        if host in _HOSTS_WITHOUT_INDEXES or Origin.of(f"https://{host}") is None:
            continue
        for scheme in ("https", "http") if is_loopback(f"//{host}") else ("https",):
            requests = scopes.any_of(_INDEX_PAGES, _FILES)
            scan.credentials.append(Credential(Origin(scheme, host, None), "", requests, login))


def _read_pip_settings(scan: ConfigScan) -> list[str]:
    """Take the passwords out of the user's settings, and return the indexes that have none."""
    users = _parse(scan, stores.pip_files(scan.env))
    _move_passwords(scan, users)
    if any(values.holds_a_password(scan.read_store(path)) for path in stores.pip_files(scan.env)):
        copy = io.StringIO()
        users.write(copy)
        scan.variables["PIP_CONFIG_FILE"] = scan.give_file("pip.conf", copy.getvalue())
    settings = [*_settings(_parse(scan, list(_SYSTEM_FILES))), *_settings(users)]
    for name, value in scan.env.items():
        if name.startswith("PIP_"):
            settings.append((_normalised(name.removeprefix("PIP_")), value))
    indexes = [url for name, value in settings if name in _INDEX_SETTINGS for url in _URL.findall(value)]
    for name, value in settings:
        if name == "cert":
            scan.trust(value)
        elif name == "trusted-host":
            origins = (Origin.of(f"https://{host}") for host in value.split())
            scan.unverified.update(origin.host for origin in origins if origin)
        elif name == "client-cert":
            for origin in filter(None, map(Origin.of, indexes)):
                scan.client_certificates[origin.host] = (scan.expand(value), None)
    return indexes


def _parse(scan: ConfigScan, paths: list[str]) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser()
    for path in paths:
        try:
            parser.read_string(scan.read_store(path))
        except configparser.Error:  # whose message may quote a password
            scan.report_malformed(path, "`pip config list` says where")
            return configparser.RawConfigParser()
    return parser


def _move_passwords(scan: ConfigScan, parser: configparser.RawConfigParser) -> None:
    """Turn the passwords in indexes' addresses into credentials."""
    for section in parser.values():
        for name, value in section.items():
            if _normalised(name) == "proxy":  # pip needs that password to get out
                continue
            for url in _URL.findall(value):
                if login := _login_in(url):
                    _add_index(scan, public(url), login)
                    section[name] = section[name].replace(url, public(url))


def _login_in(url: str) -> Login | None:
    """Return the login in an address. pip takes a lone token before the `@` as a user with no password."""
    lone = re.match(r"https?://([^/:@]+):?@", url)
    if lone and any(values.url_passwords(url)):
        return Login.basic(lone[1], "")
    return Login.in_url(url)


def _settings(parser: configparser.RawConfigParser) -> Iterator[tuple[str, str]]:
    for section in parser.values():
        for name, value in section.items():
            yield _normalised(name), value


def _normalised(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")


def _read_uv_store(scan: ConfigScan) -> None:
    path = f"{tool_path(scan.env, 'UV_CREDENTIALS_DIR')}/credentials.toml"
    for entry in scan.parse_toml(path, scan.read_store(path), _UvStore).credential:
        login = Login.token(entry.token) if entry.token else Login.basic(entry.username, entry.password)
        _add_index(scan, entry.service, login)


def _add_index(scan: ConfigScan, url: str, login: Login | None) -> None:
    if Origin.of(url):
        scan.add(url, scopes.any_of(scopes.reads_under(path_of(url)), _FILES), login)
