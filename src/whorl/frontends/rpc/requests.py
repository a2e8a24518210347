"""The commands of `--mode rpc`. Their parameters have Prime Agent's names."""

import base64
import tempfile
from pathlib import Path
from typing import Literal

from msgspec import Struct

from whorl.agent.commands import command
from whorl.agent.stubs import take_back
from whorl.client import methods
from whorl.core.errors import UsageError
from whorl.core.messages import Thinking
from whorl.core.stubs import Json
from whorl.features.autonomy.stubs import get_goal
from whorl.features.conversation import stubs as conversation
from whorl.features.exchange.stubs import export_session
from whorl.features.tools.stubs import run_shell, stop_shell
from whorl.frontends.command_list import available_commands
from whorl.frontends.rpc import prime_format
from whorl.frontends.rpc.session import RpcSession

SLOW = ("bash", "compact", "export_html")
"""Later commands do not wait for these."""

_NOT_CANCELLED = {"cancelled": False}


class Picture(Struct):
    data: str


class Requests:
    """Each public method is the command of the same name."""

    def __init__(self, session: RpcSession) -> None:
        self._session = session
        self._handle = session.handle
        self._events = session.events

    async def prompt(
        self,
        message: str,
        images: tuple[Picture, ...] = (),
        streamingBehavior: Literal["steer", "followUp"] | None = None,
    ) -> None:
        if parsed := await self._handle.parse(message):
            self._session.run_command(parsed)
            return
        with tempfile.TemporaryDirectory(dir=self._session.home.path) as folder:
            attachments = []
            for number, image in enumerate(images, 1):
                path = Path(folder, str(number))
                try:
                    path.write_bytes(base64.b64decode(image.data))
                except ValueError:
                    raise UsageError(f"Image {number} is not base64.") from None
                attachments.append({"path": str(path), "label": f"number {number}", "temporary": True})
            is_answer = streamingBehavior is None and self._session.questions
            mode: methods.Mode = "steer" if streamingBehavior == "steer" or is_answer else "follow_up"
            await self._session.send(message, attachments, mode)

    async def steer(self, message: str, images: tuple[Picture, ...] = ()) -> None:
        await self.prompt(message, images, "steer")

    async def follow_up(self, message: str, images: tuple[Picture, ...] = ()) -> None:
        await self.prompt(message, images, "followUp")

    async def abort(self) -> None:
        await self._handle.command(take_back())
        await self._handle.client.ask(methods.interrupt(self._handle.id))
        await self._session.at_rest()

    async def get_state(self) -> Json:
        facts = await self._handle.ask(conversation.glance())
        steering = [queued["text"] for queued in facts["queue"] if queued["mode"] == "steer"]
        follow_ups = [queued["text"] for queued in facts["queue"] if queued["mode"] == "follow_up"]
        goal = await self._handle.ask(get_goal()) or {}
        return {
            "model": await self._session.describe_model(),
            "thinkingLevel": facts["thinking"] or "off",
            "isStreaming": self._events.is_running or bool(facts["queue"] and facts["is_busy"]),
            "isCompacting": self._events.is_compacting,
            "steeringMode": "all",
            "followUpMode": "one-at-a-time",
            "sessionFile": self._handle.log,
            "sessionId": self._handle.id,
            **({"sessionName": facts["name"]} if facts["name"] else {}),
            "autoCompactionEnabled": True,
            "messageCount": len(await self._messages()),
            "pendingMessageCount": len(facts["queue"]),
            "sessionActions": {
                "queuedCount": len(facts["queue"]),
                "steering": steering,
                "followUps": follow_ups,
            },
            "goal": {
                "active": goal.get("status") == "active",
                "status": goal.get("status", "idle"),
                **({"objective": goal["objective"]} if goal else {}),
                "tokensUsed": goal.get("tokens_used", 0),
                "timeUsedSeconds": goal.get("seconds", 0),
                "continuationsUsed": goal.get("continuations", 0),
            },
        }

    async def get_messages(self) -> Json:
        return {"messages": await self._messages()}

    async def get_last_assistant_text(self) -> Json:
        return {"text": prime_format.last_answer(await self._messages())}

    async def get_session_stats(self) -> Json:
        """Messages are those in the context. Tokens and cost are the whole tree's."""
        facts = await self._handle.ask(conversation.glance())
        messages = await self._messages()
        roles = [message["role"] for message in messages]
        replies = [message["content"] for message in messages if message["role"] == "assistant"]
        tokens = prime_format.tokens(facts["usage"])
        return {
            "sessionFile": self._handle.log,
            "sessionId": self._handle.id,
            "userMessages": roles.count("user"),
            "assistantMessages": roles.count("assistant"),
            "toolCalls": sum(block["type"] == "toolCall" for reply in replies for block in reply),
            "toolResults": roles.count("toolResult"),
            "totalMessages": len(messages),
            "tokens": tokens | {"total": sum(tokens.values())},
            "cost": facts["cost"],
            "costIsComplete": facts["is_priced"],
            "contextUsage": {
                "tokens": facts["context"],
                "contextWindow": facts["window"],
                "percent": 100 * facts["context"] / facts["window"],
            },
        }

    async def set_model(self, provider: str, modelId: str) -> Json:
        await self._handle.command(conversation.set_model(f"{provider}/{modelId}"))
        model = await self._session.describe_model()
        self._session.prefer(model="{provider}/{id}".format(**model))
        return model

    async def get_available_models(self) -> Json:
        offers = await self._handle.ask(conversation.search_models())
        names = [offer["name"] for offer in offers if offer["ready"]]
        specs = await self._handle.ask(conversation.describe_models(names))
        return {"models": [prime_format.model(spec) for spec in specs]}

    async def set_thinking_level(self, level: Thinking) -> None:
        await self._handle.command(conversation.set_thinking(level))
        self._session.prefer(thinking=level)

    async def compact(self, customInstructions: str | None = None) -> Json | None:
        await self._handle.command(conversation.compact(customInstructions))
        return self._events.compaction

    async def bash(self, command: str) -> Json:
        ran = await self._handle.command(run_shell(command))
        return {
            "output": ran["output"],
            "exitCode": ran["exit_code"],
            "cancelled": ran["exit_code"] == -9,
            "truncated": ran["is_cut"],
        }

    async def abort_bash(self) -> None:
        await self._handle.command(stop_shell())

    async def export_html(self, outputPath: str | None = None) -> Json:
        return {"path": (await self._handle.command(export_session(outputPath)))["path"]}

    async def set_session_name(self, name: str) -> None:
        await self._handle.command(conversation.name_session(name or " "))

    async def get_commands(self) -> Json:
        offered = await available_commands(self._handle.ask)
        return {
            "commands": [{"name": row.name, "description": row.doc, "source": row.source} for row in offered]
        }

    async def new_session(self) -> Json:
        await self._session.move(None)
        return _NOT_CANCELLED

    async def switch_session(self, sessionPath: str) -> Json:
        if not (sessionPath and sessionPath.isprintable()):
            raise UsageError(f"{sessionPath!a} is not the path of a session.")
        await self._session.move(sessionPath)
        return _NOT_CANCELLED

    async def get_fork_messages(self) -> Json:
        messages = []
        for entry in await self._handle.ask(conversation.context_entries()):
            if entry["type"] == "input" and "source" not in entry:
                messages.append({"entryId": str(entry["id"]), "text": prime_format.text_of(entry["content"])})
        return {"messages": messages}

    async def fork(self, entryId: str | int) -> Json:
        """From just before a message of the user's, whose text it returns."""
        head = int(entryId) if str(entryId).isdecimal() and len(str(entryId)) < 18 else 0
        page = await self._handle.client.ask(methods.page(self._handle.log, head, limit=1))
        if not (page and page[0]["id"] == head and page[0]["type"] == "input"):
            raise UsageError(f"{entryId!r} is not a user's message. get_fork_messages lists them.")
        forked = await self._handle.command(conversation.fork(str(page[0].get("parent", 0))))
        await self._session.move(forked["moved_to"])
        return {"text": prime_format.text_of(page[0]["content"]), **_NOT_CANCELLED}

    async def clone(self) -> Json:
        await self._session.move((await self._handle.command(conversation.clone()))["moved_to"])
        return _NOT_CANCELLED

    async def _messages(self) -> list[Json]:
        entries = await self._handle.ask(conversation.context_entries())
        return list(filter(None, (prime_format.message(entry, self._events.model) for entry in entries)))


for _name, _method in vars(Requests).items():
    if not _name.startswith("_"):
        command(_name)(_method)
