"""Telling whether a server dropped part of a prompt. Ollama and LM Studio do that and report no error."""

import contextlib
import re

import msgspec

from whorl.core.messages import Image, Reasoning, ToolCall
from whorl.models.adapters import chat_completions
from whorl.models.lists.server import Server
from whorl.models.offers import first
from whorl.models.provider_errors import ProviderFault, http_fault
from whorl.models.request import Json, Request

# Tokenizers seldom join words, and few split a text into more pieces than these.
_FEWEST_TOKENS = re.compile(r"[^\W\d_]+|\d{1,3}")
_MOST_TOKENS = re.compile(r" ?[A-Z]?[a-z]{1,5}|\s+|.")
_MOST_FOR_AN_IMAGE = 2000
_NEARLY_FULL = 0.8


def is_in_doubt(sent: Request, counted: int, window: int | None) -> bool:
    """Return whether a prompt may not have fitted, given the server's count of its tokens."""
    text = _text(sent)
    if window is None or counted < _count(_FEWEST_TOKENS, text) or counted > window * _NEARLY_FULL:
        return True
    images = sum(isinstance(block, Image) for message in sent.messages for block in message.content)
    return _count(_MOST_TOKENS, text) + images * _MOST_FOR_AN_IMAGE > window


def count_shows_cut(sent: Request, counted: int, window: int | None) -> bool:
    """Return whether the numbers prove a cut. A low count alone does not: it may leave out cached tokens."""
    fewest = _count(_FEWEST_TOKENS, _text(sent))
    if window is None:  # A clipped prompt fills the window exactly, and the usual windows are powers of two.
        return fewest > counted >= 2048 and counted.bit_count() == 1
    return window - 1 <= counted <= window or counted <= window < fewest


async def ollama_confirms_cut(server: Server, sent: Request) -> bool:
    """Send a prompt to Ollama's own API, which can refuse one that is too long instead of cutting it.

    A prompt that fitted is still in Ollama's cache, so this costs about one token.
    """
    body = chat_completions.post(server.spec, server.access, sent).body
    check: Json = {"model": server.spec.id, "messages": [*map(_for_ollama, body["messages"])]}
    check |= {"tools": body.get("tools"), "stream": False, "truncate": False, "options": {"num_predict": 1}}
    if effort := body.get("reasoning_effort"):
        check["think"] = effort != "none" and effort
    with contextlib.suppress(ProviderFault):
        status, answer = await server.ask(f"{server.root}/api/chat", check)
        return status != 200 and http_fault(status, first(answer, str, "error") or "", {}).kind == "overflow"
    return False


def _for_ollama(message: Json) -> Json:
    converted = {"role": message["role"], "content": message["content"], "thinking": message.get("reasoning")}
    if isinstance(parts := message["content"], list):
        converted["content"] = "\n".join(part["text"] for part in parts if "text" in part)
        urls = (part["image_url"]["url"] for part in parts if "image_url" in part)
        converted["images"] = [url.partition(",")[2] for url in urls]
    for call in message.get("tool_calls", ()):
        function = call["function"] | {"arguments": msgspec.Raw(call["function"]["arguments"].encode())}
        converted.setdefault("tool_calls", []).append({"function": function})
    return converted


def _text(sent: Request) -> str:
    """Return the text that any chat template keeps. Some leave out earlier reasoning."""
    blocks = (block for message in sent.messages for block in message.content)
    kept = (block for block in blocks if not isinstance(block, Image | Reasoning))
    texts = [block.arguments if isinstance(block, ToolCall) else block.text for block in kept]
    return "\n".join([sent.system, sent.tool.description if sent.tool else "", *texts])


def _count(pieces: re.Pattern[str], text: str) -> int:
    return len(pieces.findall(text))
