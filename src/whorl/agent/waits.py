"""Whether an agent waits so long between turns that a provider's cache should be asked to last longer."""

from whorl.core.log.entries import CallStarted, Compacted, Entry
from whorl.core.log.fold import Fold
from whorl.models.adapters.claude_cache import LONG_LIFETIME, USUAL_LIFETIME


class Waits(Fold):
    """The waits between turns, since the context was last compacted."""

    turn_started: float = 0.0
    had_long: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case CallStarted(purpose="turn"):
                self.had_long = self.are_long(entry.time)
                self.turn_started = entry.time
            case Compacted():
                self.had_long = False

    def are_long(self, now: float) -> bool:
        """Return whether a wait, up to `now`, has outlasted the usual cache but not the long one."""
        return self.had_long or USUAL_LIFETIME < now - self.turn_started < LONG_LIFETIME
