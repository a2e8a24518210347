"""The host's part of `read_output()`: choosing where a page ends."""

from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.core.text import as_shown, decode_output
from whorl.features.tools import stubs
from whorl.kernel.spool import MARGIN, first_part

_ROOM_FOR_THE_NEXT_CALL = 1000


class CutOutput(Feature):
    """Lets cells page through output that was cut. Each cut teaches the call, so there is no guide."""

    kernel_code = {"whorl.features.tools.in_kernel.cut_output": ("read_output",)}

    @command(stubs.page_length, hidden=True)
    async def page_length(self, output: bytes) -> int:
        """How many bytes of the output a cell can show uncut, without dividing a character or a secret."""
        limit = self.agent.settings.output_limit
        room = limit - min(limit // 2, _ROOM_FOR_THE_NEXT_CALL)
        if len(as_shown(decode_output(output[:room])).encode()) > room + 16:
            room //= 4  # each control character becomes four
        if len(output) <= room:
            return len(output)
        await self.agent.secrets.learn(decode_output(output[: room + MARGIN]))
        return len(first_part(output, room, self.agent.secrets.known_spans)) or room
