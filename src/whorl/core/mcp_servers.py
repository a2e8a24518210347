"""MCP servers as people define them, in the home's `mcp.json` and a project's `.mcp.json`."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote

import msgspec
from msgspec import Meta, Struct

from whorl.core import jsonfile, trust
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.secrets.values import is_secret_setting
from whorl.core.text import encodable
from whorl.core.urls import is_valid_url

Warn = Callable[[str], None]

NAME = r"[\w@][\w .@/:+()-]{0,79}"
SECTIONS = ("mcpServers", "servers")
"""The second is VS Code's."""

_TYPES = {"stdio": "stdio", "local": "stdio", "sse": "sse"}
_TYPES |= dict.fromkeys(("http", "streamablehttp", "remote"), "http")
_SYNONYMS = {"serverUrl": "url", "httpUrl": "url", "transport": "type", "environment": "env"}
_VARIABLE = re.compile(r"\$\{(?:env:)?([^{}]*?)(?::-([^{}]*))?\}|(?:^|(?<= ))\$([A-Z_][A-Z0-9_]*)$")
_HEADER = r"[\w!#$%&'*+.^`|~-]+"


class OAuth(Struct, frozen=True, rename="camel", omit_defaults=True):
    client_id: str | None = None
    client_secret: str | None = None
    issuer: str | None = None
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    scopes: tuple[str, ...] | str | None = None


class Server(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A server's definition, as in docs/programming/mcp.md. Other programs' keys are skipped."""

    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    oauth: OAuth = OAuth()
    sandbox: bool = True
    timeout_seconds: Annotated[float, Meta(gt=0, le=1e9)] = 120
    disabled: bool = False
    enabled: bool = True

    def __repr__(self) -> str:
        return "Server(...)"

    def secrets(self) -> Iterator[str]:
        """Yield the values whose name, or place in an address, shows them to be secrets."""
        named = [*self.env.items(), *self.headers.items(), ("secret", self.oauth.client_secret or "")]
        for argument, following in itertools.pairwise((*self.args, "")):
            flag, equals, value = argument.partition("=")
            if flag.startswith("--"):
                named.append((flag, value if equals else following))
        named += parse_qsl(self.url.partition("?")[2])
        for name, value in named:
            if is_secret_setting(name) and value.strip() and not value.startswith(("/", "http:", "https:")):
                yield from (value.strip(), value.split()[-1])
        for text in (self.url, *self.args, *self.env.values()):
            if password := re.search(r"://[^/:]*:([^/]+)@", text):
                yield from (password[1], unquote(password[1]))


class Defined(Struct, frozen=True):
    """A server's definition as it is written, with its name and where it comes from."""

    name: str
    written: Server
    scope: str
    """`user`, `project` or `editor`."""
    is_trusted: bool = True

    @property
    def is_on(self) -> bool:
        return self.written.enabled and not self.written.disabled

    @property
    def is_usable(self) -> bool:
        return self.is_on and self.is_trusted

    @property
    def state(self) -> str:
        if not self.is_on:
            return "disabled"
        return "ready" if self.is_trusted else "not trusted"

    def secret_variables(self) -> set[str]:
        written = "" if self.scope == "editor" else msgspec.json.encode(self.written).decode()
        return {name for name in re.findall(r"\$(?:\{(?:env:)?)?(\w+)", written) if is_secret_setting(name)}

    def secrets(self, env: Mapping[str, str], root: Path) -> set[str]:
        # A path, as in SSH_AUTH_SOCK, is no secret.
        values = (env.get(name, "") for name in self.secret_variables())
        found = {encodable(value) for value in values if value[:1] not in ("/", "")}
        try:
            return found | set(self.resolve(env, root).secrets())
        except UsageError:  # which its first call reports
            return found | {secret for secret in self.written.secrets() if "$" not in secret}

    def resolve(self, env: Mapping[str, str], root: Path) -> Server:
        """Return the definition with its variables expanded. Raises `UsageError`."""
        known = {"workspaceFolder": str(root), "CLAUDE_PROJECT_DIR": str(root)}
        known |= {"userHome": env.get("HOME", ""), **env}

        def replace(match: re.Match[str]) -> str:
            if match[3]:  # it may be meant for a shell, or be a password
                return known.get(match[3], match[0])
            if match[1] not in known and match[2] is None:
                problem = f"needs the variable {match[1]}, which is not set"
                raise UsageError(f"The MCP server {self.name} {problem}.")
            return known.get(match[1]) or match[2] or ""

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(inner) for key, inner in value.items()}
            if isinstance(value, tuple):
                return list(map(expand, value))
            if not isinstance(value, str) or self.scope == "editor":
                return value
            return encodable(_VARIABLE.sub(replace, re.sub(r"^~(?=/|$)", "${HOME}", value)))

        server = msgspec.convert(expand(msgspec.to_builtins(self.written)), Server)
        if problem := _fault_of(server):
            raise UsageError(f"The MCP server {self.name} {problem}.")
        return server


def project_file(root: Path) -> Path:
    return root / ".mcp.json"


def parse(name: str, written: Any, source: str) -> Server:
    """Check a server's definition, and bring other programs' spellings to Whorl's. Raises `UsageError`."""
    source = f"{source}, server {name!r}"
    if not re.fullmatch(NAME, name):
        raise UsageError(f"{source}: name it with up to 80 letters, digits and dashes.")
    if not isinstance(written, dict):
        raise UsageError(f'{source}: write {{"command": ...}} or {{"url": ...}}.')
    text = json.dumps(written, ensure_ascii=False)
    if encodable(text) != text:
        raise UsageError(f"{source}: it holds a character that is not valid Unicode.")
    fields = {_SYNONYMS.get(key) or str(key): value for key, value in written.items() if value is not None}
    by_stem = {_stem(key): key for key in Server.__struct_encode_fields__}
    for key in fields.keys() - by_stem.values():
        if meant := by_stem.get(_stem(key)):
            raise UsageError(f"{source}: unknown key {key!r}. Did you mean {meant}?")
    command = fields.get("command")
    if isinstance(command, list) and command and "args" not in fields:
        fields |= {"command": command[0], "args": command[1:]}
    for key in fields.keys() & {"args", "env", "headers"}:
        fields[key] = _as_text(fields[key])
    server = jsonfile.convert(fields, Server, source)
    kind = _TYPES.get(re.sub(r"[-_ ]", "", server.type.lower()) or ("http" if server.url else "stdio"))
    if kind is None:
        raise UsageError(f"{source}: the type must be stdio, http or sse, not {server.type!r}.")
    if not (server.command if kind == "stdio" else server.url).strip() or (server.command and server.url):
        raise UsageError(f"{source}: give either a `command`, for stdio, or a `url`, for http or sse.")
    if server.oauth.client_secret and not (server.oauth.issuer and server.oauth.client_id):
        raise UsageError(f"{source}: a `clientSecret` needs its `clientId`, and the `issuer` that it is for.")
    return msgspec.structs.replace(server, type=kind, command=server.command.strip(), url=server.url.strip())


def section(path: Path) -> tuple[str, dict[str, Any]]:
    """Return the key under which a file has its servers, and those servers. Raises `UsageError`."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{path} is not a file.")
    whole = jsonfile.read_object(path)
    key = next((key for key in SECTIONS if key in whole), SECTIONS[0])
    servers = whole.get(key, {})
    if not isinstance(servers, dict) or (key not in whole and whole.keys() - {"inputs"}):
        raise UsageError(f'{path} must have the form {{"{key}": {{"NAME": {{...}}}}}}.')
    return key, servers


def asked_for(root: Path, warn: Warn) -> dict[str, Any]:
    """Return the project's servers in the form in which the user is asked to trust them."""
    claims: dict[str, Any] = {}
    for name, server in _read(project_file(root), warn):
        claims |= claim(name, server)
    return claims


def claim(name: str, server: Server) -> dict[str, Any]:
    """Return a server in the form in which `trust.json` records it."""
    return {f"MCP server {name}": msgspec.json.decode(msgspec.json.encode(server))}


def defined(home: Home, root: Path, warn: Warn) -> list[Defined]:
    """List the user's servers, then the project's. A faulty one is left out with a warning."""
    servers = [Defined(name, server, "user") for name, server in _read(home.mcp_servers, warn)]
    for name, server in _read(project_file(root), warn):
        servers.append(Defined(name, server, "project", trust.is_trusted(home, root, claim(name, server))))
    return servers


def usable(servers: list[Defined]) -> dict[str, Defined]:
    """Return the enabled and trusted servers by name. Of two with one name, the later wins."""
    return {server.name: server for server in servers if server.is_usable}


def _read(path: Path, warn: Warn) -> Iterator[tuple[str, Server]]:
    try:
        written = section(path)[1]
    except UsageError as error:
        return warn(str(error))
    for name, server in written.items():
        try:
            yield name, parse(name, server, str(path))
        except UsageError as error:
            warn(encodable(str(error)))


def _stem(key: str) -> str:
    return re.sub(r"[-_ ]", "", key.lower()).removesuffix("s")


def _as_text(values: Any) -> Any:
    """Turn numbers and booleans into text, since people leave the quotes off ports and switches."""

    def text(value: Any) -> Any:
        return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value

    if isinstance(values, dict):
        return {name: text(value) for name, value in values.items() if value is not None}
    return [text(value) for value in values] if isinstance(values, list) else values


def _fault_of(server: Server) -> str | None:
    """Say what is wrong with a definition, if anything, without showing a value, which may be secret."""
    for name, value in server.headers.items():
        if not (re.fullmatch(_HEADER, name, re.ASCII) and re.fullmatch(r"[ -~]*", value.strip())):
            return f"has a character in the header {name!r} that HTTP does not allow"
    if server.type == "stdio":
        words = (server.command, server.cwd, *server.args, *server.env, *server.env.values())
        return "has a null character in its definition" if "\0" in "".join(words) else None
    return None if is_valid_url(server.url) else "needs an address that starts with http:// or https://"
