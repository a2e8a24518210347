"""Limits on what may be spent, and which of them has been reached."""

from msgspec import Struct

from whorl.core.causes import Resource
from whorl.core.log.spend import Bill
from whorl.core.text import count, duration

_RESOURCES: tuple[Resource, ...] = ("turns", "tokens", "cost", "time")


class Spending(Struct, frozen=True, kw_only=True):
    """How much has been used. Cost is in dollars, and time in seconds."""

    turns: int = 0
    tokens: float = 0
    cost: float = 0.0
    time: float = 0.0

    @classmethod
    def of(cls, bill: Bill, in_flight: int = 0, time: float = 0.0) -> "Spending":
        """Return what a bill counts against a budget.

        Calls `in_flight` are turns too, or many agents that asked at once would all be let through.
        """
        return cls(turns=bill.turns + in_flight, tokens=bill.fresh_tokens, cost=bill.cost, time=time)


class Meter(Struct, frozen=True):
    """One limit of a budget, and how much of it is used."""

    resource: Resource
    used: float
    limit: float

    @property
    def is_reached(self) -> bool:
        return self.used >= self.limit

    def __str__(self) -> str:
        if self.resource in ("turns", "tokens"):
            return f"{int(self.used):,} of {self._show(self.limit)}"
        return f"{self._show(self.used)} of {self._show(self.limit)}"

    def _show(self, amount: float) -> str:
        match self.resource:
            case "turns":
                return count(int(amount), "turn")
            case "tokens":
                return f"{amount:,} tokens"
            case "cost":
                return f"${amount:,.4f}"
            case "time":
                return duration(amount)


class Budget(Struct, frozen=True, kw_only=True):
    """The most that may be used of each resource. None or 0 sets no limit."""

    turns: int | None = None
    tokens: int | None = None
    cost: float | None = None
    time: float | None = None

    def meters(self, spent: Spending) -> list[Meter]:
        """Return a meter for each limit that is set."""
        limited = [resource for resource in _RESOURCES if getattr(self, resource)]
        return [Meter(resource, getattr(spent, resource), getattr(self, resource)) for resource in limited]

    def reached(self, spent: Spending) -> Meter | None:
        """Return the first limit that leaves no room for more."""
        return next((meter for meter in self.meters(spent) if meter.is_reached), None)
