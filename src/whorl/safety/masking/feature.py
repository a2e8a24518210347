"""Refusing a cell that would write the marker in a secret's place, and helping `edit` to keep the secret."""

import asyncio
import re
from pathlib import Path

import msgspec

from whorl.agent import tool
from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.core.errors import UsageError
from whorl.core.home import project_root
from whorl.core.log.context import Context
from whorl.core.log.entries import CellResult, Masked
from whorl.core.messages import AssistantMessage, Message, Text, ToolCall, text_of
from whorl.core.secrets import named_files, restoring
from whorl.core.secrets.marker import MARKER
from whorl.core.secrets.redactor import Redactor, mask_strings
from whorl.core.secrets.restoring import MaskedText
from whorl.core.secrets.values import is_secret_name
from whorl.core.text import decode, unix_lines
from whorl.safety.masking import stubs
from whorl.safety.masking.code import labels_outside_edits
from whorl.safety.masking.mentions import mentioned_labels

_ESCAPED_MARKER = re.compile(rf"\\+\[{MARKER[1:-1]}\\*\]")
"""The marker as it is written for `sed` or `re.sub`."""
_ADVICE = (
    "The marker stands for a secret that is hidden from you, and must not be written in its place. "
    "To change a file that holds one, use edit(path, old_str, new_str): a marker that is in both strings "
    "keeps its real value. To use or copy a secret, have your code read it from its file or os.environ. "
    f'If you mean these very words, build them in Python: "{MARKER[:5]}" + "{MARKER[5:]}".'
)


class Masking(Feature, TurnRole):
    kernel_code = {"whorl.safety.masking.in_kernel": ()}

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._has_checked_history = False

    async def before_request(self) -> Proposal:
        """Mask the context once after loading, since an earlier run may not have known every secret."""
        if self._has_checked_history:
            return ()
        self._has_checked_history = True
        masked = _mask_context(self.agent.log.fold(Context), self.agent.secrets)
        return [masked] if masked else ()

    async def before_cell(self, call: ToolCall) -> Proposal:
        try:
            code = tool.parse(call).code
        except UsageError:
            return ()  # which the cell's result will explain
        names = named_files.paths_in(code)
        self.agent.secrets.files.follow_named_in(code, self.agent.cwd)
        code = _ESCAPED_MARKER.sub(MARKER, code)
        labels = labels_outside_edits(code) if MARKER in code else set()
        if not labels:
            return ()
        if await self._any_holds_secrets(names) or await self._stand_for_secrets(labels):
            return [CellResult(call.id, (Text(f"[This cell was not run. {_ADVICE}]"),), "refused")]
        return ()

    @command(stubs.real_edit, hidden=True)
    async def real_edit(self, text: str, old: str, new: str) -> tuple[str, str]:
        """Return the real strings of an edit of `text`, which the model wrote with markers."""
        file = await self._masked(text)
        real_old, real_new, new_labels = restoring.real_edit(file, old, new)
        if new_labels:
            replaces_secret = real_old != old
            if replaces_secret or await self._stand_for_secrets(set(new_labels)):
                raise UsageError(f"new_str has a marker that old_str does not account for. {_ADVICE}")
        return real_old, real_new

    @command(stubs.marker_meanings, hidden=True)
    async def meanings(self, before: str, after: str) -> list[str | None] | None:
        """Return what each marker in a rewritten file stands for. None if they are mere mentions."""
        file, rewritten = await self._masked(before), unix_lines(after)
        if not file.holds_secrets:
            return None
        meanings = file.meanings_in(rewritten)
        has_lost_secret = any(meaning not in rewritten for meaning in file.meanings)
        return meanings if has_lost_secret or None not in meanings else None

    async def _masked(self, text: str) -> MaskedText:
        await self.agent.secrets.learn(text)
        return MaskedText.of(text, self.agent.secrets.known_spans(text))

    async def _any_holds_secrets(self, names: tuple[str, ...]) -> bool:
        for path in named_files.existing(names, str(self.agent.cwd)):
            if not self.agent.conceals(Path(path)):
                data = await asyncio.to_thread(named_files.read_small, path)
                if (await self._masked(decode(data))).holds_secrets:
                    return True
        return False

    async def _stand_for_secrets(self, labels: set[str]) -> bool:
        """Tell whether markers with these labels were copied from masked text, and are not mere mentions."""
        mentioned = await asyncio.to_thread(mentioned_labels, project_root(self.agent.cwd))
        masked = self._labels_shown() - mentioned
        if not mentioned:
            return bool(masked) or any(map(is_secret_name, labels))
        return bool(masked) and any(label in masked or is_secret_name(label) for label in labels - mentioned)

    def _labels_shown(self) -> set[str]:
        """Return the labels of the markers that the model has been shown."""
        messages = self.agent.log.fold(Context).messages
        texts = (
            text_of(message.content) for message in messages if not isinstance(message, AssistantMessage)
        )
        return {label for text in texts for label in restoring.labels(text)}


def _mask_context(context: Context, secrets: Redactor) -> Masked | None:
    """Return the entry that takes the known secrets out of a context, or None if it holds none."""
    if not secrets.known_spans(msgspec.json.encode((context.preamble, context.messages)).decode()):
        return None
    messages: dict[int, Message] = {}
    for item in context.items:
        fields = msgspec.json.decode(msgspec.json.encode(item.message))
        cleaned = mask_strings(fields, secrets.mask_known)
        if cleaned != fields:
            messages[item.entry] = msgspec.convert(cleaned, type(item.message))
    preamble = secrets.mask_known(context.preamble or "")
    if preamble != (context.preamble or ""):
        return Masked(messages, preamble)
    return Masked(messages) if messages else None
