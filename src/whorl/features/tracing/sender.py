"""The host's handle on a session's exporter. No work waits for the collector."""

import asyncio

import msgspec
from msgspec.structs import replace

from whorl.agent.agent import Agent
from whorl.core import processes
from whorl.core.interpreter import python_command
from whorl.core.secrets.redactor import mask_strings
from whorl.core.tasks import TaskSet, ends_within
from whorl.core.text import clip, decode_output, escaped_controls
from whorl.features.tracing import variables
from whorl.features.tracing.frames import Begin, End

_LONGEST_TEXT = 32_000
_MOST_UNSENT_BYTES = 32 << 20
_TIME_TO_FLUSH = 2.0
"""How long unloading waits for the last spans, since a container may end as soon as `-p` does."""

_exporters = TaskSet()
"""They watch the exporters' processes, which may outlast their sessions."""


class Sender:
    """Passes a tree's spans to its exporter, which starts at the first of them."""

    def __init__(self, root: Agent) -> None:
        self._root = root
        self._queue = asyncio.Queue[Begin | End | None]()
        self._sending: asyncio.Task[None] | None = None
        self._has_complained = False

    def send(self, change: Begin | End) -> None:
        self._sending = self._sending or asyncio.create_task(self._send_all())
        if not self._sending.done():
            self._queue.put_nowait(change)

    async def close(self) -> None:
        if self._sending:
            self._queue.put_nowait(None)
            await self._sending

    async def _send_all(self) -> None:
        try:
            process = await processes.start(
                python_command("whorl.features.tracing.exporter"),
                stdin=processes.PIPE,
                stderr=processes.PIPE,
                cwd=self._root.cwd,  # for the relative paths of certificates
                env=variables.for_exporter(self._root.env),
            )
        except OSError as error:
            self._complain(str(error))
            return
        assert process.stdin and process.stderr
        watching = _exporters.start(self._watch(process, process.stderr))
        try:
            while (change := await self._queue.get()) is not None:
                line = msgspec.json.encode(await self._fit_to_share(change))
                if process.stdin.is_closing():
                    return
                if process.stdin.transport.get_write_buffer_size() < _MOST_UNSENT_BYTES:
                    process.stdin.write(line + b"\n")
        finally:
            process.stdin.close()
        await ends_within(watching, _TIME_TO_FLUSH)

    async def _fit_to_share(self, change: Begin | End) -> Begin | End:
        if not (change.content and variables.wants_content(self._root.env)):
            return replace(change, content={})

        def masked(text: str) -> str:
            return clip(self._root.secrets.mask_strictly(text), _LONGEST_TEXT)

        return replace(change, content=await asyncio.to_thread(mask_strings, change.content, masked))

    async def _watch(self, process: asyncio.subprocess.Process, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(1 << 16):
            if lines := decode_output(chunk).strip().splitlines():
                self._complain(lines[-1])
        await process.wait()

    def _complain(self, problem: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            self._root.say(f"Traces are not reaching the collector: {escaped_controls(problem)}")
