"""Model calls as a tree of tokens, in which each prefix that they share is stored, and computed, once.

A history need not extend the call before it: fenced mode rewrites replies, compaction replaces them, and
a sub-agent starts afresh. Such a call is one more branch, so each sampled token follows just what it did
when it was sampled.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

_PACK = 1280
"""Tokens. Attention costs the square of a pack's size, which soon outweighs what sharing saves."""


@dataclass(eq=False)
class Call:
    prompt: list[int]
    """All that the model was shown, cells' output included. None of it is trained on."""
    sampled: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def read(self) -> list[int]:
        """The tokens that some sampled token followed."""
        return self.prompt + self.sampled[:-1]


class Tree:
    """A tree of tokens. Nodes are numbered as they are added, so each comes after those above it."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def grow(self, path: list[int], tokens: Iterable[int]) -> list[int]:
        """Extend `path`, a list of nodes from a root, and return it."""
        for token in tokens:
            node = self._children.setdefault((path[-1] if path else -1, token), len(self))
            if node == len(self):
                self.tokens.append(token)
                self.depths.append(len(path))
            path.append(node)
        return path

    def count_missing(self, tokens: Sequence[int]) -> int:
        """Return how many nodes these tokens would add."""
        node = -1
        for depth, token in enumerate(tokens):
            node = self._children.get((node, token), -1)
            if node < 0:
                return len(tokens) - depth
        return 0

    def attention_mask(self, paths: Iterable[list[int]], start: int, end: int) -> NDArray[np.bool_]:
        """Return the mask of the nodes from `start` to `end`: each sees itself and those above it."""
        mask = np.eye(end - start, end, start, dtype=np.bool_)
        for path in map(np.array, paths):
            seen = path[path < end]
            own = seen[seen >= start]
            mask[np.ix_(own - start, seen)] = seen <= own[:, None]
        return mask


@dataclass
class Pack:
    """Calls for one pass through the model."""

    tree: Tree = field(default_factory=Tree)
    calls: list[Call] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)

    @property
    def scored(self) -> list[int]:
        """For each sampled token, call by call, the node that predicts it. No other node is in the loss."""
        pairs = zip(self.calls, self.paths, strict=True)
        return [node for call, path in pairs for node in path[len(call.prompt) - 1 :]]


def packs(calls: Sequence[Call]) -> Iterator[Pack]:
    """Divide calls into packs. The turns of a long rollout fit in one, if they extend each other."""
    longest = max((len(call.read) for call in calls), default=0)
    room = max(_PACK, longest * 5 // 4)
    pack = Pack()
    for call in calls:
        if len(pack.tree) + pack.tree.count_missing(call.read) > room:
            yield pack
            pack = Pack()
        pack.calls.append(call)
        pack.paths.append(pack.tree.grow([], call.read))
    if pack.calls:
        yield pack
