"""The model's server: it streams what the script says, fails when it is told to, and keeps its own books."""

import itertools
import json
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from testbed.scripted import Asked, Raw, ScriptedModel, error, sse

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_EVENT = 64


class Said(NamedTuple):
    text: str = ""
    prose: int = 0
    """Tokens of filler that follow the text."""
    code: str | None = None


class Served(NamedTuple):
    """A request, as the log should have it."""

    purpose: str
    input: int
    output: int
    cache_read: int


@dataclass
class Stall:
    """The next reply stops halfway, until `over`."""

    reached: threading.Event
    over: threading.Event


class Provider(ScriptedModel):
    """It keeps no request, so its memory grows only by a row of figures for each."""

    def __init__(self, script: Callable[[Asked, int], Said], seed: int) -> None:
        self.completed, self.interrupted = Counter[Served](), Counter[Served]()
        self.output = self.streamed = self.refused = self.broken = 0
        """Tokens and characters of completed replies, and requests that were failed on purpose."""
        self.outage: str | None = None
        self.stall: Stall | None = None
        self._script, self._numbers, self._lock = script, itertools.count(1), threading.Lock()
        self._rng = random.Random(seed)
        self._prose = [_delta(content=self._sentence()) for _ in range(2000)]
        super().__init__()

    def answer(self, asked: Asked) -> Raw:
        with self._lock:
            if (outage := self.outage) in ("503", "429", "no answer"):
                self.refused += 1
                if outage == "no answer":
                    raise ConnectionError
                return error(
                    int(outage), "Come back later.", {"Retry-After": "120"} if outage == "429" else {}
                )
            said = self._script(asked, number := next(self._numbers))
            events = [_delta(content=said.text)]
            events += self._rng.choices(self._prose, k=said.prose // _TOKENS_PER_EVENT)
            size = len(said.text) + (len(events) - 1) * _TOKENS_PER_EVENT * _CHARACTERS_PER_TOKEN
            if said.code:
                function = {"name": "ipython", "arguments": json.dumps({"code": said.code})}
                events.append(_delta(tool_calls=[{"index": 0, "id": f"call_{number}", "function": function}]))
                size += len(function["arguments"])
            prompt = len(asked.raw) // _CHARACTERS_PER_TOKEN
            cached = prompt * 3 // 4
            served = Served(asked.purpose, prompt - cached, size // _CHARACTERS_PER_TOKEN, cached)
            if outage == "broken streams" and said.prose:
                self.outage, self.broken = None if self._rng.random() < 0.2 else outage, self.broken + 1
                self.interrupted[served] += 1
                return Raw([b"".join(events[: len(events) // 2 + 1])], cut=True)
            stall, self.stall = self.stall, None
            return Raw(self._stream(events, served, size, bool(said.code), stall))

    def _stream(
        self, events: list[bytes], served: Served, size: int, calls: bool, stall: Stall | None
    ) -> Iterator[bytes]:
        with self._lock:
            self.interrupted[served] += 1
        yield b"".join(events[: len(events) // 2])
        if stall:
            stall.reached.set()
            stall.over.wait()
            return
        yield b"".join(events[len(events) // 2 :])
        with self._lock:
            self.interrupted -= Counter([served])
            self.completed[served] += 1
            self.output, self.streamed = self.output + served.output, self.streamed + size
        usage = {
            "prompt_tokens": served.input + served.cache_read,
            "completion_tokens": served.output,
            "prompt_tokens_details": {"cached_tokens": served.cache_read},
        }
        ending = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
        yield sse({"choices": [ending], "usage": usage}) + b"data: [DONE]\n\n"

    def _sentence(self) -> str:
        words = ("".join(self._rng.choices("etaoinshrdlu", k=self._rng.randint(2, 9))) for _ in range(90))
        return " ".join(words)[: _TOKENS_PER_EVENT * _CHARACTERS_PER_TOKEN - 2] + ".\n"


def _delta(**delta: object) -> bytes:
    return sse({"choices": [{"index": 0, "delta": delta}]})
