"""Yarn 2 and later: the tokens and passwords in `~/.yarnrc.yml`."""

import re
from typing import Any

from whorl.models.network import public
from whorl.safety.credentials.credential import STAND_IN, Login
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools import npm

Table = dict[str, Any]


def find(scan: ConfigScan) -> None:
    """Record the logins, and put a copy with stand-in tokens in the file's place."""
    path = f"{scan.home}/.yarnrc.yml"
    text = scan.read_store(path)
    if not text:
        return
    import yaml  # slow to load

    try:
        settings = yaml.load(text, yaml.BaseLoader) or {}
    except yaml.YAMLError:  # whose message may quote a token
        settings = None
    if not isinstance(settings, dict):
        scan.report_malformed(path, "`yarn config` says where")
        return
    _replace_logins(scan, settings, path)
    scan.give_file("yarnrc.yml", yaml.safe_dump(settings, sort_keys=False), in_place_of=path)


def _replace_logins(scan: ConfigScan, settings: Table, path: str) -> None:
    default = settings.get("npmRegistryServer", npm.YARNS_MIRROR)
    tables = [(default, settings), *_tables(settings, "npmRegistries").items()]
    for scope in _tables(settings, "npmScopes").values():
        tables.append((scope.get("npmRegistryServer", default), scope))
    for registry, table in tables:
        url = _expanded(scan, registry)
        if login := _take_login(scan, table):
            npm.add_registry(scan, npm.without_scheme(public(url)), login, path, [url])
            table["npmAuthToken"] = STAND_IN
            scan.proxy_variables |= {"YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"}  # it ignores the usual ones
    if scan.proxy_variables and "httpsCaFilePath" in settings:
        scan.trust(_expanded(scan, settings["httpsCaFilePath"]))
        settings["httpsCaFilePath"] = scan.bundle_path


def _tables(settings: Table, name: str) -> dict[str, Table]:
    tables = settings.get(name)
    if not isinstance(tables, dict):
        return {}
    return {key: table for key, table in tables.items() if isinstance(table, dict)}


def _take_login(scan: ConfigScan, table: Table) -> Login | None:
    """Remove the secrets from a table, and return the login that they make."""
    token = _expanded(scan, table.pop("npmAuthToken", ""))
    identity = _expanded(scan, table.pop("npmAuthIdent", ""))
    if token:
        return Login.token(token)
    user, is_pair, password = identity.partition(":")
    if is_pair:
        return Login.basic(user, password)
    return Login.token(identity, "Basic") if identity else None


def _expanded(scan: ConfigScan, value: object) -> str:
    """Fill in `${NAME}` and `${NAME:-fallback}`."""
    variable = r"\$\{(\w+)(?::?-([^}]*))?\}"
    return re.sub(variable, lambda match: scan.env.get(match[1]) or match[2] or "", str(value))
