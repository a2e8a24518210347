"""MCP servers as people define them, in the home's `mcp.json` and a project's `.mcp.json`."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Meta, Struct

from whorl.core import jsonfile, trust
from whorl.core.errors import UsageError
from whorl.core.home import Home
from whorl.core.secrets.values import is_secret_setting
from whorl.core.text import scrub

Warn = Callable[[str], None]

NAME = r"\w[\w .@/:+()-]{0,79}"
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
    """docs/mcp.md describes each of these. The files are shared with other programs, whose keys it skips."""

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
        """The values that their names, or their place in an address, give away as such."""
        flags = zip(self.args, (*self.args[1:], ""), strict=False)
        named = [*self.env.items(), *self.headers.items(), ("secret", self.oauth.client_secret or "")]
        named += [
            flag.partition("=")[::2] if "=" in flag else (flag, after)
            for flag, after in flags
            if flag.startswith("--")
        ]
        named += parse_qsl(self.url.partition("?")[2])
        for name, value in named:
            if is_secret_setting(name) and value.strip() and not value.startswith(("/", "http:", "https:")):
                yield from (value.strip(), value.split()[-1])
        for text in (self.url, *self.args, *self.env.values()):
            if password := re.search(r"://[^/:]*:([^/]+)@", text):
                yield from (password[1], unquote(password[1]))


class Defined(Struct, frozen=True):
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
        return "ready" if self.is_usable else "not trusted" if self.is_on else "disabled"

    def secret_variables(self) -> set[str]:
        written = "" if self.scope == "editor" else msgspec.json.encode(self.written).decode()
        return {name for name in re.findall(r"\$(?:\{(?:env:)?)?(\w+)", written) if is_secret_setting(name)}

    def secrets(self, env: Mapping[str, str], root: Path) -> set[str]:
        # A path, as in SSH_AUTH_SOCK, is no secret.
        values = (env.get(name, "") for name in self.secret_variables())
        found = {scrub(value) for value in values if value[:1] not in ("/", "")}
        try:
            return found | set(self.resolve(env, root).secrets())
        except UsageError:  # which its first call reports
            return found | {each for each in self.written.secrets() if "$" not in each}

    def resolve(self, env: Mapping[str, str], root: Path) -> Server:
        """With its variables expanded. Raises `UsageError`."""
        known = {"workspaceFolder": str(root), "CLAUDE_PROJECT_DIR": str(root)}
        known |= {"userHome": env.get("HOME", ""), **env}

        def replace(match: re.Match[str]) -> str:
            if match[3]:  # it may be meant for a shell, or be a password
                return known.get(match[3], match[0])
            if match[1] not in known and match[2] is None:
                raise UsageError(
                    f"The MCP server {self.name} needs the variable {match[1]}, which is not set."
                )
            return known.get(match[1]) or match[2] or ""

        def expand(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: expand(each) for key, each in value.items()}
            if isinstance(value, tuple):
                return [expand(each) for each in value]
            if not isinstance(value, str) or self.scope == "editor":
                return value
            return scrub(_VARIABLE.sub(replace, re.sub(r"^~(?=/|$)", "${HOME}", value)))

        server = msgspec.convert(expand(msgspec.to_builtins(self.written)), Server)
        if problem := _fault_of(server):
            raise UsageError(f"The MCP server {self.name} {problem}.")
        return server


def project_file(root: Path) -> Path:
    return root / ".mcp.json"


def parse(name: str, written: Any, source: str) -> Server:
    """Raises `UsageError`."""
    source = f"{source}, server {name!r}"
    if not re.fullmatch(NAME, name):
        raise UsageError(f"{source}: name it with up to 80 letters, digits and dashes.")
    if not isinstance(written, dict):
        raise UsageError(f'{source}: write {{"command": ...}} or {{"url": ...}}.')
    if scrub(text := json.dumps(written, ensure_ascii=False)) != text:
        raise UsageError(f"{source}: it holds a character that is not valid Unicode.")
    fields = {_SYNONYMS.get(key) or str(key): value for key, value in written.items() if value is not None}
    for key in fields.keys() - (known := Server.__struct_encode_fields__):
        for meant in (each for each in known if _stem(each) == _stem(key)):
            raise UsageError(f"{source}: unknown key {key!r}. Did you mean {meant}?")
    if isinstance(command := fields.get("command"), list) and command and "args" not in fields:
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
    """The key under which a file has its servers, and those. Raises `UsageError`."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{path} is not a file.")
    whole = jsonfile.read_object(path)
    key = next((each for each in SECTIONS if each in whole), SECTIONS[0])
    if not isinstance(servers := whole.get(key, {}), dict) or (
        key not in whole and whole.keys() - {"inputs"}
    ):
        raise UsageError(f'{path} must have the form {{"{key}": {{"NAME": {{...}}}}}}.')
    return key, servers


def asked_for(root: Path, warn: Warn) -> dict[str, Any]:
    """What trusting the project would cover."""
    return {key: value for each in _read(project_file(root), warn) for key, value in claim(*each).items()}


def claim(name: str, server: Server) -> dict[str, Any]:
    """A server as the record of trust has it."""
    return {f"MCP server {name}": msgspec.json.decode(msgspec.json.encode(server))}


def defined(home: Home, root: Path, warn: Warn) -> list[Defined]:
    """The user's, then the project's. A fault in one is only warned of."""
    return [Defined(*each, "user") for each in _read(home.mcp_servers, warn)] + [
        Defined(*each, "project", trust.is_trusted(home, root, claim(*each)))
        for each in _read(project_file(root), warn)
    ]


def usable(servers: list[Defined]) -> dict[str, Defined]:
    """Of two with one name, the later."""
    return {each.name: each for each in servers if each.is_usable}


def _read(path: Path, warn: Warn) -> Iterator[tuple[str, Server]]:
    try:
        written = section(path)[1]
    except UsageError as error:
        return warn(str(error))
    for name, each in written.items():
        try:
            yield name, parse(name, each, str(path))
        except UsageError as error:
            warn(scrub(str(error)))


def _stem(key: str) -> str:
    return re.sub(r"[-_ ]", "", key.lower()).removesuffix("s")


def _as_text(values: Any) -> Any:
    """People leave the quotes off ports and switches."""

    def text(value: Any) -> Any:
        return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value

    if isinstance(values, dict):
        return {name: text(value) for name, value in values.items() if value is not None}
    return [text(value) for value in values] if isinstance(values, list) else values


def _fault_of(server: Server) -> str | None:
    """It shows no value, since any may hold a secret."""
    for name, value in server.headers.items():
        if not (re.fullmatch(_HEADER, name, re.ASCII) and re.fullmatch(r"[ -~]*", value.strip())):
            return f"has a character in the header {name!r} that HTTP does not allow"
    if server.type == "stdio":
        words = (server.command, server.cwd, *server.args, *server.env, *server.env.values())
        return "has a null character in its definition" if "\0" in "".join(words) else None
    try:
        parts = urlsplit(server.url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return None
    except ValueError:
        pass
    return "needs an address that starts with http:// or https://"
