import contextlib
import json
import shutil

import pytest

from testbed.caller import Caller, hello
from testbed.proxy import Proxy
from whorl.models import network
from whorl.models.prices import price_book
from whorl.models.transport import Transport


@pytest.fixture(scope="session")
def price_cache(tmp_path_factory):
    price_book(cache := tmp_path_factory.mktemp("prices"))
    return cache


@pytest.fixture(autouse=True)
def fresh_home(whorl, model, price_cache):
    """With no models.json, and with the prices that a first start would have cached."""
    (whorl.home / "models.json").unlink()
    shutil.copytree(price_cache, whorl.home / "cache")
    model.otherwise = hello


@pytest.fixture
def proxy(model, tmp_path):
    with contextlib.closing(Proxy(model, tmp_path / "proxy")) as server:
        # Tests name real hosts behind this proxy, so none may start if it would be passed over.
        assert network.route("https://models.invalid", server.env).proxy == f"http://{server.address}"
        yield server


@pytest.fixture
async def caller(whorl):
    """Callers share a transport, as those of one host do."""
    transport = Transport()
    yield lambda **env: Caller(whorl, transport, env)
    await transport.close()


@pytest.fixture
def describe(whorl):
    return lambda **providers: (whorl.home / "models.json").write_text(json.dumps({"providers": providers}))
