"""The SDK's client for one server, and its faults in words. The daemon never imports this."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client import oauth
from mcp.client.session import ElicitationFnT
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from whorl import __version__
from whorl.core.errors import WhorlError
from whorl.core.mcp_servers import Server
from whorl.models import network
from whorl.models.credentials import browser

_PATIENCE = 30.0


def client(transport: Any, server: Server, elicit: ElicitationFnT | None = None) -> Client:
    """Return the SDK's client. It checks no result, since one that breaks its schema is still of use."""
    return Client(
        transport,
        client_info=Implementation(name="whorl", version=__version__),
        mode="legacy" if server.type == "sse" else "auto",
        validate_tool_results=False,
        cache=None,
        elicitation_callback=elicit,
    )


def program(server: Server, errors: TextIO) -> Any:
    parameters = StdioServerParameters(
        command=server.command, args=list(server.args), env=server.env, cwd=server.cwd
    )
    return stdio_client(parameters, errors)


def explain(error: BaseException, name: str, status: int | None = None) -> str:
    """Return why a server could not be used. `status` is that of the HTTP answer that refused a request."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, oauth.AuthorizationRequiredError):
        return f"it needs a sign-in. The user can run `whorl mcp login {name}`"
    return f"{_reason(error)} (HTTP status {status})" if status else _reason(error)


def _reason(error: BaseException) -> str:
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return f"{error.issuer} registers no clients by itself, so the server needs an `oauth.clientId`"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error).strip().rstrip(".") or type(error).__name__


class RemoteServer:
    """A server at an address, and the user's sign-in there."""

    def __init__(self, server: Server, env: Mapping[str, str], tokens: Path) -> None:
        self.refusal: int | None = None
        """The status of the latest answer to a request, if that was an error."""
        self.tokens: set[str] = set()
        self._server = server
        self._route = network.route(server.url, env)
        self._tls = network.trust(self._route.certificates)
        self._store = oauth.FileOAuthStore(tokens, encryption_key=None)

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Any]:
        server = self._server
        headers = {name: value.strip() for name, value in server.headers.items()}
        has_own = "authorization" in map(str.lower, headers) or urlsplit(server.url).username
        auth = None if has_own else await self._auth()

        def http(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return self._http(headers=headers, auth=auth, event_hooks={"response": [self._note_response]})

        if server.type == "sse":
            async with sse_client(server.url, httpx_client_factory=http, max_sse_event_size=None) as streams:
                yield streams
        else:
            async with (
                http() as opened,
                streamable_http_client(server.url, http_client=opened, max_sse_event_size=None) as streams,
            ):
                yield streams

    async def sign_in(self, visit: browser.Visit) -> None:
        challenge = None
        try:
            async with client(self.connect(), self._server) as connected:
                await connected.list_tools()
        except* oauth.AuthorizationRequiredError as group:
            challenge = getattr(group.exceptions[0], "challenge", None)
        auth = await self._auth()
        session = secrets.token_hex(16)
        async with browser.listening(self._server.oauth.callback_port) as callback:
            # A client that was registered by hand has one fixed address, and this is the usual one.
            fixed = self._server.oauth.client_id and f"http://localhost:{callback.port}/callback"
            address = fixed or f"http://127.0.0.1:{callback.port}/{{issuer_hash}}/callback"
            request = await auth.start_authorization(challenge, session_id=session, redirect_uri=address)
            callback.state = request.state
            if urlsplit(request.url).scheme not in ("http", "https"):
                raise WhorlError("its sign-in page is not on the web")
            answer = await callback.answer(request.url, visit)
        address = dict(parse_qsl(urlsplit(request.url).query))["redirect_uri"]
        await auth.finish_authorization(f"{address}?{urlencode(answer)}", session_id=session)

    async def sign_out(self) -> bool:
        """Delete the user's tokens, and return whether there were any."""
        auth = self._user(oauth.ServerSettings())
        with contextlib.suppress(oauth.OAuthError):  # the tokens must go even if the server is down
            auth = await self._auth()
        had_tokens = await auth.get_tokens() is not None
        await auth.delete_tokens()
        return had_tokens

    async def _auth(self) -> oauth.UserAuth:
        given = self._server.oauth
        registered = None
        if given.client_id:
            plain = self._user(oauth.ServerSettings())
            issuer = given.issuer or (await plain.discover()).authorization_server.issuer
            registered = oauth.RegisteredClient(
                issuer=issuer, client_id=given.client_id, client_secret=given.client_secret
            )
        settings = oauth.ServerSettings(
            client=registered,
            issuer=given.issuer,
            scopes=given.scopes.split() if isinstance(given.scopes, str) else given.scopes,
            allow_fixed_redirect_uri=registered is not None,
        )
        return self._user(settings)

    def _user(self, settings: oauth.ServerSettings) -> oauth.UserAuth:
        url = self._server.url
        app = oauth.OAuthApp(
            "Whorl", store=self._store, server_settings={url: settings}, http_client_factory=self._http
        )
        return app.auth(url, user_id="local")

    def _http(self, **options: Any) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(_PATIENCE, read=None if options else _PATIENCE)  # the host times calls
        return httpx2.AsyncClient(
            proxy=self._route.proxy, verify=self._tls, trust_env=False, timeout=timeout, **options
        )

    async def _note_response(self, response: httpx2.Response) -> None:
        self.tokens.update(response.request.headers.get("Authorization", "").split()[-1:])
        if response.request.method == "POST":
            self.refusal = response.status_code if response.is_error else None
