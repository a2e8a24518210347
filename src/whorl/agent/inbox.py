"""Input that waits for its moment: steering before the next request, follow-ups at rest."""

import os
from typing import Any, Literal

from whorl.agent import stubs
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, StatusRole, TurnRole
from whorl.core.log.entries import Entry, Input, Queued, Sender, Withdrawn
from whorl.core.log.fold import Fold
from whorl.core.messages import Content, Text, text_of
from whorl.core.text import clip
from whorl.kernel import stubs as kernel_stubs

_KEYS_REMEMBERED = 4096


class Queue(Fold):
    # Going back in the tree must not deliver anything a second time.
    whole_file = True

    waiting: dict[str, Queued] = {}
    recent_keys: dict[str, None] = {}

    def apply(self, entry: Entry) -> None:
        match entry:
            case Queued():
                self.waiting[entry.key] = entry
                self.recent_keys[entry.key] = None
                if len(self.recent_keys) > _KEYS_REMEMBERED:
                    del self.recent_keys[next(iter(self.recent_keys))]
            case Input(key=str(key)) | Withdrawn(key=key):
                self.waiting.pop(key, None)

    def has_seen(self, key: str | None) -> bool:
        return key in self.recent_keys or key in self.waiting


def queued(
    content: Content | str,
    source: str = "user",
    mode: Literal["steer", "follow_up"] = "steer",
    key: str | None = None,
    sender: Sender | None = None,
) -> Queued:
    """An entry that wakes the agent when it is appended."""
    blocks = (Text(content),) if isinstance(content, str) else content
    return Queued(key or os.urandom(8).hex(), blocks, source, mode, sender)


class Inbox(Feature, TurnRole, StatusRole):
    folds = (Queue,)

    async def before_request(self) -> Proposal:
        return self._deliver("steer")

    async def at_rest(self) -> Proposal:
        if steering := self._deliver("steer"):
            return steering
        # Each of the user's follow-ups gets a turn to itself. Others' arrive together.
        follow_ups = self._deliver("follow_up")
        return [each for each in follow_ups if each.source != "user"] or follow_ups[:1]

    def facts(self) -> dict[str, Any]:
        return {"queue": [each | {"text": clip(each["text"], 500)} for each in self._users()]}

    @command(stubs.take_back, any_agent=True)
    async def take_back(self, last: int | None = None) -> list[dict[str, str]]:
        """Withdraw the user's waiting messages, or the `last` few, and return them."""
        taken = self._users()[-(last or 0) :]
        self.agent.append(*(Withdrawn(each["key"]) for each in taken))
        return taken

    @command(stubs.go_on)
    async def go_on(self) -> None:
        """End a halt as a new message would, for the user's messages that wait behind it."""
        waiting = self.agent.log.fold(Queue).waiting
        self.agent.append(*(waiting[each["key"]] for each in self._users()[:1]))  # it keeps its place
        self.agent.start()

    @command(kernel_stubs.notify, hidden=True)
    async def notify(self, key: str, text: str) -> None:
        if not self.agent.log.fold(Queue).has_seen(key):
            self.agent.append(queued(text, "kernel", key=key))

    @command(kernel_stubs.withdraw, hidden=True)
    async def withdraw(self, key: str) -> None:
        if (waiting := self.agent.log.fold(Queue).waiting.get(key)) and waiting.source == "kernel":
            self.agent.append(Withdrawn(key))

    def _users(self) -> list[dict[str, str]]:
        """Not a parent's, which count as the user's in a child."""
        waiting = self.agent.log.fold(Queue).waiting.values()
        return [
            {"key": each.key, "mode": each.mode, "text": text_of(each.content[-1:])}
            for each in waiting
            if each.source == "user" and each.sender is None
        ]

    def _deliver(self, mode: str) -> list[Input]:
        waiting = self.agent.log.fold(Queue).waiting.values()
        return [message.delivered() for message in waiting if message.mode == mode]
