"""The clouds' own sign-in: when it runs, how it is renewed, and who can see what it found."""

import datetime
import functools
import json
import threading
from types import SimpleNamespace

import pytest

from testbed.caller import as_json
from testbed.clouds import AWS_KEYS, AZURE_TOKEN, NO_METADATA, answer, claude_events, framed
from testbed.scripted import error
from whorl.core import processes
from whorl.core.errors import MissingKey
from whorl.models.clouds import sign_in
from whorl.models.clouds.sign_in import SignIns

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}
SECRET = "made-up-profile-secret-"


@pytest.fixture
def profile(whorl, tmp_path):
    """An AWS profile whose program gives new credentials each time. The path is its list of runs."""
    found = {"Version": 1, "AccessKeyId": "id$n", "SecretAccessKey": f"{SECRET}$n"}
    runs, program, config = tmp_path / "runs", tmp_path / "credentials.sh", tmp_path / "config"
    program.write_text(f"echo >> {runs}; n=$(grep -c '' {runs}); cat <<END\n{json.dumps(found)}\nEND\n")
    config.write_text(f"[profile work]\nregion = ap-south-1\ncredential_process = /bin/sh {program}\n")
    whorl.env |= {"AWS_CONFIG_FILE": str(config), "AWS_PROFILE": "work"}
    return runs


def test_aws_signs_in_only_once_chosen_and_again_when_refused(whorl, model, profile):
    assert whorl("-p", "hi", env=whorl.env | {"ANTHROPIC_API_KEY": "made-up-0123456789"}).stdout == "hello\n"
    assert not profile.exists()
    model.requests.clear()
    expired = error(403, "The security token included in the request is expired")
    model.script(framed(claude_events(f"print({SECRET!r} + '1')")), expired)
    assert whorl("-p", "hi", env=whorl.env | BEDROCK).stdout == "hello\n"
    scopes = [asked.headers["authorization"].split("=")[1].split("/") for asked in model.requests]
    assert [(scope[0], scope[2]) for scope in scopes] == [(f"id{n}", "ap-south-1") for n in (1, 1, 2)]
    assert model.requests[-1].headers["Host"] == "bedrock-runtime.ap-south-1.amazonaws.com"
    assert b"[redacted" in model.requests[-1].raw and f"{SECRET}1" not in whorl.logs()[-1].read_text()


@pytest.mark.slow
def test_cells_lose_the_aws_keys_only_in_a_session_that_signs_in_with_them(whorl, model):
    cell = f"import os; print('kept', sum(name in os.environ for name in {list(AWS_KEYS)}))"
    whorl.env |= AWS_KEYS | {"AWS_REGION": "us-east-1"}
    for variables, kept in ((BEDROCK, 0), ({"AWS_BEARER_TOKEN_BEDROCK": "made-up-0123456789"}, 3)):
        model.script(framed(claude_events(cell)))
        assert whorl("-p", "hi", env=whorl.env | variables).stdout == "hello\n"
        assert f"kept {kept}".encode() in model.requests[-1].raw
    model.script(error(400, f"The canonical request should have held {AWS_KEYS['AWS_SESSION_TOKEN']}"))
    quoted = whorl("-p", "hi", env=whorl.env | BEDROCK).stderr
    assert "canonical request" in quoted and AWS_KEYS["AWS_SESSION_TOKEN"] not in quoted


@pytest.mark.slow
def test_a_token_that_expires_is_renewed_and_an_outage_of_the_sign_in_is_waited_out(whorl, model, google):
    tokens = iter(f"made-up-google-token-{n}" for n in range(9))
    outage = [as_json({"error": "temporarily_unavailable"}, 503)] * 3  # the library tries three times
    replies = [as_json({"type": "message", "stop_reason": "tool_use", "content": [CALL]})]

    def serve(asked):
        if asked.path == "/token":
            return outage.pop() if outage else as_json({"access_token": next(tokens), "expires_in": 0})
        return replies.pop() if replies else answer(asked)

    model.otherwise = serve
    finished = whorl("-p", "hi", env=whorl.env | google | {"CLAUDE_CODE_USE_VERTEX": "1"})
    assert finished.stdout == "hello\n", finished
    first, second = (asked for asked in model.requests if asked.path != "/token")
    assert [asked.headers["authorization"][-7:] for asked in (first, second)] == ["token-0", "token-1"]
    assert second.path.startswith("/v1/projects/from-account/locations/global/")
    assert "made-up-google-token-0" not in second.raw.decode() and b"[redacted" in second.raw


CALL = {"type": "tool_use", "id": "a", "name": "ipython", "input": {"code": "'made-up-google-token-' + '0'"}}


@pytest.mark.slow
def test_other_sessions_go_on_while_one_waits_for_its_sign_in(whorl, model, google, azure, tmp_path):
    release = threading.Event()
    model.script(lambda asked: release.wait(120) and answer(asked))
    waiting = whorl.start("-p", "--model", "vertex", "hi", env=whorl.env | google)
    assert model.wait_for(1).path == "/token"
    other = whorl(
        "-p", "--model", "foundry", "hi", env=whorl.env | azure | {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}
    )
    assert (other.stdout, waiting.poll()) == ("hello\n", None)
    assert model.requests[-1].headers["authorization"] == f"Bearer {AZURE_TOKEN}"
    assert "https://ai.azure.com" in (tmp_path / "az.asked").read_text()
    release.set()
    assert waiting.communicate(timeout=120)[0] == "hello\n"


@pytest.mark.slow
def test_a_sign_in_that_fails_says_what_to_do(whorl, model, azure, tmp_path):
    (tmp_path / "az").write_text("#!/bin/sh\necho 'No account' >&2; exit 1\n")
    for name, variables, words in [
        (
            "bedrock",
            {"AWS_REGION": "us-east-1"},
            "Unable to locate credentials. Sign in, as with `aws login`",
        ),
        ("bedrock", AWS_KEYS, "Set AWS_REGION"),
        ("vertex", {"GOOGLE_APPLICATION_CREDENTIALS": "/none.json"}, "/none.json was not found"),
        ("foundry", azure | {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}, "`az login`"),
    ]:
        finished = whorl("-p", "--model", name, "hi", env=whorl.env | variables)
        assert finished.returncode and words in finished.stderr, finished
    assert model.requests == []


@pytest.mark.slow
def test_an_outage_of_entra_id_is_waited_out(whorl, model, azure, tmp_path):
    outage = (
        "ERROR: HTTPSConnectionPool(host='login.invalid', port=443): Max retries exceeded with url: /token"
    )
    program = tmp_path / "az"
    fail_once = f'\n[ -e "$0.failed" ] || {{ touch "$0.failed"; echo "{outage}" >&2; exit 1; }}\n'
    program.write_text(program.read_text().replace("\n", fail_once, 1))
    whorl.env |= azure | {"ANTHROPIC_FOUNDRY_RESOURCE": "r"}
    assert whorl("-p", "--model", "foundry", "hi").stdout == "hello\n"
    assert [entry["fault"]["kind"] for entry in whorl.entries("failure")] == ["unreachable"]


@pytest.mark.slow
@pytest.mark.parametrize("is_down", [False, True], ids=["busy", "down"])
def test_an_outage_is_no_fault_of_an_applications_secret(whorl, model, is_down):
    whorl.env |= {"AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential", "AZURE_AUTHORITY_HOST": "login.invalid"}
    whorl.env |= dict.fromkeys(("AZURE_TENANT_ID", "AZURE_CLIENT_ID", "AZURE_CLIENT_SECRET"), "made-up")
    whorl.env["ANTHROPIC_FOUNDRY_RESOURCE"] = "r"
    if is_down:
        whorl.env["HTTPS_PROXY"] = "http://127.0.0.1:1"  # in the private network, where nothing listens
    model.pages = dict.fromkeys(DISCOVERY, ENDPOINTS)
    model.otherwise = as_json({"error": "temporarily_unavailable", "error_description": "AADSTS90033"}, 503)
    finished = whorl("-p", "--max-outage", "1", "--model", "foundry", "hi")
    assert [entry["fault"]["kind"] for entry in whorl.entries("failure")][:1] == ["unreachable"], (
        finished.stderr
    )


DISCOVERY = ("/made-up/v2.0/.well-known/openid-configuration", "/common/discovery/instance")
ENDPOINTS = {
    "tenant_discovery_endpoint": f"https://login.invalid{DISCOVERY[0]}",
    "authorization_endpoint": "https://login.invalid/made-up/authorize",
    "token_endpoint": "https://login.invalid/made-up/token",
    "issuer": "https://login.invalid/made-up/v2.0",
}


@pytest.mark.slow
async def test_a_renewal_that_fails_keeps_the_credentials_until_they_expire(network, tmp_path, monkeypatch):
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    found = {"Version": 1, "AccessKeyId": "id", "SecretAccessKey": SECRET, "Expiration": expiry.isoformat()}
    (given := tmp_path / "found.json").write_text(json.dumps(found))
    (config := tmp_path / "config").write_text(f"[default]\ncredential_process = /bin/cat {given}\n")
    monkeypatch.setattr(processes, "run", functools.partial(processes.run, preexec_fn=network.enter))
    sign_ins = SignIns(
        {"HOME": str(tmp_path), "AWS_CONFIG_FILE": str(config), **NO_METADATA}, tmp_path, set()
    )
    first = await sign_ins.credentials("aws")
    given.unlink()
    monkeypatch.setattr(sign_in, "time", SimpleNamespace(time=lambda: first.expires - 60))
    assert await sign_ins.credentials("aws") == first
    monkeypatch.setattr(sign_in, "time", SimpleNamespace(time=lambda: first.expires + 1))
    with pytest.raises(MissingKey, match="aws login"):
        await sign_ins.credentials("aws")
