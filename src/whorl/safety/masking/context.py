"""Masking the secrets in a context that was logged before Whorl knew them."""

import msgspec

from whorl.core.log.context import Context
from whorl.core.log.entries import Masked
from whorl.core.messages import Message
from whorl.core.secrets.redactor import Redactor, mask_strings


def mask_context(context: Context, secrets: Redactor) -> Masked | None:
    """Return the entry that takes the known secrets out of a context, or None if it holds none."""
    if not secrets.known_spans(msgspec.json.encode((context.preamble, context.messages)).decode()):
        return None
    messages: dict[int, Message] = {}
    for item in context.items:
        fields = msgspec.json.decode(msgspec.json.encode(item.message))
        cleaned = mask_strings(fields, secrets.mask_known)
        if cleaned != fields:
            messages[item.entry] = msgspec.convert(cleaned, type(item.message))
    preamble = secrets.mask_known(context.preamble or "")
    if preamble != (context.preamble or ""):
        return Masked(messages, preamble)
    return Masked(messages) if messages else None
