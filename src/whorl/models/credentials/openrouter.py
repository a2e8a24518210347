"""OpenRouter's PKCE sign-in, which needs no registration and ends in an ordinary key."""

import json
from collections.abc import Mapping
from urllib.parse import urlencode, urljoin

from whorl.core.errors import WhorlError
from whorl.models.credentials import browser
from whorl.models.transport import Transport


async def sign_in(base_url: str, visit: browser.Visit, env: Mapping[str, str], transport: Transport) -> str:
    async with browser.listening() as callback:
        query = {"callback_url": f"http://localhost:{callback.port}/{callback.state}", "key_label": "Whorl"}
        page = f"{urljoin(base_url, '/auth')}?{urlencode(query | callback.challenge)}"
        answer = await callback.answer(page, visit)
    proof = {"code": answer["code"], "code_verifier": callback.verifier, "code_challenge_method": "S256"}
    issued = await browser.exchange(
        transport, env, f"{base_url}/auth/keys", "application/json", json.dumps(proof)
    )
    key = issued.get("key")
    # A stored key may be a command or a variable, and no server may choose those.
    if not (isinstance(key, str) and key.startswith("sk-") and "$" not in key):
        raise WhorlError("OpenRouter's answer held no key.")
    return key
