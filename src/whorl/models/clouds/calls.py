"""Turning a request in a model's own protocol into the one that a cloud takes."""

import asyncio
import importlib
from urllib.parse import quote

import msgspec

from whorl.models.request import Json, Post
from whorl.models.spec import CloudAccess
from whorl.models.variables import vertex_host

_MESSAGES = "/v1/messages"


def address(url: str, cloud: CloudAccess) -> str:
    """Fill in the parts of a preset's address that stand in braces."""
    url = url.replace("{host}", vertex_host(cloud.region))
    return url.replace("{region}", cloud.region).replace("{project}", cloud.project)


async def prepare(post: Post, cloud: CloudAccess) -> tuple[str, dict[str, str], bytes]:
    """Return the address, the headers and the body to send. They are signed, so do not change them."""
    url = address(post.url, cloud)
    headers = {name.lower(): value for name, value in post.headers.items()}
    headers.setdefault("content-type", "application/json")
    body = post.body
    path = url.partition("?")[0]
    is_for_claude = path.endswith(_MESSAGES)
    if is_for_claude and cloud.name == "bedrock":
        url, body = _for_bedrock(path.removesuffix(_MESSAGES), headers, body)
    elif is_for_claude and cloud.name == "vertex":
        url, body = _for_vertex(path.removesuffix(_MESSAGES), headers, body)
    elif cloud.name == "foundry" and "x-api-key" in headers:
        headers["api-key"] = headers["x-api-key"]
    elif cloud.credentials and cloud.credentials.quota_project:
        headers.setdefault("x-goog-user-project", cloud.credentials.quota_project)
    data = msgspec.json.encode(body)
    if cloud.name in ("bedrock", "bedrock-mantle"):
        # The first import would hold up every session.
        aws = await asyncio.to_thread(importlib.import_module, "whorl.models.clouds.aws")
        if cloud.credentials:
            headers |= aws.signature(url, headers["content-type"], data, cloud)
    return url, headers, data


def _for_bedrock(base: str, headers: dict[str, str], given: Json) -> tuple[str, Json]:
    # This is Bedrock's name for the version 2023-06-01. It has no later one for models before Claude 4.7.
    body = _claude_body(given, "bedrock-2023-05-31")
    headers.pop("anthropic-version", None)
    if betas := headers.pop("anthropic-beta", None):
        body["anthropic_beta"] = [beta.strip() for beta in betas.split(",")]
    action = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
    return f"{base}/model/{quote(given['model'], safe='')}/{action}", body


def _for_vertex(base: str, headers: dict[str, str], given: Json) -> tuple[str, Json]:
    headers.pop("anthropic-version", None)
    action = "streamRawPredict" if given.get("stream") else "rawPredict"
    url = f"{base}/models/{quote(given['model'], safe='@')}:{action}"
    return url, _claude_body(given, "vertex-2023-10-16")


def _claude_body(given: Json, version: str) -> Json:
    """Return the body with no model. These clouds take a cache mark only on a block, so the last gets it."""
    body = {**given, "anthropic_version": version}
    del body["model"]
    if mark := body.pop("cache_control", None):
        *earlier, turn = body["messages"]
        content = turn["content"]
        *blocks, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
        body["messages"] = [*earlier, {**turn, "content": [*blocks, {**last, "cache_control": mark}]}]
    return body
