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
from whorl.core.errors import MissingKey, UsageError, WhorlError
from whorl.core.home import Home
from whorl.frontends.acp.editor_session import Thread

_NEEDS_SIGN_IN, _INVALID, _FAILED = -32000, -32602, -32603
_PAGE = 100


class Methods:
    def __init__(self, home: Home, opening: dict[str, Any]) -> None:
        self._home, self._opening, self._daemon = home, opening, AsyncioClient(home)
        self._threads: dict[str, Thread] = {}

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="whorl", title="Whorl", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any], **_: Any) -> schema.NewSessionResponse:
        with _explained():
            thread = await self._open(cwd, mcp_servers, None)
        return schema.NewSessionResponse(session_id=thread.name)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any], **_: Any
    ) -> schema.LoadSessionResponse:
        with _explained():
            if thread := self._threads.get(session_id):
                await thread.replay()
            else:
                thread = await self._open(cwd, mcp_servers, session_id)
            thread.greet()
            await thread.flush()
        return schema.LoadSessionResponse()

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with _explained():
            if cursor and not re.fullmatch(r"[0-9]{1,9}", cursor):
                raise UsageError("That cursor is not one that session/list gave.")
            rows = await self._daemon.ask(methods.list_sessions(self._opening.get("session_dir")))
        place, start = cwd and os.path.realpath(cwd), int(cursor or 0)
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
            return await self._thread(session_id).prompt(prompt)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self._threads.get(session_id):
            thread.cancel()

    async def close_session(self, session_id: str, **_: Any) -> schema.CloseSessionResponse:
        with _explained():
            thread = self._thread(session_id)
            del self._threads[session_id]
            await thread.close()
        return schema.CloseSessionResponse()

    def answered(self, result: Any) -> None:
        """An editor drops updates for a session until it has been told of that session."""
        if isinstance(result, dict) and (thread := self._threads.get(result.get("sessionId", ""))):
            thread.greet()

    def cancel_all(self) -> None:
        for thread in self._threads.values():  # soon, so that a prompt that has just come is among them
            asyncio.get_running_loop().call_soon(thread.cancel)

    async def close(self) -> None:
        await asyncio.gather(self._daemon.close(), *(thread.close() for thread in self._threads.values()))

    def _thread(self, session: str) -> Thread:
        if session not in self._threads:
            raise UsageError(f"The session {session} is not open here. Send session/load first.")
        return self._threads[session]

    async def _open(self, cwd: str, servers: Sequence[Any], session: str | None) -> Thread:
        if not os.path.isabs(cwd):
            raise UsageError(f"The directory must be an absolute path, and {cwd!r} is not.")
        opening = self._opening | {"cwd": cwd, "mcp_servers": dict(map(_server, servers))}
        thread = Thread(self._home, self._client)
        try:
            await thread.open(
                opening if session is None else opening | {"resume": session, "unlisted": False}
            )
        except BaseException:
            await thread.close()
            raise
        self._threads[thread.name] = thread
        return thread


def _server(server: Any) -> tuple[str, dict[str, Any]]:
    """As `mcp.json` has it."""
    name = re.sub(r"[^\w .-]+", "-", server.name).lstrip(" .-")[:80] or "server"
    match server:
        case schema.McpServerStdio():
            env = {each.name: each.value for each in server.env}
            return name, {"command": server.command, "args": server.args, "env": env}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {each.name: each.value for each in server.headers}
            return name, {"type": server.type, "url": server.url, "headers": headers}
    raise UsageError(f"The MCP server {name} must use stdio, http or sse.")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (WhorlError, OSError) as error:
        is_invalid = isinstance(error, UsageError)
        code = _NEEDS_SIGN_IN if isinstance(error, MissingKey) else _INVALID if is_invalid else _FAILED
        raise acp.RequestError(code, str(error)) from None
