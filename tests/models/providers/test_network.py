"""Proxies and certificates come from each session's own environment."""

import base64
import json
import shutil
import socket
import subprocess
from importlib.resources import files

import pytest

from testbed.scripted import Raw
from whorl.core.errors import UsageError
from whorl.core.messages import text_of
from whorl.models.network import route


@pytest.fixture(autouse=True)
def servers(fresh_home, describe):
    stated = [{"id": "m", "contextWindow": 1000, "cost": {"input": 0, "output": 0}}]
    describe(
        **{
            scheme: {"baseUrl": f"{scheme}://models.invalid/v1", "models": stated}
            for scheme in ("https", "http")
        }
    )


@pytest.mark.parametrize(
    ("scheme", "variable", "value"),
    [
        ("https", "HTTPS_PROXY", "http://{}"),
        ("https", "https_proxy", "{}"),
        ("https", "ALL_PROXY", "http://{}/"),
        ("https", "all_proxy", "socks5h://{}"),
        ("http", "ALL_PROXY", "socks5://{}"),
        ("http", "HTTP_PROXY", "http://{}"),
        ("http", "http_proxy", "http://{}"),
    ],
)
async def test_a_call_goes_through_the_proxy(caller, proxy, model, scheme, variable, value):
    env = {variable: value.format(proxy.address), "SSL_CERT_FILE": str(proxy.authority)}
    assert text_of((await caller(**env).ask(f"{scheme}/m")).message.content) == "hello"
    assert model.requests[0].headers["Host"] == "models.invalid"


@pytest.mark.parametrize(
    ("url", "exempt", "is_direct"),
    [
        ("https://api.corp.test", "other.test, .corp.test", True),
        ("https://corp.test", "*.CORP.test", True),
        ("https://notcorp.test", "corp.test", False),
        ("https://corp.test:8443", "corp.test:8443", True),
        ("https://corp.test", "corp.test:8443", False),
        ("http://192.0.2.7", "192.0.2.0/24", True),
        ("http://198.51.100.7", "192.0.2.0/24", False),
        ("http://[2001:db8::1]", "[2001:db8::1]", True),
        ("https://any.test", "*", True),
        ("https://any.test", "", False),
        ("http://localhost:9", "", True),
        ("http://[::1]:9", "", True),
    ],
)
@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
def test_which_hosts_bypass_the_proxy(url, exempt, is_direct, variable):
    assert (route(url, {"ALL_PROXY": "proxy.test:1", variable: exempt}).proxy is None) == is_direct


def test_the_schemes_own_variable_wins_and_lower_case_first():
    env = {"ALL_PROXY": "all.test", "HTTPS_PROXY": "upper.test", "https_proxy": "lower.test"}
    assert route("https://a.test", env).proxy == "http://lower.test"
    assert route("http://a.test", env).proxy == "http://all.test"


@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
)
async def test_each_variable_makes_an_authority_trusted(caller, proxy, tmp_path, variable):
    path = proxy.authority
    if variable == "SSL_CERT_DIR":
        (path := tmp_path / "hashed").mkdir()
        shutil.copy(proxy.authority, path)
        subprocess.run(["openssl", "rehash", path], check=True)
    assert (await caller(HTTPS_PROXY=proxy.address, **{variable: str(path)}).ask("https/m")).fault is None


async def test_neither_the_hosts_trust_nor_another_callers_is_borrowed(caller, proxy, model, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(proxy.authority))
    assert (await caller(**proxy.env).ask("https/m")).fault is None
    fault = (await caller(ALL_PROXY=proxy.env["ALL_PROXY"]).ask("https/m")).fault
    assert (fault.kind, len(model.requests)) == ("unreachable", 1)
    assert "Cannot verify the certificate" in fault.message and "SSL_CERT_FILE" in fault.message


async def test_a_proxys_password_is_sent_to_it_alone_and_never_shown(caller, proxy, model):
    env = proxy.env | {"ALL_PROXY": f"http://me:pass%40word1@{proxy.address}"}
    proxy.refusal = "407 Proxy Authentication Required"
    fault = (await (user := caller(**env)).ask("https/m")).fault
    assert base64.b64encode(b"me:pass@word1").decode() in proxy.heads[0]
    assert fault.kind == "unreachable" and "407" in fault.message and "word1" not in fault.message
    assert "pass@word1" in user.catalog.secrets
    proxy.refusal = None
    await user.ask("https/m")
    assert "Proxy-Authorization" not in model.requests[0].headers


@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_proxy_that_is_down_is_named(caller, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        fault = (await caller(ALL_PROXY=f"{scheme}://me:secret@{address}").ask("http/m")).fault
    assert fault.kind == "unreachable" and f"through the proxy {scheme}://{address}" in fault.message
    assert "secret" not in fault.message


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"HTTPS_PROXY": "ftp://proxy.test"}, "HTTPS_PROXY must be"),
        ({"https_proxy": "proxy.test:eighty"}, "https_proxy must be"),
        ({"SSL_CERT_FILE": "/no/such.pem"}, "SSL_CERT_FILE names /no/such.pem, which cannot be read"),
        ({"NODE_EXTRA_CA_CERTS": __file__}, "holds no PEM certificate"),
    ],
)
async def test_a_wrong_variable_is_named_before_any_call(caller, env, words):
    with pytest.raises(UsageError, match=words):
        await caller(**env).choose("https/m")


async def test_a_web_page_is_not_taken_for_a_stream(caller, proxy, model):
    model.script(Raw([b"\n<html><title>Hotel Wi-Fi</title></html>"], headers={"Content-Type": "text/html"}))
    assert "Hotel Wi-Fi" in (await caller(**proxy.env).ask("http/m")).fault.message


def test_the_testbed_leads_every_hosted_preset_to_a_proxy_that_refuses(whorl):
    presets = json.loads(files("whorl.models").joinpath("presets.json").read_text())
    urls = [each["baseUrl"] for each in presets.values() if each.get("baseUrl", "").startswith("https:")]
    assert len(urls) > 15 and {route(url, whorl.env).proxy for url in urls} == {whorl.env["ALL_PROXY"]}


async def test_neither_a_list_nor_a_call_gets_past_the_testbeds_proxy(caller, describe, whorl):
    describe(far={"baseUrl": "https://models.invalid/v1", "api": "openai-completions", "apiKey": "made-up"})
    fault = (await caller().ask("far/m")).fault
    assert f"through the proxy {whorl.env['ALL_PROXY']}: the connection was refused" in fault.message
