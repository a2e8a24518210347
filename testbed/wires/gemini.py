"""Google's side of the Gemini API."""

import base64
import json
import warnings
from typing import Any

import pydantic
from google.genai import types

from testbed.wires.said import Said, pieces
from testbed.wires.shapes import require

_STOPS = {"stop": "STOP", "tool": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
_ERRORS = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}


class _Body(pydantic.BaseModel, extra="forbid"):
    """The SDK has a type for each field of the body, but assembles the body itself in code."""

    contents: list[types.Content]
    systemInstruction: types.Content | None = None
    tools: list[types.Tool] | None = None
    generationConfig: types.GenerationConfig | None = None


def check(body: Any) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".* is not a valid ")  # The SDK's enums let any value pass.
            _Body.model_validate_json(json.dumps(body))
    except (pydantic.ValidationError, UserWarning) as error:
        raise AssertionError(str(error)) from None
    turns = body["contents"]
    roles = [turn["role"] for turn in turns]
    # What the user adds after results is a second turn of the user's.
    for at in reversed(range(1, len(turns))):
        if _named(turns[at - 1], "functionResponse") and roles[at] == "user":
            del roles[at]
    require(roles == ["user", "model"] * (len(roles) // 2) + ["user"], f"role order: {roles}")
    calls: list[tuple[str, str]] = []
    for turn in turns:
        require(turn["parts"], "a message must not be empty")
        for part in turn["parts"]:
            require(part.get("text") != "" or "thoughtSignature" in part, "text must not be empty")
        results = _named(turn, "functionResponse")
        require(results == calls, f"calls {calls} are followed by results {results}")
        require(len(results) in (0, len(turn["parts"])), "a turn of results must hold nothing else")
        calls = _named(turn, "functionCall")
    config = body.get("generationConfig", {}).get("thinkingConfig", {})
    require(not {"thinkingBudget", "thinkingLevel"} <= config.keys(), "a budget or a level, but not both")


def _named(turn: Any, kind: str) -> list[tuple[str, str]]:
    return [(part[kind]["id"], part[kind]["name"]) for part in turn["parts"] if kind in part]


def events(said: Said) -> list[Any]:
    parts = [types.Part(text=piece, thought=True) for piece in pieces(said.reasoning)]
    parts += [types.Part(text=piece) for piece in pieces(said.text)]
    calls = [
        types.Part(function_call=types.FunctionCall(id=id, name="ipython", args=json.loads(arguments)))
        for id, arguments in zip(said.ids, said.calls, strict=True)
    ]
    last = types.Part(text="")
    if said.reasoning:
        (calls[0] if calls else last).thought_signature = base64.b64decode(said.signature)
    chunks = [_chunk(part) for part in (*parts, *calls)]
    if said.stop:
        chunks.append(_chunk(last, finish_reason=types.FinishReason[_STOPS.get(said.stop, said.stop)]))
        chunks[-1].usage_metadata = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=said.usage.prompt,
            cached_content_token_count=said.usage.cache_read,
            thoughts_token_count=said.usage.output // 2,
            candidates_token_count=said.usage.output - said.usage.output // 2,
            total_token_count=said.usage.total,
        )
    return chunks


def _chunk(part: types.Part, **fields: Any) -> types.GenerateContentResponse:
    content = types.Content(role="model", parts=[part])
    return types.GenerateContentResponse(candidates=[types.Candidate(content=content, index=0, **fields)])


def error(status: int, message: str) -> Any:
    return _Failure(error={"code": status, "message": message, "status": _ERRORS.get(status, "UNAVAILABLE")})


def stream_error(message: str) -> Any:
    return error(503, message)


class _Failure(pydantic.BaseModel):
    """The SDK reads errors without a type."""

    error: dict[str, int | str]
