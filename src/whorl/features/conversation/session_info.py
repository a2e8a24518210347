"""Commands that describe the session to its user, and name it."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import StatusRole
from whorl.core.log import naming
from whorl.core.log.context import Context
from whorl.core.log.entries import Entry
from whorl.core.log.session_summary import SessionSummary
from whorl.features.conversation import stubs


class SessionInfo(Feature):
    @command("help", slash="help")
    async def help(self) -> str:
        """List the commands."""
        commands = await self.commands()
        width = max(len(each["usage"]) for each in commands)
        return "\n".join(f"{each['usage']:{width}}  {each['doc']}" for each in commands)

    @command(stubs.list_commands)
    async def commands(self) -> list[dict[str, str]]:
        offered = self.agent.commands
        rows = {name: (f"/{name}", each.doc, each.command) for name, each in offered.slash_aliases().items()}
        rows |= {name: (each.slash_usage, each.doc, each.name) for name, each in offered.slashes.items()}
        return [
            {"name": name, "usage": usage, "doc": doc.partition("\n")[0], "command": called}
            for name, (usage, doc, called) in sorted(rows.items())
        ]

    @command("session", slash="session", any_agent=True)
    async def session(self) -> str:
        """Show the session's id, log, directory and model."""
        agent = self.agent
        rows = {"id": agent.log.header.id, "log": agent.log.path, "directory": agent.cwd}
        return "\n".join(f"{name}: {value}" for name, value in {**rows, "model": agent.calls.model}.items())

    @command(stubs.name_session, slash="name")
    async def name(self, name: str = "") -> str:
        """Show the session's name, or give it one."""
        log = self.agent.log
        if name:
            await naming.rename(log.path, name, log)
        return (
            f"The session is named {named}."
            if (named := log.fold(SessionSummary).name)
            else "The session has no name."
        )

    @command(stubs.context_entries)
    async def entries(self) -> list[Entry]:
        """Those that the model sees, in its order."""
        log, numbers = self.agent.log, [each.entry for each in self.agent.log.fold(Context).items]
        return await asyncio.to_thread(lambda: list(filter(None, map(log.read, numbers))))

    @command(stubs.glance)
    async def glance(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        for feature in self.agent.with_role(StatusRole):
            facts |= feature.facts()
        for name, value in facts.items():
            if isinstance(value, Awaitable):
                facts[name] = await value
        agent, bill, activity = self.agent, self.agent.bill, self.agent.activity
        return {
            "name": agent.log.fold(SessionSummary).name,
            "model": agent.calls.model,
            "thinking": agent.log.fold(Context).thinking,
            "context": agent.calls.measure().tokens,
            "window": agent.calls.window,
            "usage": bill.usage,
            "cost": bill.cost,
            "is_priced": not bill.unpriced,
            "activity": activity.text,
            "activity_kind": activity.kind,
            "is_busy": agent.busy,
            **facts,
        }
