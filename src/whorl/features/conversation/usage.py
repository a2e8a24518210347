"""Showing the user what the session has spent."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.core.log.spend import Bill, Spend
from whorl.core.text import count, duration


class Usage(Feature):
    folds = (Spend,)

    @command("usage", slash="usage", any_agent=True)
    async def usage(self) -> str:
        """Show tokens, cost and time: by model, and with all sub-agents."""
        rows, total = list(self.agent.log.fold(Spend).by_model.items()), self.agent.bill
        if total.agents or len(rows) != 1:
            rows.append(
                (f"total with {count(total.agents, 'sub-agent')}" if total.agents else "total", total)
            )
        times = (
            duration(round(each, 2))
            for each in (total.model_seconds, total.python_seconds, total.host_seconds)
        )
        lines = [f"{name}: {_describe(bill)}" for name, bill in rows]
        return "\n".join((*lines, "time: model {}, Python {}, host calls {}".format(*times)))


def _describe(bill: Bill) -> str:
    used = bill.usage
    cached = f"{used.cache_read:,} cache read, {used.cache_write:,} cache write"
    tokens = f"{used.input:,} in, {cached}, {used.output:,} out{' (partly estimated)' * used.estimated}"
    return f"{count(bill.calls, 'call')}; tokens {tokens}; cost {bill.cost_text}"
