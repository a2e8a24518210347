"""Where to cut a context, and which of the user's messages to keep, as in docs/using/sessions.md."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from whorl.agent.context_size import ContextSize
from whorl.core.log.context import Item
from whorl.core.messages import AssistantMessage, ToolResult
from whorl.models.tokens import estimate

# Shares of the room that the system prompt leaves below the threshold.
_SUMMARY = 0.2
_MIDDLE_REQUESTS = 0.2
_TAIL = 0.2
_UNREAD_TAIL = 0.5
_ALL = 0.8
_WORTHWHILE = 0.1
# Of the whole window: a little more than the largest message that is let in as text.
_FIRST_AND_LATEST = 0.55
_LONGEST_SUMMARY = 8000
_LONGEST_TAIL = 20_000


class Plan(Struct, frozen=True):
    """What a compaction is to drop and to keep."""

    dropped: list[Item]
    """The start of the context. It may be empty."""
    requests: tuple[int, ...]
    """Those of them that stay all the same."""
    summary_tokens: int
    freed: int
    """Tokens, not counting an earlier summary, which a new one will replace."""
    is_worthwhile: bool


def plan(items: Sequence[Item], size: ContextSize, window: int, limit: int, last_summary: int) -> Plan:
    """Choose a cut after which the context is well under `limit` tokens."""
    sizes = {item.entry: round(estimate([item.message]) * size.density) for item in items}
    room = max(limit - size.fixed, limit // 4)
    requests = [item.entry for item in items if item.is_request]
    kept = _keep(requests, sizes, window * _FIRST_AND_LATEST, room * _MIDDLE_REQUESTS)
    summary = min(_LONGEST_SUMMARY, round(room * _SUMMARY))
    spare = room * _ALL - summary - sum(sizes[entry] for entry in kept)
    tail = min(spare, _LONGEST_TAIL, min(room, sum(sizes.values())) * _TAIL)
    cut = _cut(items, sizes, kept, tail, min(spare, room * _UNREAD_TAIL), last_summary)
    dropped = list(items[:cut])
    freed = sum(
        sizes[item.entry] for item in dropped if item.entry not in kept and item.entry != last_summary
    )
    stay = tuple(item.entry for item in dropped if item.entry in kept)
    return Plan(dropped, stay, max(summary, 200), freed, freed >= room * _WORTHWHILE)


def _keep(requests: list[int], sizes: dict[int, int], for_ends: float, for_middle: float) -> set[int]:
    """Choose the user's messages that stay: the latest and the first, and then others from the newest."""
    kept = set()
    ends = list(dict.fromkeys([*requests[-1:], *requests[:1]]))
    for entries, room in ((ends, for_ends), (requests[1:-1][::-1], for_middle)):
        for entry in entries:
            if sizes[entry] <= room:  # one that is too long does not push out the short ones after it
                kept.add(entry)
                room -= sizes[entry]
    return kept


def _cut(
    items: Sequence[Item], sizes: dict[int, int], kept: set[int], tail: float, unread: float, summary: int
) -> int:
    """Return how many items to drop. What the model has yet to read gets more room than the rest."""
    replies = [
        (at, item.message) for at, item in enumerate(items) if isinstance(item.message, AssistantMessage)
    ]
    news = next((at if reply.calls else at + 1 for at, reply in reversed(replies)), len(items))
    earliest = next((at + 1 for at, item in enumerate(items) if item.entry == summary), 1)
    after = sum(tokens for entry, tokens in sizes.items() if entry not in kept)
    legal = set(_legal_cuts(items))
    for at, item in enumerate(items):
        if at >= earliest and at in legal and after <= (unread if at >= news else tail):
            return at
        after -= 0 if item.entry in kept else sizes[item.entry]
    return len(items)


def _legal_cuts(items: Sequence[Item]) -> Iterator[int]:
    """Yield the places that part no call from its result, even where a notice has come between them."""
    result_ahead = False
    for at in reversed(range(len(items))):
        message = items[at].message
        if isinstance(message, ToolResult | AssistantMessage):
            result_ahead = isinstance(message, ToolResult)
        if not result_ahead:
            yield at
