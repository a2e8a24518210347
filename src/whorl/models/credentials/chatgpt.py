"""OpenAI's "Sign in with ChatGPT" for open-source apps: Whorl registers under its own name, for each user."""

import asyncio
import base64
import json
import secrets
import time
import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from whorl.core import files
from whorl.core.errors import MissingKey, WhorlError
from whorl.core.home import Home
from whorl.core.messages import Fault
from whorl.models.credentials import browser
from whorl.models.credentials.store import Grant, editing
from whorl.models.provider_errors import ProviderFault
from whorl.models.transport import Transport

_ISSUER = "https://auth.openai.com"
_RESOURCE = "https://api.openai.com/v1"
_USE_OF_PLAN = "chatgpt.tokens.use.direct"
_SCOPE = f"openid profile email offline_access resource.invoke {_USE_OF_PLAN}"
_MARGIN = 120.0


async def sign_in(
    earlier: Grant | None, visit: browser.Visit, home: Home, env: Mapping[str, str], transport: Transport
) -> Grant:
    nonce = secrets.token_urlsafe(24)
    unregistered = {"client_id": "dynamic_agent_client", "agent_name_hint": "Whorl"}
    async with browser.listening() as callback:
        redirect = {"redirect_uri": f"http://127.0.0.1:{callback.port}/auth/callback", "resource": _RESOURCE}
        query = {
            **({"client_id": earlier.client_id} if earlier else unregistered),
            "ext_agent_host_id": await _host_id(home),
            "response_type": "code",
            "scope": _SCOPE,
            "state": callback.state,
            "nonce": nonce,
            **redirect,
            **callback.challenge,
        }
        answer = await callback.answer(f"{_ISSUER}/api/accounts/authorize?{urlencode(query)}", visit)
    client_id = earlier.client_id if earlier else answer.get("client_id")
    if not client_id:
        raise WhorlError("OpenAI did not register Whorl for this account. Try again.")
    proof = {"grant_type": "authorization_code", "code": answer["code"], "code_verifier": callback.verifier}
    issued = await _post_form("token", {"client_id": client_id, **proof, **redirect}, env, transport)
    if not _is_valid_id_token(issued.get("id_token"), client_id, nonce):
        raise WhorlError("OpenAI's answer belongs to another sign-in. Try again.")
    if _USE_OF_PLAN not in str(issued.get("scope") or answer.get("scope")).split():
        raise WhorlError("The account did not let Whorl use its plan. That takes ChatGPT Plus or Pro.")
    return _grant(client_id, issued, "")


def is_due(grant: Grant) -> bool:
    return grant.expires - _MARGIN < time.time()


async def renew(old: Grant, name: str, home: Home, env: Mapping[str, str], transport: Transport) -> Grant:
    """Get new tokens. A refresh token works once, so this holds a lock and cannot be interrupted."""

    async def rotate() -> Grant:
        async with editing(home.auth) as logins:
            grant = logins.entries.get(name)
            if not isinstance(grant, Grant):
                raise MissingKey(f"You have logged out of {name}. Run `whorl login {name}`.")
            if grant.access != old.access and not is_due(grant):
                return grant
            form = {"grant_type": "refresh_token", "refresh_token": grant.refresh, "resource": _RESOURCE}
            try:
                issued = await _post_form("token", {"client_id": grant.client_id, **form}, env, transport)
            except ProviderFault as error:
                if error.fault.status not in (400, 401):
                    raise
                raise MissingKey(f"The sign-in to {name} has expired. Run `whorl login {name}`.") from None
            grant = _grant(grant.client_id, issued, grant.refresh)
            await logins.put(name, grant)
            return grant

    return await asyncio.shield(rotate())


async def revoke(grant: Grant, env: Mapping[str, str], transport: Transport) -> None:
    form = {"client_id": grant.client_id, "token": grant.refresh, "token_type_hint": "refresh_token"}
    await _post_form("revoke", form, env, transport)


async def _post_form(
    verb: str, form: dict[str, str], env: Mapping[str, str], transport: Transport
) -> dict[str, Any]:
    url = f"{_ISSUER}/api/accounts/oauth/{verb}"
    return await browser.exchange(transport, env, url, "application/x-www-form-urlencoded", urlencode(form))


def _grant(client_id: str, issued: dict[str, Any], refresh: str) -> Grant:
    match {"refresh_token": refresh, "expires_in": 3600, **issued}:
        case {"access_token": str(access), "refresh_token": str(refresh), "expires_in": int(seconds)}:
            return Grant(client_id, access, refresh, round(time.time() + seconds))
    raise ProviderFault(Fault("unavailable", "OpenAI's sign-in service sent no token."))


def _is_valid_id_token(id_token: object, client_id: str, nonce: str) -> bool:
    """Check the claims. The token came from the issuer over TLS, so its signature needs no check."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(str(id_token).split(".")[1] + "=="))
        audience = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
        is_current = bool(claims["exp"] > time.time() - _MARGIN)
        return (claims["iss"], claims["nonce"]) == (_ISSUER, nonce) and client_id in audience and is_current
    except (ValueError, LookupError, TypeError):
        return False


async def _host_id(home: Home) -> str:
    """Return this home's id for OpenAI, which asks for one that outlasts a logout."""
    path = home.path / "host-id"
    async with editing(home.auth):
        if not path.exists():
            await asyncio.to_thread(files.replace, path, uuid.uuid4().urn.encode())
    return path.read_text().strip()
