"""The commands of `--mode rpc`. Their parameters have Prime Agent's names."""

import base64
import tempfile
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from whorl.agent.commands import command
from whorl.core.errors import UsageError
from whorl.core.messages import Thinking
from whorl.frontends.rpc import shapes
from whorl.frontends.rpc.session import RpcSession
from whorl.frontends.rpc.shapes import Json

SLOW = ("bash", "compact", "export_html")
"""Later commands do not wait for these."""

_SOURCES = {"templates.run": "prompt"}
_GONE_THROUGH = {"cancelled": False}


class Picture(Struct):
    data: str


class Requests:
    def __init__(self, hold: RpcSession) -> None:
        self._hold, self._seat, self._events = hold, hold.seat, hold.events

    @command("prompt")
    async def prompt(
        self,
        message: str,
        images: tuple[Picture, ...] = (),
        streamingBehavior: Literal["steer", "followUp"] = "followUp",
    ) -> None:
        if message.lstrip().startswith("/") and (
            parsed := (await self._seat.ask("parse", texts=[message]))[0]
        ):
            self._hold.run_command(*parsed)
            return
        with tempfile.TemporaryDirectory(dir=self._hold.home.path) as folder:
            attachments = []
            for number, image in enumerate(images, 1):
                try:
                    (path := Path(folder, str(number))).write_bytes(base64.b64decode(image.data))
                except ValueError:
                    raise UsageError(f"Image {number} is not base64.") from None
                attachments.append({"path": str(path), "label": f"number {number}", "temporary": True})
            await self._hold.send(
                message, attachments, "steer" if streamingBehavior == "steer" else "follow_up"
            )

    @command("steer")
    async def steer(self, message: str, images: tuple[Picture, ...] = ()) -> None:
        await self.prompt(message, images, "steer")

    @command("follow_up")
    async def follow_up(self, message: str, images: tuple[Picture, ...] = ()) -> None:
        await self.prompt(message, images)

    @command("abort")
    async def abort(self) -> None:
        await self._seat.command("inbox.take_back")
        await self._seat.ask("interrupt")
        await self._hold.at_rest()

    @command("get_state")
    async def get_state(self) -> Json:
        facts = await self._hold.read("glance")
        steering, follow_ups = (
            [each["text"] for each in facts["queue"] if each["mode"] == mode]
            for mode in ("steer", "follow_up")
        )
        goal = await self._hold.read("goal.get") or {}
        return {
            "model": await self._hold.describe_model(),
            "thinkingLevel": facts["thinking"] or "off",
            "isStreaming": self._events.is_running or bool(facts["queue"] and facts["is_busy"]),
            "isCompacting": self._events.is_compacting,
            "steeringMode": "all",
            "followUpMode": "one-at-a-time",
            "sessionFile": self._seat.log,
            "sessionId": self._seat.id,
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

    @command("get_messages")
    async def get_messages(self) -> Json:
        return {"messages": await self._messages()}

    @command("get_last_assistant_text")
    async def get_last_assistant_text(self) -> Json:
        return {"text": shapes.last_answer(await self._messages())}

    @command("get_session_stats")
    async def get_session_stats(self) -> Json:
        """Messages are those in the context. Tokens and cost are the whole tree's."""
        facts, messages = await self._hold.read("glance"), await self._messages()
        roles, tokens = [each["role"] for each in messages], shapes.tokens(facts["usage"])
        said = (block for each in messages if each["role"] == "assistant" for block in each["content"])
        return {
            "sessionFile": self._seat.log,
            "sessionId": self._seat.id,
            "userMessages": roles.count("user"),
            "assistantMessages": roles.count("assistant"),
            "toolCalls": sum(block["type"] == "toolCall" for block in said),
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

    @command("set_model")
    async def set_model(self, provider: str, modelId: str) -> Json:
        await self._seat.command("model.set", name=f"{provider}/{modelId}")
        model = await self._hold.describe_model()
        self._hold.prefer(model="{provider}/{id}".format(**model))
        return model

    @command("get_available_models")
    async def get_available_models(self) -> Json:
        names = [each["name"] for each in await self._hold.read("models.search") if each["ready"]]
        return {"models": list(map(shapes.model, await self._hold.read("models.describe", names=names)))}

    @command("set_thinking_level")
    async def set_thinking_level(self, level: Thinking) -> None:
        await self._seat.command("thinking.set", level=level)
        self._hold.prefer(thinking=level)

    @command("compact")
    async def compact(self, customInstructions: str | None = None) -> Json | None:
        await self._seat.command("compact.now", focus=customInstructions)
        return self._events.compaction

    @command("bash")
    async def bash(self, command: str) -> Json:
        ran = await self._seat.command("shell.run", command=command)
        return {
            "output": ran["output"],
            "exitCode": ran["exit_code"],
            "cancelled": ran["exit_code"] == -9,
            "truncated": ran["is_cut"],
        }

    @command("abort_bash")
    async def abort_bash(self) -> None:
        await self._seat.command("shell.stop")

    @command("export_html")
    async def export_html(self, outputPath: str | None = None) -> Json:
        return {"path": (await self._seat.command("session.export", path=outputPath))["path"]}

    @command("set_session_name")
    async def set_session_name(self, name: str) -> None:
        await self._seat.command("session.name", name=name or " ")

    @command("get_commands")
    async def get_commands(self) -> Json:
        listed = [
            (each["name"], each["doc"], _SOURCES.get(each["command"], "extension"))
            for each in await self._hold.read("commands")
        ]
        listed += [
            (f"skill:{name}", doc, "skill") for name, doc in (await self._hold.read("skills.names")).items()
        ]
        return {
            "commands": [dict(zip(("name", "description", "source"), each, strict=True)) for each in listed]
        }

    @command("new_session")
    async def new_session(self) -> Json:
        await self._hold.move(None)
        return _GONE_THROUGH

    @command("switch_session")
    async def switch_session(self, sessionPath: str) -> Json:
        if not (sessionPath and sessionPath.isprintable()):
            raise UsageError(f"{sessionPath!a} is not the path of a session.")
        await self._hold.move(sessionPath)
        return _GONE_THROUGH

    @command("get_fork_messages")
    async def get_fork_messages(self) -> Json:
        requests = (
            each
            for each in await self._hold.read("context.entries")
            if each["type"] == "input" and "source" not in each
        )
        return {
            "messages": [
                {"entryId": str(each["id"]), "text": shapes.text_of(each["content"])} for each in requests
            ]
        }

    @command("fork")
    async def fork(self, entryId: str | int) -> Json:
        """From just before a message of the user's, whose text it returns."""
        head = int(entryId) if str(entryId).isdecimal() and len(str(entryId)) < 18 else 0
        page: list[Any] = await self._seat.link.ask("page", log=self._seat.log, head=head, limit=1)
        if not (page and page[0]["id"] == head and page[0]["type"] == "input"):
            raise UsageError(f"{entryId!r} is not a user's message. get_fork_messages lists them.")
        await self._hold.move(
            (await self._seat.command("fork", entry=str(page[0].get("parent", 0))))["moved_to"]
        )
        return {"text": shapes.text_of(page[0]["content"]), **_GONE_THROUGH}

    @command("clone")
    async def clone(self) -> Json:
        await self._hold.move((await self._seat.command("clone"))["moved_to"])
        return _GONE_THROUGH

    async def _messages(self) -> list[Json]:
        entries = await self._hold.read("context.entries")
        return [found for each in entries if (found := shapes.message(each, self._events.model))]
