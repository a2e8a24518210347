"""What an editor may ask. The SDK calls each method with the request's fields."""

import asyncio
import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import acp
from acp import schema

from whorl import __version__
from whorl.client import methods
from whorl.client.concurrent import AsyncioClient
from whorl.core.errors import MissingExtra, MissingKey, UsageError, WhorlError
from whorl.core.home import Home
from whorl.core.stubs import Json
from whorl.frontends.acp.editor_session import EditorSession

_NEEDS_SIGN_IN = -32000
_INVALID = -32602
_FAILED = -32603
_PAGE = 100
_LOGIN = schema.TerminalAuthMethod(
    id="login",
    name="Log in to a model provider",
    description="Store a provider's key, or sign in with a browser.",
    args=["--login"],
)


class Methods:
    def __init__(self, home: Home, opening: Json) -> None:
        self._home = home
        self._opening = opening
        self._daemon = AsyncioClient(home)
        self._sessions: dict[str, EditorSession] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        has_terminal = client_capabilities and client_capabilities.auth and client_capabilities.auth.terminal
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="whorl", title="Whorl", version=__version__),
            auth_methods=[_LOGIN] if has_terminal else [],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def authenticate(self, method_id: str, **_: Any) -> schema.AuthenticateResponse:
        """Accept the one method. Its work is done in the terminal, and keys are read when they are needed."""
        if method_id != _LOGIN.id:
            raise acp.RequestError(_INVALID, f"There is no sign-in method {method_id}. There is {_LOGIN.id}.")
        return schema.AuthenticateResponse()

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any], **_: Any) -> schema.NewSessionResponse:
        with _explained():
            session = await self._open(cwd, mcp_servers, None)
            return schema.NewSessionResponse(session_id=session.name, config_options=await session.options())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any], **_: Any
    ) -> schema.LoadSessionResponse:
        with _explained():
            if session := self._sessions.get(session_id):
                await session.replay()
            else:
                session = await self._open(cwd, mcp_servers, session_id)
            session.greet()
            await session.flush()
            return schema.LoadSessionResponse(config_options=await session.options())

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        with _explained():
            session = self._session(session_id)
            await session.choose(config_id, value)
            return schema.SetSessionConfigOptionResponse(config_options=await session.options())

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _explained():
            if cursor and not re.fullmatch(r"[0-9]{1,9}", cursor):
                raise UsageError("That cursor is not one that session/list gave.")
            rows = await self._daemon.ask(methods.list_sessions(self._opening.get("session_dir")))
        place = cwd and os.path.realpath(cwd)
        start = int(cursor or 0)
        rows = [row for row in rows if row["cwd"] and place in (None, row["cwd"])]
        rows.sort(key=lambda row: -row["updated"])
        sessions = [
            schema.SessionInfo(
                session_id=row["id"],
                cwd=cwd or row["cwd"],
                title=row["name"] or row["title"] or None,
                updated_at=datetime.fromtimestamp(row["updated"], UTC).isoformat(),
            )
            for row in rows[start : start + _PAGE]
        ]
        following = str(start + _PAGE) if start + _PAGE < len(rows) else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=following)

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        with _explained():
            return await self._session(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            session.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        with _explained():
            session = self._session(session_id)
            del self._sessions[session_id]
            await session.close()
        return schema.CloseSessionResponse()

    def answered(self, result: Any) -> None:
        """Greet a session once an answer has named it. An editor drops updates that come earlier."""
        session = self._sessions.get(result.get("sessionId", "")) if isinstance(result, dict) else None
        if session:
            session.greet()

    def cancel_all(self) -> None:
        for session in self._sessions.values():  # soon, so that a prompt that has just come is among them
            asyncio.get_running_loop().call_soon(session.cancel)

    async def close(self) -> None:
        await asyncio.gather(self._daemon.close(), *(session.close() for session in self._sessions.values()))

    def _session(self, name: str) -> EditorSession:
        if name not in self._sessions:
            raise UsageError(f"The session {name} is not open here. Send session/load first.")
        return self._sessions[name]

    async def _open(self, cwd: str, servers: Sequence[Any], name: str | None) -> EditorSession:
        if not os.path.isabs(cwd):
            raise UsageError(f"The directory must be an absolute path, and {cwd!r} is not.")
        opening = self._opening | {"cwd": cwd, "mcp_servers": dict(map(_server, servers))}
        if name is not None:
            opening |= {"resume": name, "unlisted": False}
        session = EditorSession(self._home, self._client)
        try:
            await session.open(opening)
        except BaseException:
            await session.close()
            raise
        self._sessions[session.name] = session
        return session


def _server(server: Any) -> tuple[str, Json]:
    """Return an MCP server's name and settings, as `mcp.json` has them."""
    name = re.sub(r"[^\w .-]+", "-", server.name).lstrip(" .-")[:80] or "server"
    match server:
        case schema.McpServerStdio():
            env = {variable.name: variable.value for variable in server.env}
            return name, {"command": server.command, "args": server.args, "env": env}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {header.name: header.value for header in server.headers}
            return name, {"type": server.type, "url": server.url, "headers": headers}
    raise UsageError(f"The MCP server {name} must use stdio, http or sse.")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turn Whorl's errors into the protocol's."""
    try:
        yield
    except (MissingKey, MissingExtra) as error:  # with no key at all, the embedded model is what is missing
        raise acp.RequestError(_NEEDS_SIGN_IN, str(error)) from None
    except (WhorlError, OSError) as error:
        raise acp.RequestError(_INVALID if isinstance(error, UsageError) else _FAILED, str(error)) from None
