"""An MCP server on the official SDK. Run as a script it speaks stdio; `Site` serves it on loopback."""

import base64
import os
import secrets
import socket
import threading
import time
from typing import Annotated, Any, Literal

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Image, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import BaseModel, Field

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


class Order(BaseModel):
    count: int = Field(ge=1, le=9)
    size: Literal["small", "large"]
    milk: bool
    note: str = "none"


def _ask_for_order() -> Elicit[Order]:
    return Elicit("How do you take it?", Order)


def build(**options: Any) -> MCPServer[Any]:
    server: MCPServer[Any] = MCPServer("shop", log_level="CRITICAL", **options)

    @server.tool()
    def price(item: str, count: int = 1) -> dict[str, int]:
        """What so many of an item cost."""
        if item != "tea":
            raise ToolError(f"We sell no {item}.")
        return {"total": 7 * count, "pid": os.getpid()}

    @server.tool()
    def photo() -> Image:
        return Image(data=base64.b64decode(PIXEL), format="png")

    @server.tool(structured_output=False)
    def header(name: str, context: Context[Any, Any]) -> str:
        request: Any = context.request_context.request
        return str(request.headers[name])

    @server.tool(structured_output=False)
    def order(answer: Annotated[ElicitationResult[Order], Resolve(_ask_for_order)]) -> str:
        return f"{answer.action} {getattr(answer, 'data', '')}".strip()

    @server.resource("shop://hours")
    def hours() -> str:
        """When the shop is open."""
        return "Nine to five"

    @server.resource("shop://logo", mime_type="image/png")
    def logo() -> bytes:
        return base64.b64decode(PIXEL)

    @server.resource("shop://stock/{item}")
    def stock(item: str) -> str:
        return f"3 of {item}"

    @server.prompt()
    def review(item: str, tone: str = "fair") -> str:
        """Review an item."""
        return f"Review <{item}> and be <{tone}>."

    return server


class Issuer:
    """An authorization server whose user agrees to everything."""

    def __init__(self) -> None:
        self.clients: dict[str, OAuthClientInformationFull] = {}
        self.access: dict[str, provider.AccessToken] = {}
        self.refresh: dict[str, provider.RefreshToken] = {}
        self._codes: dict[str, provider.AuthorizationCode] = {}

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: Any, params: provider.AuthorizationParams) -> str:
        asked = params.model_dump(exclude={"state", "scopes"})
        code = secrets.token_hex(16)
        self._codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **asked
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client: Any, code: str) -> provider.AuthorizationCode | None:
        return self._codes.pop(code, None)

    async def load_refresh_token(self, client: Any, token: str) -> provider.RefreshToken | None:
        return self.refresh.pop(token, None)

    async def load_access_token(self, token: str) -> provider.AccessToken | None:
        return self.access.get(token)

    async def exchange_authorization_code(self, client: Any, *_: Any) -> OAuthToken:
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = provider.AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = provider.RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


class Site:
    def __init__(self, issuer: Issuer | None = None, sse: bool = False, port: int = 0) -> None:
        self._socket = socket.create_server(("127.0.0.1", port))
        origin = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.url = f"{origin}/{'sse' if sse else 'mcp'}"
        settings = {"issuer_url": origin, "resource_server_url": self.url, "validate_token_resource": False}
        registration = {"client_registration_options": ClientRegistrationOptions(enabled=True)}
        auth = issuer and AuthSettings.model_validate(settings | registration)
        server = build(auth=auth, auth_server_provider=issuer)
        app = server.sse_app() if sse else server.streamable_http_app()
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()


if __name__ == "__main__":
    build().run()
