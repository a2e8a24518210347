"""Whorl and the clouds' libraries run in a network of their own, where a proxy stands in for every host."""

import contextlib
import shutil

import pytest

from testbed import clouds
from testbed.private_network import PrivateNetwork, ScratchInNetwork
from testbed.proxy import Proxy
from whorl.safety.sandbox.confinement.abilities import abilities


@pytest.fixture
def network(tmp_path):
    if not (abilities().can_cut_network and shutil.which("ip")):
        pytest.skip("This system lacks user namespaces or ip.")
    with contextlib.closing(PrivateNetwork(tmp_path / "network")) as made:
        yield made


@pytest.fixture
def whorl(tmp_path, model, network):
    with (
        contextlib.closing(Proxy(model, tmp_path / "proxy")) as proxy,
        contextlib.closing(ScratchInNetwork(tmp_path, model, network)) as scratch,
    ):
        network.serve(proxy.server_address, proxy.process_request)
        (scratch.home / "models.json").unlink()
        trusted = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE")
        scratch.env |= dict.fromkeys(trusted, str(proxy.authority)) | clouds.NO_METADATA
        scratch.env["HTTPS_PROXY"] = f"http://{proxy.address}"
        model.otherwise = clouds.answer
        yield scratch
    assert "Traceback" not in (text := (scratch.home / "daemon.log").read_text()), text


@pytest.fixture
def google(tmp_path, model):
    return clouds.google_account(tmp_path, f"http://127.0.0.1:{model.port}/token")


@pytest.fixture
def azure(tmp_path, whorl):
    return clouds.azure_cli(tmp_path, whorl.env["PATH"])
