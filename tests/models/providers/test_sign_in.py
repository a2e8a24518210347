"""Browser sign-in. The test is the browser, and each provider's service is scripted behind the proxy."""

import asyncio
import base64
import hashlib
import http.client
import json
import subprocess
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from testbed.caller import as_json, hello
from testbed.scripted import error
from whorl.agent.tool import IPYTHON
from whorl.core.errors import MissingKey, WhorlError
from whorl.core.home import Home
from whorl.models.credentials.accounts import Accounts

KEY = "sk-or-v1-0123456789abcdef"
PLAN = "openid chatgpt.tokens.use.direct"


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def browse(url):
    parts = urlsplit(url)
    assert parts.hostname in ("localhost", "127.0.0.1")
    connection = http.client.HTTPConnection("127.0.0.1", parts.port)
    connection.request("GET", f"{parts.path}?{parts.query}")
    status = connection.getresponse().status
    connection.close()
    return status


def proves(verifier, asked_for):
    digest = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
    return (asked_for["code_challenge"], asked_for["code_challenge_method"]) == (digest, "S256")


@pytest.fixture
def accounts(whorl, proxy):
    whorl.env |= proxy.env
    return Accounts(Home(whorl.home), whorl.env)


@pytest.mark.parametrize("way", ["browser", "paste"])
def test_openrouter_trades_a_code_for_a_key(whorl, model, accounts, way):
    model.script(as_json({"key": KEY}))
    process = whorl.start("login", "openrouter", "--browser", stdin=subprocess.PIPE)
    page = next(line.strip() for line in process.stderr if line.startswith("http"))
    back = query_of(page)["callback_url"]
    assert page.startswith("https://openrouter.ai/auth?")
    assert browse(f"{back.rpartition('/')[0]}/other?code=stray") == 404
    if way == "browser":
        assert browse(f"{back}?code=granted") == 200
    else:
        print(f"{back}?code=granted", file=process.stdin, flush=True)
    assert (process.wait(), process.stdout.read()) == (0, "Logged in to openrouter.\n")
    [asked] = model.requests
    assert (asked.headers["Host"], asked.path) == ("openrouter.ai", "/api/v1/auth/keys")
    assert asked.body["code"] == "granted" and proves(asked.body["code_verifier"], query_of(page))
    assert json.loads((whorl.home / "auth.json").read_text())["openrouter"]["key"] == KEY


@pytest.mark.parametrize(
    ("ending", "answer", "words"),
    [
        ("?error=access_denied", None, "declined: access_denied"),
        ("/elsewhere?code=c", None, "not the address"),
        ("?code=c", error(403, "Invalid code"), "HTTP 403"),
        ("?code=c", as_json({"key": "!echo a command"}), "held no key"),
        ("?code=c", as_json([]), "JSON object"),
    ],
)
async def test_a_sign_in_that_fails_stores_nothing(accounts, model, ending, answer, words):
    async def paste(page):
        return query_of(page)["callback_url"] + ending

    model.script(*filter(None, [answer]))
    with pytest.raises(WhorlError, match=words):
        await accounts.sign_in("openrouter", paste)
    assert accounts.stored() == []


class OpenAI:
    """The sign-in service and the API. Each refresh token works once."""

    def __init__(self, model):
        self.pages, self.serial, self.lifetime, self.scope, self.claims = [], 0, 3600, PLAN, {}
        self.revoked, self.expired = [], set()
        model.otherwise = self.answer

    async def visit(self, page):
        assert page.startswith("https://auth.openai.com/api/accounts/authorize?")
        self.pages.append(asked := query_of(page))
        back = {"code": "granted", "state": asked["state"], "client_id": "oaiapp_1"}
        await asyncio.to_thread(browse, f"{asked['redirect_uri']}?{urlencode(back)}")

    def answer(self, asked):
        if asked.headers["Host"] == "api.openai.com":
            token = asked.headers["Authorization"].removeprefix("Bearer ")
            return (
                hello if token == f"access-{self.serial}" and token not in self.expired else error(401, "Old")
            )
        form, page = dict(parse_qsl(asked.raw.decode())), self.pages[-1]
        if asked.path.endswith("/revoke"):
            self.revoked.append(form["token"])
            return as_json({})
        if form["grant_type"] == "refresh_token":
            is_good = form["refresh_token"] == f"refresh-{self.serial}"
        else:
            is_good = proves(form["code_verifier"], page) and form["redirect_uri"] == page["redirect_uri"]
        if not is_good or form["client_id"] != "oaiapp_1":
            return as_json({"error": "invalid_grant"}, 400)
        self.serial += 1
        claims = {"iss": "https://auth.openai.com", "aud": ["oaiapp_1"], "nonce": page["nonce"]}
        body = json.dumps(claims | {"exp": time.time() + 60} | self.claims).encode()
        tokens = {f"{kind}_token": f"{kind}-{self.serial}" for kind in ("access", "refresh")}
        tokens["id_token"] = f"e30.{base64.urlsafe_b64encode(body).decode().rstrip('=')}.signature"
        return as_json(tokens | {"expires_in": self.lifetime, "scope": self.scope})


@pytest.fixture
def openai(fresh_home, model):
    return OpenAI(model)


async def test_chatgpt_registers_whorl_under_its_own_name_and_revokes_at_logout(accounts, openai, caller):
    for _ in range(2):
        await accounts.sign_in("chatgpt", openai.visit)
    first, second = openai.pages
    assert (first["client_id"], first["agent_name_hint"]) == ("dynamic_agent_client", "Whorl")
    assert (second["client_id"], second["ext_agent_host_id"]) == ("oaiapp_1", first["ext_agent_host_id"])
    response = await (user := caller(OPENAI_BASE_URL="https://elsewhere.invalid")).ask()
    assert (response.fault, response.cost) == (None, None)
    assert {"access-2", "refresh-2"} <= user.catalog.secrets
    await accounts.forget("chatgpt")
    assert (openai.revoked, accounts.stored()) == (["refresh-2"], [])


@pytest.mark.parametrize(
    ("change", "words"),
    [({"scope": "openid"}, "Plus or Pro"), ({"claims": {"nonce": "other"}}, "another sign-in")],
)
async def test_a_grant_that_is_not_what_was_asked_for_is_dropped(accounts, openai, change, words):
    vars(openai).update(change)
    with pytest.raises(WhorlError, match=words):
        await accounts.sign_in("chatgpt", openai.visit)
    assert accounts.stored() == []


async def test_a_plans_requests_keep_to_its_limits(accounts, openai, caller, model):
    await accounts.sign_in("chatgpt", openai.visit)
    await caller().ask(tool=IPYTHON, max_tokens=100)
    body = model.requests[-1].body
    assert not {"tools", "max_output_tokens"} & set(body)
    assert (body["input"][0]["type"], body["input"][0]["tools"][0]["name"]) == ("additional_tools", "ipython")


async def test_sessions_renew_a_token_once_between_them(accounts, openai, caller):
    openai.lifetime = 1
    await accounts.sign_in("chatgpt", openai.visit)
    openai.lifetime, users = 3600, [caller() for _ in range(4)]
    for serial in (2, 3):  # first because it is due, then because it is refused
        assert [each.fault for each in await asyncio.gather(*(user.ask() for user in users))] == [None] * 4
        assert openai.serial == serial and all(f"refresh-{serial}" in user.catalog.secrets for user in users)
        openai.expired.add(f"access-{serial}")


async def test_a_service_that_is_down_is_an_outage_and_a_dead_grant_a_missing_key(
    accounts, openai, caller, model
):
    openai.lifetime = 1
    await accounts.sign_in("chatgpt", openai.visit)
    model.script(error(503, "Down"))
    assert (await caller().ask()).fault.kind == "unavailable"
    openai.serial += 1
    with pytest.raises(MissingKey, match="whorl login chatgpt"):
        await caller().ask()
