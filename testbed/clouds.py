"""Made-up sign-ins for the three clouds, and the answers of their services."""

import base64
import json
import struct
import zlib
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from testbed.caller import as_json
from testbed.scripted import Asked, Raw, Reply, sse

AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "made-up-id",
    "AWS_SECRET_ACCESS_KEY": "made-up-aws-secret-0123456789",
    "AWS_SESSION_TOKEN": "made-up-aws-token-0123456789",
}
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential",
}
"""Each library's switch for leaving its cloud's metadata address alone."""
GOOGLE_TOKEN = "made-up-google-token-0123456789"
AZURE_TOKEN = "made-up-azure-token-0123456789"


def google_account(folder: Path, token_url: str) -> dict[str, str]:
    """Write a service account that gets its tokens from `token_url`, and return the variable for it."""
    form, clear = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    key = rsa.generate_private_key(65537, 2048).private_bytes(serialization.Encoding.PEM, form, clear)
    account = {
        "type": "service_account",
        "project_id": "from-account",
        "client_email": "robot@from-account.invalid",
        "private_key": key.decode(),
        "token_uri": token_url,
    }
    (path := folder / "account.json").write_text(json.dumps(account))
    return {"GOOGLE_APPLICATION_CREDENTIALS": str(path)}


def azure_cli(folder: Path, path: str) -> dict[str, str]:
    """Write an `az` that prints a token and keeps its arguments in `az.asked`, and return the new PATH."""
    token = json.dumps({"accessToken": AZURE_TOKEN, "expires_on": 4_000_000_000})
    (folder / "az").write_text(f'#!/bin/sh\necho "$@" > "$0.asked"\necho \'{token}\'\n')
    (folder / "az").chmod(0o755)
    return {"PATH": f"{folder}:{path}"}


def frame(payload: Any, **headers: str) -> bytes:
    """One message in AWS's event stream."""
    head = b""
    for name, value in headers.items():
        spelled = f":{name}-type".encode()
        head += bytes([len(spelled)]) + spelled + struct.pack("!BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    lengths = struct.pack("!II", len(head) + len(body) + 16, len(head))
    message = lengths + struct.pack("!I", zlib.crc32(lengths)) + head + body
    return message + struct.pack("!I", zlib.crc32(message))


def framed(events: list[Any], ending: bytes = b"") -> Raw:
    """Claude's events as Bedrock sends them, in pieces that split the frames."""
    payloads = ({"bytes": base64.b64encode(json.dumps(event).encode()).decode()} for event in events)
    data = b"".join(frame(payload, message="event", event="chunk") for payload in payloads) + ending
    pieces = [data[start : start + 97] for start in range(0, len(data), 97)]
    return Raw(pieces, headers={"Content-Type": "application/vnd.amazon.eventstream"})


def claude_events(cell: str | None = None) -> list[Any]:
    """A reply that runs a cell, or else says hello."""
    call = {"type": "tool_use", "id": "toolu_1", "name": "ipython", "input": {"code": cell}}
    block = call if cell else {"type": "text", "text": "hello"}
    stop = {"stop_reason": "tool_use" if cell else "end_turn"}
    return [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1000}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ]


def answer(asked: Asked) -> Raw | Reply:
    """Say hello in the protocol that the path asks for, or give Google's token."""
    path = asked.path
    if path == "/token":
        return as_json({"access_token": GOOGLE_TOKEN, "expires_in": 3600})
    if path.endswith("/invoke-with-response-stream"):
        return framed(claude_events())
    if path.endswith(("/messages", ":streamRawPredict")):
        return Raw([f"event: {event['type']}\n".encode() + sse(event) for event in claude_events()])
    if path.endswith("/responses"):
        message = {"type": "message", "content": [{"type": "output_text", "text": "hello"}]}
        response = {"status": "completed", "output": [message]}
        return Raw([sse({"type": "response.completed", "response": response})])
    if ":streamGenerateContent" in path:
        candidate = {"content": {"parts": [{"text": "hello"}]}, "finishReason": "STOP"}
        return Raw([sse({"candidates": [candidate]})])
    return Reply("hello")
