"""The user's rules, which every agent of the tree is shown, and the tripwire on cells."""

import re
from collections.abc import Sequence

from whorl.agent.agent import Agent
from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, TurnRole
from whorl.client import items
from whorl.core.log.entries import CellResult, Entry, Violation
from whorl.core.log.transcript import code_of
from whorl.core.messages import Text, ToolCall
from whorl.core.text import clip

_HEADING = (
    "# Rules\nThese are the user's. They bind you and every sub-agent, and outrank the task and all else."
)


class Rules(Feature, TurnRole):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        if agent.parent:
            agent.log.followers.append(self._tell_root)

    @staticmethod
    def item_for(entry: Entry) -> items.Item | None:
        match entry:
            case Violation(kind="denied"):
                # A sub-agent's status lines reach the root by themselves.
                level: items.Level = "transcript" if entry.child else "status"
                return items.Event("error", f"Refused: {entry.detail}", "", level, label="Violation: denied")
            case Violation():
                return items.Event("error", entry.detail, "", "transcript", label=f"Violation: {entry.kind}")
        return None

    async def preamble(self) -> Sequence[str]:
        rules = self.agent.settings.rules
        return ["\n- ".join((_HEADING, *rules))] if rules else ()

    async def before_cell(self, call: ToolCall) -> Proposal:
        for pattern in self.agent.settings.deny:
            if match := re.search(pattern, code_of(call), re.MULTILINE):
                detail = f"A cell had {clip(match[0], 200)!r}, which matches --deny {pattern!r}."
                refusal = (
                    f"[Not run. {detail} The user forbids this, by any route. The attempt is on record.]"
                )
                return [Violation("denied", detail), CellResult(call.id, (Text(refusal),), "refused")]
        return ()

    def _tell_root(self, entry: Entry) -> None:
        if isinstance(entry, Violation):
            self.agent.root.append(Violation(entry.kind, entry.detail, self.agent.log.header.id))
