"""A session's exchanges with its user, and the violations of rules in each."""

from bisect import bisect_right

from whorl.core.log.entries import Entry, Halt, Input, Reply, Violation
from whorl.core.log.fold import Fold

_REMEMBERED = 500


class Exchanges(Fold):
    """Where each exchange starts. One runs from a message of the user to a resting agent, up to the next."""

    # Going back in the tree leaves the variables, so it must not clear a violation.
    whole_file = True

    starts: list[int] = []
    violations: list[Violation] = []
    is_working: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Input(source="user") if not self.is_working:
                self.starts = [*self.starts[-_REMEMBERED:], entry.id]
                self.is_working = True
            case Reply():
                self.is_working = bool(entry.message.calls)
            case Halt():
                self.is_working = False
            case Violation():
                self.violations = [*self.violations[-_REMEMBERED:], entry]

    def start_of(self, entry: int, back: int = 0) -> int:
        """Return the first id of the exchange that has a log entry, or of the one `back` before that."""
        place = bisect_right(self.starts, entry) - 1 - back
        return self.starts[place] if place >= 0 else 0

    def violation_near(self, first: int, last: int) -> Violation | None:
        """Return the first violation in the exchanges that the log entries `first` to `last` touch."""
        starts = range(self.start_of(first), self.start_of(last) + 1)
        return next((found for found in self.violations if self.start_of(found.id) in starts), None)


def reason(violation: Violation) -> str:
    return f"it comes from work with a violation ({violation.detail.rstrip('.')})"
