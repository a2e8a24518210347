"""How full the context is: the provider's last count, and an estimate only for what has come since."""

from msgspec import Struct

from whorl.core.log.context import Context, Item
from whorl.core.log.entries import Compacted, Entry, Hidden, Reply
from whorl.core.log.fold import Fold
from whorl.models import tokens

_MOST_DENSITY = 4


class ProviderCount(Fold):
    """The provider's count of the context, up to and with the reply `entry`."""

    entry: int = 0
    tokens: int = 0

    def apply(self, entry: Entry) -> None:
        match entry:
            case Reply() if not entry.usage.estimated:
                self.entry = entry.id
                self.tokens = entry.usage.total
            case Compacted() | Hidden():
                self.entry = self.tokens = 0


class ContextSize(Struct, frozen=True):
    """The size of a request."""

    tokens: int
    fixed: int
    """The system prompt's share of `tokens`."""
    density: float
    """Counted tokens for each estimated one. JSON and numbers take many more than prose."""


class SizeEstimator:
    """Measures a context. While that only grows, each item is estimated only once."""

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._totals = [0]
        """The estimated tokens of the first 0, 1, 2 and so on of the items."""

    def measure(self, context: Context, count: ProviderCount, system: str) -> ContextSize:
        items = context.items
        totals = self._totals
        if items[: len(self._items)] != self._items:
            del self._items[:], totals[1:]
        for item in items[len(self._items) :]:
            self._items.append(item)
            totals.append(totals[-1] + tokens.estimate([item.message]))
        counted = len(items)  # how many of the items the provider's count covers
        while counted and items[counted - 1].entry > count.entry:
            counted -= 1
        fixed = tokens.estimate_text(system)
        estimate = fixed + totals[counted]
        # Never below the estimate: some servers count only the part of a prompt that they had not cached.
        density = max(1.0, count.tokens / max(estimate, 1))
        since = (totals[-1] - totals[counted]) * min(density, _MOST_DENSITY)
        return ContextSize(round(max(count.tokens, estimate) + since), round(fixed * density), density)
