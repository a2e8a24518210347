"""Which stretch of a session a lesson comes from, and whether anything forbidden happened in it."""

from bisect import bisect_right

from whorl.core.log.entries import Entry, Halt, Input, Reply, Violation
from whorl.core.log.fold import Fold

_REMEMBERED = 500


class Exchanges(Fold):
    """An exchange runs from a message that the user sends to a resting agent, to the next such."""

    # Going back in the tree leaves the variables, so it must not wash a violation away.
    whole_file = True

    starts: list[int] = []
    violations: list[Violation] = []
    is_working: bool = False

    def apply(self, entry: Entry) -> None:
        match entry:
            case Input(source="user") if not self.is_working:
                self.starts, self.is_working = [*self.starts[-_REMEMBERED:], entry.id], True
            case Reply():
                self.is_working = bool(entry.message.calls)
            case Halt():
                self.is_working = False
            case Violation():
                self.violations = [*self.violations[-_REMEMBERED:], entry]

    def start_of(self, entry: int, back: int = 0) -> int:
        """Of the exchange that has the entry, or of one before it."""
        place = bisect_right(self.starts, entry) - 1 - back
        return self.starts[place] if place >= 0 else 0

    def violation_near(self, first: int, last: int) -> Violation | None:
        """In any exchange that those entries touch."""
        earliest, latest = self.start_of(first), self.start_of(last)
        return next((each for each in self.violations if earliest <= self.start_of(each.id) <= latest), None)


def reason(violation: Violation) -> str:
    return f"it comes from work with a violation ({violation.detail.rstrip('.')})"
