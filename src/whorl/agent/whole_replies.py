"""Continuing a reply that the output limit cut off, in a turn and in a side call alike."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from whorl.core.messages import Fault, Text, Usage, UserMessage, text_of
from whorl.models.request import Request, Response

GO_ON = "Your reply was cut off by the output limit. Go on from exactly where it stopped, repeating nothing."
_MOST_PIECES = 8
_MOST_IF_EMBEDDED = 2
"""An embedded model's piece takes minutes, and one that writes so much is usually rambling."""


def most_pieces(is_embedded: bool) -> int:
    """Return how many cut replies in a row it takes to give up."""
    return _MOST_IF_EMBEDDED if is_embedded else _MOST_PIECES


async def whole_reply(ask: Callable[[Request], Awaitable[Response]], request: Request, most: int) -> Response:
    """Ask, and have the model go on until its reply is whole. The response holds all the pieces, joined.

    After `most` cut pieces it has the fault `cut`. A request that sets `max_tokens` gets only one piece.
    """
    pieces: list[Response] = []
    while True:
        response = await ask(request)
        pieces.append(response)
        if response.fault or not response.message.is_cut:
            return _joined(pieces)
        if len(pieces) >= most or request.max_tokens is not None:
            return replace(_joined(pieces), fault=Fault("cut", "The reply was cut off by the output limit."))
        follow_up = UserMessage((Text(GO_ON),))
        request = replace(request, messages=(*request.messages, response.message, follow_up))


def _joined(pieces: Sequence[Response]) -> Response:
    last = pieces[-1]
    if len(pieces) == 1:
        return last
    text = "".join(text_of(piece.message.content) for piece in pieces)
    message = replace(last.message, content=(Text(text), *last.message.calls))
    usage = sum((piece.usage for piece in pieces), Usage())
    costs = [piece.cost for piece in pieces if piece.cost is not None]
    return replace(last, message=message, usage=usage, cost=sum(costs) if len(costs) == len(pieces) else None)
