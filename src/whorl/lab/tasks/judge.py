"""The model that a grader may ask for a verdict. Its spending is counted apart from the agent's."""

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from whorl.core.log.spend import Bill
from whorl.models.catalog import Catalog
from whorl.models.naming import split_thinking
from whorl.models.request import Request, Response
from whorl.models.retry import GiveUp, RetryPolicy


@dataclass
class Judge:
    """One grading's calls to the model `name`, which may end in a thinking level."""

    name: str
    models: Catalog
    max_outage: float | None = None
    bill: Bill = field(default_factory=Bill)

    async def chosen(self) -> str:
        """Return the model's full name. Raises `UsageError` if there is no such model, or no key for it."""
        return await self.models.choose(split_thinking(self.name)[0], None, Path.cwd())

    async def ask(self, request: Request) -> Response:
        """Make a call with the usual retries. If they run out, the response has a fault that says why."""
        name = await self.chosen()
        model = await self.models.open(name, lambda _: None)
        request = replace(request, thinking=split_thinking(self.name)[1])
        policy = RetryPolicy()
        while True:
            response = await model.complete(request, lambda _: None)
            is_unpriced = response.cost is None and response.usage.total > 0
            self.bill += Bill(1, response.usage, response.cost or 0.0, int(is_unpriced))
            if not response.fault or response.fault.kind == "cut":
                return response
            now = time.time()
            policy.failed(name, response.fault, response.usage, now)
            plan = policy.plan(name, [name], now, self.max_outage)
            if isinstance(plan, GiveUp):
                return replace(response, fault=replace(response.fault, message=plan.reason))
            await asyncio.sleep(plan.at - now)
