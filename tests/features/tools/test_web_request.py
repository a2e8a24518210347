"""Redirects and limits of the requests behind `webfetch` and `websearch`."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from whorl.core.errors import WhorlError
from whorl.features.tools.web_request import request
from whorl.models.http import HttpClient
from whorl.models.network import Route


@pytest.fixture
async def fetch():
    async def answer(asked):
        if "to" in asked.query:
            return web.Response(status=302, headers={"Location": asked.query["to"] or asked.path_qs})
        if asked.path == "/large":
            return web.Response(body=bytes(11 << 20))
        return web.Response(text=f"{asked.method} {asked.headers.get('X-Key')}")

    async def fetch(path, body=None, route=lambda _: Route()):
        return await request(HttpClient(), f"http://127.0.0.1:{site.port}{path}", {"X-Key": "k"}, body, route)

    async with RawTestServer(answer) as site:
        yield fetch


async def test_a_key_and_a_body_do_not_follow_a_redirect(fetch):
    assert await fetch("/", b"{}") == (b"POST k", "text/plain", "utf-8")
    assert (await fetch("/?to=/next", b"{}")).body == b"GET None"


async def test_each_address_is_routed_before_it_is_asked_for(fetch):
    seen = []
    await fetch("/?to=/next", route=lambda address: seen.append(address) or Route())
    assert [address.split("/", 3)[3] for address in seen] == ["?to=/next", "next"]


@pytest.mark.parametrize(
    ("path", "words"),
    [("/?to=", "answered 302"), ("/?to=file:///none", "not an http"), ("/large", "over 10 MiB")],
)
async def test_a_loop_another_scheme_and_a_huge_page_are_refused(fetch, path, words):
    with pytest.raises(WhorlError, match=words):
        await fetch(path)
