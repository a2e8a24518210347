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
    """A trained model's record of its training."""

    base: str
    tasks: dict[str, str]
    """The digest of each task that it, or a model that it came from, was trained on."""
    harness: str = ""
    train: dict[str, Any] = {}
    marks: list[str] = []
    """The `Task.marks` of those tasks, and of any that a harness used in training had learned from."""
    version: int = 1

    @property
    def learned_from(self) -> set[str]:
        return {*self.tasks.values(), *self.marks}

    def trained(self, base: str, tasks: Sequence[Task], harness: bytes, options: Options) -> "Card":
        """Return the card of this model, which is named `base`, after more training."""
        # The earlier tasks get their digests as suffixes, so that no new task has the same name.
        earlier = {f"{id.removesuffix(f'@{digest}')}@{digest}": digest for id, digest in self.tasks.items()}
        marks = {*self.marks, *flattened.learned_from(flattened.decode(harness))}
        return Card(
            base,
            earlier | {task.id: task.digest for task in tasks},
            digest_of(harness),
            msgspec.to_builtins(options),
            sorted(marks.union(*(task.marks for task in tasks))),
        )


def card_of(model: Path) -> Card:
    """Read a model's card. It is blank for a model that Whorl did not train."""
    path = model / CARD
    found = jsonfile.read_object(path)
    return jsonfile.convert(found, Card, str(path)) if found else Card("", {})
