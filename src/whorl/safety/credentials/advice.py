"""Recognising a tool that lacks a hidden credential, and naming the one command that gives it."""

import os
import re
import ssl
from typing import Literal
from urllib.parse import quote

from whorl.models.network import public
from whorl.safety.credentials import remotes, ssh_agent
from whorl.safety.credentials.credential import Credential, Origin
from whorl.safety.credentials.scan import ConfigScan
from whorl.safety.credentials.tools import cargo
from whorl.safety.credentials.tools.git import GitSettings
from whorl.safety.sandbox.refusals import Advice, Refusal, how_to_lift

# For each store in the user's home, what its tool says without it.
_STORES = {
    ".pypirc": r"Missing '[\w.-]+' section from \S*\.pypirc|Credential not found for|Enter your API token",
    ".npmrc": r"ENEEDAUTH|ERR_PNPM_\w*(?:PUBLISH|AUTH)",
    ".yarnrc.yml": r"YN0041|YN0033",
    ".cargo/credentials.toml": r"no token found.*cargo login",
    ".docker/config.json": r"no basic auth credentials|pull access denied|access to the resource is denied",
    ".aws": r"Unable to locate credentials|config profile \(.*\) could not be found",
    ".config/gcloud": r"gcloud auth (?:application-default )?login|default credentials were not found",
    ".azure": r"run 'az login'",
    ".kube": r"connection to the server localhost:8080 was refused|no configuration has been provided",
    ".config/gh": r"gh auth login",
    ".config/glab-cli": r"glab auth login",
    ".pgpass": r"fe_sendauth: no password supplied",
    ".my.cnf": r"Access denied for user .*\(using password: NO\)",
}
_MUST_BE_WRITABLE = (".config/gcloud", ".azure")
_GIT = re.compile(r"could not read (?:Username|Password) for '(https?://[^'\s]+)'")
_END_OF_REPOSITORY = re.compile(r"/(?:info/refs|info/lfs/.*|git-upload-pack|git-receive-pack)$")
_NOT_SIGNED_IN = re.compile(
    r"(?i)\bE?401\b|unauthori[sz]ed|authenticat|could not read Username|no token found"
)
_CARGO = re.compile(r"no token found for `([\w-]+)`")
_SSH = re.compile(r"Permission denied \(publickey")
_SSH_KEY = re.compile(r"""(?:no such identity: |Load key "|Identity file )(/[^\s:"]+)""")
_URL = re.compile(r"""https?://[^\s'"`<>]+""")


def for_address(url: str) -> Advice:
    text = f"The sandbox does not sign in to {url}. {how_to_lift('credential', url)}"
    is_plain = "?" not in url and "#" not in url
    return Advice(text, Refusal("credential", url.rstrip("/")) if is_plain else None)


def for_store(path: str, right: Literal["read", "write"] = "read") -> Advice:
    text = f"The sandbox hides the credentials in {path}. {how_to_lift(right, path, f'--allow-{right}')}"
    return Advice(text, Refusal(right, os.path.realpath(path)))


def for_certificate(origin: Origin, error: ssl.SSLError) -> Advice:
    cause = error.verify_message if isinstance(error, ssl.SSLCertVerificationError) else error.reason
    return Advice(
        f"The sandbox did not sign in to {origin.url}, since it could not verify that server: {cause}. "
        "If its authority is a private one, the user can name it in SSL_CERT_FILE and start Whorl again."
    )


def for_request(
    origin: Origin, request: str, credentials: list[Credential], for_git: bool, has_stand_in: bool
) -> Advice | None:
    """Explain a request that a server refused, and that none of its `credentials` covers."""
    method, _, target = request.partition(" ")
    path = quote(target.partition("?")[0], safe="/@+~")
    if for_git:
        return for_address(origin.url + _END_OF_REPOSITORY.sub("", path)) if has_stand_in else None
    stores = [credential.store for credential in credentials if credential.store]
    if has_stand_in and stores:
        return for_store(stores[0])
    is_from_netrc = any(credential.origin.port is None for credential in credentials)
    if is_from_netrc and method in ("GET", "HEAD") and not _END_OF_REPOSITORY.search(path):
        return for_address(origin.url + path.rstrip("/").rpartition("/")[0])
    return None


def for_output(output: str, scan: ConfigScan, git: GitSettings) -> Advice | None:
    """Explain output in which a tool fails to sign in."""
    if scan.problems and _NOT_SIGNED_IN.search(output):
        return Advice("\n".join(scan.problems))
    if asked := _GIT.search(output):
        return _for_git(asked[1], _URL.findall(output), remotes.present(git))
    if _SSH.search(output):
        return _for_ssh(output, scan)
    if registry := _CARGO.search(output):
        url = cargo.address_of(cargo.project_indexes(scan).get(registry[1], ""))
        if Origin.of(url):
            return for_address(public(url))
    for name, complaint in _STORES.items():
        path = f"{scan.home}/{name}"
        if os.path.exists(path) and not scan.is_shown(path) and re.search(complaint, output):
            return for_store(path, "write" if name in _MUST_BE_WRITABLE else "read")
    return None


def _for_git(server: str, printed: list[str], present: list[str]) -> Advice | None:
    """Find the repository, of which git names only the server, in the output or among the remotes."""
    origin = Origin.of(server)
    if origin is None:
        return None
    for candidates in (printed, present):
        addresses = {public(url).rstrip("/.,:") for url in candidates if Origin.of(url) == origin}
        repositories = addresses - {origin.url}
        if len(repositories) == 1:
            return for_address(repositories.pop())
    return for_address(origin.url)


def _for_ssh(output: str, scan: ConfigScan) -> Advice | None:
    keys = ssh_agent.private_keys(scan.home)
    keys = [key for key in _SSH_KEY.findall(output) if key in keys] or keys
    keys = [key for key in keys if not scan.is_shown(key)]
    if not keys:
        return None
    if scan.env.get("SSH_AUTH_SOCK"):
        remedy = f"The user can give it to their ssh-agent with `ssh-add {keys[0]}`."
    else:
        remedy = f"The user can let cells sign in with it, unseen, with `/allow credential {keys[0]}`."
    others = f" The other keys are {', '.join(keys[1:])}." if keys[1:] else ""
    refusal = None if scan.env.get("SSH_AUTH_SOCK") else Refusal("credential", os.path.realpath(keys[0]))
    return Advice(f"The sandbox hides the SSH key {keys[0]}. {remedy}{others}", refusal)
