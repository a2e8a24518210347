"""`whorl mcp`: the user's and the project's MCP servers."""

import argparse
import asyncio
import json
import logging
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

from whorl.cli.arguments import Parser, seconds
from whorl.core import jsonfile, mcp_servers, trust
from whorl.core.errors import UsageError, WhorlError, suggest
from whorl.core.home import Home, project_root
from whorl.core.mcp_servers import Defined, Server
from whorl.core.secrets.marker import MARKER
from whorl.core.text import escaped_controls, table

_ACTIONS = ("add", "list", "remove", "login", "logout")
_USAGE = """\
whorl mcp add NAME [options] URL
       whorl mcp add NAME [options] -- COMMAND [ARGUMENT ...]
       whorl mcp list [--json]
       whorl mcp remove NAME [--project]
       whorl mcp login|logout NAME"""


def run(words: list[str], home: Home) -> int:
    parser = Parser(prog="whorl mcp", usage=_USAGE, description="Servers whose tools cells can call.")
    flag = parser.add_argument
    flag("action", choices=_ACTIONS, metavar="|".join(_ACTIONS))
    flag("name", nargs="?", metavar="NAME")
    flag("target", nargs="*", metavar="URL|COMMAND")
    flag("--project", action="store_true", help="in the project's .mcp.json, and not in your own mcp.json")
    flag("-e", "--env", action="append", metavar="NAME=VALUE", help="for a command; may hold '${VARIABLE}'")
    flag("-H", "--header", action="append", metavar="'NAME: VALUE'", help="for an address; likewise")
    flag("-t", "--transport", choices=["stdio", "http", "sse"], help="needed only for sse")
    flag("--timeout", type=seconds, metavar="SECONDS", help="for each call; default 120")
    flag("--no-sandbox", action="store_true", help="run the command with all your rights")
    flag("--json", action="store_true")
    options = parser.parse(words)
    root = project_root(Path.cwd())
    options.target += options.literal
    if options.action != "list" and options.name is None:
        parser.error(f"{options.action} needs a server's name")
    if options.action == "list" and options.name:
        parser.error(f"Unknown argument {options.name}")
    if options.action not in ("add", "list") and options.target:
        parser.error(f"Unknown argument {options.target[0]}")
    home.create()
    path = mcp_servers.project_file(root) if options.project else home.mcp_servers
    if options.action == "list":
        _list(home, root, options.json)
    elif options.action == "add":
        print(escaped_controls(_add(home, root, path, options)))
    elif options.action == "remove":
        print(escaped_controls(_remove(home, root, path, options.name)))
    else:
        print(
            escaped_controls(
                asyncio.run(_sign_in_or_out(home, root, options.name, options.action == "login"))
            )
        )
    return 0


def _add(home: Home, root: Path, path: Path, options: argparse.Namespace) -> str:
    name = options.name
    key, present = mcp_servers.section(path)
    if name in present:
        raise UsageError(f"{path} has a server {name} already. Remove it first.")
    written = _definition(options)
    server = mcp_servers.parse(name, written, "The command line")
    defined = Defined(name, server, "project" if options.project else "user")
    if "$" not in json.dumps(written):  # a variable need not be set yet
        defined.resolve(os.environ, root)
    jsonfile.write_member(path, key, name, written, 0o644 if options.project else 0o600)
    if options.project:
        trust.extend(home, root, mcp_servers.claim(name, server))
        if any("$" not in secret for secret in server.secrets()):
            _warn(f"Cells can read the secret in {path}, and so can all who clone it. Write '${{VARIABLE}}'.")
    advice = f" If it needs a sign-in, run `whorl mcp login {shlex.quote(name)}`."
    return f"Added {name} to {path}.{advice if server.url and not server.headers else ''}"


def _definition(options: argparse.Namespace) -> dict[str, Any]:
    """Return a server's definition as `mcp.json` has it."""
    if not options.target:
        raise UsageError("Give the server's address, or -- and its command. See whorl mcp --help.")
    first, *rest = options.target
    written: dict[str, Any]
    if re.match(r"\w+://", first) or options.transport in ("http", "sse"):
        if rest or options.env or options.no_sandbox or options.transport == "stdio":
            raise UsageError("An address takes no arguments, --env or --no-sandbox. Those are for a command.")
        headers = _pairs(options.header, ":", "--header 'NAME: VALUE'")
        written = {"type": options.transport or "http", "url": first, "headers": headers}
    elif options.header:
        raise UsageError("--header is for an address that starts with http:// or https://.")
    else:
        if not options.project:  # it will be started in every project
            first, *rest = (
                os.path.abspath(word) if os.path.isfile(word) and re.search(r"[./]", word) else word
                for word in options.target
            )
        written = {"command": first, "args": rest, "env": _pairs(options.env, "=", "--env NAME=VALUE")}
    written = {key: value for key, value in (written | {"timeoutSeconds": options.timeout}).items() if value}
    return written | ({"sandbox": False} if options.no_sandbox else {})


def _pairs(given: list[str] | None, mark: str, form: str) -> dict[str, str]:
    pairs = [pair.partition(mark) for pair in given or ()]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise UsageError(f"Write {form}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _remove(home: Home, root: Path, path: Path, name: str) -> str:
    key, present = mcp_servers.section(path)
    if name not in present:
        is_projects = any(known.name == name for known in mcp_servers.defined(home, root, lambda _: None))
        hint = " For the project's, add --project." if is_projects and path == home.mcp_servers else ""
        raise UsageError(f"{path} has no server {name}.{hint or suggest(name, present)}")
    jsonfile.write_member(path, key, name, None)
    return f"Removed {name} from {path}."


def _list(home: Home, root: Path, as_json: bool) -> None:
    rows = [
        {
            "name": known.name,
            "scope": known.scope,
            "type": known.written.type,
            "state": known.state,
            "target": _target(known.written),
            "env": list(known.written.env),
            "headers": list(known.written.headers),
        }
        for known in mcp_servers.defined(home, root, _warn)
    ]
    if as_json:
        print(json.dumps(rows))
    elif rows:
        columns = ("name", "scope", "type", "state", "target")
        cells = ([escaped_controls(str(row[column])) for column in columns] for row in rows)
        print("\n".join(table([[*map(str.upper, columns)], *cells])))
    else:
        _warn("There are no MCP servers. `whorl mcp add` defines one.")


def _target(server: Server) -> str:
    shown = server.url or shlex.join((server.command, *server.args))
    for secret in sorted(server.secrets(), key=len, reverse=True):
        if "$" not in secret:  # or it only names a variable
            shown = re.sub(rf"(?<=[=: ']){re.escape(secret)}(?!\w)", MARKER, shown)
    return shown


async def _sign_in_or_out(home: Home, root: Path, name: str, signs_in: bool) -> str:
    found = mcp_servers.defined(home, root, _warn)
    defined = mcp_servers.usable(found).get(name)
    if defined is None:
        state = next((known.state for known in found if known.name == name), None)
        hint = suggest(name, (known.name for known in found))
        raise UsageError(
            f"The MCP server {name} is {state}." if state else f"There is no MCP server {name}.{hint}"
        )
    server = defined.resolve(os.environ, root)
    if not server.url:
        raise UsageError(f"{name} is a command. Only a server at an address has a sign-in.")
    if signs_in and "authorization" in map(str.lower, server.headers):
        raise UsageError(f"{name} has an Authorization header, which it uses in place of a sign-in.")
    from whorl.cli.subcommands.login import visit
    from whorl.features.mcp.connection import require_sdk

    require_sdk()
    from whorl.features.mcp import sdk_client

    logging.disable()
    site = sdk_client.RemoteServer(server, os.environ, home.mcp)
    try:
        if signs_in:
            await site.sign_in(visit)
            return f"Signed in to {name}."
        return f"Signed out of {name}." if await site.sign_out() else f"You were not signed in to {name}."
    except Exception as error:
        reason = sdk_client.explain(error, name)
        raise WhorlError(f"Cannot sign {'in to' if signs_in else 'out of'} {name}: {reason}.") from None


def _warn(text: str) -> None:
    print(escaped_controls(text), file=sys.stderr)
