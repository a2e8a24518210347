"""What a trained model's folder says of it, so that it is never tested on a task that it learned from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from whorl.core import jsonfile
from whorl.features.learning.harness import flattened
from whorl.lab.tasks.task import Task, digest_of
from whorl.lab.train.options import Options

CARD = "whorl-train.json"


class Card(Struct, frozen=True):
    base: str
    tasks: dict[str, str]
    """The digest of each task that it, or a model that it came from, was trained on."""
    harness: str = ""
    train: dict[str, Any] = {}
    marks: list[str] = []
    """Of those tasks, and of the ones that a harness that it was trained under had learned from."""
    version: int = 1

    @property
    def learned_from(self) -> set[str]:
        return {*self.tasks.values(), *self.marks}

    def trained(self, base: str, tasks: Sequence[Task], harness: bytes, options: Options) -> "Card":
        """The card of this model, which is named `base`, after more training."""
        # Under names that no new task has.
        earlier = {f"{name.removesuffix(f'@{each}')}@{each}": each for name, each in self.tasks.items()}
        marks = {*self.marks, *flattened.learned_from(flattened.decode(harness))}
        return Card(
            base,
            earlier | {each.id: each.digest for each in tasks},
            digest_of(harness),
            msgspec.to_builtins(options),
            sorted(marks.union(*(each.marks for each in tasks))),
        )


def card_of(model: Path) -> Card:
    """It is blank for a model that Whorl did not train."""
    found = jsonfile.read_object(path := model / CARD)
    return jsonfile.convert(found, Card, str(path)) if found else Card("", {})
