"""Messages and observation, which reach an agent's parent, siblings and children, and nobody else."""

import asyncio
from collections import deque
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from whorl.agent.agent import Agent
from whorl.agent.commands import command
from whorl.agent.feature import Feature
from whorl.agent.inbox import queued
from whorl.core.errors import UsageError, suggest
from whorl.core.log import lines, session_summary
from whorl.core.log.entries import Sender
from whorl.core.log.session_summary import SessionSummary
from whorl.core.log.transcript import passage
from whorl.core.tasks import in_turns
from whorl.core.text import clip_middle, count
from whorl.features.subagents.child_records import ChildRecords
from whorl.features.subagents.loaded_children import log_path
from whorl.features.subagents.message_loops import MessageLoops, Sent, gist
from whorl.features.subagents.parent_side import ParentSide

Role = Literal["parent", "sibling", "child"]

_ROLES = ("parent", "sibling", "child")
_OPPOSITE: dict[Role, Role] = {"parent": "child", "sibling": "sibling", "child": "parent"}
_LONGEST_MESSAGE = 50_000
_LONGEST_SHOWN = 2000


class _Relative(Struct, frozen=True):
    """A parent, sibling or child of the agent."""

    id: str
    name: str
    role: Role
    owner: Agent
    """Its parent, or for a parent the agent itself."""

    @property
    def live(self) -> Agent | None:
        return self.owner if self.role == "parent" else self.owner.children.get(self.id)

    @property
    def path(self) -> Path:
        return self.owner.log.path if self.role == "parent" else log_path(self.owner, self.id)

    def describe(self) -> dict[str, Any]:
        own_status = "running" if self.owner.busy else "waiting"
        status = own_status if self.role == "parent" else self.owner.log.fold(ChildRecords).status(self.id)
        return {"id": self.id, "name": self.name, "role": self.role, "status": status}


class Messaging(Feature):
    """The commands by which an agent writes to its relatives, and looks at their work."""

    folds = (MessageLoops,)

    @command("agent_message.send", kernel=True)
    async def send(
        self,
        text: str,
        receiver_role: str | None = None,
        receiver_name: str | None = None,
        mode: Literal["auto", "steer", "follow_up"] = "auto",
    ) -> str:
        """Message your "parent", or a "sibling" or "child" by name or handle; send("all", text), them all.

        It returns once the message is safe. A busy agent reads it before its next request, or with
        mode="follow_up" when it has finished; any other is woken. To wait for an answer, end your turn.

        Example:
            h = await rlm("Review the parser.")
            agent_message.send("Look at the tests too.", "child", h.name)
        """
        if text == "all" and receiver_role not in (None, *_ROLES):
            text = str(receiver_role)
            receiver_role = "all"
        if receiver_role == "all":
            receivers = self._relatives()
        else:
            receivers = [self._find(receiver_name, receiver_role)]
        if not 0 < len(text.strip()) <= _LONGEST_MESSAGE:
            raise UsageError(f"A message has 1 to {_LONGEST_MESSAGE:,} characters. Pass more in a file.")
        for receiver in receivers:
            if self.agent.log.fold(MessageLoops).is_looping(receiver.id):
                self.agent.say(f"Stopped an echo with {receiver.name}.")
                raise UsageError(
                    f"Not sent: you and {receiver.name} only answer each other. Work, or end your turn."
                )
        await in_turns(receivers, lambda receiver: self._deliver(receiver, text, mode == "follow_up"), 8)
        return f"Sent to {receivers[0].name if len(receivers) == 1 else count(len(receivers), 'agent')}."

    @command("agent_message.list_agents", kernel=True)
    async def list_agents(self) -> list[dict[str, Any]]:
        """Your parent, siblings and children: id, name, role and status.

        Example:
            print(agent_message.list_agents())
        """
        return [relative.describe() for relative in self._relatives()]

    @command("agent_observe.list_agents", kernel=True)
    async def list_family(self) -> dict[str, Any]:
        """You as "current", and your parent, siblings and children as "agents".

        Example:
            print(agent_observe.list_agents()["agents"])
        """
        header = self.agent.log.header
        name = header.lineage.name if header.lineage else "root"
        current = {"id": header.id, "name": name, "role": "self", "status": "running"}
        relatives = [_with_prime_keys(relative.describe()) for relative in self._relatives()]
        return {"current": _with_prime_keys(current), "agents": relatives}

    @command("agent_observe.get_agent", kernel=True)
    async def get_agent(self, target: str) -> dict[str, Any]:
        """A relative's status, task, model, cells, tokens and cost, by name, handle or "parent".

        Example:
            h = await rlm("Review the parser.")
            print(agent_observe.get_agent(h)["status"])
        """
        relative = self._find(target)
        if live := relative.live:
            facts = live.log.fold(SessionSummary)
        else:
            facts = await asyncio.to_thread(session_summary.read, relative.path)
        bill = live.bill if live else facts.spend.total()
        return relative.describe() | {
            "task": facts.title,
            "model": facts.model,
            "cells": facts.cells,
            "tokens": bill.usage.total,
            "cost": bill.whole_cost,
            "problem": facts.halt.text if facts.halt else None,
        }

    @command("agent_observe.recent_messages", kernel=True)
    async def recent_messages(
        self, target: str, limit: Annotated[int, Meta(ge=1, le=200)] = 8
    ) -> list[dict[str, str]]:
        """A relative's latest messages, cells and outputs, oldest first: role and text. It is not woken.

        Example:
            h = await rlm("Review the parser.")
            print(agent_observe.recent_messages(h, limit=3))
        """
        return await asyncio.to_thread(_tail, self._find(target).path, limit)

    async def _deliver(self, receiver: _Relative, text: str, is_follow_up: bool) -> None:
        header = self.agent.log.header
        role = _OPPOSITE[receiver.role]
        if role == "parent" or header.lineage is None:  # a child's parent is its user
            sender = Sender(header.id, "parent", role)
            text = f"[From your parent] {text}"
            source = "user"
        else:
            sender = Sender(header.id, header.lineage.name, role)
            source = f"{role} {sender.name}"
        message = queued(text, source, "follow_up" if is_follow_up else "steer", sender=sender)

        async def give(agent: Agent) -> None:
            agent.append(message)

        if receiver.role == "parent":
            await give(receiver.owner)
            await receiver.owner.log.sync()
        else:
            await receiver.owner.feature(ParentSide).call_on(receiver.id, give)
        self.agent.append(Sent(receiver.id, gist(text), receiver.role == "parent"))

    def _relatives(self, role: str | None = None) -> list[_Relative]:
        parent = None if self.agent.is_attempt else self.agent.parent
        found = _children_of(self.agent, "child") if role in (None, "child") else []
        if parent and role in (None, "parent"):
            found.append(_Relative(parent.log.header.id, "parent", "parent", parent))
        if parent and role in (None, "sibling"):
            siblings = _children_of(parent, "sibling")
            found += [sibling for sibling in siblings if sibling.id != self.agent.log.header.id]
        return found

    def _find(self, reference: str | None, role: str | None = None) -> _Relative:
        if role not in (None, *_ROLES):
            if reference is not None:
                raise UsageError(f"receiver_role is one of {', '.join(_ROLES)}, and not {role!r}.")
            reference, role = role, None  # send(text, h)
        role = role or (None if reference else "parent")
        candidates = self._relatives(role)
        if reference is None and len(candidates) == 1:
            return candidates[0]
        for candidate in candidates:
            if reference in (candidate.id, candidate.name):
                return candidate
        if reference is None and candidates:
            raise UsageError(f"Name the {role} in receiver_name. agent_message.list_agents() lists them.")
        if reference is None:
            raise UsageError(f"You have no {role}.")
        hint = suggest(reference, (other.name for other in candidates)) or " Only family can be reached."
        raise UsageError(f"{reference!r} is not your {role or 'parent, sibling or child'}.{hint}")


def _with_prime_keys(agent: dict[str, Any]) -> dict[str, Any]:
    """Add the keys under which Prime Agent gives the same facts."""
    return agent | {"sessionId": agent["id"], "sessionName": agent["name"], "relationship": agent["role"]}


def _children_of(parent: Agent, role: Role) -> list[_Relative]:
    children = parent.log.fold(ChildRecords).children.values()
    return [_Relative(spawned.child, spawned.name, role, parent) for spawned in children]


def _tail(path: Path, limit: int) -> list[dict[str, str]]:
    """Return a log's last messages, reading from ever further back until there are enough."""
    size = path.stat().st_size
    span = 1 << 16
    with path.open("rb") as file:
        while True:
            entries = (lines.decode(line) for _, line in lines.scan(file.fileno(), max(0, size - span), size))
            found = deque(filter(None, map(passage, entries)), limit)
            if len(found) == limit or span >= size:
                return [{"role": said.role, "text": clip_middle(said.text, _LONGEST_SHOWN)} for said in found]
            span *= 8
