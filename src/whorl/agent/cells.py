"""Running the model's calls in the agent's kernel, and replacing that kernel when it dies."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from whorl.agent import tool
from whorl.agent.limits import KernelSlot
from whorl.agent.roles import KernelRole
from whorl.agent.state import AgentState, kernel_code_of
from whorl.agent.turn import Turn
from whorl.core.errors import UsageError
from whorl.core.log.entries import CellResult, CellStarted
from whorl.core.messages import Content, Text, ToolCall
from whorl.core.tasks import stop
from whorl.core.text import count, duration
from whorl.kernel import memory, overlay
from whorl.kernel.connections import Connections
from whorl.kernel.frames import Purpose, Start
from whorl.kernel.output import cut_to_fit
from whorl.kernel.process import Kernel, Outcome
from whorl.kernel.zygote import KernelError, StartOver

_CUT_SHORT = (
    "[Whorl stopped while this cell ran, so its output is lost and it may have done all, part or none "
    "of its work. It was not run again: check its effects before you repeat it.]"
)
_START_ATTEMPTS = 3


class Cells:
    """Starts an agent's kernel when it is needed, runs cells in it, and logs their results."""

    def __init__(self, agent: AgentState, parent: "Cells | None") -> None:
        self.kernel: Kernel | None = None
        """The kernel, which may be dead. None until the first cell."""
        self.as_of = 0
        """The last cell whose effects the kernel holds."""
        self.lock = asyncio.Lock()
        """Held while the kernel starts or runs a cell. Take it to use the kernel from outside the loop."""
        self._agent = agent
        self._parent = parent
        self._notes: list[str] = []
        self.inherited: Connections | None = None
        """A fork of the parent's kernel, which becomes this agent's first kernel."""
        self.is_inherited = False
        self.slot: KernelSlot | None = None
        """The kernel's share of the tree's limit on live kernels. A fork comes with one."""
        self._overlay: Path | None = None
        self._memory_limit = memory.limit_of(agent.settings.memory_limit)

    @property
    def _features(self) -> Sequence[KernelRole]:
        return self._agent.with_role(KernelRole)

    async def run(self, call: ToolCall) -> None:
        """Run a call's cell and append its result, even when cancelled."""
        log = self._agent.log
        if log.fold(Turn).started:
            log.append(CellResult(call.id, (Text(_CUT_SHORT),), "interrupted"))
            return
        try:
            cell = tool.parse(call)
        except UsageError as error:
            log.append(CellResult(call.id, (Text(str(error)),), "refused"))
            return
        async with self.lock:
            kernel = await self.ready()
            (started,) = await log.commit(CellStarted(call.id))
            running = asyncio.create_task(self._execute(kernel, call, cell, started.id))
            try:
                await asyncio.shield(running)
            except asyncio.CancelledError:
                kernel.interrupt()
                await asyncio.shield(running)
                raise

    async def ready(self) -> Kernel:
        """Return a live kernel that the features have prepared. The caller holds `lock`."""
        attempts = _START_ATTEMPTS
        while True:
            fresh = self.kernel is None or self.kernel.death is not None
            try:
                kernel = await self._start() if fresh or self.kernel is None else self.kernel
                notes = [await feature.prepare_kernel(kernel, fresh) for feature in self._features]
                if kernel.death is None:
                    self._notes += filter(None, notes)  # they join the next result
                    return kernel
                raise KernelError(f"The kernel died while it was being prepared: {kernel.death}.")
            except BaseException as error:
                if fresh:  # half prepared, it would pass for one that holds the session's state
                    await self.close()
                if not isinstance(error, StartOver):
                    attempts -= 1
                if not (attempts and isinstance(error, KernelError)):
                    raise

    async def apart(
        self, target: str, arguments: dict[str, Any], timeout: float, with_packages: bool = False
    ) -> Any:
        """Call `module:function` in a new kernel, confined like the agent's but with none of its state."""
        folder = self._agent.log.folder
        folder.mkdir(mode=0o700, exist_ok=True)
        kernel = Kernel(self._agent.zygote, memory_limit=self._memory_limit)
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as empty_overlay:
            try:
                start = await self.describe() if with_packages else self._start_options(Path(empty_overlay))
                await kernel.start(start, folder / "output", lambda _: None)
                for feature in self._features:
                    await feature.prepare_apart(kernel)
                kernel.memory.begin_cell()
                async with asyncio.timeout(timeout):
                    answer = await kernel.request(target, arguments)
                if kernel.memory.has_stopped_cell:
                    self._agent.say(f"A command went over {kernel.memory.described}, and was killed.")
                await self._agent.secrets.learn()
                return answer
            finally:
                await kernel.close()

    async def apart_despite_kills(self, target: str, arguments: dict[str, Any], timeout: float) -> Any:
        """Call a function as `apart` does, and again if its kernel fails. It must be safe to repeat."""
        for _ in range(_START_ATTEMPTS - 1):
            with contextlib.suppress(KernelError):
                return await self.apart(target, arguments, timeout)
        return await self.apart(target, arguments, timeout)

    async def cut_to_fit(self, output: str) -> str:
        """Mask and cut the output of a command that no cell ran. Cells can page through what is left out."""
        agent = self._agent
        agent.log.folder.mkdir(mode=0o700, exist_ok=True)
        return await cut_to_fit(
            output, agent.settings.output_limit, agent.log.folder / "output", agent.secrets
        )

    async def discard_kernel(self) -> None:
        """End the kernel, and drop what the model was yet to be told of it. The caller holds `lock`."""
        await self.close()
        self._notes = []

    async def close(self, keep_slot: bool = False) -> None:
        kernel, self.kernel = self.kernel, None
        if self.inherited:
            self.inherited.close()
        self.inherited = None
        try:
            if kernel:
                await kernel.close()
        finally:
            if self.slot and not keep_slot:
                self.slot.release()
                self.slot = None

    async def _execute(self, kernel: Kernel, call: ToolCall, cell: tool.Cell, number: int) -> None:
        settings = self._agent.settings
        timeout = cell.timeout or settings.cell_timeout
        earlier, self._notes = self._notes, []
        outcome = await kernel.execute(number, cell.code, timeout, settings.output_limit)
        ending = _ending(outcome, timeout, kernel)
        if kernel.memory.ended_jobs:
            killed = count(kernel.memory.ended_jobs, "background program")
            self._notes.append(f"Whorl killed {killed} for going over {kernel.memory.described}.")
            kernel.memory.ended_jobs = 0
        self._notes += filter(None, (feature.remark(outcome.text) for feature in self._agent.features))
        asides = []
        try:
            if kernel.death is None:
                self.as_of = number
                for feature in self._features:
                    asides.append(await feature.after_cell(kernel, number))
            else:
                await self.close(keep_slot=True)
                await self.ready()
        finally:
            later, self._notes = self._notes, []
            parts = [*_bracketed(earlier), outcome.text, *_bracketed([ending, *later])]
            result = _result(call, outcome, "\n".join(filter(None, parts)))
            self._agent.log.append(replace(result, aside="\n".join(filter(None, asides))))

    async def _start(self) -> Kernel:
        agent = self._agent
        if self.kernel:
            self._notes.append(f"The kernel died between cells: {self.kernel.death}.")
            await self.close(keep_slot=True)
        self.slot = self.slot or await agent.limits.kernel_slot(agent.depth)
        self.kernel = Kernel(agent.zygote, self._call, self._ended, self._memory_limit, agent.secrets)
        self.as_of = 0
        inherited, self.inherited = self.inherited, None
        self.is_inherited = inherited is not None
        start = asyncio.create_task(self.describe())  # while the zygote forks
        try:
            await self.kernel.start(start, agent.log.folder / "output", agent.emit, inherited)
        finally:
            await stop(start)
        return self.kernel

    async def describe(self, purpose: Purpose = "cells") -> Start:
        """Return how a kernel of this agent would be started now."""
        agent = self._agent
        self._overlay = (self._parent and self._parent._overlay) or await asyncio.to_thread(
            overlay.ensure, agent.home.overlays, agent.project
        )
        return self._start_options(self._overlay, purpose)

    def _start_options(self, packages: Path, purpose: Purpose = "cells") -> Start:
        agent = self._agent
        start = Start(
            cwd=str(agent.cwd),
            env={os.fsencode(name): os.fsencode(value) for name, value in agent.env.items()},
            overlay=str(packages),
            job_folder=str(agent.log.folder / "jobs"),
            commands=agent.commands.declarations(),
            umask=agent.umask,
            process_limits=agent.process_limits,
            moves=tuple(agent.moves),
            code=kernel_code_of(agent.features),
            purpose=purpose,
        )
        for feature in self._features:
            start = feature.confine(start)
        return start

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        self._agent.secrets.refresh_within_budget()  # the cell may have just written a `.env` file
        return await self._agent.commands.call(name, arguments, from_kernel=True)

    def _ended(self) -> None:
        for feature in self._features:
            feature.kernel_ended()


def _bracketed(notes: Sequence[str | None]) -> list[str]:
    return [f"[{note}]" for note in notes if note]


def _result(call: ToolCall, outcome: Outcome, text: str) -> CellResult:
    placeholder = "(image)" if outcome.images else "(no output)"
    content: Content = (Text(text or placeholder), *outcome.images)
    is_silent = not (text or outcome.images)
    return CellResult(
        call.id, content, outcome.status, round(outcome.seconds, 4), round(outcome.waited, 4), is_silent
    )


def _ending(outcome: Outcome, timeout: float, kernel: Kernel) -> str | None:
    """Return a note for the model if the cell did not run to its end."""
    death = kernel.death
    fate = f"The kernel died: {death}. The cell was not run again." if death else "Variables are kept."
    if outcome.deleted_for_memory is not None:
        if outcome.deleted_for_memory and not death:
            fate = f"Deleted to make room: {', '.join(outcome.deleted_for_memory)}. Other variables are kept."
        advice = "Work in smaller pieces, or ask the user to raise the setting memoryLimit."
        cause = f"The cell, with what it started, went over {kernel.memory.described} and was stopped."
        return f"{cause} {fate} {advice}"
    match outcome.status:
        case "timeout":
            advice = "For longer work, pass a larger `timeout` or use a background bash() job."
            return f"The cell timed out after {duration(timeout)} and was interrupted. {fate} {advice}"
        case "interrupted":
            return f"The cell was interrupted. {fate}"
    return fate if death else None
