"""npm, pnpm and Yarn 1: the tokens and passwords in `~/.npmrc`."""

import base64
import json
import re

from whorl.models.network import is_loopback, public
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import STAND_IN, Login, Origin, path_of
from whorl.safety.credentials.scan import ConfigScan

_DEFAULT_REGISTRY = "https://registry.npmjs.org/"
YARNS_MIRROR = "https://registry.yarnpkg.com/"
_LOGIN_FIELDS = ("_authToken", "_auth", "_password", "username")
_OTHER_SECRET = re.compile(r"(?i)(?:^|:)(?:key$|otp$|_auth|_?password)")
"""Also what is meant as a login and is misspelt."""
_FILE_VARIABLES = ("npm_config_userconfig", "NPM_CONFIG_USERCONFIG")
_VARIABLE = re.compile(r"\$\{[^}]+\}")
_NOT_THE_ACCOUNT = r"(?![^?]*/(?:-/npm/v1/(?:tokens|user)|-/user|api/npm/(?:[^/]+/)?auth)(?:[/?]|$))"

Settings = list[tuple[str, str]]


def find(scan: ConfigScan) -> None:
    """Record the logins, and give cells a copy of the file with a stand-in token for each."""
    named = [scan.env[name] for name in _FILE_VARIABLES if scan.env.get(name)]
    path = named[0] if named else f"{scan.home}/.npmrc"
    original = scan.read_store(path)
    if not original:
        return
    settings = _parse(original)
    kept, logins = _separate(scan, settings)
    named_registries = [value for name, value in settings if name.endswith("registry")]
    for registry, login in logins.items():
        add_registry(scan, registry, login, path, named_registries)
        kept.append((f"{registry}:_authToken", STAND_IN))
    _read_tls_settings(scan, settings, list(logins))
    text = "".join(f"{name}={_quoted(value)}\n" for name, value in kept)
    scan.variables |= dict.fromkeys(_FILE_VARIABLES, scan.give_file("npmrc", text, in_place_of=path))


def _parse(text: str) -> Settings:
    """Read npm's dialect of INI. `configparser` cannot: it has no sections, and repeats keys for lists."""
    settings = []
    for line in text.split("\n"):
        name, equals, value = line.partition("=")
        name = _unquoted(name)
        # A line with no value is left out, since it may be a token that was pasted there.
        if name and equals and not line.lstrip().startswith(("#", ";", "[")):
            settings.append((name, _unquoted(value)))
    return settings


def _unquoted(written: str) -> str:
    written = written.strip()
    if len(written) > 1 and written[0] == written[-1] and written[0] in "'\"":
        try:
            return str(json.loads(written))
        except ValueError:
            return written[1:-1]
    before_comment = re.split(r"(?<!\\)[;#]", written)[0]
    return re.sub(r"\\([;#\\])", r"\1", before_comment).strip()


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False) if re.search(r"""[\n;#"'\\]""", value) else value


def _separate(scan: ConfigScan, settings: Settings) -> tuple[Settings, dict[str, Login]]:
    """Return the settings that hold no secret, and the login for each registry, named as `//host/path/`."""
    default = public(dict(settings).get("registry", _DEFAULT_REGISTRY))
    kept: Settings = []
    fields: dict[str, dict[str, str]] = {}
    logins: dict[str, Login] = {}
    for name, value in settings:
        registry, _, field = name.rpartition(":")
        login = Login.in_url(value)
        if field in _LOGIN_FIELDS:
            registry = _expanded(scan, registry or without_scheme(default))
            fields.setdefault(registry, {})[field] = _expanded(scan, value)
        elif field == "registry" and login:
            logins[without_scheme(public(value))] = login
            kept.append((name, public(value)))
        elif not _OTHER_SECRET.search(name):
            kept.append((name, value))
    for registry, found in fields.items():
        login = _login(found)
        if login and registry.startswith("//"):
            logins[registry] = login
    return kept, logins


def _expanded(scan: ConfigScan, value: str) -> str:
    return _VARIABLE.sub(lambda match: scan.env.get(match[0][2:-1].rstrip("?"), ""), value)


def without_scheme(url: str) -> str:
    return re.sub(r"^https?:", "", url).rstrip("/") + "/"


def _login(fields: dict[str, str]) -> Login | None:
    if token := fields.get("_authToken"):
        return Login.token(token)
    if encoded := fields.get("_auth"):
        return Login.token(encoded, "Basic")
    if not (fields.get("username") and fields.get("_password")):
        return None
    try:
        password = base64.b64decode(fields["_password"] + "==").decode()
    except ValueError:
        return None
    return Login.basic(fields["username"], password)


def add_registry(
    scan: ConfigScan, registry: str, login: Login, store: str, named_registries: list[str]
) -> None:
    """Record the login for a registry, given as `//host/path/`.

    Plain HTTP counts only on this machine, or where the user has named a registry so.
    """
    secure, plain = f"https:{registry}", f"http:{registry}"
    if Origin.of(secure) is None:
        return
    path = path_of(secure)
    audits = rf"POST {re.escape(path)}/-/npm/v1/security/(?:advisories/bulk|audits(?:/quick)?)"
    requests = _NOT_THE_ACCOUNT + scopes.any_of(scopes.reads_under(path), scopes.downloads(r"\.tgz"), audits)
    scan.add(secure, requests, login, store)
    if is_loopback(plain) or Origin.of(plain) in map(Origin.of, named_registries):
        scan.add(plain, requests, login, store)
    if Origin.of(secure) == Origin.of(_DEFAULT_REGISTRY):
        scan.add(YARNS_MIRROR, requests, login, store)


def _read_tls_settings(scan: ConfigScan, settings: Settings, registries: list[str]) -> None:
    lowered = {name.lower(): value for name, value in scan.env.items()}
    chosen = dict(settings)
    scan.trust(lowered.get("npm_config_cafile") or _expanded(scan, chosen.get("cafile", "")))
    scan.authorities += [value for name, value in settings if name in ("ca", "ca[]")]
    for registry in registries:
        origin = Origin.of(f"https:{registry}")
        if origin is None:
            continue
        if lowered.get("npm_config_strict_ssl", chosen.get("strict-ssl")) == "false":
            scan.unverified.add(origin.host)
        if certificate := chosen.get(f"{registry}:certfile"):
            scan.client_certificates[origin.host] = (certificate, chosen.get(f"{registry}:keyfile"))
