"""Estimating tokens, for when a provider has not counted them."""

import math
from collections.abc import Iterable

from whorl.core.messages import Block, Image, Message, ToolCall

CHARACTERS_PER_TOKEN = 3
"""Used to cut text to a budget of tokens, so it errs on the short side."""
_BYTES_PER_TOKEN = 4
_IMAGE_TOKENS = 1600
_MESSAGE_OVERHEAD = 4


def estimate_text(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "replace"))
    return math.ceil(size / _BYTES_PER_TOKEN)


def estimate(messages: Iterable[Message]) -> int:
    tokens = 0
    for message in messages:
        tokens += _MESSAGE_OVERHEAD
        tokens += sum(map(estimate_block, message.content))
    return tokens


def estimate_block(block: Block | Image) -> int:
    if isinstance(block, Image):
        return _IMAGE_TOKENS
    return estimate_text(block.arguments if isinstance(block, ToolCall) else block.text)
