"""Billed tokens in a long session, with old outputs replaced and without.

It bills the requests that the scripted server receives. A token is four bytes of a request's tools and
messages, as JSON, and the server reports the same count to Whorl. `--small` leaves out the longer session.
"""

import hashlib
import json
import sys
from dataclasses import dataclass, field

from benchmarks import bench, report
from testbed.scratch import Scratch
from testbed.scripted import Asked, Reply, run

TURNS = 150
MOST_PER_TURN = 1_300_000 / TURNS
_WINDOW = 200_000
_READ, _WRITE = 0.1, 1.25
_BYTES_PER_TOKEN = 4
_CELL = "print(('step {:04} ' * 8 + '\\n') * 100)"
"""Prints 8 kB."""
_NOTES = "The steps so far went well. " * 150


@dataclass
class Meter:
    """Plays the model, and bills each request as a provider with a prompt cache would."""

    turns: int
    needs_marks: bool
    """Whether the cache holds a prompt only up to a mark, as Claude's does, and not up to any message."""
    billed: float = 0
    played: int = 0
    breaks: int = 0
    _cached: set[bytes] = field(default_factory=set)
    _last_request: bytes = b""

    def answer(self, asked: Asked) -> Reply:
        body = asked.body
        parts = [json.dumps(_unmarked(part)).encode() for part in (body.get("tools"), *body["messages"])]
        sent = sum(map(len, parts)) // _BYTES_PER_TOKEN
        if asked.purpose != "turn":
            text = _NOTES if asked.purpose == "summary" else '{"edits": []}'
            self.billed += sent + len(text) / _BYTES_PER_TOKEN
            return Reply(text, prompt_tokens=sent)
        read = self._read_cache(parts) / _BYTES_PER_TOKEN
        self.billed += read * _READ + (sent - read) * _WRITE
        self.played += 1
        reply = run(_CELL.format(self.played)) if self.played <= self.turns else Reply("done")
        reply.prompt_tokens = sent
        return reply

    def _read_cache(self, parts: list[bytes]) -> int:
        """Return the bytes of the longest prefix that is cached, and cache this request."""
        digest = hashlib.sha256()
        sizes = {}
        size = 0
        for part in parts:
            digest.update(part)
            size += len(part)
            sizes[digest.digest()] = size
        longest = max((size for prefix, size in sizes.items() if prefix in self._cached), default=0)
        prefixes = list(sizes)
        self.breaks += bool(self._last_request) and self._last_request not in sizes
        self._last_request = prefixes[-1]
        self._cached.update((prefixes[1], prefixes[-1]) if self.needs_marks else prefixes)
        return longest


def _unmarked(part: object) -> object:
    """Return a message as it would be without a cache mark, which moves with each request."""
    if isinstance(part, dict) and isinstance(part["content"], list):
        return part | {"content": "".join(block["text"] for block in part["content"])}
    return part


def bill(label: str, turns: int, is_on: bool, needs_marks: bool = False) -> float:
    """Run one session in a new home, and print and return its billed tokens."""
    meter = Meter(turns, needs_marks)
    with bench.scratch() as whorl:

        def answer(asked: Asked) -> Reply:
            whorl.model.requests.clear()
            return meter.answer(asked)

        compat = {"cacheControlFormat": "anthropic"} if needs_marks else {}
        whorl.models({"id": "m", "contextWindow": _WINDOW, "compat": compat})
        whorl.settings(replaceOldOutputs=is_on)
        whorl.model.otherwise = answer
        finished = whorl("-p", "go", timeout=1800)
        assert finished.stdout == "done\n", finished
        outputs = [entry["content"][0]["text"] for entry in whorl.entries("cell_result")]
        assert len(outputs) == turns and min(map(len, outputs)) >= 8000
        batches, summaries = len(whorl.entries("outputs_replaced")), len(whorl.entries("compacted"))
    assert meter.breaks == batches + summaries, "the prefix broke where the log declares no break"
    print(f"{label:58}{meter.billed / 1e6:9.3f} M    ({batches} batches, {summaries} compactions)")
    return meter.billed


def _compare(turns: int) -> bool:
    bill("With replaceOldOutputs off", turns, is_on=False)
    billed = bill("With it on", turns, is_on=True)
    bill("With it on, and a cache that needs marks", turns, is_on=True, needs_marks=True)
    return report.target("Millions of billed tokens", billed / 1e6, MOST_PER_TURN * turns / 1e6)


def usual_session(_: Scratch) -> bool:
    """Billed tokens for 150 turns of 8 kB output, in a window of 200,000"""
    return _compare(TURNS)


def long_session(_: Scratch) -> bool:
    """Billed tokens for ten times as many turns"""
    return _compare(10 * TURNS)


if __name__ == "__main__":
    bench.main(usual_session, *(() if "--small" in sys.argv else (long_session,)))
