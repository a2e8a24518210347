"""The shell commands that a user runs beside the conversation."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from typing import Any

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import LifecycleRole
from whorl.client import items
from whorl.core import processes
from whorl.core.errors import UsageError, WhorlError
from whorl.core.log.entries import Entry, Notice, ShellRan
from whorl.core.text import as_shown, clip_middle, decode_output, encodable, without_cut_words
from whorl.features.tools import stubs
from whorl.kernel.output import LONGEST_PAGED

_LARGEST_OUTPUT = 1 << 30


class Shell(Feature, LifecycleRole):
    """Runs the user's `!command`s, outside the kernel and its sandbox."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._running: set[asyncio.subprocess.Process] = set()
        self._is_closed = False

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case ShellRan():
                return items.Shell(entry.command, entry.output, entry.exit_code)
            case Notice(source="shell"):
                return items.Event("note", "Notice: shell", entry.text, "repeat")
        return None

    async def interrupted(self) -> None:
        await self.stop()

    async def close(self) -> None:
        self._is_closed = True
        await self.stop()

    @command(stubs.run_shell, any_agent=True)
    async def run(self, command: str, hidden: bool = False) -> dict[str, Any]:
        """With the user's rights. A `hidden` one stays out of the log, which cells can read."""
        agent = self.agent
        if not command.strip() or "\0" in command:
            raise UsageError("Give a command after the !.")
        bash = shutil.which("bash", path=agent.unconfined_env["PATH"]) or "/bin/sh"
        with tempfile.TemporaryFile() as file:  # not a pipe, which whatever it leaves running would hold open
            process = await processes.start(
                (bash, "-c", command),
                stdout=file,
                stderr=file,
                cwd=agent.cwd,
                env={**agent.env, "PAGER": "cat", "GIT_PAGER": "cat", "TERM": "dumb"},
                preexec_fn=agent.take_callers_limits,
            )
            self._running.add(process)
            try:
                while process.returncode is None and os.fstat(file.fileno()).st_size < _LARGEST_OUTPUT:
                    if self._is_closed:  # while it was starting
                        break
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(process.wait(), 0.5)
            finally:
                if process.returncode is None:
                    processes.kill(process)
                self._running.discard(process)
            is_cut = os.fstat(file.fileno()).st_size > agent.settings.output_limit
            code = await process.wait()
            output = _read_clipped(file.fileno(), agent.settings.output_limit if hidden else LONGEST_PAGED)
        agent.secrets.files.follow_named_in(command, agent.cwd)
        await agent.secrets.learn(output)
        if self._is_closed:
            raise WhorlError("The session ended while the command ran, so the command was stopped.")
        if not hidden:
            output = await agent.cells.cut_to_fit(output)
            told = f"The user ran `{command}` (exit code {code}):\n{output}"
            agent.append(ShellRan(encodable(command), output, code), Notice("shell", encodable(told)))
        return {"command": command, "output": output, "exit_code": code, "is_cut": is_cut}

    @command(stubs.stop_shell, any_agent=True)
    async def stop(self) -> None:
        for process in self._running:
            processes.kill(process)


def _read_clipped(descriptor: int, limit: int) -> str:
    """Read a file of output, leaving out the middle of a long one."""
    size = os.fstat(descriptor).st_size
    if size <= 4 * limit:
        return encodable(clip_middle(as_shown(decode_output(os.pread(descriptor, size, 0))).rstrip(), limit))
    head, tail = (
        as_shown(decode_output(os.pread(descriptor, limit // 2, at))) for at in (0, size - limit // 2)
    )
    head, tail = without_cut_words(head, tail)
    return encodable(f"{head}\n[... about {size - limit:,} bytes left out ...]\n{tail.rstrip()}")
