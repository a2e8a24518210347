"""What the logs of a run say, read line by line as plain JSON."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from benchmarks.soak.provider import Served
from benchmarks.soak.script import HEARTBEAT, MARK, ROOT

Entry = dict[str, Any]


class Logs:
    def __init__(self, home: Path) -> None:
        self.counts = Counter[str]()
        self.delivered = Counter[tuple[str, str]]()
        """Each agent's name, with each mark that entered its context."""
        self.unsettled = Counter[tuple[str, str]]()
        """By key: how often it was queued, less how often it was delivered or withdrawn."""
        self.ticks = Counter[str]()
        """By key: how often the heartbeat was due, less how often its words were queued."""
        self.altered: list[str] = []
        """Keys of inputs that were not delivered as they had been queued."""
        self.answers: set[str] = set()
        """The marks of those that the root is owed."""
        self.started, self.succeeded = Counter[str](), set[str]()
        self.exact, self.estimated = Counter[Served](), Counter[Served]()
        self.guessed: list[tuple[float, float]] = []
        """When each estimated call began, and when it was charged."""
        self.map_tasks = Counter[tuple[int, int]]()
        """By map and index: how often the task was ordered, less how often it was started."""
        self.peak = 0
        self.retry_policy: list[str] = []
        self._spawned = set[str]()
        for path in sorted((home / "sessions").rglob("*.jsonl"), key=lambda each: len(each.parts)):
            with path.open("rb") as file:
                header = json.loads(next(file))
                if header["type"] != "session":
                    continue
                lineage, entries = header.get("lineage"), map(json.loads, file)
                if not lineage or header["id"] in self._spawned:
                    self._read(lineage["name"] if lineage else ROOT, header["id"], entries)
                # A kill cut its spawning, so `rlm` never returned and no message was accepted for it.
                elif any(each["type"] == "input" for each in entries):
                    self.retry_policy.append(
                        f"{lineage['name']} began, though its parent does not know of it"
                    )

    def _read(self, name: str, log: str, entries: Any) -> None:
        at_work, began, last_answer, told = set[str](), dict[int, float](), [], False
        queued: dict[str, object] = {}
        for entry in entries:
            self.counts[kind := entry["type"]] += 1
            match entry:
                case {"type": "queued", "key": key}:
                    self.unsettled[log, key] += 1
                    queued[key] = entry["content"]
                    self.ticks[key] -= entry["content"][0]["text"].count(HEARTBEAT)
                case {"type": "ticked", "key": key}:
                    self.ticks[key] += 1
                case {"type": "withdrawn", "key": key}:
                    self.unsettled[log, key] -= 1
                case {"type": "input"}:
                    self._deliver(name, entry)
                    if queued.pop(entry.get("key"), entry["content"]) != entry["content"]:
                        self.altered.append(entry["key"])
                    self.counts[f"input from {entry.get('source', 'user')}"] += 1
                    self.unsettled[log, entry.get("key")] -= "key" in entry and ":answer-" not in entry["key"]
                case {"type": "cell_started", "call_id": call}:
                    self.started[call.removeprefix("call_")] += 1
                    told = False
                case {"type": "cell_result", "call_id": call} if entry.get("status", "ok") == "ok":
                    self._deliver(name, entry)
                    self.succeeded.add(call.removeprefix("call_"))
                case {"type": "cell_result", "status": status}:
                    self.counts[f"cell {status}"] += 1
                case {"type": "sent", "to_parent": True}:
                    told = True
                case {"type": "call_started"}:
                    began[entry["id"]] = entry["time"]
                case {"type": "reply" | "failure" | "call"}:
                    self._charge(entry, began.pop(entry.get("start"), entry["time"]))
                    if kind == "reply":
                        last_answer = MARK.findall(entry["message"]["content"][0]["text"])
                case {"type": "map_started", "id": number, "tasks": tasks}:
                    self.map_tasks.update((number, index) for index in range(tasks))
                case {"type": "map_changed", "change": change}:
                    self.counts[f"map {change}"] += 1
                case {"type": "spawned" | "woken", "child": child}:
                    if "task" in entry:
                        self.map_tasks[tuple(entry["task"])] -= 1
                    at_work.add(child)
                    self._spawned.add(child)
                    self.peak = max(self.peak, len(at_work))
                case {"type": "reported", "child": child}:
                    at_work.discard(child)
                    self.answers.update(MARK.findall(entry["text"]) * (not entry.get("told")))
                case {"type": "refined", "status": status}:
                    self.counts[f"refinement {status}"] += 1
                case {"type": "halt", "text": text}:
                    self.retry_policy.append(f"{name} halted: {text}")
            if kind == "reported" and entry["status"] != "finished":
                self.retry_policy.append(f"a sub-agent {entry['status']}: {entry['text']}")
        self.answers.update(last_answer * (not told))

    def _deliver(self, name: str, entry: Entry) -> None:
        self.delivered.update(
            (name, mark) for each in entry["content"] for mark in MARK.findall(each["text"])
        )

    def _charge(self, entry: Entry, began: float) -> None:
        usage = entry.get("usage", {})
        tokens = [usage.get(name, 0) for name in ("input", "output", "cache_read")]
        if any(tokens):
            books = self.estimated if usage.get("estimated") else self.exact
            books[Served(entry.get("purpose", "turn"), *tokens)] += 1
        if usage.get("estimated"):
            self.guessed.append((began, entry["time"]))
