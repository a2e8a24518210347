"""Passing a cell's requests to one server, each signed in if a credential covers it."""

import asyncio
import base64
import contextlib
import re
from typing import Protocol

import h11

from whorl.core.tasks import stop
from whorl.safety.credentials import scopes
from whorl.safety.credentials.credential import STAND_IN, Login, Origin
from whorl.safety.credentials.http_connection import HttpConnection, Upstream
from whorl.safety.credentials.reply_masking import MASK, ReplyMasker
from whorl.safety.network.routing import FOR_THE_PROXY, without

_Response = h11.Response | h11.InformationalResponse
_SWITCHING, _UNAUTHORIZED, _FORBIDDEN = 101, 401, 403
_REFUSALS = (401, 403, 404)
"""Many servers say of something private that it does not exist."""


class Signer(Protocol):
    async def login_for(self, origin: Origin, request: str, has_stand_in: bool) -> Login | None:
        """Return the login to add to a request, if any."""

    def login_was_rejected(self) -> None: ...

    def login_was_missed(self, origin: Origin, request: str, has_stand_in: bool) -> None: ...


class Forwarder:
    """Forwards the requests of one connection. A redirect goes back to the cell, to be checked afresh."""

    def __init__(self, client: HttpConnection, upstream: Upstream, origin: Origin, signer: Signer) -> None:
        self._client, self._upstream, self._origin, self._signer = client, upstream, origin, signer

    async def serve(self, only_once: bool = False) -> None:
        """Serve the connection to its end, or for one request."""
        try:
            while True:
                request = await self._client.receive()
                if not isinstance(request, h11.Request):
                    return
                await self._exchange(request, only_once)
                if only_once or not self._client.is_reusable:
                    return
                self._client.start_again()
        except (OSError, h11.ProtocolError) as error:
            await self._fail(error)
        finally:
            self._client.close()

    async def _exchange(self, request: h11.Request, is_last: bool) -> None:
        """Forward one request, and return its response."""
        path = b"/" + re.sub(rb"^https?://[^/?]*", b"", request.target).removeprefix(b"/")
        fields = dict(request.headers)
        described = scopes.describe(request.method.decode(), path.decode("latin-1"), fields)
        given = fields.get(b"authorization")
        has_stand_in = given is not None and _is_stand_in(given)
        invites_gzip = b"gzip" in fields.get(b"accept-encoding", b"")

        server = await self._upstream.connection()
        headers = without(request.headers.raw_items(), (b"host", *FOR_THE_PROXY))
        login = None
        if given is None or has_stand_in:  # a credential of the program's own is left alone
            headers = without(headers, {b"authorization"})
            login = await self._signer.login_for(self._origin, described, has_stand_in)
        if login:
            headers = without(headers, {b"accept-encoding", b"upgrade"})
            headers.append((b"Accept-Encoding", b"gzip" if invites_gzip else b"identity"))
            headers.append((b"Authorization", login.authorization.encode(errors="surrogateescape")))
        await server.send(self._upstream.route.request(request.method, path, headers))

        sending = asyncio.create_task(self._send_body(server))
        try:
            response = await self._await_response(server)
            status = response.status_code
            if login and status == _UNAUTHORIZED:
                self._signer.login_was_rejected()
            elif not login and has_stand_in and status in _REFUSALS:
                self._signer.login_was_missed(self._origin, described, has_stand_in=True)
            elif not login and given is None and status == _UNAUTHORIZED:
                self._signer.login_was_missed(self._origin, described, has_stand_in=False)
            if has_stand_in and status == _UNAUTHORIZED:  # Git LFS would offer the stand-in again for ever
                response = h11.Response(status_code=_FORBIDDEN, headers=response.headers, reason="Forbidden")
            if status == _SWITCHING:
                await sending
                await self._client.send(response)
                await asyncio.gather(server.pass_rest_to(self._client), self._client.pass_rest_to(server))
            else:
                masker = ReplyMasker(login, response.headers.raw_items(), invites_gzip) if login else None
                await self._return_response(server, response, masker, is_last)
        finally:
            await stop(sending)

    async def _send_body(self, server: HttpConnection) -> None:
        """Pass on the request's body. A server may answer without reading all, which is no failure."""
        while server.http.our_state is h11.SEND_BODY:
            try:
                event = await self._client.receive()
            except (OSError, h11.ProtocolError):
                server.close()
                return
            try:
                await server.send(h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event)
            except (OSError, h11.ProtocolError):
                return

    async def _await_response(self, server: HttpConnection) -> _Response:
        while True:
            event = await server.receive()
            if not isinstance(event, _Response):
                raise ConnectionResetError("the server closed the connection")
            if isinstance(event, h11.Response) or event.status_code == _SWITCHING:
                return event
            if self._client.http.they_are_waiting_for_100_continue:
                await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))

    async def _return_response(
        self, server: HttpConnection, response: _Response, masker: ReplyMasker | None, is_last: bool
    ) -> None:
        headers = masker.headers if masker else response.headers.raw_items()
        headers = without(headers, {b"connection", b"keep-alive"})
        if is_last:
            headers.append((b"Connection", b"close"))
        status = response.status_code
        await self._client.send(h11.Response(status_code=status, headers=headers, reason=response.reason))
        event = await server.receive()
        while isinstance(event, h11.Data):
            pieces = masker.feed(bytes(event.data)) if masker else [event.data]
            for piece in pieces:
                await self._send_data(piece)
            event = await server.receive()
        if masker:
            await self._send_data(masker.finish())
        await self._client.send(h11.EndOfMessage())

    async def _send_data(self, data: bytes) -> None:
        if data:  # an empty chunk would end the body
            await self._client.send(h11.Data(data))

    async def _fail(self, error: Exception) -> None:
        """Answer 502. h11's own messages may quote a header, and so are not passed on."""
        cause = "a message is not valid HTTP" if isinstance(error, h11.ProtocolError) else str(error)
        text = f"The sandbox's proxy got no answer: {cause or 'it timed out'}.\n".encode()
        length = str(len(text))
        headers = [("Content-Type", "text/plain"), ("Content-Length", length), ("Connection", "close")]
        with contextlib.suppress(OSError, h11.ProtocolError):
            await self._client.send(h11.Response(status_code=502, headers=headers, reason="Bad Gateway"))
            await self._client.send(h11.Data(text))


def _is_stand_in(authorization: bytes) -> bool:
    """Tell whether a header has the stand-in, or a masked secret that Git LFS took from a reply."""
    token = authorization.rpartition(b" ")[2]
    if token == STAND_IN.encode() or not token.strip(MASK):
        return True
    try:
        return base64.b64decode(token).partition(b":")[2] == STAND_IN.encode()
    except ValueError:
        return False
