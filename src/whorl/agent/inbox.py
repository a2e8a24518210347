"""Input that waits for its moment: steering before the next request, follow-ups at rest."""

import os
from typing import Any, Literal

from whorl.agent import stubs
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.roles import Proposal, StatusRole, TurnRole
from whorl.core.log.entries import Entry, Input, Queued, Sender, Withdrawn
from whorl.core.log.fold import Fold
from whorl.core.messages import Content, Text, words_of
from whorl.core.text import clip
from whorl.kernel import stubs as kernel_stubs

_KEYS_REMEMBERED = 4096


class Queue(Fold):
    """The messages that wait to be delivered, by key."""

    whole_file = True  # going back in the tree must not deliver anything a second time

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
    """Return the entry for a waiting message. Appending it wakes the agent."""
    blocks = (Text(content),) if isinstance(content, str) else content
    return Queued(key or os.urandom(8).hex(), blocks, source, mode, sender)


class Inbox(Feature, TurnRole, StatusRole):
    """Delivers waiting messages to the model, and lets their senders take them back."""

    folds = (Queue,)

    async def before_request(self) -> Proposal:
        return self._deliver("steer")

    async def at_rest(self) -> Proposal:
        if steering := self._deliver("steer"):
            return steering
        # Each of the user's follow-ups gets a turn to itself. Others' arrive together.
        follow_ups = self._deliver("follow_up")
        return [message for message in follow_ups if message.source != "user"] or follow_ups[:1]

    def facts(self) -> dict[str, Any]:
        return {"queue": [message | {"text": clip(message["text"], 500)} for message in self._from_user()]}

    @command(stubs.take_back, any_agent=True)
    async def take_back(self, last: int | None = None) -> list[dict[str, str]]:
        """Withdraw the user's waiting messages, or the `last` few, and return them."""
        taken = self._from_user()[-(last or 0) :]
        self.agent.append(*(Withdrawn(message["key"]) for message in taken))
        return taken

    @command(stubs.go_on)
    async def go_on(self) -> None:
        """End a halt as a new message would, for the user's messages that wait behind it."""
        waiting = self.agent.log.fold(Queue).waiting
        first = [waiting[message["key"]] for message in self._from_user()[:1]]
        self.agent.append(*first)  # it keeps its place
        self.agent.start()

    @command(kernel_stubs.notify, hidden=True)
    async def notify(self, key: str, text: str) -> None:
        if not self.agent.log.fold(Queue).has_seen(key):
            self.agent.append(queued(text, "kernel", key=key))

    @command(kernel_stubs.withdraw, hidden=True)
    async def withdraw(self, key: str) -> None:
        waiting = self.agent.log.fold(Queue).waiting.get(key)
        if waiting and waiting.source == "kernel":
            self.agent.append(Withdrawn(key))

    def _from_user(self) -> list[dict[str, str]]:
        """List the user's waiting messages, but not a parent's, which have the same source."""
        waiting = self.agent.log.fold(Queue).waiting.values()
        return [
            {"key": message.key, "mode": message.mode, "text": words_of(message.content)}
            for message in waiting
            if message.source == "user" and message.sender is None
        ]

    def _deliver(self, mode: str) -> list[Input]:
        waiting = self.agent.log.fold(Queue).waiting.values()
        return [message.delivered() for message in waiting if message.mode == mode]
