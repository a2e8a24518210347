"""The embedded model beside llama.cpp built on this machine, and eight requests at once beside one by one.

Build llama.cpp with `cmake -B build -DGGML_NATIVE=ON && cmake --build build --target llama-bench`.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import report
from whorl.models.embedded.protocol import Endpoint
from whorl.models.embedded.server_query import ask_server
from whorl.models.embedded.servers import LocalServers
from whorl.models.embedded.slots import common_length

READ = 256
"""Tokens that a usual turn adds to the prompt."""
WRITTEN = 32
"""Tokens in a usual reply."""
TOGETHER = 8
_WORDS = ("file", "line", "test", "name", "list", "value", "error", "table", "number", "order")
"""Each is one token."""
_random = random.Random(0)


def words(count: int) -> str:
    return " ".join(_random.choices(_WORDS, k=count))


@dataclass(frozen=True)
class Embedded:
    """Asks at the address that sessions call, and times whole requests, so that Whorl's own work counts."""

    endpoint: Endpoint

    async def ask(self, text: str, written: int) -> float:
        """Return how many seconds the request took."""
        body = _chat(text) | {"max_tokens": written, "ignore_eos": True}
        started = time.perf_counter()
        answer = await self._post(f"{self.endpoint.base_url}/chat/completions", body)
        assert answer["usage"]["completion_tokens"] == written, answer
        return time.perf_counter() - started

    async def tokens_of(self, text: str) -> list[int]:
        """Return the prompt that the chat template makes of a message."""
        engine = self.endpoint.engine_url
        prompt = (await self._post(f"{engine}/apply-template", _chat(text)))["prompt"]
        return list((await self._post(f"{engine}/tokenize", {"content": prompt}))["tokens"])

    async def reading(self, text: str, new: int) -> float:
        """Return the tokens a second, once the template's opening is in the cache. `new` tokens follow it."""
        await self.ask("", 1)
        return new / await self.ask(text, 1)

    async def writing(self, tokens: int) -> float:
        await self.ask("", 1)
        return tokens / await self.ask("", tokens)

    async def throughput(self, prefix: str, requests: int, is_at_once: bool) -> float:
        """Return the tokens written a second, for requests that differ only in their last few words."""
        texts = [f"{prefix} {words(4)}" for _ in range(requests)]
        started = time.perf_counter()
        if is_at_once:
            await asyncio.gather(*(self.ask(text, WRITTEN) for text in texts))
        else:
            for text in texts:
                await self.ask(text, WRITTEN)
        return requests * WRITTEN / (time.perf_counter() - started)

    async def _post(self, url: str, body: object) -> Any:
        return await ask_server(url, self.endpoint.api_key, body, idle=3600)


def _chat(text: str) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": text}]}


def native(program: str, gguf: str, cached: int, read: int, written: int) -> tuple[float, float]:
    """Return llama-bench's speeds of reading and writing, after `cached` tokens. It uses every core too."""
    sizes = ["--n-depth", str(cached), "--n-prompt", str(read), "--n-gen", str(written)]
    command = [program, "--model", gguf, *sizes, "--repetitions", "1", "--no-warmup", "--output", "json"]
    reading, writing = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return reading["avg_ts"], writing["avg_ts"]


def compare(label: str, speeds: list[tuple[float, float]], least: float) -> bool:
    """Print the median of each side, and hold the median of the rounds' ratios to the target."""
    ours, other = (statistics.median(side) for side in zip(*speeds, strict=True))
    ratio = statistics.median(mine / theirs for mine, theirs in speeds)
    return report.at_least(f"{label}: {ours:.1f} / {other:.1f} tokens a second", ratio, least)


async def measure(endpoint: Endpoint, program: str, times: int, rounds: int) -> bool:
    model = Embedded(endpoint)
    gguf = (await ask_server(f"{endpoint.engine_url}/props", endpoint.api_key))["model_path"]
    read, written, requests = READ * times, WRITTEN * times, TOGETHER * times
    print(f"{endpoint.name}: reading {read} tokens, writing {written}, and {requests} requests", flush=True)
    reading, writing, batches = [], [], []
    for _ in range(rounds):
        text = words(read)
        prompt = await model.tokens_of(text)
        cached = common_length(prompt, await model.tokens_of(""))
        new = len(prompt) - cached
        native_reading, native_writing = native(program, gguf, cached, new, written)
        writing.append((await model.writing(written), native_writing))
        reading.append((await model.reading(text, new), native_reading))
    prefix = words(READ)
    await model.ask(prefix, 1)
    for _ in range(rounds):
        alone = await model.throughput(prefix, TOGETHER, is_at_once=False)
        batches.append((await model.throughput(prefix, requests, is_at_once=True), alone))
    met = [
        compare("Reading / native", reading, 0.9),
        compare("Writing / native", writing, 0.9),
        compare("At once / one by one", batches, 2),
    ]
    return all(met)


async def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.local_model", description=__doc__)
    parser.add_argument("llama_bench", help="the path of llama-bench")
    parser.add_argument("weights", type=Path, help="the folder for converted models, such as a home's")
    parser.add_argument("--model", default="default", help="what follows local/ in the model's name")
    parser.add_argument("--times", type=int, default=1, help="multiplies every size")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    servers = LocalServers(options.weights)
    try:
        reference = servers.check(options.model, Path.cwd())
        endpoint = await servers.endpoint(reference, os.environ, lambda _: None)
        return await measure(endpoint, options.llama_bench, options.times, options.rounds)
    finally:
        await servers.close()


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else 1)
