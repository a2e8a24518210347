"""What a session has spent. Abandoned branches, failed calls and side calls all count."""

from msgspec import Struct

from whorl.core.log.entries import CallStarted, CellResult, Entry, Forked, ModelCall
from whorl.core.log.fold import Fold
from whorl.core.messages import Usage


class Bill(Struct, frozen=True, omit_defaults=True):
    """The calls, tokens, money and time that some work has used."""

    calls: int = 0
    usage: Usage = Usage()
    cost: float = 0.0
    """USD, for the calls whose price is known."""
    unpriced: int = 0
    """How many calls had no known price."""
    model_seconds: float = 0.0
    python_seconds: float = 0.0
    host_seconds: float = 0.0
    agents: int = 0
    """How many sub-agents it covers."""
    unserved: int = 0
    """Calls that failed before they used a token."""
    renewals: int = 0
    """Served calls that only kept a prompt cache alive."""

    @property
    def turns(self) -> int:
        """The calls that a budget of turns counts."""
        return self.calls - self.unserved - self.renewals

    @property
    def whole_cost(self) -> float | None:
        """The cost, or None if any call had no price."""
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
        """The tokens that budgets count. Cache reads are left out, as they mostly measure the context."""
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
    """The model calls that have started and not ended, by the id of their `CallStarted`."""

    whole_file = True

    started: dict[int, CallStarted] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case CallStarted():
                self.started[entry.id] = entry
            case ModelCall():
                self.started.pop(entry.start, None)


class Spend(Fold):
    """What an agent and its descendants have spent."""

    whole_file = True

    by_model: dict[str, Bill] = {}
    cells: Bill = Bill()
    children: dict[str, Bill] = {}
    below: Bill = Bill()
    """The sum of `children`, kept up to date because budgets ask for it before each request."""

    @property
    def own(self) -> Bill:
        return sum(self.by_model.values(), self.cells)

    def total(self, live: dict[str, Bill] | None = None) -> Bill:
        """Return the bill of the whole tree. `live` has newer bills for the children that are at work."""
        increases = (self._increase(child, bill) for child, bill in (live or {}).items())
        return sum(increases, self.own + self.below)

    def _increase(self, child: str, bill: Bill) -> Bill:
        return bill - self.children[child] if child in self.children else bill + Bill(agents=1)

    def apply(self, entry: Entry) -> None:
        match entry:
            case ModelCall(is_copy=False):
                unserved = int(not entry.usage.total)
                unpriced = int(entry.cost is None and entry.usage.total > 0)
                bill = Bill(1, entry.usage, entry.cost or 0.0, unpriced, entry.seconds, unserved=unserved)
                if entry.purpose == "cache" and not unserved:
                    bill += Bill(renewals=1)
                self.by_model[entry.model] = self.by_model.get(entry.model, Bill()) + bill
            case CellResult():
                self.cells += Bill(python_seconds=entry.seconds - entry.waited, host_seconds=entry.waited)
            case Tallied():
                self.below += self._increase(entry.child, entry.bill)
                self.children[entry.child] = entry.bill
            case Forked():
                self.by_model = {}
                self.cells = Bill()
