"""Damage to values, text and bytes. Hypothesis makes the choices, and shrinks those that fail a test."""

import asyncio
import itertools
import json
import os
import random
import re
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import hypothesis
import pytest
from hypothesis import strategies

T = TypeVar("T")

_NUMBERS = (0, -1, 0.5, 2**31, 2**63 - 1, 2**63, -(2**63) - 1, 2**64, 10**400, 1e308, -1e308, 1e18)
_STRINGS = (
    "",
    " ",
    "x",
    "0",
    "-5",
    "1e999",
    "nan",
    "\0",
    "\ud83d",
    "\udc80a",
    "é\u2028\n",
    "\x1b[2J",
    "y" * 5000,
)
_OTHERS: tuple[Any, ...] = (
    None,
    True,
    False,
    float("inf"),
    float("nan"),
    [],
    {},
    [None],
    [[]],
    {"": {}},
    [1, "a"],
)
_BYTES = (
    b"\0",
    b"\xff",
    b"\xed\xa0\x80",
    b"\xef\xbb\xbf",
    b"\r",
    b'"',
    b"\\",
    b"[",
    b"{",
    b"9",
    b"-",
    b"e999",
)
_DEPTHS = (150, 300, 700, 950, 990, 1500)


def rounds(quick: int, long: int) -> pytest.MarkDecorator:
    """Give a test `examples`: a few in the default suite, and others when slow. `FUZZ_SEED` changes those."""
    slow = [pytest.mark.slow, pytest.mark.timeout(900)]
    long_seed = 1 + int(os.environ.get("FUZZ_SEED", 0))
    return pytest.mark.parametrize(
        "examples",
        [
            pytest.param(Examples(quick, seed=0), id="quick"),
            pytest.param(Examples(long, seed=long_seed), id="long", marks=slow),
        ],
    )


class Examples:
    """Calls a function many times within one test, so that all the calls share its daemon or its files."""

    def __init__(self, count: int, seed: int) -> None:
        self._count = count
        self._seed = seed

    def check(self, attempt: Callable[[random.Random], object]) -> None:
        usual_limit = sys.getrecursionlimit()

        @hypothesis.seed(self._seed)
        @hypothesis.settings(
            max_examples=self._count,
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(strategies.randoms())
        def run(rng: random.Random) -> None:
            raised_limit = sys.getrecursionlimit()  # under which deep values would overflow nothing
            sys.setrecursionlimit(usual_limit)
            try:
                attempt(rng)
            finally:
                sys.setrecursionlimit(raised_limit)

        run()

    async def check_async(self, attempt: Callable[[random.Random], Coroutine[Any, Any, None]]) -> None:
        """Hypothesis cannot await, so it runs in a thread and hands each attempt to this loop."""
        loop = asyncio.get_running_loop()

        def hand_over(rng: random.Random) -> None:
            asyncio.run_coroutine_threadsafe(attempt(rng), loop).result()

        await asyncio.to_thread(self.check, hand_over)

    def collect(self, make: Callable[[random.Random], T]) -> list[T]:
        """Return what `make` makes of each example, for a test that sends them all at once."""
        made: list[T] = []
        self.check(lambda rng: made.append(make(rng)))
        return made


def chance(percent: int, rng: random.Random) -> bool:
    """Not `rng.random()`, whose values hypothesis crowds near zero."""
    return rng.randrange(100) < percent


def nested(depth: int) -> Any:
    value: list[Any] = []
    for _ in range(depth - 1):
        value = [value]
    return value


def oddity(rng: random.Random) -> Any:
    """`dumps` spells out the marks that stand for what is too deep to encode."""
    kind = rng.choice((_NUMBERS, _NUMBERS, _STRINGS, _STRINGS, _OTHERS, _OTHERS, None))
    return rng.choice(kind) if kind else f"<deep {rng.choice(_DEPTHS)}>"


def mutated(value: Any, rng: random.Random) -> Any:
    """A copy in which a part or two is replaced, dropped or doubled."""
    holder = json.loads(json.dumps([value]))
    for _ in range(rng.choice((1, 1, 2))):
        places = list(_places(holder))
        (parent, key), (other, its_key), how = rng.choice(places), rng.choice(places), rng.randrange(100)
        if how < 85 or parent is holder:
            parent[key] = json.loads(json.dumps(oddity(rng) if how < 75 else other[its_key]))
        elif how < 95 or isinstance(parent, dict):
            del parent[key]
        else:
            parent.insert(key, parent[key])
    return holder[0]


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def dumps(value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":"))
    return re.sub(r'"<deep (\d+)>"', lambda mark: "[" * int(mark[1]) + "]" * int(mark[1]), text).encode()


def damaged(data: bytes, rng: random.Random) -> bytes:
    """With a bit flipped, or a few bytes put in, taken out or repeated."""
    start = rng.randrange(len(data))
    end = start + rng.choice((1, 1, 2, 8, 50))
    piece = data[start:end]
    flipped = bytes([piece[0] ^ 1 << rng.randrange(8)]) + piece[1:]
    return (
        data[:start] + rng.choice((flipped, flipped, b"", piece * 2, rng.choice(_BYTES) + piece)) + data[end:]
    )


def spoiled(line: bytes, rng: random.Random) -> bytes:
    """One line of JSON, harmed in its structure or its bytes. It is still one line."""
    harmed = dumps(mutated(json.loads(line), rng)) if chance(60, rng) else damaged(line, rng)
    return harmed.replace(b"\n", b" ")


def babble(words: Sequence[str], rng: random.Random, most: int = 12) -> str:
    return "".join(rng.choice(words) for _ in range(rng.randint(1, most)))


def chunks(data: bytes, rng: random.Random) -> list[bytes]:
    cuts = sorted(rng.randint(0, len(data)) for _ in range(rng.choice((1, 3, 20))))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
