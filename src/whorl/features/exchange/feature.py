"""Writing the session to a file that others can read."""

import asyncio
import os

from msgspec import Struct

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.features.exchange import stubs


class Exported(Struct, frozen=True):
    text: str
    path: str


class Export(Feature):
    @command(stubs.export_session, slash="export")
    async def export(self, path: str | None = None) -> Exported:
        """Write the session as one HTML page, or to a .json file as a Harbor trajectory."""
        waiting = [self.agent]
        while waiting:
            agent = waiting.pop()
            await agent.log.sync()
            waiting += agent.children.values()
        written = await asyncio.to_thread(self._write, path or "", self.agent.secrets.known)
        return Exported(f"Exported to {written}", written)

    def _write(self, path: str, secrets: set[str]) -> str:
        from whorl.features.exchange import exporting, keys  # slow: it loads a Markdown parser

        agent = self.agent
        if path.partition("/")[0] == "~":
            path = agent.env.get("HOME", os.path.expanduser("~")) + path[1:]
        known = keys.known_keys(agent.home, agent.env, secrets, agent.log.path)
        destination = os.path.join(agent.cwd, path)
        return str(exporting.export(agent.log.path, agent.describer, destination, None, known))
