"""Each cloud's requests equal those that its official SDK sends to the same server."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from testbed.clouds import AWS_KEYS
from testbed.wires import wire

KEY = "made-up-key-0123456789"
OPUS = "claude-opus-5-5"
PROFILE = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"
VERSIONS = {"boto3": "bedrock-2023-05-31", "bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}
OF_THE_CLIENT = (
    *("user-agent", "accept", "connection", "content-length", "x-stainless-", "x-whorl-", "amz-sdk-"),
    *("x-goog-api-client", "x-server-timeout"),
)
"""The starts of the names of headers that describe the program that sends them."""


def essentials(asked):
    headers = {name.lower(): value for name, value in asked.headers.items()}
    kept = {name: value for name, value in headers.items() if not name.startswith(OF_THE_CLIENT)}
    return {"path": unquote(asked.path), "headers": kept, "body": asked.body}


def without_marks(value):
    if isinstance(value, dict):
        return {key: without_marks(inner) for key, inner in value.items() if key != "cache_control"}
    return list(map(without_marks, value)) if isinstance(value, list) else value


def check_body(sdk, body, direct):
    """An SDK sends on the body that it is given, so this checks what comparing with it cannot."""
    body = dict(body)
    assert body.pop("anthropic_version", None) == VERSIONS.get(sdk)
    if sdk == "genai":
        wire("google-generative-ai").check(body)
    elif sdk.startswith("openai"):
        wire("openai-responses").check(body)
    else:
        if sdk == "boto3":
            assert not {"model", "stream"} & body.keys()
        body.pop("anthropic_beta", None)
        wire("anthropic-messages").check({"model": OPUS, "stream": True} | body)
        for field in ("system", "messages"):
            assert without_marks(body[field]) == without_marks(direct[field])
    assert '"hi"' in json.dumps(body) and "ipython" in json.dumps(body["tools"])


@pytest.mark.slow
def test_requests_equal_the_official_sdks(whorl, model, network, google, azure):
    signed = AWS_KEYS | {"AWS_REGION": "eu-west-1", "AWS_DEFAULT_REGION": "eu-west-1"}
    keyed = {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "us-east-2"}
    project = google | {"ANTHROPIC_VERTEX_PROJECT_ID": "mine"}
    billed = google | {"GOOGLE_CLOUD_QUOTA_PROJECT": "payer"}
    resource = {"ANTHROPIC_FOUNDRY_RESOURCE": "mine"}
    cases = [
        ("boto3", "bedrock/eu.anthropic.claude-sonnet-4-5-20250929-v1:0", signed),
        ("boto3", f"bedrock/{PROFILE}", signed),
        ("bedrock", f"bedrock/us.anthropic.{OPUS}", keyed),
        (
            "bedrock",
            f"bedrock/{PROFILE}",
            keyed | {"ANTHROPIC_CUSTOM_HEADERS": "anthropic-beta: a, b\nX-Team: c"},
        ),
        ("mantle", f"bedrock-mantle/anthropic.{OPUS}", signed),
        ("mantle", f"bedrock-mantle/anthropic.{OPUS}", keyed),
        ("openai-mantle", "bedrock-mantle/openai.gpt-6.1-sol", keyed),
        ("openai-runtime", "bedrock/global.openai.gpt-6.1-sol", keyed),
        ("vertex", f"vertex/{OPUS}", project | {"CLOUD_ML_REGION": "global"}),
        ("vertex", f"vertex/{OPUS}", project | {"CLOUD_ML_REGION": "eu"}),
        ("vertex", "vertex/claude-haiku-4-5@20251001", project | {"CLOUD_ML_REGION": "us-east5"}),
        ("genai", "vertex/gemini-3.8-flash", billed | {"GOOGLE_CLOUD_LOCATION": "europe-west4"}),
        ("foundry", f"foundry/{OPUS}", resource | {"ANTHROPIC_FOUNDRY_API_KEY": KEY}),
        ("foundry-entra", f"foundry/{OPUS}", resource | azure),
        ("openai-azure", "azure/prod", azure | {"AZURE_OPENAI_ENDPOINT": "https://mine.invalid"}),
        ("anthropic", f"anthropic/{OPUS}", {"ANTHROPIC_AUTH_TOKEN": KEY}),
    ]
    calls, ours = [], []
    for sdk, name, variables in cases:
        env = whorl.env | variables  # the daemon has those of the first case
        finished = whorl("-p", "--model", name, "hi", env=env)
        assert finished.stdout == "hello\n", finished
        ours.append(asked := model.requests[-1])
        body = asked.raw.decode()
        if "anthropic_beta" in asked.body:  # the SDK has to find them for itself
            body = json.dumps({key: value for key, value in asked.body.items() if key != "anthropic_beta"})
        time = asked.headers.get("x-amz-date", "20260101T000000Z")
        calls.append({"sdk": sdk, "model": name.partition("/")[2], "env": env, "body": body, "time": time})
    for call, asked in zip(calls, ours, strict=True):
        check_body(call["sdk"], asked.body, direct=ours[-1].body)
    model.requests.clear()
    subprocess.run(
        [sys.executable, "-m", "testbed.cloud_sdks"],
        input=json.dumps(calls).encode(),
        cwd=Path(__file__).parents[3],
        env=whorl.env,
        preexec_fn=network.enter,
        check=True,
    )
    theirs = [asked for asked in model.requests if asked.path != "/token"]
    for our, their in zip(ours, theirs, strict=True):
        assert essentials(our) == essentials(their)
    assert [asked.headers.get("x-goog-user-project") for asked in ours].count("payer") == 1
    signatures = [asked.headers["authorization"] for asked in ours if "x-amz-date" in asked.headers]
    assert len(signatures) == 3 and all("Signature=" in signature for signature in signatures)
