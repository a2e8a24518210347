"""Estimating tokens, for when a provider has not counted them."""

from collections.abc import Iterable

from whorl.core.messages import Image, Message, ToolCall

CHARACTERS_PER_TOKEN = 3
"""For cutting text to a budget of tokens. It errs on the short side."""
_BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1600


def estimate_text(text: str) -> int:
    return -(-(len(text) if text.isascii() else len(text.encode("utf-8", "replace"))) // _BYTES_PER_TOKEN)


def estimate(messages: Iterable[Message]) -> int:
    tokens = 0
    for message in messages:
        tokens += 4
        for block in message.content:
            if isinstance(block, Image):
                tokens += _IMAGE_TOKENS
            else:
                tokens += estimate_text(block.arguments if isinstance(block, ToolCall) else block.text)
    return tokens
