"""Seeded damage to values, text and bytes."""

import itertools
import json
import os
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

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
    """Gives a test `rngs`: a few in the default suite, and others when slow. `FUZZ_SEED` moves those on."""
    first = quick + long * int(os.environ.get("FUZZ_SEED", 0))
    slow = [pytest.mark.slow, pytest.mark.timeout(900)]
    return pytest.mark.parametrize(
        "rngs",
        [
            pytest.param(_Generators(range(quick)), id="quick"),
            pytest.param(_Generators(range(first, first + long)), id="long", marks=slow),
        ],
    )


class _Generators:
    def __init__(self, seeds: range) -> None:
        self._seeds = seeds

    def __iter__(self) -> Iterator[random.Random]:
        for seed in self._seeds:
            print("seed", seed)  # the last line of a failure's output
            yield random.Random(seed)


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
        (parent, key), (other, its_key), how = rng.choice(places), rng.choice(places), rng.random()
        if how < 0.85 or parent is holder:
            parent[key] = json.loads(json.dumps(oddity(rng) if how < 0.75 else other[its_key]))
        elif how < 0.95 or isinstance(parent, dict):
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
    harmed = dumps(mutated(json.loads(line), rng)) if rng.random() < 0.6 else damaged(line, rng)
    return harmed.replace(b"\n", b" ")


def babble(words: Sequence[str], rng: random.Random, most: int = 12) -> str:
    return "".join(rng.choices(words, k=rng.randint(1, most)))


def chunks(data: bytes, rng: random.Random) -> list[bytes]:
    cuts = sorted(rng.choices(range(len(data) + 1), k=rng.choice((1, 3, 20))))
    return [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
