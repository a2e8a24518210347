"""A program that has the clouds' official SDKs make the calls that its input lists, in order.

Each call gives the SDK's name, the variables, the model, the body, and the time at which to sign.
"""

import datetime
import json
import os
import sys
from typing import Any
from unittest import mock

import anthropic
import boto3
import openai
from azure.identity import DefaultAzureCredential, get_bearer_token_provider
from google import genai
from openai.providers import bedrock

_SCOPE = "https://ai.azure.com/.default"
_SIGNED = ("host", "content-type", "content-length", "anthropic-version")


class _Mantle(anthropic.AnthropicBedrockMantle):
    """Signs no header of the SDK's own, such as its version, so that its signature can equal another's."""

    def _prepare_request(self, request: Any) -> None:
        unsigned = {name: request.headers.pop(name) for name in list(request.headers) if name not in _SIGNED}
        unsigned |= {name: request.headers.pop(name) for name in _SIGNED[2:]}
        super()._prepare_request(request)
        request.headers.update(unsigned)


def _call(sdk: str, model: str, raw: str) -> Any:
    """Return the reply's stream."""
    body = json.loads(raw)
    version: Any = {"default_headers": {"anthropic-version": "2023-06-01"}}
    client: Any
    match sdk:
        case "boto3":
            client = boto3.Session().client("bedrock-runtime")
            given = {"modelId": model, "body": raw, "contentType": "application/json"}
            return client.invoke_model_with_response_stream(**given)["body"]
        case "mantle":
            stream_class = anthropic.Stream[object]
            return _Mantle(**version).post(
                "/v1/messages", body=body, cast_to=object, stream=True, stream_cls=stream_class
            )
        case "openai-mantle" | "openai-runtime":
            endpoint: Any = sdk.removeprefix("openai-")
            return openai.OpenAI(provider=bedrock(endpoint=endpoint)).responses.create(**body)
        case "openai-azure":
            url = f"{os.environ['AZURE_OPENAI_ENDPOINT']}/openai/v1"
            tokens = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
            return openai.OpenAI(base_url=url, api_key=tokens).responses.create(**body)
        case "genai":
            options: Any = {"api_version": "v1", "extra_body": body}
            _kept.append(client := genai.Client(vertexai=True, http_options=options))
            return client.models.generate_content_stream(model=model, contents=body.pop("contents"))
        case "bedrock":
            client = anthropic.AnthropicBedrock()
        case "vertex":
            client = anthropic.AnthropicVertex()
        case "foundry":
            client = anthropic.AnthropicFoundry(**version)
        case "foundry-entra":
            tokens = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
            client = anthropic.AnthropicFoundry(azure_ad_token_provider=tokens, **version)
        case _:
            client = anthropic.Anthropic(**version)
    # The SDK decides where the model and `stream` go.
    usual = {name: body.pop(name) for name in ("messages", "max_tokens")}
    rest = {name: value for name, value in body.items() if name not in ("model", "stream")}
    return client.messages.create(model=model, stream=True, **usual, extra_body=rest)


_kept: list[object] = []  # Google's client closes its connection when it is collected

if __name__ == "__main__":
    for call in json.load(sys.stdin):
        moment = datetime.datetime.strptime(call["time"], "%Y%m%dT%H%M%SZ")
        with (
            mock.patch.dict(os.environ, call["env"], clear=True),
            mock.patch("botocore.auth.get_current_datetime", return_value=moment),
        ):
            assert list(_call(call["sdk"], call["model"], call["body"])), call["sdk"]
