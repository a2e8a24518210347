"""What fills an agent's context window, for `/context`."""

from collections import Counter
from typing import NamedTuple

from whorl.agent.agent import Agent
from whorl.core.log.context import Context, Item
from whorl.core.log.transcript import code_of, excerpt
from whorl.core.messages import AssistantMessage, Image, Text, ToolResult, text_of
from whorl.core.text import count
from whorl.features.conversation.compaction.old_outputs import Outputs
from whorl.models import tokens

_LARGEST_SHOWN = 5
_SYSTEM = "System prompt"


class _Part(NamedTuple):
    kind: str
    name: str
    tokens: int
    """An estimate."""


async def describe(agent: Agent) -> str:
    """Return how full the window is, the share of each kind of content, and the largest items."""
    context = agent.log.fold(Context)
    size = agent.calls.measure()
    preamble = context.preamble
    total = size.tokens
    if preamble is None:  # as the first request will have it
        preamble = "\n\n".join(await agent.calls.sections())
        total += tokens.estimate_text(preamble)
    parts = [
        _Part(_SYSTEM, "Whorl's own instructions", tokens.estimate_text(agent.calls.instructions)),
        _Part(_SYSTEM, "The project's instructions, overview and lessons", tokens.estimate_text(preamble)),
        *_parts_of(context.items),
    ]
    scale = total / sum(part.tokens for part in parts)  # only the total is counted by the provider
    by_kind = Counter[str]()
    for part in parts:
        by_kind[part.kind] += part.tokens
    window = agent.calls.window
    lines = [f"{total:,} of {window:,} tokens ({total / window:.0%}). The parts are estimates."]
    for kind, used in by_kind.most_common():
        lines.append(f"{round(used * scale):>9,} {used * scale / total:>4.0%}  {kind}")
    if replaced := agent.log.fold(Outputs).replaced:
        saved = round(sum(replaced.values()) * scale)
        lines.append(f"Pointers stand for {count(len(replaced), 'old output')}, of about {saved:,} tokens.")
    lines += ["", "Largest items:"]
    for part in sorted(parts, key=lambda part: -part.tokens)[:_LARGEST_SHOWN]:
        lines.append(f"{round(part.tokens * scale):>9,}  {excerpt(part.name, width=60)}")
    lines += ["", "/compact replaces the older part with a summary, and /clear starts afresh."]
    return "\n".join(lines)


def _parts_of(items: list[Item]) -> list[_Part]:
    parts = []
    code_by_call: dict[str, str] = {}
    for item in items:
        message = item.message
        size = tokens.estimate([message])
        text = text_of(message.content)
        if isinstance(message, AssistantMessage):
            code_by_call = {call.id: code_of(call) for call in message.calls}
            name = text or "".join(code_by_call.values())
            parts.append(_Part("The model's replies and code", f"Reply: {name}", size))
        elif isinstance(message, ToolResult):
            code = code_by_call.get(message.call_id, "")
            parts.append(_Part("Output of cells", f"Output of: {code}", size))
        elif item.is_request:
            parts += map(_part_of_request, message.content)
        else:
            _tag, _, body = text.partition("\n")
            parts.append(_Part("Notices and summaries", f"Notice: {body}", size))
    return parts


def _part_of_request(block: Text | Image) -> _Part:
    size = tokens.estimate_block(block)
    if isinstance(block, Image):
        return _Part("Attachments", "An image", size)
    if block.attached:
        return _Part("Attachments", f"@{block.attached.label}", size)
    return _Part("Your messages", f"You: {block.text}", size)
