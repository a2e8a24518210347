"""What a session has spent. Abandoned branches, failed calls and side calls all count."""

from msgspec import Struct

from whorl.core.log.entries import CallStarted, CellResult, Entry, Forked, ModelCall
from whorl.core.log.fold import Fold
from whorl.core.messages import Usage


class Bill(Struct, frozen=True, omit_defaults=True):
    calls: int = 0
    usage: Usage = Usage()
    cost: float = 0.0
    """USD, of the calls whose price is known."""
    unpriced: int = 0
    """Calls whose price is not."""
    model_seconds: float = 0.0
    python_seconds: float = 0.0
    host_seconds: float = 0.0
    agents: int = 0
    """How many sub-agents it covers."""
    unserved: int = 0
    """Calls that failed before they used a token."""

    @property
    def whole_cost(self) -> float | None:
        """None if any call had no price."""
        return None if self.unpriced else self.cost

    @property
    def tokens(self) -> dict[str, int]:
        kinds = ("input", "output", "cache_read", "cache_write", "total")
        return {kind: getattr(self.usage, kind) for kind in kinds}

    @property
    def seconds(self) -> dict[str, float]:
        return {kind: round(getattr(self, f"{kind}_seconds"), 3) for kind in ("model", "python", "host")}

    @property
    def fresh_tokens(self) -> int:
        """What budgets count: cache reads would mostly measure the length of the context."""
        return self.usage.total - self.usage.cache_read

    def __add__(self, other: "Bill") -> "Bill":
        return Bill(*(getattr(self, name) + getattr(other, name) for name in self.__struct_fields__))

    def __sub__(self, other: "Bill") -> "Bill":
        return Bill(*(getattr(self, name) - getattr(other, name) for name in self.__struct_fields__))

    @property
    def cost_text(self) -> str:
        if not self.unpriced:
            return f"${self.cost:.4f}"
        return f"at least ${self.cost:.4f}" if self.cost else "unknown"


class Tallied(Entry, frozen=True, tag="tallied"):
    """All that a child and its descendants have spent so far."""

    child: str
    bill: Bill

    forks = False


class OpenCalls(Fold):
    whole_file = True

    started: dict[int, CallStarted] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case CallStarted():
                self.started[entry.id] = entry
            case ModelCall():
                self.started.pop(entry.start, None)


class Spend(Fold):
    whole_file = True

    by_model: dict[str, Bill] = {}
    cells: Bill = Bill()
    children: dict[str, Bill] = {}
    below: Bill = Bill()
    """The sum of those. Budgets ask for the total before each request, however many children there are."""

    @property
    def own(self) -> Bill:
        return sum(self.by_model.values(), self.cells)

    def total(self, live: dict[str, Bill] | None = None) -> Bill:
        """Of the whole tree. `live` has the children that are at work, whose tallies are out of date."""
        return sum((self._rise(*each) for each in (live or {}).items()), self.own + self.below)

    def _rise(self, child: str, bill: Bill) -> Bill:
        return bill - self.children[child] if child in self.children else bill + Bill(agents=1)

    def apply(self, entry: Entry) -> None:
        match entry:
            case ModelCall():
                unpriced = int(entry.cost is None and entry.usage.total > 0)
                bill = Bill(
                    1,
                    entry.usage,
                    entry.cost or 0.0,
                    unpriced,
                    entry.seconds,
                    unserved=int(not entry.usage.total),
                )
                self.by_model[entry.model] = self.by_model.get(entry.model, Bill()) + bill
            case CellResult():
                self.cells += Bill(python_seconds=entry.seconds - entry.waited, host_seconds=entry.waited)
            case Tallied():
                self.below += self._rise(entry.child, entry.bill)
                self.children[entry.child] = entry.bill
            case Forked():
                self.by_model, self.cells = {}, Bill()
