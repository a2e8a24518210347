"""The providers' side of each protocol, held to their official SDKs: what they accept and what they send.

Each protocol's module has `check`, `events`, `error` and `stream_error`. It is imported on first use,
because an SDK takes a second or more to load.
"""

import importlib
import json
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from testbed.scripted import Asked, Raw
from testbed.wires.said import Said
from whorl.models.history import repair
from whorl.models.model import ADAPTERS
from whorl.models.request import Request
from whorl.models.spec import Access, Api, ModelSpec

_MODULES = {
    "openai-completions": "chat_completions",
    "openai-responses": "responses",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "gemini",
}
_PATHS = {
    "openai-completions": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
    "anthropic-messages": "/v1/messages",
    "google-generative-ai": ":streamGenerateContent?alt=sse",
}
APIS = tuple(_MODULES)


def wire(api: str) -> Any:
    return importlib.import_module(f"{__name__}.{_MODULES[api]}")


def spec_for(api: str, **fields: Any) -> ModelSpec:
    """By default `mine/m`, which reasons and sees."""
    usual: dict[str, Any] = {
        "provider": "mine",
        "id": "m",
        "base_url": "http://127.0.0.1/v1",
        "reasoning": True,
        "sees": True,
    }
    return ModelSpec(api=cast(Api, api), **usual | fields)


def render(spec: ModelSpec, request: Request) -> Any:
    """The body that Whorl would send, as the server would parse it."""
    repaired = replace(
        request,
        messages=(request.repair_cache.of if request.repair_cache else repair)(request.messages, spec),
    )
    return msgspec.json.decode(msgspec.json.encode(ADAPTERS[spec.api].post(spec, Access(), repaired).body))


def assert_acceptable(api: str, request: Request) -> None:
    """Raises `AssertionError` if the provider would refuse what Whorl makes of `request`."""
    wire(api).check(render(spec_for(api), request))


def check(asked: Asked) -> None:
    """The same, for a request that a scripted model has recorded."""
    wire(_api_of(asked)).check(asked.body)


def frames(api: str, events: list[Any]) -> list[bytes]:
    """Server-sent events, from the SDK's objects."""
    chunks = []
    for event in events:
        data = _as_json(event)
        name = f"event: {data['type']}\n" if "type" in data else ""
        chunks.append(f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode())
    return [*chunks, b"data: [DONE]\n\n"] if api == "openai-completions" else chunks


def stream(api: str, said: Said) -> Raw:
    return Raw([b"".join(frames(api, wire(api).events(said)))])


def refuse(api: str, status: int, message: str, headers: dict[str, str] | None = None) -> Raw:
    body = json.dumps(_as_json(wire(api).error(status, message))).encode()
    return Raw([body], status, {"Content-Type": "application/json", **(headers or {})})


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    return value.model_dump(mode="json", by_alias=True, exclude_unset=True)


def _api_of(asked: Asked) -> str:
    return next(api for api, ending in _PATHS.items() if asked.path.endswith(ending))
