"""Commands that describe the session and what it has spent, and that name it."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import StatusRole
from whorl.agent.status import outcome_of, recap_of, status_of
from whorl.core.log import naming
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry
from whorl.core.log.recap import headline
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.spend import Bill, Spend
from whorl.core.text import count, duration
from whorl.features.conversation import context_report, stubs


class SessionInfo(Feature):
    """The commands that tell a user or a front end about the session."""

    folds = (Spend,)

    @command("help", slash="help")
    async def help(self) -> str:
        """List the commands."""
        commands = await self.commands()
        width = min(max(len(row["usage"]) for row in commands), 40)
        return "\n".join(f"{row['usage']:{width}}  {row['doc']}" for row in commands)

    @command(stubs.list_commands)
    async def commands(self) -> list[dict[str, str]]:
        offered = self.agent.commands
        rows = {
            name: (f"/{name} {alias.hint}".strip(), alias.doc, alias.command)
            for name, alias in offered.slash_aliases().items()
        }
        rows |= {name: (slash.slash_usage, slash.doc, slash.name) for name, slash in offered.slashes.items()}
        return [
            {"name": name, "usage": usage, "doc": doc.partition("\n")[0], "command": called}
            for name, (usage, doc, called) in sorted(rows.items())
        ]

    @command("session", slash="session", any_agent=True)
    async def session(self) -> str:
        """Show the session's id, log, directory and model."""
        agent = self.agent
        log = agent.log
        return f"id: {log.header.id}\nlog: {log.path}\ndirectory: {agent.cwd}\nmodel: {agent.calls.model}"

    @command("session.status", slash="status")
    async def status(self) -> str:
        """Show how the work stands: its outcome, questions, gates, changed files and cost."""
        return f"{recap_of(self.agent).text}\n\n{await self.session()}"

    @command(stubs.name_session, slash="name")
    async def name(self, name: str = "") -> str:
        """Show the session's name, or give it one."""
        log = self.agent.log
        if name:
            await naming.rename(log.path, name, log)
        name = log.fold(SessionSummary).name or ""
        return f"The session is named {name}." if name else "The session has no name."

    @command(stubs.context_entries)
    async def entries(self) -> list[Entry]:
        """Those that the model sees, in its order."""
        numbers = [item.entry for item in self.agent.log.fold(Context).items]
        return await asyncio.to_thread(lambda: list(filter(None, map(self.agent.log.read, numbers))))

    @command(stubs.glance)
    async def glance(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        for feature in self.agent.with_role(StatusRole):
            facts |= feature.facts()
        for name, value in facts.items():
            if isinstance(value, Awaitable):
                facts[name] = await value
        agent = self.agent
        bill = agent.bill
        outcome = outcome_of(agent)
        status = status_of(agent)
        return {
            "session": agent.root.log.header.id,
            "is_subagent": agent.parent is not None,
            "title": agent.log.fold(SessionSummary).title,
            "status": status,
            "headline": headline(outcome, status),
            "news": outcome.news(status),
            "name": agent.log.fold(SessionSummary).name,
            "model": agent.calls.model,
            "thinking": agent.log.fold(Context).thinking,
            "context": agent.calls.measure().tokens,
            "window": agent.calls.window,
            "usage": bill.usage,
            "cost": bill.cost,
            "is_priced": not bill.unpriced,
            "activity": agent.activity.text,
            "activity_kind": agent.activity.kind,
            "is_busy": agent.busy,
            **facts,
        }

    @command("cost", slash="cost", any_agent=True)
    async def cost(self) -> str:
        """Show what the session has cost, as /usage does."""
        return await self.usage()

    @command("context.describe", slash="context", any_agent=True)
    async def context(self) -> str:
        """Show what fills the context window, and the largest items in it."""
        return await context_report.describe(self.agent)

    @command("usage", slash="usage", any_agent=True)
    async def usage(self) -> str:
        """Show tokens, cost and time: by model, and with all sub-agents."""
        total = self.agent.bill
        rows = list(self.agent.log.fold(Spend).by_model.items())
        if total.agents:
            rows.append((f"total with {count(total.agents, 'sub-agent')}", total))
        elif len(rows) != 1:
            rows.append(("total", total))
        spent = (total.model_seconds, total.python_seconds, total.host_seconds)
        model, python, host = (duration(round(seconds, 2)) for seconds in spent)
        lines = [f"{name}: {_describe_bill(bill)}" for name, bill in rows]
        return "\n".join((*lines, f"time: model {model}, Python {python}, host calls {host}"))


def _describe_bill(bill: Bill) -> str:
    used = bill.usage
    cached = f"{used.cache_read:,} cache read, {used.cache_write:,} cache write"
    note = " (partly estimated)" if used.estimated else ""
    tokens = f"{used.input:,} in, {cached}, {used.output:,} out{note}"
    hit_rate = (
        f"; cache hit rate {used.cache_read / used.prompt:.0%}" if used.cache_read or used.cache_write else ""
    )
    return f"{count(bill.calls, 'call')}; tokens {tokens}{hit_rate}; cost {bill.cost_text}"
