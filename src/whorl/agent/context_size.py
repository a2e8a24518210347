"""How full the context is: the provider's last count, and an estimate only for what has come since."""

from msgspec import Struct

from whorl.core.log.context import Context, Item
from whorl.core.log.entries import Compacted, Entry, Hidden, Reply
from whorl.core.log.fold import Fold
from whorl.models import tokens


class ProviderCount(Fold):
    """The provider's count of the context, up to and with the reply `entry`."""

    entry: int = 0
    tokens: int = 0

    def apply(self, entry: Entry) -> None:
        match entry:
            case Reply() if not entry.usage.estimated:
                self.entry, self.tokens = entry.id, entry.usage.total
            case Compacted() | Hidden():
                self.entry = self.tokens = 0


class ContextSize(Struct, frozen=True):
    tokens: int
    fixed: int
    """Of those, the system prompt's."""
    density: float
    """Counted tokens for each estimated one. JSON and numbers take many more than prose."""


class SizeEstimator:
    """While a context only grows, it estimates only what is new."""

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._totals = [0]
        """Of the first so many items."""

    def measure(self, context: Context, anchor: ProviderCount, system: str) -> ContextSize:
        items, totals = context.items, self._totals
        if items[: len(self._items)] != self._items:
            del self._items[:], totals[1:]
        for item in items[len(self._items) :]:
            self._items.append(item)
            totals.append(totals[-1] + tokens.estimate([item.message]))
        heard = next((at + 1 for at in reversed(range(len(items))) if items[at].entry <= anchor.entry), 0)
        fixed = tokens.estimate_text(system)
        counted, since = fixed + totals[heard], totals[-1] - totals[heard]
        # Never below the estimate: some servers count only the part of a prompt that they had not cached.
        density = max(1.0, anchor.tokens / max(counted, 1))
        return ContextSize(
            round(max(anchor.tokens, counted) + since * min(density, 4)), round(fixed * density), density
        )
